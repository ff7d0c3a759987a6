/* Starting from another state: rollbacks, new sandboxes from a checkpoint, and forks. A state never
 * leaves its session, whose labels say what it may have seen. */
#include "base/fd.h"
#include "base/home.h"
#include "sandbox/checkpoints.h"
#include "sandbox/registry.h"
#include "sandbox/standby.h"
#include "sandbox/terms.h"

static Snapshot *find_for_rollback(const Sandbox *sandbox, const Client *client,
                                   const char *reference, GError **error)
{
    g_autoptr(GPtrArray) visible = checkpoints_list(sandbox->service, client);

    for (guint i = visible->len; i-- > 0;) {
        Snapshot *checkpoint = visible->pdata[i];

        if (g_str_equal(checkpoint->owner.sandbox_id, sandbox->id) &&
            g_strcmp0(checkpoint->name, reference) == 0)
            return snapshot_ref(checkpoint);
    }
    return checkpoint_find(sandbox->service, client, reference, error);
}

static bool check_kin(const Sandbox *sandbox, const Snapshot *checkpoint, GError **error)
{
    const Actor *ours = &sandbox->actor, *theirs = &checkpoint->owner;

    return (g_str_equal(ours->agent, theirs->agent) && g_strcmp0(ours->user, theirs->user) == 0 &&
            g_str_equal(ours->session, theirs->session) &&
            g_str_equal(sandbox->template->id, checkpoint->template->id) &&
            snapshot_has_shape_of(checkpoint, sandbox)) ||
           fail(error, ERR_CONFLICT,
                "that checkpoint has another owner, session, tier, template, limits or volumes "
                "than this "
                "sandbox; start a new one from it with: fumehood create --from %s",
                checkpoint->id);
}

/* To take another sandbox's state is to copy it. */
static bool permit_state(const Sandbox *sandbox, const Client *client, const Snapshot *checkpoint,
                         GError **error)
{
    const Actor *owner = &checkpoint->owner;
    Ask ask = {ACTION_FORK, .owner_agent = owner->agent, .owner_user = owner->user};

    if (g_str_equal(owner->sandbox_id, sandbox->id))
        return true;

    g_autoptr(Grant) grant =
        service_decide(sandbox->service, client, &ask, owner, "sandbox.rollback", NULL, error);
    return grant != NULL;
}

/* By way of a pause, so that a checkpoint that does not start costs nothing. */
Sandbox *sandbox_roll_back(Service *service, const Client *client, const char *id,
                           const char *reference, GError **error)
{
    g_auto(Turn) turn = {0};

    if (!sandbox_find_in_turn(service, client, id, (Ask){ACTION_RESUME}, "sandbox.rollback", &turn,
                              error))
        return NULL;

    Sandbox *sandbox = turn.sandbox;
    g_autoptr(Snapshot) checkpoint = find_for_rollback(sandbox, client, reference, error);
    if (!checkpoint || !check_kin(sandbox, checkpoint, error) ||
        !permit_state(sandbox, client, checkpoint, error))
        return NULL;

    bool runs = sandbox->state != SANDBOX_PAUSED;
    Role role = turn.permit.grant->role;
    ResumePlan plan = {runs ? MAX(sandbox->ends_at_ms - wall_ms(), 1) : 0, true};
    json_auto_t *details = json_pack("{ss}", "checkpoint_id", checkpoint->id);
    if (!record_request(service->record, &turn.permit.actor, "sandbox.rollback", details, NULL,
                        error))
        return NULL;

    g_autoptr(Sandbox) paused =
        runs ? sandbox_pause_briefly(sandbox, &turn.permit, error) : sandbox_ref(sandbox);
    if (!paused)
        return NULL;

    Sandbox *rolled_back = sandbox_resume_now(paused, client, role, checkpoint, plan, error);
    if (rolled_back) {
        snapshot_discard(service, paused->snapshot);
        snapshot_note_use(service, checkpoint);
    } else if (runs) {
        Client patient = {client->caller, client->address, -1};
        /* If this fails too, it stays paused. */
        G_GNUC_UNUSED g_autoptr(Sandbox) as_before =
            sandbox_resume_now(paused, &patient, role, paused->snapshot, plan, NULL);
    }
    return rolled_back;
}

/* Variables that named the original name the copy. */
static json_t *environment_for_copy(const Snapshot *snapshot, const char *id)
{
    json_t *env = json_deep_copy(field_get(snapshot->terms, "env")) ?: json_object(), *value = NULL;
    const char *name = NULL;

    json_object_foreach(env, name, value)
        if (cursor_equals(json_to_cursor(value), snapshot->owner.sandbox_id))
            json_string_set(value, id);
    return env;
}

static bool inherit(const char **asked, const char *fixed, const char *what, GError **error)
{
    if (*asked && g_strcmp0(*asked, fixed) != 0)
        return fail(error, ERR_INVALID, "a sandbox from this checkpoint has its %s (%s); give none",
                    what, fixed ?: "none");
    *asked = fixed;
    return true;
}

static bool inherit_limits(Limits *asked, Limits fixed, GError **error)
{
    limits_fill_from(asked, &fixed);
    return limits_have_one_size(*asked, fixed) ||
           fail(error, ERR_INVALID,
                "a sandbox from a checkpoint has its limits on memory, disk, CPUs and processes; "
                "give none");
}

static bool is_revoked(Service *service, const char *key_id)
{
    bool revoked = false;

    return key_id && store_key_is_revoked(service->store, key_id, &revoked, NULL) && revoked;
}

/* The copy belongs to the original's owner. It ends with the key that asked for it or, if none did,
 * with the original's. An operator can still look into what a revoked key left. */
static Client owner_for_copy(Service *service, const Snapshot *snapshot, const Client *client,
                             Role role, SandboxRequest *request)
{
    request->asker = client;
    request->key_id = client->caller.key_id ?: snapshot->owner.key_id;
    if (!client->caller.key_id && role == ROLE_OPERATOR && is_revoked(service, request->key_id))
        request->key_id = NULL;
    return (Client){terms_caller(snapshot->terms, role), client->address, client->hangup_fd};
}

Sandbox *sandbox_start_from(Service *service, const Client *client, Snapshot *checkpoint,
                            SandboxRequest request, GError **error)
{
    const Actor *owner = &checkpoint->owner;
    Ask fixed = terms_request(checkpoint->terms).ask, *ask = &request.ask;
    Ask leave = {ACTION_FORK, .owner_agent = owner->agent, .owner_user = owner->user};
    g_autoptr(Grant) grant =
        service_decide(service, client, &leave, owner, "sandbox.fork", NULL, error);

    /* "microvm" and "auto" can stand for its boundary, and starting checks that they do. */
    ask->tier = ask->tier ?: fixed.tier;
    if (!grant || !inherit(&ask->agent, owner->agent, "agent", error) ||
        !inherit(&ask->user, owner->user, "user", error) ||
        !inherit(&request.session, owner->session, "session", error) ||
        !inherit(&ask->template, fixed.template, "template", error) ||
        !inherit(&ask->origin, fixed.origin, "origin", error) ||
        !inherit_limits(&ask->limits, fixed.limits, error))
        return NULL;
    if (json_array_size(request.volumes) > 0)
        return fail_null(error, ERR_INVALID,
                         "a sandbox from a checkpoint has its volumes; give none");

    g_autofree char *id = request.id ? g_strdup(request.id) : random_homed_id();
    json_auto_t *env = environment_for_copy(checkpoint, id);
    g_auto(Source) source = {snapshot_ref(checkpoint)};
    Client as_owner = owner_for_copy(service, checkpoint, client, grant->role, &request);

    /* Rights are asked for anew, and what vouched for the original's user does not for these. */
    if (as_owner.caller.user && !client->caller.user && grant->role != ROLE_OPERATOR)
        as_owner.caller.user_source = "claimed";
    json_object_update(env, ask->env);
    ask->env = env;
    ask->agent = NULL;
    request.id = id;
    request.volumes = field_get(checkpoint->terms, "volumes");
    request.source = &source;
    snapshot_note_use(service, checkpoint);
    return sandbox_start(service, &as_owner, &request, error);
}

static Fork start_fork(Service *service, const Client *client, Role role, Source *source,
                       int64_t timeout_ms)
{
    SandboxRequest request = terms_request(source->snapshot->terms);
    Client owner = owner_for_copy(service, source->snapshot, client, role, &request);
    g_autofree char *id = random_homed_id();
    json_auto_t *env = environment_for_copy(source->snapshot, id);
    Fork copy = {0};

    request.id = id;
    request.source = source;
    request.ask.env = env;
    request.ask.limits.timeout_ms = timeout_ms;
    request.lifecycle.timeout_ms = 0;
    copy.sandbox = sandbox_start(service, &owner, &request, &copy.error);
    return copy;
}

static void fork_clear(void *data)
{
    Fork *copy = data;

    g_clear_pointer(&copy->sandbox, sandbox_unref);
    g_clear_error(&copy->error);
}

/* Once the source is open, the original is free to go on, pause or end. */
static bool open_source(Turn *turn, int64_t count, Source *source, GError **error)
{
    Sandbox *sandbox = turn->sandbox;
    json_auto_t *details = json_pack("{sI}", "count", (json_int_t)count);
    g_autoptr(GError) problem = NULL;

    if (!record_request(sandbox->service->record, &turn->permit.actor, "sandbox.fork", details,
                        NULL, error))
        return false;
    if (sandbox->state == SANDBOX_PAUSED) {
        source->snapshot = snapshot_ref(sandbox->snapshot);
        snapshot_note_use(sandbox->service, sandbox->snapshot);
    } else if (standby_leave(sandbox, &problem)) {
        source->snapshot = snapshot_take(sandbox, &(SnapshotPlan){SNAPSHOT_FORK}, &problem);
    }
    if (source->snapshot) {
        source->saved = saved_open(source->snapshot->id, &problem);
        if (source->snapshot->kind == SNAPSHOT_FORK)
            saved_remove(source->snapshot->id);
    }
    if (source->snapshot && source->saved)
        return true;
    sandbox_report_failure(sandbox, &turn->permit.actor, "sandbox.fork", problem, error);
    return false;
}

GArray *sandbox_fork(Service *service, const Client *client, const char *id, int64_t count,
                     int64_t timeout_ms, GError **error)
{
    g_auto(Source) source = {0};
    g_auto(Turn) turn = {0};

    if (!sandbox_find_in_turn(service, client, id,
                              (Ask){ACTION_FORK, .limits.timeout_ms = timeout_ms}, "sandbox.fork",
                              &turn, error) ||
        !open_source(&turn, count, &source, error))
        return NULL;

    Role role = turn.permit.grant->role;
    GArray *forks = g_array_new(false, false, sizeof(Fork));
    turn_clear(&turn);
    g_array_set_clear_func(forks, fork_clear);
    while (forks->len < count && !fd_has_hung_up(client->hangup_fd)) {
        Fork copy = start_fork(service, client, role, &source, timeout_ms);

        g_array_append_val(forks, copy);
    }
    /* Nobody would have their ids, so nobody would end them. */
    for (guint i = 0; i < forks->len && fd_has_hung_up(client->hangup_fd); i++)
        if (g_array_index(forks, Fork, i).sandbox)
            sandbox_end(g_array_index(forks, Fork, i).sandbox, ENDED_BY_KILLED,
                        "the caller disconnected");
    return forks;
}
