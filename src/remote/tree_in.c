/* Inputs travel as one archive, because envd's own upload keeps no mode, time or link. */
#include "base/random.h"
#include "remote/adapter.h"
#include "remote/process.h"
#include "remote/transfer.h"
#include "wire/tar.h"
#include "wire/tree.h"

#define BUFFER_SIZE (256 * KIB)

static const char UNPACK[] = "trap 'rm -f -- \"$2\"' EXIT\n" ENTER_DIRECTORY
                             " && tar -xpf \"$2\" --no-same-owner --warning=none";

typedef struct {
    TreeSink sink;
    Upload upload;
    FILE *archive;
    uint64_t last_size; /* of the file whose padding is due */
    bool is_abandoned;
    GError *problem;
} Packer;

static ssize_t write_archive(void *context, const char *bytes, size_t size)
{
    Packer *packer = context;

    return !packer->problem && !packer->is_abandoned &&
                   upload_write(&packer->upload, cursor_from(bytes, size), &packer->problem)
               ? (ssize_t)size
               : 0;
}

static bool is_sound(const Packer *packer, GError **error)
{
    return !packer->problem || fail(error, packer->problem->code, "%s", packer->problem->message);
}

static bool pack_entry(TreeSink *sink, const TreeEntry *entry, GError **error)
{
    static const TarKind KINDS[] = {
        [ENTRY_FILE] = TAR_FILE, [ENTRY_DIRECTORY] = TAR_DIRECTORY, [ENTRY_SYMLINK] = TAR_SYMLINK};
    Packer *packer = (Packer *)sink;
    TarEntry header = {KINDS[entry->kind], .mode = entry->mode, .size = entry->size,
                       .modified = (uint64_t)MAX(entry->modified.tv_sec, 0)};

    g_strlcpy(header.path, entry->path, sizeof header.path);
    g_strlcpy(header.target, entry->target ?: "", sizeof header.target);
    tar_write_padding(packer->archive, packer->last_size);
    tar_write_header(packer->archive, &header);
    packer->last_size = entry->size;
    return is_sound(packer, error);
}

static bool pack_data(TreeSink *sink, Cursor bytes, GError **error)
{
    Packer *packer = (Packer *)sink;

    ignore_result(fwrite(bytes.data, 1, bytes.size, packer->archive)); /* shows in `problem` */
    return is_sound(packer, error);
}

static bool pack_finish(TreeSink *sink, GError **error)
{
    Packer *packer = (Packer *)sink;

    tar_write_padding(packer->archive, packer->last_size);
    tar_write_end(packer->archive);
    ignore_result(fflush(packer->archive)); /* likewise */
    return is_sound(packer, error) && upload_finish(&packer->upload, error);
}

static bool send_archive(const Operation *operation, const char *path, GError **error)
{
    g_autofree char *buffer = g_malloc(BUFFER_SIZE);
    Packer packer = {{pack_entry, pack_data, pack_finish},
                     {{operation->provider, operation->wait}}};

    if (!(packer.archive =
              fopencookie(&packer, "w", (cookie_io_functions_t){.write = write_archive})))
        return fail_errno(error, "cannot start an archive");
    ignore_result(setvbuf(packer.archive, buffer, _IOFBF, BUFFER_SIZE)); /* only for speed */

    bool sent = upload_begin(&packer.upload, path, operation_user(operation), error) &&
                tree_receive(operation->server, UINT64_MAX, wait_unbounded(), &packer.sink, error);
    packer.is_abandoned = true;
    ignore_result(fclose(packer.archive)); /* what it still holds is not wanted */
    upload_clear(&packer.upload);
    g_clear_error(&packer.problem);
    return sent;
}

bool adapt_put(const Operation *operation, GError **error)
{
    g_autofree char *id = random_id(), *path = g_strdup_printf("/tmp/.fumehood-%s.tar", id);
    const char *user = operation_user(operation);

    if (!send_archive(operation, path, error)) {
        /* It has failed already; this only frees the space. */
        ignore_result(script_run(operation->provider, user, "rm -f -- \"$1\"",
                                 json_pack("[s]", path), wait_for(REMOTE_CALL_MS), NULL));
        return false;
    }
    return script_run(operation->provider, user, UNPACK,
                      json_pack("[ss]", operation_text(operation, "directory"), path),
                      operation->wait, error) &&
           operation_reply(operation, json_object(), error);
}
