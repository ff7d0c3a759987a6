/* GET and POST /files. Both stream, so a file of any size costs a few buffers. */
#define ZLIB_CONST
#include <zlib.h>

#include "api/e2b/envd/envd.h"
#include "base/text.h"
#include "sandbox/paths.h"

#define METADATA_HEADER "X-Metadata-"
#define METADATA_KEY_LENGTH_MAX 246 /* an attribute's name, less init's prefix */
#define WRITTEN_LIST_SIZE_MAX (8 * MIB)
#define INFLATED_PIECE_SIZE (64 * KIB)
#define GZIP_ONLY (16 + MAX_WBITS)

typedef struct {
    const E2bCall *call;
    Visit visit;
    const char *path; /* may be NULL */
    ByteSource *read_body;
    void *body;
    json_t *metadata;
    GString *written; /* the reply so far */
} Upload;

typedef struct {
    HttpExchange *exchange;
    z_stream zlib;
    uint8_t *piece;
    bool inside_member;
} Inflater;

static void inflater_clear(Inflater *inflater)
{
    inflateEnd(&inflater->zlib);
    g_free(inflater->piece);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Inflater, inflater_clear)

static bool read_inflated(void *context, Cursor *ret_bytes, GError **error)
{
    Inflater *inflater = context;
    z_stream *zlib = &inflater->zlib;

    for (*ret_bytes = (Cursor){0}; cursor_is_empty(ret_bytes);) {
        Cursor input = {0};

        if (zlib->avail_in == 0 && !(inflater->inside_member && zlib->avail_out == 0)) {
            if (!http_exchange_read(inflater->exchange, &input, error))
                return false;
            if (cursor_is_empty(&input))
                return !inflater->inside_member ||
                       fail(error, ERR_PROTOCOL, "the gzip body is cut short");
            zlib->next_in = input.data;
            zlib->avail_in = (uInt)input.size;
        }
        zlib->next_out = inflater->piece;
        zlib->avail_out = INFLATED_PIECE_SIZE;

        int result = inflate(zlib, Z_SYNC_FLUSH);
        *ret_bytes = cursor_from(inflater->piece, INFLATED_PIECE_SIZE - zlib->avail_out);
        inflater->inside_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            result = inflateReset(zlib);
        if (result != Z_OK && result != Z_BUF_ERROR)
            return fail(error, ERR_PROTOCOL, "the gzip body is damaged");
    }
    return true;
}

static Visit visit_of(const E2bCall *call)
{
    const char *user = http_target_parameter(call->target, "username");
    return (Visit){call->sandbox, &call->client, &call->actor, user && *user ? user : NULL};
}

static bool check_path(const char *path, GError **error)
{
    if (!path || !*path)
        return fail(error, ERR_INVALID, "name the file with ?path=, or with a part's filename");
    return (strlen(path) < PATH_MAX && g_utf8_validate(path, -1, NULL)) ||
           fail(error, ERR_INVALID, "a path must be UTF-8, and under %d bytes", PATH_MAX);
}

/* Passes a failure on, unless the sandbox's end is the better answer. */
static bool explain(const E2bCall *call, GError **error)
{
    if (http_exchange_can_respond(call->exchange) && !fd_has_hung_up(call->client.hangup_fd) &&
        sandbox_is_the_cause(call->sandbox, *error))
        e2b_report_gone(call->exchange, call->sandbox->id);
    return false;
}

bool envd_download(const E2bCall *call, GError **error)
{
    const char *path = http_target_parameter(call->target, "path");
    Visit visit = visit_of(call);
    g_autoptr(Passing) file = NULL;
    Cursor bytes = {0};

    if (!check_path(path, error) || !(file = path_open_to_read(&visit, path, error)) ||
        !passing_read(file, &bytes, error))
        return explain(call, error);

    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *encoded = http_percent_encode(name);
    g_autofree char *disposition = g_strconcat("attachment; filename*=UTF-8''", encoded, NULL);
    http_exchange_add_header(call->exchange, "Content-Disposition", disposition);
    if (cursor_is_empty(&bytes))
        return http_exchange_respond(call->exchange, 200, "application/octet-stream", bytes, error);

    if (!http_exchange_begin(call->exchange, 200, "application/octet-stream", error))
        return false;
    while (!cursor_is_empty(&bytes))
        if (!http_exchange_write(call->exchange, bytes, error) ||
            !passing_read(file, &bytes, error))
            return false;
    return http_exchange_end(call->exchange, error);
}

static bool read_metadata(const HttpHead *request, json_t *metadata, GError **error)
{
    size_t total = 0;

    for (size_t i = 0; i < request->headers->len; i++) {
        const HttpHeader *header = http_header_at(request, i);

        if (g_ascii_strncasecmp(header->name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;
        g_autofree char *key = g_ascii_strdown(header->name + strlen(METADATA_HEADER), -1);
        total += strlen(key) + strlen(header->value);
        if (!*key || strlen(key) > METADATA_KEY_LENGTH_MAX || total > GUEST_METADATA_SIZE_MAX ||
            json_object_set_new(metadata, key, json_string(header->value)) < 0)
            return fail(error, ERR_INVALID,
                        "metadata must be UTF-8, with keys of 1 to %d bytes, and %zu bytes in all",
                        METADATA_KEY_LENGTH_MAX, GUEST_METADATA_SIZE_MAX);
    }
    return true;
}

static bool note_written(Upload *upload, const json_t *entry, GError **error)
{
    const char *path = field_text_or_empty(entry, "path");
    g_autofree char *name = g_path_get_basename(path);
    json_auto_t *written =
        json_pack("{ss ss ss sO*}", "name", name, "path", path, "type", "file", "metadata",
                  json_object_size(upload->metadata) > 0 ? upload->metadata : NULL);
    g_autofree char *text = json_to_text(written);

    g_string_append_printf(upload->written, "%c%s", upload->written->len ? ',' : '[', text);
    return upload->written->len <= WRITTEN_LIST_SIZE_MAX ||
           fail(error, ERR_TOO_LARGE, "too many files for one request; send them in several");
}

static bool write_file(Upload *upload, const char *path, ByteSource *read, void *source,
                       GError **error)
{
    g_autoptr(Passing) file = NULL;
    Cursor bytes = {0};

    /* Read first, so that a body that is wrong from its start costs no file its content. */
    if (!check_path(path, error) || !read(source, &bytes, error) ||
        !(file = path_open_to_write(&upload->visit, path, upload->metadata, error)))
        return false;
    while (!cursor_is_empty(&bytes))
        if (!passing_write(file, bytes, error) || !read(source, &bytes, error))
            return false;
    return passing_finish_writing(file, error) && note_written(upload, passing_entry(file), error);
}

static bool write_parts(Upload *upload, const char *content_type, GError **error)
{
    g_autoptr(Multipart) parts =
        multipart_new(content_type, upload->read_body, upload->body, error);

    if (!parts)
        return false;
    for (;;) {
        g_auto(Part) part = {0};

        if (!multipart_next(parts, &part, error))
            return false;
        if (!part.name)
            return upload->written->len > 0 || fail(error, ERR_INVALID, "the form has no parts");
        if (!g_str_equal(part.name, "file"))
            return fail(error, ERR_INVALID, "each part of the form must be named \"file\"");
        if (upload->path && upload->written->len > 0)
            return fail(error, ERR_INVALID, "?path= names one file, and the form has more");
        if (!write_file(upload, upload->path ?: part.filename, multipart_read, parts, error))
            return false;
    }
}

static bool choose_decoding(Upload *upload, const char *encoding, Inflater *inflater,
                            GError **error)
{
    if (!encoding || g_ascii_strcasecmp(encoding, "identity") == 0)
        return true;
    if (g_ascii_strcasecmp(encoding, "gzip") != 0)
        return fail(error, ERR_INVALID, "Content-Encoding must be gzip, or absent");
    inflater->piece = g_malloc(INFLATED_PIECE_SIZE);
    upload->read_body = read_inflated;
    upload->body = inflater;
    return inflateInit2(&inflater->zlib, GZIP_ONLY) == Z_OK ||
           fail(error, ERR_FAILED, "cannot start to inflate");
}

bool envd_upload(const E2bCall *call, GError **error)
{
    const HttpHead *request = http_exchange_request(call->exchange);
    const char *type = http_header_get(request, "Content-Type");
    const char *path = http_target_parameter(call->target, "path");
    g_auto(Inflater) inflater = {call->exchange};
    g_autoptr(GString) written = g_string_new(NULL);
    json_auto_t *metadata = json_object();
    Upload upload = {
        call,     visit_of(call), path && *path ? path : NULL, read_request_body, call->exchange,
        metadata, written};

    if (!read_metadata(request, metadata, error) ||
        !choose_decoding(&upload, http_header_get(request, "Content-Encoding"), &inflater, error) ||
        !(multipart_is_type(type)
              ? write_parts(&upload, type, error)
              : write_file(&upload, upload.path, upload.read_body, upload.body, error)))
        return explain(call, error);
    g_string_append_c(written, ']');
    return http_exchange_respond(call->exchange, 200, "application/json",
                                 cursor_from(written->str, written->len), error);
}
