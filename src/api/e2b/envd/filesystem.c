/* filesystem.Filesystem. What init says is rebuilt field by field, never passed on. */
#include <sys/stat.h>

#include "api/e2b/envd/envd.h"
#include "sandbox/paths.h"
#include "sandbox/watch.h"

#define LISTING_PIECE_SIZE (256 * KIB)
#define WATCH_FIELDS "path", "recursive", "includeEntry", "allowNetworkMounts"

static int64_t number_of(const json_t *object, const char *name, int64_t max)
{
    json_int_t value = field_number(object, name);
    return CLAMP(value, 0, max);
}

static char *format_permissions(const char *type, int64_t mode)
{
    char *text = g_strdup("-rwxrwxrwx");

    text[0] = g_str_equal(type, "directory") ? 'd' : g_str_equal(type, "symlink") ? 'L' : '-';
    for (int i = 1; text[i]; i++)
        if (!(mode & (S_IRUSR >> (i - 1))))
            text[i] = '-';
    return text;
}

/* A link has its target's type, if it has a target. */
static const char *file_type(const json_t *entry)
{
    const char *type =
        field_text_or_empty(entry, field_get(entry, "target_type") ? "target_type" : "type");

    return g_str_equal(type, "directory") ? "FILE_TYPE_DIRECTORY"
           : g_str_equal(type, "symlink") ? "FILE_TYPE_SYMLINK"
                                          : "FILE_TYPE_FILE";
}

static json_t *translate_entry(const json_t *entry)
{
    const char *type = field_text_or_empty(entry, "type");
    int64_t mode = number_of(entry, "mode", ALLPERMS) & ACCESSPERMS;
    bool is_link = g_str_equal(type, "symlink");
    g_autofree char *name = g_path_get_basename(field_text_or_empty(entry, "path"));
    g_autofree char *size = units_format_count(number_of(entry, "size", INT64_MAX));
    g_autofree char *permissions = format_permissions(type, mode);
    g_autofree char *time =
        units_format_time(number_of(entry, "modified_ms", GUEST_TIME_MS_MAX - 1));
    json_t *metadata = NULL;

    if (!field_string_map(entry, "metadata", GUEST_METADATA_SIZE_MAX, &metadata, NULL))
        metadata = NULL;
    return json_pack("{ss ss ss ss sI ss ss ss ss sb ss* sO*}", "name", name, "path",
                     field_text_or_empty(entry, "path"), "type", file_type(entry), "size", size,
                     "mode", (json_int_t)mode, "permissions", permissions, "owner",
                     field_text_or_empty(entry, "owner"), "group",
                     field_text_or_empty(entry, "group"), "modifiedTime", time, "isSymlink",
                     is_link, "symlinkTarget",
                     is_link ? field_text_or_empty(entry, "target") : NULL, "metadata", metadata);
}

static json_t *translate_event(const json_t *event)
{
    g_autofree char *change = g_ascii_strup(field_text_or_empty(event, "change"), -1);
    const json_t *entry = field_get(event, "entry");

    return json_pack("{ss ss+ so*}", "name", field_text_or_empty(event, "name"), "type",
                     "EVENT_TYPE_", change, "entry", entry ? translate_entry(entry) : NULL);
}

static const char *read_path(const Rpc *rpc, const char *name, GError **error)
{
    const char *path = "";

    if (!field_string(rpc->request, name, &path, error))
        return NULL;
    if (strlen(path) >= PATH_MAX)
        return fail_null(error, ERR_INVALID, "\"%s\" is over %d bytes", name, PATH_MAX - 1);
    return path;
}

/* Takes `entry`, which is NULL after a failure. */
static bool send_entry(Rpc *rpc, json_t *entry, GError **error)
{
    json_auto_t *owned = entry;
    return owned && rpc_send(rpc, json_pack("{so}", "entry", translate_entry(owned)), error);
}

static bool serve_stat(Rpc *rpc, GError **error)
{
    const char *path = read_path(rpc, "path", error);
    return path && send_entry(rpc, path_stat(&rpc->visit, path, error), error);
}

static bool serve_make_dir(Rpc *rpc, GError **error)
{
    const char *path = read_path(rpc, "path", error);
    return path && send_entry(rpc, path_make_directory(&rpc->visit, path, error), error);
}

static bool serve_move(Rpc *rpc, GError **error)
{
    const char *from = read_path(rpc, "source", error);
    const char *to = from ? read_path(rpc, "destination", error) : NULL;

    return to && send_entry(rpc, path_move(&rpc->visit, from, to, error), error);
}

static bool serve_remove(Rpc *rpc, GError **error)
{
    const char *path = read_path(rpc, "path", error);

    if (path && !*path)
        return fail(error, ERR_INVALID, "\"path\" is empty; to remove the home directory, say ~");
    return path && path_remove(&rpc->visit, path, error) && rpc_send(rpc, json_object(), error);
}

/* A long listing goes out in pieces, and can then fail only by being cut short. */
typedef struct {
    HttpExchange *exchange;
    GString *text;
    size_t count;
} Listing;

static bool flush_listing(Listing *listing, GError **error)
{
    if ((http_exchange_can_respond(listing->exchange) &&
         !http_exchange_begin(listing->exchange, 200, "application/json", error)) ||
        !http_exchange_write(listing->exchange, cursor_from(listing->text->str, listing->text->len),
                             error))
        return false;
    g_string_truncate(listing->text, 0);
    return true;
}

static bool add_to_listing(void *context, const json_t *entry, GError **error)
{
    Listing *listing = context;
    json_auto_t *translated = translate_entry(entry);
    g_autofree char *text = json_to_text(translated);

    g_string_append_printf(listing->text, "%s%s", listing->count++ ? "," : "", text);
    return listing->text->len < LISTING_PIECE_SIZE || flush_listing(listing, error);
}

static bool serve_list_dir(Rpc *rpc, GError **error)
{
    g_autoptr(GString) text = g_string_new("{\"entries\":[");
    Listing listing = {rpc->call->exchange, text};
    const char *path = read_path(rpc, "path", error);
    int64_t depth = 0;

    if (!path || !field_integer(rpc->request, "depth", 0, UINT32_MAX, &depth, error) ||
        !path_list(&rpc->visit, path, depth ?: 1, add_to_listing, &listing, error))
        return false;
    g_string_append(text, "]}");
    return flush_listing(&listing, error) && http_exchange_end(listing.exchange, error);
}

/* Nothing is refused for being a network mount, so "allowNetworkMounts" has nothing to allow. */
static bool read_watch_plan(const Rpc *rpc, WatchPlan *plan, GError **error)
{
    return (plan->path = read_path(rpc, "path", error)) &&
           field_bool(rpc->request, "recursive", &plan->recursive, error) &&
           field_bool(rpc->request, "includeEntry", &plan->with_entries, error);
}

static bool serve_watch_dir(Rpc *rpc, GError **error)
{
    WatchPlan plan = {0};
    g_autoptr(Stream) watch =
        read_watch_plan(rpc, &plan, error) ? watch_start(&rpc->visit, &plan, error) : NULL;
    bool sent = watch && rpc_send(rpc, json_pack("{s{}}", "start"), error);

    while (sent) {
        json_auto_t *event = watch_next(&rpc->visit, watch, rpc_wait(rpc), error);

        if (event)
            sent = rpc_send(rpc, json_pack("{so}", "filesystem", translate_event(event)), error);
        else
            sent = rpc_keepalive_is_due(rpc, error) &&
                   rpc_send(rpc, json_pack("{s{}}", "keepalive"), error);
    }
    return false;
}

static bool serve_create_watcher(Rpc *rpc, GError **error)
{
    WatchPlan plan = {0};
    g_autofree char *id =
        read_watch_plan(rpc, &plan, error) ? watcher_create(&rpc->visit, &plan, error) : NULL;

    return id && rpc_send(rpc, json_pack("{ss}", "watcherId", id), error);
}

static bool serve_get_watcher_events(Rpc *rpc, GError **error)
{
    json_auto_t *events =
        watcher_poll(&rpc->visit, field_text_or_empty(rpc->request, "watcherId"), error);

    for (size_t i = 0; i < json_array_size(events); i++)
        json_array_set_new(events, i, translate_event(json_array_get(events, i)));
    return events && rpc_send(rpc, json_pack("{sO}", "events", events), error);
}

static bool serve_remove_watcher(Rpc *rpc, GError **error)
{
    return watcher_remove(&rpc->visit, field_text_or_empty(rpc->request, "watcherId"), error) &&
           rpc_send(rpc, json_object(), error);
}

const RpcMethod FILESYSTEM_METHODS[] = {
    {"Stat", RPC_UNARY, serve_stat, {"path"}},
    {"MakeDir", RPC_UNARY, serve_make_dir, {"path"}},
    {"Move", RPC_UNARY, serve_move, {"source", "destination"}},
    {"Remove", RPC_UNARY, serve_remove, {"path"}},
    {"ListDir", RPC_UNARY, serve_list_dir, {"path", "depth"}},
    {"WatchDir", RPC_SERVER_STREAM, serve_watch_dir, {WATCH_FIELDS}},
    {"CreateWatcher", RPC_UNARY, serve_create_watcher, {WATCH_FIELDS}},
    {"GetWatcherEvents", RPC_UNARY, serve_get_watcher_events, {"watcherId"}},
    {"RemoveWatcher", RPC_UNARY, serve_remove_watcher, {"watcherId"}},
    {0},
};
