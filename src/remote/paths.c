/* Operations on one path, through envd's file system service. */
#include <sys/stat.h>

#include "remote/adapter.h"
#include "remote/transfer.h"

#define SERVICE "/filesystem.Filesystem/"

/* The record names a file by its whole path, which envd tells only afterwards. */
static char *whole_path(const Operation *operation, const char *field)
{
    const char *user = operation_user(operation), *path = operation_text(operation, field);
    g_autofree char *home =
        g_str_equal(user, "root") ? g_strdup("/root") : g_strconcat("/home/", user, NULL);
    g_autofree char *from_home = g_str_equal(path, "~") || g_str_has_prefix(path, "~/")
                                     ? g_strconcat(".", path + 1, NULL)
                                     : NULL;

    return g_canonicalize_filename(from_home ?: path, home);
}

/* 64-bit numbers may come as strings. */
static json_int_t number_of(const json_t *value)
{
    Cursor digits = json_to_cursor(value);
    uint64_t number = 0;

    return cursor_take_decimal(&digits, &number) ? (json_int_t)MIN(number, INT64_MAX)
                                                 : MAX(json_integer_value(value), 0);
}

static json_int_t time_of(const json_t *value)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(json_to_string(value) ?: "", NULL);

    return time
               ? MAX(g_date_time_to_unix(time), 0) * 1000 + g_date_time_get_microsecond(time) / 1000
               : 0;
}

/* envd gives a link its target's type. */
static bool send_entry(const Operation *operation, const json_t *entry, GError **error)
{
    const char *given = field_text_or_empty(entry, "type"),
               *target = field_text_or_empty(entry, "symlinkTarget");
    const char *type = g_str_equal(given, "FILE_TYPE_DIRECTORY") ? "directory" : "file";
    bool leads_nowhere = g_str_equal(given, "FILE_TYPE_SYMLINK"),
         is_link = leads_nowhere || *target;

    if (!*field_text_or_empty(entry, "path"))
        return fail(error, ERR_FAILED, "the provider describes a file without its path");
    return operation_reply(
        operation,
        json_pack("{ss ss sI sI ss ss sI ss* ss*}", "path", field_text_or_empty(entry, "path"),
                  "type", is_link ? "symlink" : type, "size", number_of(field_get(entry, "size")),
                  "mode", number_of(field_get(entry, "mode")) & ALLPERMS, "owner",
                  field_text_or_empty(entry, "owner"), "group", field_text_or_empty(entry, "group"),
                  "modified_ms", time_of(field_get(entry, "modifiedTime")), "target",
                  is_link ? target : NULL, "target_type", is_link && !leads_nowhere ? type : NULL),
        error);
}

static bool send_end(const Operation *operation, GError **error)
{
    return frame_send(operation->server, FRAME_END, (Cursor){0}, wait_unbounded(), error);
}

/* The request's path goes under `name`, beside `fields`, which it takes. */
static json_t *ask(const Operation *operation, const char *method, const char *name, json_t *fields,
                   GError **error)
{
    g_autofree char *target = g_strconcat(SERVICE, method, NULL);
    g_autofree char *path = whole_path(operation, "path");
    g_auto(Call) call = {operation->provider, operation->wait};
    json_auto_t *message = fields;

    json_object_set_new(message, name, json_from_text(path));
    return call_json(&call, "POST", target, operation_user(operation), message, error);
}

static bool ask_for_entry(const Operation *operation, const char *method, const char *name,
                          json_t *fields, GError **error)
{
    json_auto_t *reply = ask(operation, method, name, fields, error);
    return reply && send_entry(operation, field_get(reply, "entry"), error);
}

bool adapt_stat(const Operation *operation, GError **error)
{
    return ask_for_entry(operation, "Stat", "path", json_object(), error);
}

bool adapt_mkdir(const Operation *operation, GError **error)
{
    return ask_for_entry(operation, "MakeDir", "path", json_object(), error);
}

bool adapt_move(const Operation *operation, GError **error)
{
    g_autofree char *to = whole_path(operation, "destination");

    return ask_for_entry(operation, "Move", "source",
                         json_pack("{so}", "destination", json_from_text(to)), error);
}

bool adapt_remove(const Operation *operation, GError **error)
{
    json_auto_t *reply = ask(operation, "Remove", "path", json_object(), error);
    return reply && operation_reply(operation, json_object(), error);
}

bool adapt_list(const Operation *operation, GError **error)
{
    json_auto_t *reply =
        ask(operation, "ListDir", "path",
            json_pack("{sO*}", "depth", field_get(operation->request, "depth")), error);
    const json_t *entries = field_get(reply, "entries");

    if (!reply || !adapt_stat(operation, error))
        return false;
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!send_entry(operation, json_array_get(entries, i), error))
            return false;
    return send_end(operation, error);
}

/* Of a file that passes, the server needs only the path. */
static bool send_path(const Operation *operation, const char *path, GError **error)
{
    return operation_reply(
        operation, json_pack("{so ss}", "path", json_from_text(path), "type", "file"), error);
}

bool adapt_read(const Operation *operation, GError **error)
{
    g_autofree char *path = whole_path(operation, "path");
    g_auto(Call) call = {operation->provider, operation->wait};
    Cursor bytes = {0};

    if (!download_begin(&call, path, operation_user(operation), error) ||
        !send_path(operation, path, error))
        return false;
    while (http_body_read(&call.body, call.wait, &bytes, error)) {
        if (cursor_is_empty(&bytes))
            return send_end(operation, error);
        if (!frame_send(operation->server, FRAME_DATA, bytes, wait_unbounded(), error))
            return false;
    }
    return blame_provider(error);
}

bool adapt_write(const Operation *operation, GError **error)
{
    g_autofree char *path = whole_path(operation, "path");
    g_auto(Upload) upload = {{operation->provider, operation->wait}};

    if (field_get(operation->request, "metadata"))
        return fail(error, ERR_INVALID, "a remote sandbox's files cannot have metadata");
    if (!upload_begin(&upload, path, operation_user(operation), error) ||
        !send_path(operation, path, error))
        return false;
    for (;;) {
        g_auto(Frame) frame = {0};

        if (!frame_receive(operation->server, 0, wait_unbounded(), &frame, error))
            return false;
        if (frame.type != FRAME_DATA)
            return upload_finish(&upload, error) && send_end(operation, error);
        if (!upload_write(&upload, frame.bytes, error))
            return false;
    }
}
