/* The control plane's routes for one sandbox. */
#include "api/e2b/lifecycle.h"
#include "api/e2b/volumes.h"
#include "sandbox/life.h"
#include "sandbox/registry.h"

#define CONNECT_DEFAULT_SECONDS 300
#define LOG_LINES_MAX 1000

static json_int_t cpu_count(const Sandbox *sandbox)
{
    return (sandbox->grant->limits.millicpus + 999) / 1000;
}

const char *alias_of(const Sandbox *sandbox)
{
    return field_text(sandbox->notes, "alias") ?: sandbox->grant->template;
}

static json_t *describe(const Sandbox *sandbox)
{
    return json_pack("{ss ss ss ss ss sI sI}", "sandboxID", sandbox->id, "templateID",
                     sandbox->grant->template, "alias", alias_of(sandbox), "clientID", "fumehood",
                     "envdVersion", ENVD_VERSION, "cpuCount", cpu_count(sandbox), "memoryMB",
                     (json_int_t)(sandbox->grant->limits.memory / MIB));
}

json_t *describe_connection(const E2bCall *call, const Sandbox *sandbox)
{
    json_t *description = describe(sandbox);

    /* Without a domain, a client that lacks one variable would send its tokens to E2B. */
    json_object_update_new(description, json_pack("{ss ss ss}", "envdAccessToken",
                                                  sandbox->access_token, "trafficAccessToken",
                                                  sandbox->traffic_token, "domain", call->domain));
    return description;
}

json_t *describe_listed(const Sandbox *sandbox)
{
    g_autofree char *started_at = units_format_time(sandbox->started_at_ms);
    g_autofree char *ends_at = units_format_time(sandbox->ends_at_ms);
    const Snapshot *pause = sandbox->snapshot;
    g_autofree char *expires_at = pause ? units_format_time(snapshot_expiry_ms(pause)) : NULL;
    json_t *description = describe(sandbox);

    json_object_update_new(
        description,
        json_pack("{ss ss ss sI so so sI ss?}", "state", pause ? "paused" : "running", "startedAt",
                  started_at, "endAt", ends_at, "diskSizeMB",
                  (json_int_t)(sandbox->grant->limits.disk / MIB), "metadata",
                  json_deep_copy(field_get(sandbox->notes, "metadata")) ?: json_object(),
                  "volumeMounts", describe_volume_mounts(sandbox), "pausedRetentionSeconds",
                  (json_int_t)(sandbox->lifecycle.keep_for_ms / SECOND_MS), "expiresAt",
                  expires_at));
    return description;
}

/* An update replaces the fields about egress, and leaves those about ports. */
static void show_network_update(json_t *info, Sandbox *sandbox)
{
    json_auto_t *update = sandbox_revised_notes(sandbox);

    if (!update)
        return;

    const json_t *first = field_get(info, "network");
    json_object_set_new(info, "network",
                        json_pack("{sO* sO* sO* sO*}", "allowOut", field_get(update, "allowOut"),
                                  "denyOut", field_get(update, "denyOut"), "allowPublicTraffic",
                                  field_get(first, "allowPublicTraffic"), "maskRequestHost",
                                  field_get(first, "maskRequestHost")));
    json_object_set(info, "allowInternetAccess",
                    field_get(update, "allow_internet_access") ?: json_null());
}

static bool serve_info(const E2bCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = e2b_find_sandbox(call, ACTION_SEE, "sandbox.get", error);

    if (!sandbox)
        return false;

    json_auto_t *info = describe_listed(sandbox);
    json_object_update_missing_new(info, json_deep_copy(sandbox->notes));
    show_network_update(info, sandbox);
    json_object_update_new(info, json_pack("{ss s{ss sb}}", "domain", call->domain, "lifecycle",
                                           "onTimeout",
                                           sandbox->lifecycle.pauses_on_timeout ? "pause" : "kill",
                                           "autoResume", sandbox->lifecycle.auto_resume));
    if (sandbox->snapshot)
        json_object_set_new(
            info, "pauseMode",
            json_string(boundary_saves_memory(sandbox->grant->boundary) ? "full" : "filesystem"));
    /* An auditor gets neither the token nor the rules, whose headers can hold credentials. */
    if (sandbox->lasting && sandbox_permits(sandbox, &call->client, ACTION_KEEP))
        json_object_set_new(info, "envdAccessToken", json_string(sandbox->access_token));
    else
        json_object_del(field_get(info, "network"), "rules");
    return e2b_respond(call, 200, info, error);
}

static bool serve_connect(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {"timeout", "memory", "memoryMB", "cpuCount", NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error);
    int64_t seconds = CONNECT_DEFAULT_SECONDS;
    ResumePlan plan = {.is_wish = true};
    bool resumed = false;

    if (!body || !refuse_unsupported(body, (const char *[]){"memoryMB", "cpuCount", NULL}, error) ||
        !field_integer(body, "timeout", 0, TIMEOUT_SECONDS_MAX, &seconds, error) ||
        !memory_wish_read(body, &plan.memory, error))
        return false;

    plan.timeout_ms = seconds * SECOND_MS;
    g_autoptr(Sandbox) sandbox =
        sandbox_attach(call->service, &call->client, call->ids[0], plan, &resumed, error);
    json_auto_t *reply = sandbox ? describe_connection(call, sandbox) : NULL;
    return reply && e2b_respond(call, resumed ? 201 : 200, reply, error);
}

static bool serve_timeout(const E2bCall *call, GError **error)
{
    json_auto_t *body = e2b_read_json(call, (const char *[]){"timeout", NULL}, error);
    int64_t seconds = -1;

    if (!body || !field_integer(body, "timeout", 0, TIMEOUT_SECONDS_MAX, &seconds, error))
        return false;
    if (seconds < 0)
        return fail(error, ERR_INVALID, "give \"timeout\", in seconds");
    return sandbox_set_timeout(call->service, &call->client, call->ids[0], seconds * SECOND_MS,
                               error) &&
           e2b_respond(call, 204, NULL, error);
}

static bool serve_kill(const E2bCall *call, GError **error)
{
    return sandbox_kill(call->service, &call->client, call->ids[0], error) &&
           e2b_respond(call, 204, NULL, error);
}

static json_t *describe_sample(const Sandbox *sandbox, const Sample *sample)
{
    const Limits *limits = &sandbox->grant->limits;
    g_autofree char *time = units_format_time(sample->at_ms);

    return json_pack("{ss sI sI sf sI sI sI sI sI}", "timestamp", time, "timestampUnix",
                     (json_int_t)(sample->at_ms / SECOND_MS), "cpuCount", cpu_count(sandbox),
                     "cpuUsedPct", sample->cpu_percent, "memUsed", (json_int_t)sample->used.memory,
                     "memCache", (json_int_t)sample->used.cache, "memTotal",
                     (json_int_t)limits->memory, "diskUsed", (json_int_t)sample->used.disk,
                     "diskTotal", (json_int_t)limits->disk);
}

static bool serve_metrics(const E2bCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = e2b_find_sandbox(call, ACTION_SEE, "sandbox.metrics", error);
    int64_t start = 0, end = INT64_MAX;

    if (!sandbox || !query_number(call, "start", 0, INT64_MAX, &start, error) ||
        !query_number(call, "end", 0, INT64_MAX, &end, error))
        return false;

    g_autoptr(GArray) samples = sandbox_samples(sandbox);
    json_auto_t *list = json_array();
    for (guint i = 0; i < samples->len; i++) {
        const Sample *sample = &g_array_index(samples, Sample, i);

        if (sample->at_ms / SECOND_MS >= start && sample->at_ms / SECOND_MS <= end)
            json_array_append_new(list, describe_sample(sandbox, sample));
    }
    return e2b_respond(call, 200, list, error);
}

typedef struct {
    int64_t start_ms, limit;
    json_t *lines, *entries;
} Log;

static bool add_event(void *context, Cursor text, GError **error)
{
    Log *log = context;

    if (json_array_size(log->lines) == (size_t)log->limit)
        return true;

    json_auto_t *event = json_parse_object(text, error);
    int64_t time_ms = field_number(event, "time");
    if (!event || time_ms < log->start_ms)
        return event != NULL;

    bool denied = cursor_equals(json_to_cursor(field_get(event, "action")), "Denied");
    const char *level = denied ? "warn" : "info";
    json_t *code = field_get(field_get(event, "metadata"), "event_code");
    json_t *message = field_get(event, "message");
    json_auto_t *line =
        json_pack("{ss sO? sO?}", "level", level, "logger", code, "message", message);
    g_autofree char *time = units_format_time(time_ms), *line_text = json_to_text(line);

    json_array_append_new(log->lines, json_pack("{ss ss}", "timestamp", time, "line", line_text));
    json_array_append_new(log->entries,
                          json_pack("{ss ss sO? s{sO*}}", "timestamp", time, "level", level,
                                    "message", message, "fields", "logger", code));
    return true;
}

/* A sandbox's log is its part of the record. */
static bool serve_logs(const E2bCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = e2b_find_sandbox(call, ACTION_SEE, "sandbox.logs", error);
    json_auto_t *reply = json_pack("{s[] s[]}", "logs", "logEntries");
    Log log = {0, LOG_LINES_MAX, field_get(reply, "logs"), field_get(reply, "logEntries")};

    return sandbox && query_number(call, "start", 0, INT64_MAX, &log.start_ms, error) &&
           query_number(call, "limit", 0, LOG_LINES_MAX, &log.limit, error) &&
           sandbox_read_events(sandbox, add_event, &log, error) &&
           e2b_respond(call, 200, reply, error);
}

#define FILTERS "metadata", "state", "template", "startedAfter", "order", "limit", "nextToken"

const E2bRoute SANDBOX_ROUTES[] = {
    {"POST", "sandboxes", serve_e2b_create},
    {"POST", "v2/sandboxes", serve_e2b_create},
    {"GET", "v2/sandboxes", serve_e2b_list, .parameters = {FILTERS}},
    {"GET", "sandboxes/*", serve_info},
    {"DELETE", "sandboxes/*", serve_kill},
    {"POST", "sandboxes/*/connect", serve_connect},
    {"POST", "v2/sandboxes/*/connect", serve_connect},
    {"POST", "sandboxes/*/resume", serve_connect},
    {"POST", "sandboxes/*/pause", serve_e2b_pause},
    {"POST", "sandboxes/*/fork", serve_e2b_fork},
    {"POST", "sandboxes/*/snapshots", serve_e2b_snapshot},
    {"GET", "snapshots", serve_e2b_snapshots,
     .parameters = {"sandboxID", "name", "limit", "nextToken"}},
    {"POST", "sandboxes/*/timeout", serve_timeout},
    {"PUT", "sandboxes/*/network", serve_e2b_network},
    {"GET", "sandboxes/*/metrics", serve_metrics, .parameters = {"start", "end"}},
    {"GET", "sandboxes/*/logs", serve_logs, .parameters = {"start", "limit"}},
    {0},
};
