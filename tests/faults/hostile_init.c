/* Linked into a copy of fumehood-init. That is honest until it is asked to run "misbehave MODE".
 * From then on it answers every request in that way. */
#include <unistd.h>

#include "wire/frame.h"
#include "wire/guest.h"
#include "wire/tree.h"

#define TRICKLE_US 20000

static bool put(Stream *stream, Cursor bytes)
{
    return stream_write(stream, bytes, wait_unbounded(), NULL);
}

static bool put_header(Stream *stream, uint8_t type, uint32_t size)
{
    g_autoptr(GByteArray) header = g_byte_array_new();

    bytes_append_integer(header, type, 1);
    bytes_append_integer(header, size, 4);
    return put(stream, cursor_from_array(header));
}

static bool put_json(Stream *stream, const char *text)
{
    return frame_send(stream, FRAME_JSON, cursor_from_string(text), wait_unbounded(), NULL);
}

static bool put_bulk(Stream *stream, FrameType type)
{
    static const uint8_t ZEROS[FRAME_BYTES_MAX];

    return frame_send(stream, type, cursor_from(ZEROS, sizeof ZEROS), wait_unbounded(), NULL);
}

static void oversized(Stream *stream, G_GNUC_UNUSED const char *op)
{
    put_header(stream, FRAME_JSON, UINT32_MAX);
    while (put_bulk(stream, FRAME_DATA))
        continue;
}

static void unknown_type(Stream *stream, G_GNUC_UNUSED const char *op)
{
    put_header(stream, UINT8_MAX, 0);
}

static void nested(Stream *stream, G_GNUC_UNUSED const char *op)
{
    g_autofree char *brackets = g_strnfill(GUEST_REPLY_SIZE_MAX / 2, '[');
    g_autofree char *text = g_strconcat("{\"exit_code\":", brackets, NULL);

    put_json(stream, text);
}

static void wrong_fields(Stream *stream, G_GNUC_UNUSED const char *op)
{
    put_json(stream, "{\"exit_code\":-1,\"pid\":\"1\",\"path\":7,\"type\":[],\"size\":-1,"
                     "\"pressure\":\"x\",\"metadata\":0}");
}

/* Each operation gets the flood that it is most likely to swallow. */
static void endless(Stream *stream, const char *op)
{
    static const char ENTRY[] = "{\"pid\":2,\"path\":\"/home/user/out\",\"type\":\"%s\","
                                "\"size\":1000000000000,\"mode\":420,\"owner\":\"user\","
                                "\"group\":\"user\",\"modified_ms\":0,\"name\":\"out\","
                                "\"change\":\"write\"}";
    bool is_read = g_str_equal(op, "read");
    g_autofree char *entry = g_strdup_printf(ENTRY, is_read ? "file" : "directory");

    if (g_str_equal(op, "background") || is_read)
        put_json(stream, entry);
    if (g_str_equal(op, "background") || is_read || g_str_equal(op, "exec")) {
        while (put_bulk(stream, is_read ? FRAME_DATA : FRAME_STDOUT))
            continue;
        return;
    }
    while (put_json(stream, entry))
        continue;
}

static bool add_folder(TreeSink *sink, const char *path)
{
    return sink->entry(sink, &(TreeEntry){ENTRY_DIRECTORY, path, .mode = 0755}, NULL);
}

/* Commands succeed, so that their outputs are fetched. */
static void endless_tree(Stream *stream, const char *op)
{
    g_autoptr(TreeSink) sink = tree_sink_to_stream(stream, wait_unbounded());
    g_autofree char *padding = g_strnfill(NAME_MAX - 20, 'x');

    if (!g_str_equal(op, "get")) {
        put_json(stream, "{\"exit_code\":0}");
        return;
    }
    g_autoptr(GString) folder = g_string_new("out");
    while (add_folder(sink, folder->str) && folder->len + 2 * NAME_MAX < TREE_PATH_LENGTH_MAX)
        g_string_append_printf(folder, "/%s", padding);
    for (unsigned i = 0;; i++) {
        g_autofree char *path = g_strdup_printf("%s/%u", folder->str, i);

        if (!add_folder(sink, path))
            return;
    }
}

static void endless_nothing(Stream *stream, G_GNUC_UNUSED const char *op)
{
    while (put_header(stream, FRAME_STDOUT, 0))
        g_usleep(1);
}

static void always_held(Stream *stream, const char *op)
{
    if (g_str_equal(op, "attach"))
        put_json(stream, "{}");
    put_json(stream, "{\"held\":2,\"pid\":2}");
}

static void slow(Stream *stream, G_GNUC_UNUSED const char *op)
{
    put_header(stream, FRAME_JSON, GUEST_REPLY_SIZE_MAX);
    while (put(stream, cursor_from_string(" ")))
        g_usleep(TRICKLE_US);
}

static void silent(G_GNUC_UNUSED Stream *stream, G_GNUC_UNUSED const char *op)
{
    for (;;)
        pause();
}

typedef void Misbehaviour(Stream *stream, const char *op);

static Misbehaviour *find(const char *name)
{
    static const struct {
        const char *name;
        Misbehaviour *act;
    } MODES[] = {
        {"oversized", oversized},
        {"unknown_type", unknown_type},
        {"nested", nested},
        {"wrong_fields", wrong_fields},
        {"endless", endless},
        {"endless_tree", endless_tree},
        {"endless_nothing", endless_nothing},
        {"always_held", always_held},
        {"slow", slow},
        {"silent", silent},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(MODES); i++)
        if (g_strcmp0(name, MODES[i].name) == 0)
            return MODES[i].act;
    return NULL;
}

__typeof__(frame_receive_json) receive_honestly __asm__("__real_frame_receive_json");
__typeof__(frame_receive_json) receive_request __asm__("__wrap_frame_receive_json");

json_t *receive_request(Stream *stream, size_t size_max, Wait wait, GError **error)
{
    static Misbehaviour *_Atomic mode;
    json_auto_t *request = receive_honestly(stream, size_max, wait, error);
    const json_t *argv = field_get(request, "argv");
    const char *op = json_to_string(field_get(request, "op")) ?: "";
    Misbehaviour *act = mode;

    if (request && act) {
        act(stream, field_get(request, "background") ? "background" : op);
    } else if (g_strcmp0(json_to_string(json_array_get(argv, 0)), "misbehave") == 0 &&
               (act = find(json_to_string(json_array_get(argv, 1))))) {
        mode = act;
        put_json(stream, "{\"exit_code\":0}");
    } else {
        return g_steal_pointer(&request);
    }
    return NULL;
}
