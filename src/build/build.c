/* Builds as their callers see them: made, started, watched and found again. */
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "build/job.h"

#define BUILDS_PER_OWNER_MAX 64 /* those that have finished give way */
#define LOGGED_OUTPUT_SIZE_MAX MIB
#define LOG_ENTRY_OVERHEAD 64
#define GRANT_COUNT_MAX 1024
#define UUID_SIZE 16

static const char *const STATUS_NAMES[] = {"waiting", "building", "ready", "error"};

static pthread_mutex_t builds_mutex = PTHREAD_MUTEX_INITIALIZER;
static GQueue builds = G_QUEUE_INIT; /* oldest first */

static void build_clear(void *data)
{
    Build *build = data;

    json_decref(build->order);
    json_decref(build->tags);
    json_decref(build->recipe);
    json_decref(build->log);
    g_clear_pointer(&build->grant, grant_free);
    g_clear_error(&build->failure);
    fd_close(&build->client.hangup_fd);
    fd_close(&build->running_fd);
    g_free(build->id);
    g_free(build->name);
    g_free(build->session);
    g_free(build->key_id);
    g_free(build->address);
    g_free(build->failed_step);
}

void build_unref(Build *build)
{
    g_atomic_rc_box_release_full(build, build_clear);
}

/* E2B's clients insist on a UUID. */
static char *new_build_id(void)
{
    uint8_t bytes[UUID_SIZE];

    random_bytes(bytes, sizeof bytes);
    g_autofree char *hex = text_to_hex(cursor_from(bytes, sizeof bytes));
    return g_strdup_printf("%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 13, hex + 17,
                           hex + 20);
}

static bool read_name(Build *build, GError **error)
{
    const char *reference = "";
    json_t *tags = NULL;

    if (!field_string(build->order, "name", &reference, error) ||
        !field_strings(build->order, "tags", SIZE_MAX, &tags, error))
        return false;
    build->name = reference_name(reference);
    if (reference_tag(reference) || json_array_size(tags) == 0)
        json_array_append_new(build->tags, json_string(reference_tag(reference) ?: DEFAULT_TAG));
    json_array_extend(build->tags, tags);
    return template_name_check(build->name, error) && template_tags_check(build->tags, error);
}

static bool read_ask(Build *build, GError **error)
{
    const json_t *order = build->order;
    json_auto_t *timeout = json_pack("{sO*}", "timeout", field_get(order, "timeout"));
    const char *session = NULL;
    Ask *ask = &build->ask;
    json_t *limits = NULL;

    *ask =
        (Ask){.action = ACTION_START, .template = build->name, .lasting = true, .building = true};
    if (!field_string(order, "tier", &ask->tier, error) ||
        !field_string(order, "agent", &ask->agent, error) ||
        !field_string(order, "user", &ask->user, error) ||
        !field_string(order, "session", &session, error) ||
        !field_strings(order, "allow", GRANT_COUNT_MAX, &ask->allow, error) ||
        !field_strings(order, "secrets", GRANT_COUNT_MAX, &ask->secrets, error) ||
        !field_object(order, "limits", &limits, error) ||
        !limits_from_json(&ask->limits, limits, error) ||
        !limits_from_json(&ask->limits, timeout, error))
        return false;
    if (g_strcmp0(ask->tier, BOUNDARY_NAMES[BOUNDARY_CONTAINER]) == 0)
        return fail(error, ERR_INVALID,
                    "a container has no root to build with; build on another tier, and the "
                    "template will serve containers too");
    build->session = session ? g_strdup(session) : random_id();
    return policy_name_check("session", build->session, error);
}

static BuildStatus status_of(Build *build)
{
    HOLD(&build->mutex);
    return build->status;
}

static bool enlist(Build *build, GError **error)
{
    HOLD(&builds_mutex);
    Build *spare = NULL;
    size_t count = 0;

    for (const GList *link = builds.head; link; link = link->next) {
        Build *other = link->data;

        if (!g_str_equal(other->grant->agent, build->grant->agent))
            continue;
        count++;
        if (!spare && status_of(other) != BUILD_RUNNING)
            spare = other;
    }
    if (count >= BUILDS_PER_OWNER_MAX && !spare)
        return fail(error, ERR_BUSY, "this agent has %zu builds running; try later", count);
    if (count >= BUILDS_PER_OWNER_MAX) {
        g_queue_remove(&builds, spare);
        build_unref(spare);
    }
    g_queue_push_tail(&builds, g_atomic_rc_box_acquire(build));
    return true;
}

/* Whoever may start a sandbox from a template of this name may build it. */
static Grant *authorize(const Build *build, const Client *client, GError **error)
{
    json_auto_t *details = json_pack("{ss}", "template", build->name);

    return service_decide(build->service, client, &build->ask, &(Actor){.session = build->session},
                          "template.build", details, error);
}

Build *build_new(Service *service, const Client *client, const json_t *order, GError **error)
{
    g_autoptr(Build) build = g_atomic_rc_box_new0(Build);

    *build = (Build){.service = service,
                     .order = json_deep_copy(order),
                     .tags = json_array(),
                     .id = new_build_id(),
                     .client.hangup_fd = -1,
                     .mutex = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .running_fd = -1,
                     .log = json_array()};
    return read_name(build, error) && read_ask(build, error) &&
                   (build->grant = authorize(build, client, error)) && enlist(build, error)
               ? g_steal_pointer(&build)
               : NULL;
}

Build *build_find(Service *service, const Client *client, const char *id, GError **error)
{
    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){.action = ACTION_SEE_TEMPLATES},
                                            NULL, "template.list", NULL, error);
    if (!grant)
        return NULL;

    HOLD(&builds_mutex);
    for (const GList *link = builds.head; link; link = link->next) {
        Build *build = link->data;

        if (g_str_equal(build->id, id) && g_str_equal(build->grant->agent, grant->agent) &&
            g_strcmp0(build->grant->user, grant->user) == 0)
            return g_atomic_rc_box_acquire(build);
    }
    return fail_null(error, ERR_NOT_FOUND,
                     "no such build; one is not kept over a server's restart");
}

static void append(Build *build, const char *level, const char *message)
{
    g_autofree char *time = units_format_time(wall_ms());

    json_array_append_new(build->log, json_pack("{ss ss so}", "time", time, "level", level,
                                                "message", json_from_text(message)));
    pthread_cond_broadcast(&build->changed);
}

void build_log(Build *build, const char *level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *shown = text_for_terminal(cursor_from_string(message));

    HOLD(&build->mutex);
    append(build, level, shown);
}

void build_log_output(Build *build, Cursor line)
{
    g_autofree char *shown = text_for_terminal(line);
    HOLD(&build->mutex);

    if (build->output_size > LOGGED_OUTPUT_SIZE_MAX)
        return;
    build->output_size += strlen(shown) + LOG_ENTRY_OVERHEAD;
    append(build, "info", shown);
    if (build->output_size > LOGGED_OUTPUT_SIZE_MAX)
        append(build, "warn", "the log is full, so further output is left out of it");
}

static void *work(void *argument)
{
    g_autoptr(Build) build = argument;
    GError *failure = NULL;
    char *step = NULL;
    bool built = job_perform(build, &step, &failure);
    HOLD(&build->mutex);

    build->status = built ? BUILD_READY : BUILD_FAILED;
    build->failure = failure;
    build->failed_step = step;
    json_decref(g_steal_pointer(&build->recipe)); /* it may hold a password */
    fd_close(&build->running_fd);
    fd_close(&build->client.hangup_fd);
    pthread_cond_broadcast(&build->changed);
    return NULL;
}

/* The steps that run are recorded as commands. */
static bool record_start(const Build *build, const Client *client, const json_t *recipe,
                         GError **error)
{
    Actor actor = service_actor(build->service, client, &build->ask, build->grant);
    json_auto_t *details =
        json_pack("{ss sO ss ss* ss* ss* ss* ss* si}", "template", build->name, "tags", build->tags,
                  "build_id", build->id, "from_image", field_text(recipe, "image"), "from_archive",
                  field_text(recipe, "archive"), "from_template", field_text(recipe, "template"),
                  "start", field_text(recipe, "start"), "ready", field_text(recipe, "ready"),
                  "steps", (int)json_array_size(field_get(recipe, "steps")));

    actor.session = build->session;
    return record_request(build->service->record, &actor, "template.build", details, NULL, error);
}

static bool launch(Build *build, const Client *client, json_t *recipe, GError **error)
{
    HOLD(&build->mutex);
    int ends[2];

    if (build->status != BUILD_WAITING)
        return fail(error, ERR_CONFLICT, "this build has already started");
    if (!record_start(build, client, recipe, error))
        return false;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");

    build->recipe = json_deep_copy(recipe);
    build->running_fd = ends[1];
    build->client = (Client){client->caller, build->address = g_strdup(client->address), ends[0]};
    if (client->caller.key_id) {
        build->client.caller.key_id = build->key_id = g_strdup(client->caller.key_id);
        build->client.caller.agent = build->grant->agent;
    }
    build->client.caller.user = client->caller.user ? build->grant->user : NULL;
    build->status = BUILD_RUNNING;
    if (thread_start(work, g_atomic_rc_box_acquire(build), NULL, error))
        return true;
    build->status = BUILD_FAILED;
    build_unref(build);
    return false;
}

bool build_start(Build *build, const Client *client, const json_t *recipe, GError **error)
{
    g_autoptr(Grant) grant = authorize(build, client, error);

    return grant && recipe_check((json_t *)recipe, error) &&
           launch(build, client, (json_t *)recipe, error);
}

void build_cancel(Build *build)
{
    HOLD(&build->mutex);
    fd_close(&build->running_fd);
}

json_t *build_describe(Build *build, size_t offset, size_t count_max, int64_t deadline)
{
    g_autofree char *template_id = template_id_for(build->grant->agent, build->name);
    json_t *log = json_array();
    HOLD(&build->mutex);

    while (build->status == BUILD_RUNNING && json_array_size(build->log) <= offset &&
           condition_wait_until(&build->changed, &build->mutex, deadline))
        continue;
    for (size_t i = offset; i < json_array_size(build->log) && i - offset < count_max; i++)
        json_array_append_new(log, json_deep_copy(json_array_get(build->log, i)));
    return json_pack("{ss ss ss so ss so so* ss*}", "build_id", build->id, "template_id",
                     template_id, "name", build->name, "tags", json_deep_copy(build->tags),
                     "status", STATUS_NAMES[build->status], "log", log, "error",
                     build->failure ? error_to_json(build->failure) : NULL, "step",
                     build->failure ? build->failed_step : NULL);
}
