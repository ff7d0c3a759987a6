#include "sandbox/feeds.h"

#include "policy/record_config.h"
#include "record/otlp.h"
#include "record/upkeep.h"
#include "secrets/issuer.h"

#define BATCH_SIZE (256 * KIB)
#define FIRST_PAUSE_MS SECOND_MS
#define PAUSE_MAX_MS (30 * SECOND_MS)
#define BOOKMARK_MS (2 * SECOND_MS)
#define HEADER_WAIT_MS (30 * SECOND_MS)

typedef struct {
    const char *name, *bookmark;
    RecordFilter filter;
    json_t *(*convert)(Cursor line);
    json_t *(*wrap)(json_t *items);
} FeedKind;

typedef struct {
    const FeedKind *kind;
    const Service *service;
    json_t *settings; /* borrowed from the configuration, which is never freed */
    _Atomic RecordPlace place;
    _Atomic int64_t sent, dropped, failures;
} Feed;

typedef struct {
    const FeedKind *kind;
    json_t *items;
    size_t size;
} Batch;

static json_t *webhook_item(Cursor line)
{
    return json_parse_object(line, NULL);
}

/* `text` is what chat tools show. It has no words of a guest's, which they would take as markup. */
static json_t *webhook_request(json_t *events)
{
    return json_pack(
        "{so sO}", "text",
        json_sprintf("New refusals in fumehood: %zu. See: fumehood audit show --refused",
                     json_array_size(events)),
        "events", events);
}

static const FeedKind KINDS[] = {
    {"otlp", "feed-otlp.json", {0}, otlp_log_record, otlp_request},
    {"webhook", "feed-webhook.json", {.refused = true}, webhook_item, webhook_request},
};

struct Feeds {
    Feed feeds[G_N_ELEMENTS(KINDS)];
    size_t count;
};

static bool add_to_batch(void *context, Cursor line, G_GNUC_UNUSED GError **error)
{
    Batch *batch = context;

    if (batch->size >= BATCH_SIZE)
        return false;
    batch->size += line.size;
    json_array_append_new(batch->items, batch->kind->convert(line));
    return true;
}

/* Headers are read each time, so that a token can be replaced. */
static IssuerCall *send_items(const Feed *feed, json_t *items, GError **error)
{
    const char *url = field_text(feed->settings, "url"), *name = NULL;
    json_t *headers = field_get(feed->settings, "headers"), *source = NULL;
    Errand errand = {feed->service->broker, &(Actor){0}, wait_for(HEADER_WAIT_MS)};
    json_auto_t *request = feed->kind->wrap(items);
    g_autofree char *body = json_to_text(request);
    g_autoptr(IssuerCall) call = receiver_call_new("POST", url, error);

    if (!call)
        return NULL;
    call->direct = url_is_loopback(url);
    g_string_assign(call->body, body);
    http_header_add(call->head, "Content-Type", "application/json");
    json_object_foreach(headers, name, source) {
        g_autofree char *value = local_read_setting(&errand, headers, name, error);
        if (!value)
            return NULL;
        http_header_set(call->head, name, value);
    }
    errand.wait = wait_unbounded(); /* the call has its own limit */
    return issuer_call_send(call, &errand, error) ? g_steal_pointer(&call) : NULL;
}

/* True when the items are done with. One that can never be taken must not hold up all after it. */
static bool deliver(Feed *feed, json_t *items, GError **error)
{
    g_autoptr(IssuerCall) call = send_items(feed, items, error);
    int64_t count = (int64_t)json_array_size(items);

    if (!call)
        return false;

    bool taken = call->status / 100 == 2;
    if (!taken && call->status != 400 && call->status != 413 && call->status != 422)
        return issuer_call_fail(call, NULL, NULL, error);
    if (call->status == 413 && count > 1)
        return fail(error, ERR_TOO_LARGE, "the receiver wants smaller requests");

    json_auto_t *reply = issuer_call_json(call);
    int64_t dropped = taken ? CLAMP(otlp_rejected(reply), 0, count) : count;
    if (dropped > 0 && feed->dropped == 0)
        log_line(
            "record.%s: the receiver rejected events, with status %d. They stay in the record, "
            "and /metrics counts them",
            feed->kind->name, call->status);
    feed->dropped += dropped;
    feed->sent += count - dropped;
    return true;
}

static bool send_next_batch(Feed *feed, size_t size_max, GError **error)
{
    json_auto_t *items = json_array();
    Batch batch = {feed->kind, items, BATCH_SIZE - size_max};
    g_autoptr(GError) unread = NULL;
    RecordPlace place = feed->place;

    /* A full batch stops the reading with no error. */
    ignore_result(record_read_on(feed->service->record, &place, &feed->kind->filter, add_to_batch,
                                 &batch, &unread));
    if (json_array_size(items) > 0 && !deliver(feed, items, error))
        return false;
    feed->place = place;
    return !unread || fail(error, ERR_FAILED, "%s", unread->message);
}

/* Waits for events. The bookmark is stored now and then, so a restart sends a few again. */
static void await_events(const Feed *feed, int64_t *store_at)
{
    Record *record = feed->service->record;
    bool has_more = record_end(record) > feed->place ||
                    record_await(record, feed->place, wait_for(BOOKMARK_MS), NULL);

    if (!has_more || now_ms() >= *store_at) {
        ignore_result(record_bookmark_store(record, feed->kind->bookmark, feed->place, NULL));
        *store_at = now_ms() + BOOKMARK_MS;
    }
    if (!has_more)
        ignore_result(record_await(record, feed->place, wait_unbounded(), NULL));
}

static void *run_feed(void *argument)
{
    Feed *feed = argument;
    int64_t pause_ms = 0, store_at = 0;

    for (size_t size_max = BATCH_SIZE;;) {
        g_autoptr(GError) error = NULL;

        await_events(feed, &store_at);
        if (send_next_batch(feed, size_max, &error)) {
            if (pause_ms > 0)
                log_line("record.%s: delivering again", feed->kind->name);
            pause_ms = 0;
        } else if (error_is(error, ERR_TOO_LARGE) && size_max > 1) {
            size_max /= 2;
        } else {
            if (pause_ms == 0)
                log_line("record.%s: %s; events wait in the record", feed->kind->name,
                         error->message);
            feed->failures++;
            pause_ms = CLAMP(2 * pause_ms, FIRST_PAUSE_MS, PAUSE_MAX_MS);
            g_usleep((gulong)pause_ms * G_TIME_SPAN_MILLISECOND);
        }
    }
    return NULL;
}

bool feeds_start(Service *service, GError **error)
{
    Feeds *feeds = service->feeds = g_new0(Feeds, 1);

    for (const FeedKind *kind = KINDS; kind < KINDS + G_N_ELEMENTS(KINDS); kind++) {
        json_t *settings = field_get(service->config->record, kind->name);
        if (!settings)
            continue;

        Feed *feed = &feeds->feeds[feeds->count++];
        *feed = (Feed){kind, service, settings,
                       record_bookmark_load(service->record, kind->bookmark, error)};
        /* A first bookmark at once, or a crash would skip what came before the next. */
        if (feed->place < 0 ||
            !record_bookmark_store(service->record, kind->bookmark, feed->place, error) ||
            !thread_start(run_feed, feed, NULL, error))
            return fail_prefix(error, "record.%s: ", kind->name);
    }
    return true;
}

json_t *feeds_describe(const Service *service)
{
    json_t *list = json_array();

    for (size_t i = 0; i < service->feeds->count; i++) {
        Feed *feed = &service->feeds->feeds[i];

        json_array_append_new(list, json_pack("{ss sI sI sI si}", "feed", feed->kind->name, "sent",
                                              (json_int_t)feed->sent, "dropped",
                                              (json_int_t)feed->dropped, "failures",
                                              (json_int_t)feed->failures, "behind",
                                              record_end(service->record) > feed->place));
    }
    return list;
}
