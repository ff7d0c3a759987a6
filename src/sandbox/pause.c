#include "sandbox/pause.h"

#include "sandbox/holding.h"
#include "sandbox/hooks.h"
#include "sandbox/job_saving.h"
#include "sandbox/registry.h"
#include "sandbox/standby.h"
#include "sandbox/terms.h"

#define FILES_ONLY "the container tier keeps files only, not memory or processes"

const char *const PAUSED_BY_NAMES[PAUSED_BY_COUNT] = {"request", "timeout", "shutdown", "failure"};

static const char *const REASONS[PAUSED_BY_COUNT] = {
    [PAUSED_BY_REQUEST] = "the sandbox was paused",
    [PAUSED_BY_TIMEOUT] = "the sandbox was paused at its time limit",
    [PAUSED_BY_SHUTDOWN] = "the sandbox was paused, as the server is stopping",
};

bool lifecycle_read_period(const json_t *body, const char *name, int64_t *ms, GError **error)
{
    return field_quantity(body, name, units_parse_duration, ms, error) &&
           (!field_get(body, name) || (*ms >= SECOND_MS && *ms <= KEEP_FOR_MAX_MS) ||
            fail(error, ERR_INVALID, "%s: give from 1 second to 100 years", name));
}

bool memory_wish_read(const json_t *body, MemoryWish *ret_wish, GError **error)
{
    bool memory = true;

    if (!field_bool(body, "memory", &memory, error))
        return false;
    *ret_wish = !field_get(body, "memory") ? MEMORY_IF_POSSIBLE
                : memory                   ? MEMORY_KEPT
                                           : MEMORY_DROPPED;
    return true;
}

bool memory_wish_check(const Sandbox *sandbox, MemoryWish wish, GError **error)
{
    Boundary boundary = sandbox->grant->boundary;

    if (wish == MEMORY_KEPT && !boundary_saves_memory(boundary))
        return fail(error, ERR_INVALID,
                    FILES_ONLY "; use the gvisor or microvm tier, or do not ask for memory");
    if (wish == MEMORY_DROPPED && boundary_saves_memory(boundary))
        return fail(error, ERR_UNAVAILABLE,
                    "a %s sandbox's files cannot be kept apart from its memory; keep both",
                    BOUNDARY_NAMES[boundary]);
    return true;
}

PausedBy sandbox_paused_by(const Sandbox *paused)
{
    const char *name = terms_text(paused->snapshot->description, "paused_by");
    PausedBy cause = 0;

    while (cause < PAUSED_BY_FAILURE && g_strcmp0(PAUSED_BY_NAMES[cause], name) != 0)
        cause++;
    return cause;
}

/* It says whose the sandbox is and what it was, and grants nothing. */
static Grant *grant_from_pause(const Snapshot *snapshot, const Ask *ask)
{
    const char *warning = terms_text(snapshot->description, "warning");
    Grant *grant = g_new(Grant, 1);

    *grant = (Grant){.role = terms_role(snapshot->terms),
                     .agent = g_strdup(snapshot->owner.agent),
                     .user = g_strdup(snapshot->owner.user),
                     .user_source = g_intern_string(snapshot->owner.user_source),
                     .warnings = g_ptr_array_new_with_free_func(g_free),
                     .template = g_strdup(ask->template),
                     .origin = g_intern_string(ask->origin),
                     .limits = ask->limits};
    grant->limits.timeout_ms = ask->defaults.timeout_ms;
    ignore_result(boundary_parse(ask->tier, &grant->boundary, NULL)); /* we wrote it */
    if (warning)
        g_ptr_array_add(grant->warnings, g_strdup(warning));
    if (!boundary_saves_memory(grant->boundary))
        g_ptr_array_add(grant->warnings, g_strdup(FILES_ONLY));
    return grant;
}

Sandbox *sandbox_from_pause(Service *service, Snapshot *snapshot)
{
    const json_t *description = snapshot->description;
    const char *tie = service->facts ? holding_find_tie(service, snapshot->terms) : NULL;
    SandboxRequest request = terms_request(snapshot->terms);

    request.id = snapshot->owner.sandbox_id;
    request.access_token = terms_text(description, "access_token");
    request.traffic_token = terms_text(description, "traffic_token");

    Sandbox *sandbox = sandbox_new(service, &request, snapshot);
    sandbox->key_id = g_strdup(snapshot->owner.key_id);
    sandbox->grant = grant_from_pause(snapshot, &request.ask);
    if (tie)
        g_ptr_array_add(sandbox->grant->warnings, g_strdup(tie));
    sandbox->actor = snapshot->owner;
    sandbox->volumes = json_deep_copy(request.volumes);
    sandbox->terms = json_deep_copy(snapshot->terms);
    sandbox->started_at_ms = json_integer_value(field_get(description, "started_at_ms"));
    sandbox->ends_at_ms = snapshot->created_at_ms;
    return sandbox;
}

Sandbox *sandbox_fall_back(Service *service, const char *id, const char *reason)
{
    g_autoptr(Snapshot) last = snapshots_find_pause(service, id);

    if (!last)
        return NULL;

    g_autoptr(GError) error = NULL;
    g_autofree char *time = units_format_time(last->created_at_ms);
    g_autofree char *warning = g_strdup_printf(
        "it is back at its pause of %s, without what it did after that: %s", time, reason);
    json_auto_t *details =
        json_pack("{ss so sI}", "paused_by", PAUSED_BY_NAMES[PAUSED_BY_FAILURE], "warning",
                  json_from_text(warning), "used_at_ms", (json_int_t)wall_ms());
    g_autoptr(Snapshot) amended = snapshot_amend(service, last, details, &error);

    /* The work is kept whether or not either can be written. */
    json_object_del(details, "used_at_ms");
    /* The sandbox's entry stays after a failure, so that the next server does this again. */
    if (error ||
        !record_request(service->record, &last->owner, "sandbox.pause", details, NULL, &error) ||
        !store_sandbox_remove(service->store, id, &error))
        log_line("sandbox %s: %s", id, error->message);
    return sandbox_from_pause(service, amended ?: last);
}

static Snapshot *save_for_pause(Sandbox *sandbox, PausedBy cause, SnapshotPlan plan, GError **error)
{
    json_auto_t *extra =
        json_pack("{ss ss ss sI sI}", "paused_by", PAUSED_BY_NAMES[cause], "access_token",
                  sandbox->access_token, "traffic_token", sandbox->traffic_token, "started_at_ms",
                  (json_int_t)sandbox->started_at_ms, "left_ms",
                  (json_int_t)(sandbox->ends_at_ms - wall_ms()));

    if (!standby_leave(sandbox, error) ||
        !machine_set_deadline(sandbox->machine, PAUSE_GRACE_MS, error))
        return NULL;

    plan.extra = extra;
    Snapshot *snapshot = snapshot_take(sandbox, &plan, error);
    if (!snapshot)
        ignore_result(sandbox_arm_deadline(sandbox, NULL)); /* a failure kills the machine */
    return snapshot;
}

static Sandbox *pause_as_planned(Sandbox *sandbox, const Actor *actor, PausedBy cause,
                                 SnapshotPlan plan, GError **error)
{
    Service *service = sandbox->service;
    json_auto_t *details = json_pack("{ss sb}", "paused_by", PAUSED_BY_NAMES[cause], "memory",
                                     boundary_saves_memory(sandbox->grant->boundary));
    g_autoptr(GError) problem = NULL;

    /* The policy has said so to a caller, but a server that stops does not ask it. */
    if (sandbox->grant->boundary == BOUNDARY_REMOTE)
        return fail_null(error, ERR_INVALID, "a remote sandbox cannot be paused");
    if (!record_request(service->record, actor, "sandbox.pause", details, NULL, error))
        return NULL;

    g_autoptr(Snapshot) snapshot = save_for_pause(sandbox, cause, plan, &problem);
    if (!snapshot)
        return sandbox_report_failure(sandbox, actor, "sandbox.pause", problem, error);

    g_autoptr(Sandbox) paused = sandbox_from_pause(service, snapshot);
    jobs_note_pause(sandbox);
    /* If this fails, the next server warns of lost work where none was. */
    ignore_result(store_sandbox_remove(service->store, sandbox->id, NULL));
    if (!sandbox_hand_over(sandbox, paused, plan.is_brief ? PAUSED_FOR_ROLLBACK : REASONS[cause],
                           error))
        return NULL;
    sandbox_detach(sandbox);
    hook_state(paused);
    return g_steal_pointer(&paused);
}

Sandbox *sandbox_pause_now(Sandbox *sandbox, const Actor *actor, PausedBy cause,
                           int64_t storage_max, GError **error)
{
    SnapshotPlan plan = {SNAPSHOT_PAUSE, .storage_max = storage_max};
    return pause_as_planned(sandbox, actor, cause, plan, error);
}

Sandbox *sandbox_pause_briefly(Sandbox *sandbox, const Permit *permit, GError **error)
{
    SnapshotPlan plan = {SNAPSHOT_PAUSE, .storage_max = permit->grant->storage_max,
                         .is_brief = true};
    return pause_as_planned(sandbox, &permit->actor, PAUSED_BY_REQUEST, plan, error);
}

Sandbox *sandbox_pause(Service *service, const Client *client, const char *id, MemoryWish wish,
                       bool *ret_changed, GError **error)
{
    g_auto(Turn) turn = {0};

    if (!sandbox_find_in_turn(service, client, id, (Ask){ACTION_PAUSE}, "sandbox.pause", &turn,
                              error) ||
        !memory_wish_check(turn.sandbox, wish, error))
        return NULL;
    *ret_changed = turn.sandbox->state != SANDBOX_PAUSED;
    return *ret_changed ? sandbox_pause_now(turn.sandbox, &turn.permit.actor, PAUSED_BY_REQUEST,
                                            turn.permit.grant->storage_max, error)
                        : sandbox_ref(turn.sandbox);
}

Sandbox *sandbox_resume_now(Sandbox *paused, const Client *client, Role role, Snapshot *snapshot,
                            ResumePlan plan, GError **error)
{
    const json_t *terms = paused->snapshot->terms;
    SandboxRequest request = terms_request(terms);
    Client owner = {terms_caller(terms, role), client->address, client->hangup_fd};
    g_auto(Source) source = {snapshot_ref(snapshot)};
    int64_t left_ms = json_integer_value(field_get(paused->snapshot->description, "left_ms"));

    request.id = paused->id;
    request.access_token = paused->access_token;
    request.traffic_token = paused->traffic_token;
    request.asker = client;
    request.key_id = paused->key_id;
    request.source = &source;
    request.replaces = paused;
    /* A restart of the server takes no time away, though it may add some. */
    if (sandbox_paused_by(paused) == PAUSED_BY_SHUTDOWN)
        request.ask.defaults.timeout_ms = MAX(request.ask.defaults.timeout_ms, left_ms);
    if (plan.timeout_ms)
        (plan.is_wish ? &request.ask.defaults : &request.ask.limits)->timeout_ms = plan.timeout_ms;

    Sandbox *sandbox = holding_withdraw(paused, error)
                           ? sandbox_start(paused->service, &owner, &request, error)
                           : NULL;
    if (!sandbox)
        g_prefix_error(error, "cannot resume sandbox %s: ", paused->id);
    return sandbox;
}

Sandbox *sandbox_resume(Service *service, const Client *client, const char *id, int64_t timeout_ms,
                        GError **error)
{
    g_auto(Turn) turn = {0};

    if (!sandbox_find_in_turn(service, client, id, (Ask){ACTION_RESUME}, "sandbox.resume", &turn,
                              error))
        return NULL;

    Sandbox *sandbox = turn.sandbox;
    if (sandbox->state == SANDBOX_PAUSED)
        return sandbox_resume_now(sandbox, client, turn.permit.grant->role, sandbox->snapshot,
                                  (ResumePlan){timeout_ms}, error);
    if (timeout_ms)
        return fail_null(error, ERR_CONFLICT,
                         "sandbox %s is not paused, so it keeps the time limit that it has", id);
    return standby_leave(sandbox, error) ? sandbox_ref(sandbox) : NULL;
}

static bool resumes_by_itself(const Sandbox *paused)
{
    PausedBy cause = sandbox_paused_by(paused);

    /* Lost work must not pass unnoticed. */
    return cause == PAUSED_BY_SHUTDOWN ||
           (paused->lifecycle.auto_resume && cause != PAUSED_BY_FAILURE);
}

/* A sandbox's tokens act under the key that started it. Each resume brings a new time limit, so
 * they could else outlive that key for ever. */
static bool check_key_lives(const Sandbox *paused, const Client *client, GError **error)
{
    if (!paused->key_id || g_strcmp0(paused->key_id, client->caller.key_id) != 0 ||
        sandbox_paused_by(paused) == PAUSED_BY_SHUTDOWN ||
        store_key_is_active(paused->service->store, paused->key_id))
        return true;

    g_autoptr(GError) refusal = g_error_new(
        ERR_DOMAIN, ERR_DENIED,
        "the key that started sandbox %s has expired; resume it with another key", paused->id);
    Actor actor = paused->actor;

    actor.client = client->address;
    return service_refuse(paused->service, &actor, "sandbox.resume", NULL, refusal, error);
}

Sandbox *sandbox_resume_for(Sandbox *paused, const Client *client, ResumePlan plan, GError **error)
{
    /* An owner who may not pause is not to be stranded by the server's own pause. */
    Ask ask = {sandbox_paused_by(paused) == PAUSED_BY_SHUTDOWN ? ACTION_SEE : ACTION_RESUME,
               .owner_agent = paused->grant->agent, .owner_user = paused->grant->user};
    g_autoptr(Grant) grant = service_decide(paused->service, client, &ask, &paused->actor,
                                            "sandbox.resume", NULL, error);

    return grant && check_key_lives(paused, client, error) &&
                   memory_wish_check(paused, plan.memory, error)
               ? sandbox_resume_now(paused, client, grant->role, paused->snapshot, plan, error)
               : NULL;
}

Sandbox *sandbox_wake(Sandbox *sandbox, const Client *client, GError **error)
{
    g_auto(Turn) turn = {0};

    if (!turn_take(sandbox, client->hangup_fd, &turn, error))
        return NULL;
    if (turn.sandbox->state == SANDBOX_PAUSED)
        return resumes_by_itself(turn.sandbox)
                   ? sandbox_resume_for(turn.sandbox, client, (ResumePlan){0}, error)
                   : sandbox_refuse_paused(turn.sandbox, error);
    return standby_leave(turn.sandbox, error) ? sandbox_ref(turn.sandbox) : NULL;
}
