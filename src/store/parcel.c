#include "store/parcel.h"

#include <errno.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"

#define PARCEL_FORMAT 1
#define OBJECT_FULL_AT (8 * MIB)
#define CHUNK_SIZE ((int64_t)MIB)
/* With one more chunk, and the heads of its runs. */
#define OBJECT_SIZE_MAX (OBJECT_FULL_AT + 2 * MIB)
#define PAGE 4096
#define KEY_SIZE 32
#define NONCE_SIZE 12
#define TAG_SIZE 16

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

typedef struct {
    S3 *storage;
    char *id;
    GByteArray *key;
    int64_t objects; /* so far */
    GChecksum *hash;
} Transfer;

static void transfer_clear(Transfer *transfer)
{
    g_free(transfer->id);
    g_clear_pointer(&transfer->key, g_byte_array_unref);
    g_checksum_free(transfer->hash);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Transfer, transfer_clear)

static char *name_of(const char *id, int64_t number)
{
    return g_strdup_printf("%s/%" G_GINT64_FORMAT, id, number);
}

/* Seals or opens in place. The tag is the object's last bytes, for which there is room. */
static bool apply_cipher(const Transfer *transfer, GByteArray *object, bool seals)
{
    g_autoptr(EVP_CIPHER_CTX) cipher = EVP_CIPHER_CTX_new();
    uint64_t nonce[2] = {GUINT64_TO_BE((uint64_t)transfer->objects)};
    int size = (int)object->len - TAG_SIZE, done = 0;
    uint8_t *tag = object->data + MAX(size, 0);

    G_STATIC_ASSERT(sizeof nonce >= NONCE_SIZE);
    return cipher && size > 0 &&
           EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, transfer->key->data,
                             (const uint8_t *)nonce, seals) &&
           EVP_CipherUpdate(cipher, object->data, &done, object->data, size) &&
           (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag) > 0) &&
           EVP_CipherFinal_ex(cipher, tag, &done) > 0 &&
           (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag) > 0);
}

/* Returns the object's own hash. OpenSSL's is several times as fast as GLib's. */
static char *add_to_hash(Transfer *transfer, const GByteArray *object)
{
    uint8_t digest[EVP_MAX_MD_SIZE] = {0};
    unsigned size = 0;

    EVP_Digest(object->data, object->len, digest, &size, EVP_sha256(), NULL);
    char *hex = text_to_hex(cursor_from(digest, size));
    g_checksum_update(transfer->hash, (const uint8_t *)hex, -1);
    return hex;
}

static bool send_object(Transfer *transfer, GByteArray *object, GError **error)
{
    g_autofree char *name = name_of(transfer->id, transfer->objects);

    if (!apply_cipher(transfer, g_byte_array_set_size(object, object->len + TAG_SIZE), true))
        return fail(error, ERR_FAILED, "OpenSSL has no AES-256-GCM");

    g_autofree char *sha256 = add_to_hash(transfer, object);
    if (!s3_put(transfer->storage, name, cursor_from_array(object), sha256, error))
        return false;
    transfer->objects++;
    g_byte_array_set_size(object, 0);
    return true;
}

static bool next_page_is_zero(Cursor rest)
{
    static const uint8_t ZEROS[PAGE];

    return memcmp(rest.data, ZEROS, MIN(rest.size, PAGE)) == 0;
}

static void pack_runs(GByteArray *object, Cursor chunk, int64_t offset)
{
    while (!cursor_is_empty(&chunk)) {
        bool is_zero = next_page_is_zero(chunk);
        Cursor run = chunk;

        while (!cursor_is_empty(&chunk) && next_page_is_zero(chunk) == is_zero)
            cursor_take_at_most(&chunk, PAGE);
        run.size -= chunk.size;
        if (!is_zero) {
            bytes_append_integer(object, (uint64_t)offset, sizeof(uint64_t));
            bytes_append_integer(object, run.size, sizeof(uint32_t));
            bytes_append(object, run);
        }
        offset += (int64_t)run.size;
    }
}

static bool send_file(Transfer *transfer, int fd, int64_t size, GError **error)
{
    g_autoptr(GByteArray) object = g_byte_array_new();
    g_autofree uint8_t *chunk = g_malloc(CHUNK_SIZE);

    for (int64_t offset = 0; offset < size; offset += CHUNK_SIZE) {
        if ((offset = lseek(fd, offset, SEEK_DATA)) < 0 && errno == ENXIO)
            break;

        int64_t length = MIN(CHUNK_SIZE, size - offset);
        errno = EIO;
        if (offset < 0 || pread(fd, chunk, (size_t)length, offset) != length)
            return fail_errno(error, "cannot read what is to be stored");
        pack_runs(object, cursor_from(chunk, (size_t)length), offset);
        if (object->len >= OBJECT_FULL_AT && !send_object(transfer, object, error))
            return false;
    }
    return object->len == 0 || send_object(transfer, object, error);
}

json_t *parcel_send(S3 *storage, int fd, GError **error)
{
    g_auto(Transfer) transfer = {storage, random_id(),
                                 g_byte_array_set_size(g_byte_array_new(), KEY_SIZE),
                                 .hash = g_checksum_new(G_CHECKSUM_SHA256)};
    struct stat status = {0};

    if (fstat(fd, &status) < 0)
        return fail_errno_null(error, "cannot read what is to be stored");
    random_bytes(transfer.key->data, KEY_SIZE);

    bool sent = send_file(&transfer, fd, status.st_size, error);
    g_autofree char *key = text_to_base64(cursor_from_array(transfer.key));
    json_auto_t *receipt =
        json_pack("{si ss ss sI sI ss}", "format", PARCEL_FORMAT, "id", transfer.id, "key", key,
                  "objects", (json_int_t)transfer.objects, "size", (json_int_t)status.st_size,
                  "sha256", g_checksum_get_string(transfer.hash));
    if (sent)
        return g_steal_pointer(&receipt);
    parcel_discard(storage, receipt);
    return NULL;
}

bool parcel_unpack(Cursor runs, int fd, int64_t size, GError **error)
{
    while (!cursor_is_empty(&runs)) {
        uint64_t offset = 0;
        uint32_t length = 0;
        Cursor run = {0};

        if (!cursor_take_u64(&runs, &offset) || !cursor_take_u32(&runs, &length) ||
            !cursor_take(&runs, length, &run) || offset > (uint64_t)size ||
            length > (uint64_t)size - offset)
            return fail(error, ERR_PROTOCOL, "an object is malformed");
        errno = ENOSPC;
        if (pwrite(fd, run.data, run.size, (off_t)offset) != (ssize_t)run.size)
            return fail_errno(error, "cannot write to the state directory");
    }
    return true;
}

static bool fetch_object(Transfer *transfer, int fd, int64_t size, GError **error)
{
    g_autofree char *name = name_of(transfer->id, transfer->objects);
    g_autoptr(GByteArray) object = s3_get(transfer->storage, name, OBJECT_SIZE_MAX, error);

    if (!object)
        return false;
    g_free(add_to_hash(transfer, object));
    if (!apply_cipher(transfer, object, false))
        return fail(error, ERR_PROTOCOL, "the object %s is not what was stored", name);
    transfer->objects++;
    return parcel_unpack(cursor_from(object->data, object->len - TAG_SIZE), fd, size, error);
}

static bool fetch_file(Transfer *transfer, const json_t *receipt, int fd, GError **error)
{
    if (ftruncate(fd, field_number(receipt, "size")) < 0)
        return fail_errno(error, "cannot write to the state directory");
    while (transfer->objects < field_number(receipt, "objects"))
        if (!fetch_object(transfer, fd, field_number(receipt, "size"), error))
            return false;
    return cursor_equals(json_to_cursor(field_get(receipt, "sha256")),
                         g_checksum_get_string(transfer->hash)) ||
           fail(error, ERR_PROTOCOL, "%s does not match its hash", transfer->id);
}

bool parcel_fetch(S3 *storage, const json_t *receipt, int fd, GError **error)
{
    g_auto(Transfer) transfer = {storage, g_strdup(json_to_string(field_get(receipt, "id")) ?: ""),
                                 text_from_base64(json_to_cursor(field_get(receipt, "key")), NULL),
                                 .hash = g_checksum_new(G_CHECKSUM_SHA256)};
    g_autoptr(GError) problem = NULL;

    if (!storage)
        return fail(error, ERR_UNAVAILABLE,
                    "it is in storage, and this node has no cluster.storage");
    if (field_number(receipt, "format") != PARCEL_FORMAT || !id_is_valid(transfer.id) ||
        !transfer.key || transfer.key->len != KEY_SIZE)
        return fail(error, ERR_UNAVAILABLE, "a later release of fumehood stored it; use that");
    if (fetch_file(&transfer, receipt, fd, &problem))
        return true;
    if (error_is(problem, ERR_PROTOCOL) || error_is(problem, ERR_NOT_FOUND) ||
        error_is(problem, ERR_TOO_LARGE))
        return fail(error, ERR_FAILED, "its copy in storage is damaged: %s", problem->message);
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

void parcel_discard(S3 *storage, const json_t *receipt)
{
    const char *id = json_to_string(field_get(receipt, "id")) ?: "";
    g_autoptr(GError) error = NULL;

    for (int64_t i = 0; storage && id_is_valid(id) && i < field_number(receipt, "objects"); i++) {
        g_autofree char *name = name_of(id, i);

        if (!s3_remove(storage, name, &error) && !error_is(error, ERR_NOT_FOUND)) {
            log_line("%s/ is no longer needed, but stays in storage: %s", id, error->message);
            return;
        }
        g_clear_error(&error);
    }
}
