/* No label holds a name that a caller or a guest chose, so neither can add to the series. */
#include <inttypes.h>

#include "record/upkeep.h"
#include "sandbox/audit.h"
#include "sandbox/feeds.h"
#include "sandbox/registry.h"

static void declare(GString *text, const char *name, const char *help)
{
    g_string_append_printf(text, "# HELP fumehood_%s %s\n# TYPE fumehood_%s %s\n", name, help, name,
                           g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void add_single(GString *text, const char *name, const char *help, int64_t value)
{
    declare(text, name, help);
    g_string_append_printf(text, "fumehood_%s %" PRId64 "\n", name, value);
}

/* A sample for each of `rows`: its `field`, labelled with its `labels`. */
static void add_family(GString *text, const char *name, const char *help, const json_t *rows,
                       const char *field, const char *const *labels)
{
    json_t *row = NULL;
    size_t index = 0;

    declare(text, name, help);
    json_array_foreach(rows, index, row) {
        g_string_append_printf(text, "fumehood_%s", name);
        for (const char *const *label = labels; *label; label++) {
            /* These words are printable, and for those JSON's escapes are Prometheus's. */
            g_autofree char *value = json_to_text(field_get(row, *label));
            g_string_append_printf(text, "%c%s=%s", label == labels ? '{' : ',', *label, value);
        }
        g_string_append_printf(text, "} %lld\n", field_number(row, field));
    }
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void add_record(GString *text, Record *record)
{
    RecordHealth health = record_health(record);
    json_auto_t *counts = health.counts, *rows = json_array();
    const char *code = NULL;
    json_t *pair = NULL;

    json_object_foreach(counts, code, pair) {
        json_int_t refused = json_integer_value(json_array_get(pair, 1));
        json_array_append_new(rows, json_pack("{ss sI sI}", "event", code, "all",
                                              json_integer_value(json_array_get(pair, 0)) + refused,
                                              "refused", refused));
    }
    add_family(text, "events_total", "Events recorded.", rows, "all", LABELS("event"));
    add_family(text, "refusals_total", "Events that record a refusal.", rows, "refused",
               LABELS("event"));
    add_single(text, "record_sequence", "The number of the last event.", health.sequence);
    add_single(text, "record_unsigned_events", "Events after the last checkpoint.",
               health.sequence - health.signed_sequence);
    add_single(text, "record_unindexed_events", "At most this many events are not in the index.",
               health.sequence - health.indexed_sequence);
    add_single(text, "record_failures_total", "Events that could not be written.", health.failures);
    add_single(text, "record_free_bytes", "Free space on the record's disk.", health.free_bytes);
    add_single(text, "record_low_space", "1 if that disk is nearly full.", health.is_low_on_space);
}

static void add_sandboxes(GString *text, Registry *registry)
{
    g_autoptr(GPtrArray) sandboxes = registry_all(registry);
    json_auto_t *rows = json_array();

    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++) {
        int count = 0;

        for (guint i = 0; i < sandboxes->len; i++)
            count += ((const Sandbox *)sandboxes->pdata[i])->grant->boundary == boundary &&
                     ((const Sandbox *)sandboxes->pdata[i])->machine &&
                     !sandbox_has_ended(sandboxes->pdata[i]);
        json_array_append_new(
            rows, json_pack("{ss si}", "boundary", BOUNDARY_NAMES[boundary], "count", count));
    }
    add_family(text, "sandboxes", "Live sandboxes.", rows, "count", LABELS("boundary"));
}

static void add_pools(GString *text, Pools *pools)
{
    json_auto_t *rows = pools_describe(pools);
    json_t *row = NULL;
    size_t index = 0;

    /* Two pools can differ in their limits alone. */
    json_array_foreach(rows, index, row)
        json_object_set_new(row, "pool", json_sprintf("%zu", index));
    add_family(text, "pool_size", "Sandboxes that a pool should hold.", rows, "size",
               LABELS("pool", "template", "boundary"));
    add_family(text, "pool_ready", "Sandboxes that it holds.", rows, "ready",
               LABELS("pool", "template", "boundary"));
}

static void add_feeds(GString *text, const Service *service)
{
    json_auto_t *rows = feeds_describe(service);

    add_family(text, "feed_sent_total", "Events delivered.", rows, "sent", LABELS("feed"));
    add_family(text, "feed_dropped_total", "Events that the receiver rejected for good.", rows,
               "dropped", LABELS("feed"));
    add_family(text, "feed_failures_total", "Deliveries that failed, and will be tried again.",
               rows, "failures", LABELS("feed"));
    add_family(text, "feed_behind", "1 while events are waiting.", rows, "behind", LABELS("feed"));
}

char *audit_metrics(Service *service, const Client *client, GError **error)
{
    if (!audit_may_read(service, client, "metrics.read", error))
        return NULL;

    GString *text = g_string_new(NULL);
    add_sandboxes(text, service->registry);
    add_pools(text, service->pools);
    add_record(text, service->record);
    add_feeds(text, service);
    return g_string_free(text, false);
}
