#include "sandbox/paths.h"

#include <openssl/evp.h>

#include "base/text.h"

struct Passing {
    const Visit *visit;
    Stream *connection;
    json_t *entry;
    bool outgoing, recorded;
    EVP_MD_CTX *hash;
    uint64_t size;
};

static json_t *fields_for(const char *path)
{
    return json_pack("{so}", "path", json_from_text(path));
}

json_t *path_stat(const Visit *visit, const char *path, GError **error)
{
    json_auto_t *fields = fields_for(path);
    return visit_call(visit, "file.stat", "stat", fields, error);
}

json_t *path_make_directory(const Visit *visit, const char *path, GError **error)
{
    json_auto_t *fields = fields_for(path);
    return visit_call(visit, "file.mkdir", "mkdir", fields, error);
}

json_t *path_move(const Visit *visit, const char *from, const char *to, GError **error)
{
    json_auto_t *fields = fields_for(from);

    json_object_set_new(fields, "destination", json_from_text(to));
    return visit_call(visit, "file.move", "move", fields, error);
}

bool path_remove(const Visit *visit, const char *path, GError **error)
{
    json_auto_t *fields = fields_for(path);
    json_auto_t *reply = visit_call(visit, "file.remove", "remove", fields, error);

    return reply != NULL;
}

bool path_list(const Visit *visit, const char *path, int64_t depth, EntryVisitor *take,
               void *context, GError **error)
{
    json_auto_t *fields = fields_for(path), *directory = NULL;

    json_object_set_new(fields, "depth", json_integer(depth));
    g_autoptr(Stream) connection =
        visit_begin(visit, "file.list", "list", fields, &directory, error);
    if (!connection)
        return false;

    for (size_t count = 0; count <= TREE_ENTRIES_MAX; count++) {
        g_auto(Frame) frame = {0};

        if (!frame_receive(connection, GUEST_ENTRY_SIZE_MAX, visit_wait(visit), &frame, error))
            return false;
        if (frame.type != FRAME_JSON) {
            visit_finish(visit, &connection);
            return true;
        }
        if (!take(context, frame.json, error))
            return false;
    }
    return fail(error, ERR_TOO_LARGE, "over %d entries; list less at once", TREE_ENTRIES_MAX);
}

static bool record_passing(Passing *passing, GError **error)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;

    passing->recorded = true;
    if (!EVP_DigestFinal_ex(passing->hash, digest, &size))
        return fail(error, ERR_FAILED, "cannot hash a file");

    g_autofree char *sha256 = text_to_hex(cursor_from(digest, size));
    RecordedFile file = {passing->outgoing, field_text_or_empty(passing->entry, "path"),
                         passing->size, sha256};
    return record_file(passing->visit->sandbox->service->record, passing->visit->actor, &file,
                       error);
}

void passing_free(Passing *passing)
{
    /* The request is in the record already, and has failed anyway. */
    if (passing->entry && !passing->recorded)
        ignore_result(record_passing(passing, NULL));
    g_clear_pointer(&passing->connection, stream_free);
    json_decref(passing->entry);
    EVP_MD_CTX_free(passing->hash);
    g_free(passing);
}

const json_t *passing_entry(const Passing *passing)
{
    return passing->entry;
}

static Passing *passing_open(const Visit *visit, bool outgoing, json_t *fields, GError **error)
{
    g_autoptr(Passing) passing = g_new(Passing, 1);

    *passing = (Passing){visit, .outgoing = outgoing, .hash = EVP_MD_CTX_new()};
    if (!passing->hash || !EVP_DigestInit_ex(passing->hash, EVP_sha256(), NULL))
        return fail_null(error, ERR_FAILED, "cannot hash a file");
    passing->connection = visit_begin(visit, outgoing ? "file.read" : "file.write",
                                      outgoing ? "read" : "write", fields, &passing->entry, error);
    return passing->connection ? g_steal_pointer(&passing) : NULL;
}

static bool count_bytes(Passing *passing, Cursor bytes, GError **error)
{
    passing->size += bytes.size;
    return EVP_DigestUpdate(passing->hash, bytes.data, bytes.size) ||
           fail(error, ERR_FAILED, "cannot hash a file");
}

Passing *path_open_to_read(const Visit *visit, const char *path, GError **error)
{
    json_auto_t *fields = fields_for(path);
    return passing_open(visit, true, fields, error);
}

bool passing_read(Passing *passing, Cursor *ret_bytes, GError **error)
{
    g_auto(Frame) frame = {0};

    if (!frame_receive(passing->connection, GUEST_REPLY_SIZE_MAX, visit_wait(passing->visit),
                       &frame, error))
        return false;
    if (frame.type == FRAME_DATA && frame.bytes.size > 0) {
        *ret_bytes = frame.bytes;
        return count_bytes(passing, frame.bytes, error);
    }
    if (frame.type != FRAME_END)
        return fail(error, ERR_PROTOCOL, "init sent something other than the file");
    *ret_bytes = (Cursor){0};
    visit_finish(passing->visit, &passing->connection);
    return record_passing(passing, error);
}

Passing *path_open_to_write(const Visit *visit, const char *path, json_t *metadata, GError **error)
{
    json_auto_t *fields = fields_for(path);

    if (json_object_size(metadata) > 0)
        json_object_set(fields, "metadata", metadata);
    return passing_open(visit, false, fields, error);
}

static bool receive_verdict(Passing *passing, GError **error)
{
    g_auto(Frame) frame = {0};

    return frame_receive(passing->connection, GUEST_REPLY_SIZE_MAX, visit_wait(passing->visit),
                         &frame, error);
}

bool passing_write(Passing *passing, Cursor bytes, GError **error)
{
    /* Init speaks during a write only to say why it gave up. */
    if (wait_ready(wait_for(0), stream_fd(passing->connection), POLLIN, NULL))
        return receive_verdict(passing, error) &&
               fail(error, ERR_PROTOCOL, "init answered too early");
    return count_bytes(passing, bytes, error) &&
           frame_send(passing->connection, FRAME_DATA, bytes, visit_wait(passing->visit), error);
}

bool passing_finish_writing(Passing *passing, GError **error)
{
    if (!record_passing(passing, error) ||
        !frame_send(passing->connection, FRAME_END, (Cursor){0}, visit_wait(passing->visit),
                    error) ||
        !receive_verdict(passing, error))
        return false;
    visit_finish(passing->visit, &passing->connection);
    return true;
}
