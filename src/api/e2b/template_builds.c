/* E2B's routes for Template.build. */
#include "api/e2b/routes.h"
#include "build/build.h"
#include "build/templates.h"

#define LOG_PAGE_SIZE 100
#define NUMBER_MAX (1 << 30)

static bool add_limit(json_t *limits, const char *name, const json_t *body, const char *field,
                      int64_t unit, GError **error)
{
    int64_t value = 0;

    if (!field_integer(body, field, 0, NUMBER_MAX, &value, error))
        return false;
    if (value > 0)
        json_object_set_new(limits, name, json_integer(value * unit));
    return true;
}

static json_t *read_order(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {"name",          "alias",       "tags",
                                         "cpuCount",      "memoryMB",    "maxCpuCount",
                                         "minFreeDiskMb", "maxMemoryMB", NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error), *limits = json_object();

    if (!body || !add_limit(limits, "cpus", body, "cpuCount", 1, error) ||
        !add_limit(limits, "memory", body, "memoryMB", MIB, error) ||
        !add_limit(limits, "disk", body, "minFreeDiskMb", MIB, error))
        return NULL;
    if (field_get(body, "maxCpuCount") || field_get(body, "maxMemoryMB"))
        return fail_null(error, ERR_INVALID,
                         "sandboxes cannot be resized; leave out maxCpuCount and maxMemoryMB");
    return json_pack("{sO* sO* sO}", "name", field_get(body, "name") ?: field_get(body, "alias"),
                     "tags", field_get(body, "tags"), "limits", limits);
}

static bool serve_request(const E2bCall *call, GError **error)
{
    json_auto_t *order = read_order(call, error);
    g_autoptr(Build) build = order ? build_new(call->service, &call->client, order, error) : NULL;
    if (!build)
        return false;

    json_auto_t *state = build_describe(build, 0, 0, 0);
    json_t *name = field_get(state, "name");
    json_auto_t *reply =
        json_pack("{sO sO sb s[O] s[O] sO}", "templateID", field_get(state, "template_id"),
                  "buildID", field_get(state, "build_id"), "public", false, "names", name,
                  "aliases", name, "tags", field_get(state, "tags"));
    return e2b_respond(call, 202, reply, error);
}

/* Clients send no key with the upload, so its URL holds a ticket. */
static bool serve_upload_link(const E2bCall *call, GError **error)
{
    const HttpHead *request = http_exchange_request(call->exchange);
    Upload *upload = upload_new(call->service, &call->client, (Ask){0}, call->ids[1], error);
    if (!upload)
        return false;

    bool present = upload_is_present(upload);
    bool is_secure =
        call->over_tls || g_strcmp0(http_header_get(request, "X-Forwarded-Proto"), "https") == 0;
    g_autofree char *ticket = upload_to_ticket(upload);
    g_autofree char *url =
        g_strdup_printf("%s://%s/templates/uploads/%s", is_secure ? "https" : "http",
                        http_header_get(request, "Host") ?: "localhost", ticket);
    json_auto_t *reply = json_pack("{sb so}", "present", present, "url", json_from_text(url));
    return e2b_respond(call, 201, reply, error);
}

static bool serve_upload(const E2bCall *call, GError **error)
{
    g_autoptr(Upload) upload = upload_redeem(call->ids[0], error);

    return upload && upload_receive(upload, call->exchange, error) &&
           e2b_respond(call, 200, NULL, error);
}

/* The last three fields are about the upload, which the client has already made. */
static json_t *read_step(json_t *step, GError **error)
{
    static const char *const FIELDS[] = {
        "type", "args", "force", "filesHash", "forceUpload", "resolveSymlinks", "gzip", NULL};

    if (!fields_are_known(step, FIELDS, error))
        return NULL;
    return json_pack("{sO* sO* sO* sO*}", "type", field_get(step, "type"), "args",
                     field_get(step, "args"), "force", field_get(step, "force"), "files",
                     field_get(step, "filesHash"));
}

static json_t *read_recipe(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {"fromImage", "fromTemplate", "fromImageRegistry", "steps",
                                         "force",     "startCmd",     "readyCmd",          NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error), *steps = json_array();
    json_t *given = field_get(body, "steps"), *login = NULL;

    if (!body || !field_object(body, "fromImageRegistry", &login, error))
        return NULL;
    if (login && g_strcmp0(field_text(login, "type"), "registry") != 0)
        return fail_null(
            error, ERR_INVALID,
            "a cloud's own keys are not taken; give the registry's username and password");
    if (given && !json_is_array(given))
        return fail_null(error, ERR_INVALID, "\"steps\" must be an array");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (json_array_append_new(steps, read_step(json_array_get(given, i), error)) < 0)
            return NULL;
    json_object_del(login, "type");
    return json_pack("{sO* sO* sO* sO sO* sO* sO*}", "image", field_get(body, "fromImage"),
                     "template", field_get(body, "fromTemplate"), "login", login, "steps", steps,
                     "force", field_get(body, "force"), "start", field_get(body, "startCmd"),
                     "ready", field_get(body, "readyCmd"));
}

static bool serve_start(const E2bCall *call, GError **error)
{
    g_autoptr(Build) build = build_find(call->service, &call->client, call->ids[1], error);
    json_auto_t *recipe = build ? read_recipe(call, error) : NULL;

    return recipe && build_start(build, &call->client, recipe, error) &&
           e2b_respond(call, 202, NULL, error);
}

static json_t *describe_status(const json_t *state)
{
    json_t *entries = json_array(), *lines = json_array(), *entry = NULL;
    json_t *message = field_get(field_get(state, "error"), "message");
    size_t index = 0;

    json_array_foreach(field_get(state, "log"), index, entry) {
        json_array_append(lines, field_get(entry, "message"));
        json_array_append_new(
            entries, json_pack("{sO sO sO}", "timestamp", field_get(entry, "time"), "level",
                               field_get(entry, "level"), "message", field_get(entry, "message")));
    }
    return json_pack(
        "{sO sO sO so so so*}", "templateID", field_get(state, "template_id"), "buildID",
        field_get(state, "build_id"), "status", field_get(state, "status"), "logs", lines,
        "logEntries", entries, "reason",
        message ? json_pack("{sO sO*}", "message", message, "step", field_get(state, "step"))
                : NULL);
}

static bool serve_status(const E2bCall *call, GError **error)
{
    g_autoptr(Build) build = build_find(call->service, &call->client, call->ids[1], error);
    size_t offset = 0, limit = LOG_PAGE_SIZE;

    if (!build || !e2b_read_count(call, "logsOffset", &offset, error) ||
        !e2b_read_count(call, "limit", &limit, error))
        return false;

    json_auto_t *state = build_describe(build, offset, limit, 0);
    json_auto_t *reply = describe_status(state);
    return e2b_respond(call, 200, reply, error);
}

const E2bRoute TEMPLATE_BUILD_ROUTES[] = {
    {"POST", "v3/templates", serve_request},
    {"GET", "templates/*/files/*", serve_upload_link},
    {"PUT", "templates/uploads/*", serve_upload, E2B_AUTH_NONE},
    {"POST", "v2/templates/*/builds/*", serve_start},
    {"GET", "templates/*/builds/*/status", serve_status, .parameters = {"logsOffset", "limit"}},
    {0},
};
