/* The end of every stored line: its place in the chain, and its fingerprint. */
#include "record/chain.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#include "record/glance.h"

#define OCSF_VERSION "1.9.0"
/* SHA-256, over flat bytes. */
#define FINGERPRINT_START ",\"fingerprint\":{\"algorithm_id\":3,\"serialization_id\":1,\"value\":\""
#define FINGERPRINT_END "\"}"
#define EVENT_END "}]}"
#define TAIL_SIZE (sizeof FINGERPRINT_START FINGERPRINT_END EVENT_END - 1 + SHA256_HEX_LENGTH)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

/* Looking it up for each line would cost as much as hashing the line. */
static EVP_MD *sha256;

static void fetch_sha256(void)
{
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

static Digest digest_of_both(Cursor bytes, const char *ending)
{
    static const char DIGITS[] = "0123456789abcdef";
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    uint8_t raw[SHA256_DIGEST_LENGTH] = {0};
    Digest digest = {0};

    pthread_once(&once, fetch_sha256);
    if (!context || !EVP_DigestInit_ex2(context, sha256, NULL) ||
        !EVP_DigestUpdate(context, bytes.data, bytes.size) ||
        !EVP_DigestUpdate(context, ending, strlen(ending)) ||
        !EVP_DigestFinal_ex(context, raw, NULL))
        g_error("OpenSSL cannot compute SHA-256");
    for (size_t i = 0; i < sizeof raw; i++) {
        digest.hex[2 * i] = DIGITS[raw[i] >> 4];
        digest.hex[2 * i + 1] = DIGITS[raw[i] & 15];
    }
    return digest;
}

Digest digest_of(Cursor bytes)
{
    return digest_of_both(bytes, "");
}

/* Hashes the event as if it were closed, and puts the hash in as its last member. */
static Digest append_tail(GString *text)
{
    Digest digest = digest_of_both(cursor_from(text->str, text->len), EVENT_END);

    g_string_append(text, FINGERPRINT_START);
    g_string_append(text, digest.hex);
    g_string_append(text, FINGERPRINT_END EVENT_END "\n");
    return digest;
}

ChainHead line_seal(GString *text, const ChainHead *head, const char *operation, bool cut)
{
    json_auto_t *code = json_from_text(operation);
    g_autofree char *quoted_code = json_to_text(code);
    ChainHead next = *head;

    next.sequence++;
    next.time_ms = wall_ms();
    g_string_append_printf(text,
                           ",\"time\":%" PRId64 ",\"metadata\":{\"version\":\"" OCSF_VERSION "\","
                           "\"product\":{\"name\":\"fumehood\",\"vendor_name\":\"fumehood\","
                           "\"version\":\"" FUMEHOOD_VERSION "\"},"
                           "\"profiles\":[\"host\",\"record_integrity\",\"security_control\"],"
                           "\"log_version\":\"" FORMAT_VERSION "\",\"event_code\":%s,%s"
                           "\"uid\":\"%s-%" PRId64 "\",\"sequence\":%" PRId64 "},"
                           "\"attestation_list\":[{\"chain_uid\":\"%s\"",
                           next.time_ms, quoted_code, cut ? "\"is_truncated\":true," : "",
                           next.chain_id, next.sequence, next.sequence, next.chain_id);
    if (head->sequence > 0)
        g_string_append_printf(text,
                               ",\"prev_event\":{\"uid\":\"%s-%" PRId64 "\"" FINGERPRINT_START
                               "%s" FINGERPRINT_END "}",
                               head->chain_id, head->sequence, head->fingerprint.hex);
    next.fingerprint = append_tail(text);
    return next;
}

bool line_check(Cursor line, Digest *ret_stated)
{
    Cursor event = {0}, stated = {0};

    if (line.size < TAIL_SIZE || !cursor_take(&line, line.size - TAIL_SIZE, &event) ||
        !cursor_take_literal(&line, FINGERPRINT_START) ||
        !cursor_take(&line, SHA256_HEX_LENGTH, &stated) ||
        !cursor_equals(line, FINGERPRINT_END EVENT_END))
        return false;
    *ret_stated = (Digest){0};
    memcpy(ret_stated->hex, stated.data, stated.size);
    return cursor_equals(stated, digest_of_both(event, EVENT_END).hex);
}

bool line_read_head(Cursor line, ChainHead *ret_head, GError **error)
{
    Glance glance = {0};

    if (!line_glance(line, &glance))
        return fail(error, ERR_INVALID, "it is not an event");
    if (!cursor_equals(glance.version, FORMAT_VERSION))
        return fail(error, ERR_UNAVAILABLE, "it has the format of a later release of fumehood");

    g_autofree char *chain_id = cursor_to_string(glance.chain_id);
    ChainHead head = {.sequence = glance.sequence, .time_ms = glance.time_ms};
    if (head.sequence < 1 || !chain_id || !id_is_valid(chain_id))
        return fail(error, ERR_INVALID, "it has no place in a chain");
    if (!line_check(line, &head.fingerprint))
        return fail(error, ERR_INVALID, "it does not match its fingerprint");
    g_strlcpy(head.chain_id, chain_id, sizeof head.chain_id);
    *ret_head = head;
    return true;
}
