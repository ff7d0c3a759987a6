#include "record/checkpoint.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "record/files.h"

#define CHECKPOINT_VERSION 1
#define PRIVATE_KEY_FILE "record-key.pem"
#define SIGNATURE_SIZE 64
#define SECTOR_SIZE 512
#define READ_ATTEMPTS 3

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

/* What is signed. No field can hold a newline. */
static char *statement(const Checkpoint *checkpoint)
{
    return g_strdup_printf(
        "fumehood checkpoint %d\n%s\n%" PRId64 "\n%" PRId64 "\n%s\n%" PRId64 "\n",
        CHECKPOINT_VERSION, checkpoint->head.chain_id, checkpoint->first, checkpoint->head.sequence,
        checkpoint->head.fingerprint.hex, checkpoint->head.time_ms);
}

json_t *checkpoint_sign(const Checkpoint *checkpoint, EVP_PKEY *key, GError **error)
{
    const ChainHead *head = &checkpoint->head;
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    g_autofree char *text = statement(checkpoint);
    uint8_t signature[SIGNATURE_SIZE] = {0};
    size_t size = sizeof signature;

    if (!context || EVP_DigestSignInit(context, NULL, NULL, NULL, key) != 1 ||
        EVP_DigestSign(context, signature, &size, (const uint8_t *)text, strlen(text)) != 1)
        return fail_null(error, ERR_FAILED, "cannot sign a checkpoint: %s", openssl_reason());

    g_autofree char *encoded = text_to_base64(cursor_from(signature, size));
    return json_pack("{si ss sI sI ss sI ss}", "version", CHECKPOINT_VERSION, "chain",
                     head->chain_id, "first", (json_int_t)checkpoint->first, "sequence",
                     (json_int_t)head->sequence, "fingerprint", head->fingerprint.hex, "time",
                     (json_int_t)head->time_ms, "signature", encoded);
}

static bool is_signed(const Checkpoint *checkpoint, const char *encoded, EVP_PKEY *key)
{
    g_autoptr(GByteArray) signature = text_from_base64(cursor_from_string(encoded), NULL);
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    g_autofree char *text = statement(checkpoint);
    bool valid = signature && context &&
                 EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
                 EVP_DigestVerify(context, signature->data, signature->len, (const uint8_t *)text,
                                  strlen(text)) == 1;

    ERR_clear_error();
    return valid;
}

bool checkpoint_parse(Cursor text, EVP_PKEY *key, Checkpoint *ret_checkpoint, GError **error)
{
    json_auto_t *object = json_parse_object(text, NULL);
    const char *chain_id = NULL, *fingerprint = NULL, *signature = NULL;
    json_int_t version = field_number(object, "version");
    json_int_t first = 0, sequence = 0, time_ms = 0;

    if (version > CHECKPOINT_VERSION)
        return fail(error, ERR_UNAVAILABLE, "it is from a later release of fumehood");
    if (json_unpack(object, "{sI ss sI sI ss sI ss !}", "version", &version, "chain", &chain_id,
                    "first", &first, "sequence", &sequence, "fingerprint", &fingerprint, "time",
                    &time_ms, "signature", &signature) != 0 ||
        version != CHECKPOINT_VERSION || !id_is_valid(chain_id) ||
        strlen(fingerprint) > SHA256_HEX_LENGTH || strchr(fingerprint, '\n'))
        return fail(error, ERR_INVALID, "it is not a checkpoint");

    Checkpoint checkpoint = {{.sequence = sequence, .time_ms = time_ms}, first};
    g_strlcpy(checkpoint.head.chain_id, chain_id, sizeof checkpoint.head.chain_id);
    g_strlcpy(checkpoint.head.fingerprint.hex, fingerprint, sizeof(Digest));
    if (!is_signed(&checkpoint, signature, key))
        return fail(error, ERR_DENIED, "it was changed, or another key signed it");
    *ret_checkpoint = checkpoint;
    return true;
}

bool checkpoint_load(int dir_fd, EVP_PKEY *key, Checkpoint *ret_checkpoint, GError **error)
{
    /* A read can overlap the server's write. */
    for (int attempt = 1; attempt <= READ_ATTEMPTS; attempt++) {
        g_autoptr(GByteArray) text = small_file_read(dir_fd, CHECKPOINT_FILE, error);

        if (!text)
            return false;
        if (checkpoint_parse(cursor_from_array(text), key, ret_checkpoint,
                             attempt == READ_ATTEMPTS ? error : NULL))
            return true;
    }
    return fail_prefix(error, CHECKPOINT_FILE ": ");
}

/* One sector, overwritten: disks do that whole or not at all, and it needs no free space. */
bool checkpoint_store(int dir_fd, const json_t *signed_checkpoint, GError **error)
{
    g_autofree char *text = json_to_text(signed_checkpoint);
    g_autofree char *sector = g_strdup_printf("%-*s\n", SECTOR_SIZE - 1, text);
    auto_fd int fd = open_beneath(dir_fd, CHECKPOINT_FILE, O_WRONLY | O_NONBLOCK, 0, NULL);

    if (fd < 0)
        return small_file_replace(dir_fd, CHECKPOINT_FILE, cursor_from_string(sector), error);
    return fd_write_all(fd, cursor_from_string(sector), error) &&
           (fdatasync(fd) == 0 || fail_errno(error, "cannot sync " CHECKPOINT_FILE));
}

static Cursor written_to(BIO *memory)
{
    char *data = NULL;
    long size = BIO_get_mem_data(memory, &data);

    return cursor_from(data, (size_t)size);
}

static EVP_PKEY *signing_key_make(int dir_fd, GError **error)
{
    g_autoptr(EVP_PKEY) key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    g_autoptr(BIO) pem = BIO_new(BIO_s_secmem());

    if (!key || !pem || !PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL))
        return fail_null(error, ERR_FAILED, "cannot make a signing key: %s", openssl_reason());
    return small_file_replace(dir_fd, PRIVATE_KEY_FILE, written_to(pem), error)
               ? g_steal_pointer(&key)
               : NULL;
}

EVP_PKEY *signing_key_open(int dir_fd, bool *ret_is_new, GError **error)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(GByteArray) pem = small_file_read(dir_fd, PRIVATE_KEY_FILE, &problem);
    g_autoptr(EVP_PKEY) key = pem ? openssl_parse_key(cursor_from_array(pem), &problem) : NULL;

    *ret_is_new = error_is(problem, ERR_NOT_FOUND);
    if (*ret_is_new)
        return signing_key_make(dir_fd, error);
    if (!key || !EVP_PKEY_is_a(key, "ED25519"))
        return fail_null(error, ERR_INVALID, PRIVATE_KEY_FILE ": %s",
                         problem ? problem->message : "not an Ed25519 key");
    return g_steal_pointer(&key);
}

EVP_PKEY *public_key_parse(Cursor pem, GError **error)
{
    static char no_passphrase[] = "";
    g_autoptr(BIO) reader = openssl_reader(pem);
    g_autoptr(EVP_PKEY) key = PEM_read_bio_PUBKEY(reader, NULL, NULL, no_passphrase);

    ERR_clear_error();
    if (!key || !EVP_PKEY_is_a(key, "ED25519"))
        return fail_null(error, ERR_INVALID,
                         "not an Ed25519 public key in PEM, as `fumehood audit key` prints it");
    return g_steal_pointer(&key);
}

char *public_key_to_pem(EVP_PKEY *key)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());

    if (!pem || !PEM_write_bio_PUBKEY(pem, key))
        g_error("OpenSSL cannot write a public key");
    return cursor_to_string(written_to(pem));
}

Digest public_key_digest(EVP_PKEY *key)
{
    g_autofree char *pem = public_key_to_pem(key);

    return digest_of(cursor_from_string(pem));
}
