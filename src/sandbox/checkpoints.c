#include "sandbox/checkpoints.h"

#include "sandbox/registry.h"
#include "sandbox/standby.h"
#include "sandbox/terms.h"

#define NAME_LENGTH_MAX 128
#define INTERVAL_CHECKPOINTS_KEPT 3

static bool snapshot_is_checkpoint(const Snapshot *snapshot)
{
    return snapshot->kind == SNAPSHOT_CHECKPOINT || snapshot->kind == SNAPSHOT_PUBLISHED ||
           snapshot->kind == SNAPSHOT_INTERVAL;
}

static bool check_name(const CheckpointPlan *plan, GError **error)
{
    const char *name = plan->name;
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-:");

    if (!g_ascii_isalnum(*name) || name[length] || length > NAME_LENGTH_MAX)
        return fail(error, ERR_INVALID,
                    "a checkpoint's name must be up to %d letters, digits, \".\", \"_\", \"-\" and "
                    "\":\", with a letter or a digit first",
                    NAME_LENGTH_MAX);
    return !plan->is_published || !template_is_built_in(name) ||
           fail(error, ERR_INVALID, "\"%s\" is a built-in template; choose another name", name);
}

static Snapshot *take(Sandbox *sandbox, const Actor *actor, const SnapshotPlan *plan,
                      GError **error)
{
    json_auto_t *details =
        json_pack("{ss* sb}", "name", plan->name, "at_interval", plan->kind == SNAPSHOT_INTERVAL);
    g_autoptr(GError) problem = NULL;

    if (!record_request(sandbox->service->record, actor, "sandbox.checkpoint", details, NULL,
                        error) ||
        !standby_leave(sandbox, error))
        return NULL;
    return snapshot_take(sandbox, plan, &problem)
               ?: sandbox_report_failure(sandbox, actor, "sandbox.checkpoint", problem, error);
}

Snapshot *checkpoint_create(Service *service, const Client *client, const char *sandbox_id,
                            CheckpointPlan plan, GError **error)
{
    g_auto(Turn) turn = {0};

    if ((plan.name && !check_name(&plan, error)) ||
        !sandbox_find_in_turn(service, client, sandbox_id, (Ask){ACTION_CHECKPOINT},
                              "sandbox.checkpoint", &turn, error) ||
        !memory_wish_check(turn.sandbox, plan.memory, error))
        return NULL;
    if (turn.sandbox->state == SANDBOX_PAUSED)
        return sandbox_refuse_paused(turn.sandbox, error);
    return take(turn.sandbox, &turn.permit.actor,
                &(SnapshotPlan){plan.is_published ? SNAPSHOT_PUBLISHED : SNAPSHOT_CHECKPOINT,
                                plan.name, NULL, turn.permit.grant->storage_max},
                error);
}

static json_t *identify(const Snapshot *checkpoint, const char *reason)
{
    return json_pack("{ss ss* ss*}", "checkpoint_id", checkpoint->id, "name", checkpoint->name,
                     "reason", reason);
}

void checkpoint_collect(Service *service, const Snapshot *checkpoint, const char *reason)
{
    json_auto_t *details = identify(checkpoint, reason);

    /* Removing may be what gives the record room again. */
    ignore_result(record_request(service->record, &checkpoint->owner, "checkpoint.remove", details,
                                 NULL, NULL));
    snapshot_discard(service, checkpoint);
}

void checkpoints_thin_out(Service *service, const char *sandbox_id, guint kept)
{
    g_autoptr(GPtrArray) all = snapshots_all(service);

    for (guint i = all->len, seen = 0; i-- > 0;) {
        const Snapshot *snapshot = all->pdata[i];

        if (snapshot->kind == SNAPSHOT_INTERVAL &&
            g_str_equal(snapshot->owner.sandbox_id, sandbox_id) && ++seen > kept)
            checkpoint_collect(service, snapshot,
                               kept ? "there are newer ones" : "its sandbox was killed");
    }
}

bool checkpoint_at_interval(Sandbox *sandbox, int64_t storage_max, GError **error)
{
    g_autoptr(Snapshot) checkpoint =
        take(sandbox, &sandbox->actor,
             &(SnapshotPlan){SNAPSHOT_INTERVAL, .storage_max = storage_max}, error);

    /* If the quota was in the way, the next one then has room. */
    bool lacks_room = !checkpoint && error_is(*error, ERR_NO_SPACE);
    checkpoints_thin_out(sandbox->service, sandbox->id, lacks_room ? 1 : INTERVAL_CHECKPOINTS_KEPT);
    return checkpoint != NULL;
}

GPtrArray *checkpoints_list(Service *service, const Client *client)
{
    g_autoptr(GPtrArray) all = snapshots_all(service);
    GPtrArray *visible = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_unref);

    for (guint i = 0; i < all->len; i++) {
        Snapshot *snapshot = all->pdata[i];
        Ask ask = {ACTION_SEE, .owner_agent = snapshot->owner.agent,
                   .owner_user = snapshot->owner.user};
        g_autoptr(Grant) grant =
            snapshot_is_checkpoint(snapshot)
                ? policy_decide(service->config, &service->host, &client->caller, &ask, NULL)
                : NULL;

        if (grant)
            g_ptr_array_add(visible, snapshot_ref(snapshot));
    }
    return visible;
}

Snapshot *checkpoint_find(Service *service, const Client *client, const char *reference,
                          GError **error)
{
    g_autoptr(GPtrArray) visible = checkpoints_list(service, client);
    Snapshot *named = NULL;
    guint count = 0;

    for (guint i = 0; i < visible->len; i++) {
        Snapshot *checkpoint = visible->pdata[i];

        if (g_str_equal(checkpoint->id, reference))
            return snapshot_ref(checkpoint);
        if (g_strcmp0(checkpoint->name, reference) == 0 && ++count)
            named = checkpoint;
    }
    if (count > 1)
        return fail_null(error, ERR_CONFLICT,
                         "%u checkpoints are named %s; give an id from: fumehood checkpoint list",
                         count, reference);
    return named ? snapshot_ref(named)
                 : fail_null(error, ERR_NOT_FOUND,
                             "there is no checkpoint %.128s; see: fumehood checkpoint list",
                             reference);
}

/* Whoever may end a sandbox may remove what is left of it. */
bool checkpoint_remove(Service *service, const Client *client, Snapshot *checkpoint, GError **error)
{
    Ask ask = {ACTION_KILL, .owner_agent = checkpoint->owner.agent,
               .owner_user = checkpoint->owner.user};
    json_auto_t *details = identify(checkpoint, NULL);
    g_autoptr(Grant) grant = service_decide(service, client, &ask, &checkpoint->owner,
                                            "checkpoint.remove", details, error);
    if (!grant)
        return false;

    Actor actor = actor_in_sandbox(service_actor(service, client, &ask, grant), &checkpoint->owner);
    bool recorded =
        record_request(service->record, &actor, "checkpoint.remove", details, NULL, NULL);
    snapshot_discard(service, checkpoint);
    /* On a full disk, it is the removal that makes room for its record. */
    return recorded ||
           record_request(service->record, &actor, "checkpoint.remove", details, NULL, error);
}

json_t *checkpoint_describe(const Snapshot *checkpoint)
{
    const Actor *owner = &checkpoint->owner;
    g_autofree char *created_at = units_format_time(checkpoint->created_at_ms);
    g_autofree char *expires_at = units_format_time(snapshot_expiry_ms(checkpoint));

    return json_pack("{ss ss? ss ss ss? ss ss ss sb sb sI ss ss}", "checkpoint_id", checkpoint->id,
                     "name", checkpoint->name, "sandbox_id", owner->sandbox_id, "agent",
                     owner->agent, "user", owner->user, "session", owner->session, "boundary",
                     owner->boundary, "template", checkpoint->template->name, "memory",
                     !g_str_equal(owner->boundary, BOUNDARY_NAMES[BOUNDARY_CONTAINER]),
                     "at_interval", checkpoint->kind == SNAPSHOT_INTERVAL, "size",
                     (json_int_t)checkpoint->size, "created_at", created_at, "expires_at",
                     expires_at);
}
