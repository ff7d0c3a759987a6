#include "api/e2b/idempotency.h"
#include "api/e2b/lifecycle.h"
#include "api/e2b/network.h"
#include "api/e2b/volumes.h"
#include "base/home.h"

#define ENV_SIZE_MAX MIB
#define METADATA_COUNT_MAX 1024
#define METADATA_SIZE_MAX (128 * KIB)
#define OUR_METADATA "fumehood."
#define TIER_METADATA OUR_METADATA "tier"
#define STANDBY_METADATA OUR_METADATA "standby_after"
#define LIFECYCLE "autoPause", "autoPauseMemory", "autoResume", "pausedRetentionSeconds"

#define UNSUPPORTED "iam", "mcp"

static bool check_size(const json_t *map, const char *name, size_t size_max, GError **error)
{
    return !map || json_dumpb(map, NULL, 0, JSON_COMPACT) <= size_max ||
           fail(error, ERR_TOO_LARGE, "\"%s\" is over %zu bytes", name, size_max);
}

static bool read_metadata(const json_t *body, SandboxRequest *request, GError **error)
{
    json_t *metadata = NULL, *value = NULL;
    const char *name = NULL;

    if (!field_string_map(body, "metadata", METADATA_COUNT_MAX, &metadata, error) ||
        !check_size(metadata, "metadata", METADATA_SIZE_MAX, error))
        return false;
    json_object_foreach(metadata, name, value)
        if (g_str_has_prefix(name, OUR_METADATA) && !g_str_equal(name, TIER_METADATA) &&
            !g_str_equal(name, STANDBY_METADATA))
            return fail(error, ERR_INVALID,
                        "unknown metadata \"%.100s\"; there are " TIER_METADATA
                        " and " STANDBY_METADATA,
                        name);
    return field_string(metadata, "user", &request->ask.user, error) &&
           field_string(metadata, "session", &request->session, error) &&
           field_string(metadata, TIER_METADATA, &request->ask.tier, error) &&
           lifecycle_read_period(metadata, STANDBY_METADATA, &request->lifecycle.standby_after_ms,
                                 error);
}

static bool read_limit(const json_t *body, const char *field, const char *name, const char *unit,
                       Limits *limits, GError **error)
{
    int64_t count = 0;

    if (!field_integer(body, field, 1, TIMEOUT_SECONDS_MAX, &count, error))
        return false;

    g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT "%s", count, unit);
    return count == 0 || limits_parse(limits, name, text, error);
}

static bool add_environment(const json_t *body, json_t *env, GError **error)
{
    json_t *asked = NULL, *value = NULL;
    const char *name = NULL;

    if (!field_string_map(body, "envVars", ENV_COUNT_MAX, &asked, error) ||
        !check_size(asked, "envVars", ENV_SIZE_MAX, error))
        return false;
    json_object_foreach(asked, name, value) {
        if (!*name || strchr(name, '='))
            return fail(error, ERR_INVALID, "\"envVars\": a name cannot be empty or hold \"=\"");
        json_object_set(env, name, value);
    }
    return true;
}

/* `secure: false` asks for less than every sandbox has, so either value will do. */
static bool read_request(json_t *body, SandboxRequest *request, GError **error)
{
    Ask *ask = &request->ask;
    bool either = false;

    return refuse_unsupported(body, (const char *[]){UNSUPPORTED, NULL}, error) &&
           field_bool(body, "secure", &either, error) &&
           read_e2b_lifecycle(body, &request->lifecycle, error) &&
           field_string(body, "templateID", &ask->template, error) &&
           read_limit(body, "timeout", "timeout", "s", &ask->limits, error) &&
           read_limit(body, "memoryMB", "memory", "M", &ask->limits, error) &&
           read_limit(body, "cpuCount", "cpus", "", &ask->limits, error) &&
           read_volume_mounts(body, &request->volumes, error) &&
           read_metadata(body, request, error);
}

static Sandbox *start(const E2bCall *call, SandboxRequest request, GError **error)
{
    g_autoptr(Snapshot) snapshot =
        e2b_find_snapshot(call, request.ask.template, call->client.caller.user ?: request.ask.user);

    if (!snapshot)
        return sandbox_start(call->service, &call->client, &request, error);
    request.ask.template = NULL;
    return sandbox_start_from(call->service, &call->client, snapshot, request, error);
}

static json_t *create(const E2bCall *call, json_t *body, GError **error)
{
    g_autofree char *id = random_homed_id();
    SandboxRequest request = {{ACTION_START, .template = "base", .lasting = true},
                              .queue_wait_ms = QUEUE_WAIT_DEFAULT_MS,
                              .id = id};
    g_auto(NetworkTerms) terms = {0};

    if (!read_request(body, &request, error) || !read_network(body, &terms, &request, error))
        return NULL;

    json_auto_t *env = json_pack("{ss ss ss}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", id,
                                 "E2B_TEMPLATE_ID", request.ask.template);
    json_auto_t *notes =
        json_pack("{ss sO* sO* sO*}", "alias", request.ask.template, "metadata",
                  field_get(body, "metadata"), "network", field_get(body, "network"),
                  "allowInternetAccess", field_get(body, "allow_internet_access"));
    if (!add_environment(body, env, error))
        return NULL;
    request.ask.env = env;
    request.notes = notes;

    g_autoptr(Sandbox) sandbox = start(call, request, error);
    if (sandbox && fd_has_hung_up(call->client.hangup_fd)) {
        /* Nobody has its id, so nobody would end it. */
        sandbox_end(sandbox, ENDED_BY_KILLED, "the caller disconnected");
        return fail_null(error, ERR_CLOSED, "the caller disconnected");
    }
    return sandbox ? describe_connection(call, sandbox) : NULL;
}

bool serve_e2b_create(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {
        "templateID", "timeout",   "cpuCount", "memoryMB",
        "metadata",   "envVars",   "secure",   "allow_internet_access",
        "network",    UNSUPPORTED, LIFECYCLE,  "volumeMounts",
        NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error);
    json_auto_t *reply = body ? act_once(call, body, create, error) : NULL;

    return reply && e2b_respond(call, 201, reply, error);
}
