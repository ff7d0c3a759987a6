#include "sandbox/registry.h"

#include "sandbox/holding.h"
#include "sandbox/isolate.h"
#include "sandbox/pause.h"

#define HANGUP_CHECK_MS 100

struct Registry {
    pthread_mutex_t mutex;
    pthread_cond_t emptied, turn_ended;
    GHashTable *by_id;
    GHashTable *turns; /* the ids whose turn somebody has */
    GHashTable *lost;
    size_t unfreed;
    int64_t idle_since;
    bool stopping;
};

Registry *registry_new(void)
{
    Registry *registry = g_new(Registry, 1);

    *registry = (Registry){
        PTHREAD_MUTEX_INITIALIZER,
        PTHREAD_COND_INITIALIZER,
        PTHREAD_COND_INITIALIZER,
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)sandbox_unref),
        g_hash_table_new(g_str_hash, g_str_equal),
        g_hash_table_new(g_str_hash, g_str_equal),
        .idle_since = now_ms()};
    return registry;
}

bool registry_put(Registry *registry, Sandbox *sandbox, GError **error)
{
    HOLD(&registry->mutex);

    if (registry->stopping && sandbox->machine)
        return fail(error, ERR_UNAVAILABLE, "the server is stopping");
    g_hash_table_replace(registry->by_id, sandbox->id, sandbox_ref(sandbox));
    return true;
}

bool registry_remove(Registry *registry, Sandbox *sandbox)
{
    HOLD(&registry->mutex);

    return g_hash_table_lookup(registry->by_id, sandbox->id) == sandbox &&
           g_hash_table_remove(registry->by_id, sandbox->id);
}

void registry_note_lost(Registry *registry, const char *id)
{
    g_hash_table_add(registry->lost, g_strdup(id));
}

bool registry_has_lost(const Registry *registry, const char *id)
{
    return g_hash_table_contains(registry->lost, id);
}

void registry_note_made(Registry *registry)
{
    HOLD(&registry->mutex);
    registry->unfreed++;
}

void registry_note_freed(Registry *registry)
{
    HOLD(&registry->mutex);

    registry->idle_since = now_ms();
    if (--registry->unfreed == 0)
        pthread_cond_broadcast(&registry->emptied);
}

int64_t registry_idle_ms(Registry *registry)
{
    HOLD(&registry->mutex);
    return registry->unfreed > 0 ? -1 : now_ms() - registry->idle_since;
}

GPtrArray *registry_all(Registry *registry)
{
    HOLD(&registry->mutex);
    GPtrArray *sandboxes = g_ptr_array_new_with_free_func((GDestroyNotify)sandbox_unref);
    GHashTableIter position;
    void *sandbox = NULL;

    g_hash_table_iter_init(&position, registry->by_id);
    while (g_hash_table_iter_next(&position, NULL, &sandbox))
        g_ptr_array_add(sandboxes, sandbox_ref(sandbox));
    return sandboxes;
}

void registry_close(Registry *registry)
{
    HOLD(&registry->mutex);
    registry->stopping = true;
}

void registry_await_empty(Registry *registry, int64_t deadline)
{
    HOLD(&registry->mutex);

    while (registry->unfreed > 0 &&
           condition_wait_until(&registry->emptied, &registry->mutex, deadline))
        continue;
}

Sandbox *registry_look_up(Registry *registry, const char *id)
{
    HOLD(&registry->mutex);
    Sandbox *sandbox = g_hash_table_lookup(registry->by_id, id);

    return sandbox ? sandbox_ref(sandbox) : NULL;
}

void permit_clear(Permit *permit)
{
    g_clear_pointer(&permit->grant, grant_free);
}

static bool begin_turn(const Sandbox *sandbox, Wait wait, Turn *turn, GError **error)
{
    Registry *registry = sandbox->service->registry;
    HOLD(&registry->mutex);

    while (g_hash_table_contains(registry->turns, sandbox->id)) {
        if (now_ms() >= wait.deadline)
            return fail(error, ERR_TIMEOUT, "sandbox %s is busy", sandbox->id);
        if (!wait_goes_on(wait, error))
            return false;
        condition_wait_until(&registry->turn_ended, &registry->mutex, now_ms() + HANGUP_CHECK_MS);
    }
    *turn = (Turn){registry, g_strdup(sandbox->id)};
    g_hash_table_add(registry->turns, turn->id);
    return true;
}

void turn_clear(Turn *turn)
{
    if (turn->registry) {
        HOLD(&turn->registry->mutex);
        g_hash_table_remove(turn->registry->turns, turn->id);
        pthread_cond_broadcast(&turn->registry->turn_ended);
    }
    permit_clear(&turn->permit);
    g_clear_pointer(&turn->sandbox, sandbox_unref);
    g_free(turn->id);
    *turn = (Turn){0};
}

bool turn_try(Sandbox *sandbox, Turn *turn)
{
    return begin_turn(sandbox, wait_for(0), turn, NULL);
}

void turn_await(Sandbox *sandbox, Turn *turn)
{
    begin_turn(sandbox, wait_unbounded(), turn, NULL);
}

static bool fail_unknown(const char *id, GError **error)
{
    return fail(error, ERR_NOT_FOUND, "no sandbox %.60s is running; see: fumehood ps", id);
}

bool turn_take(Sandbox *sandbox, int hangup_fd, Turn *turn, GError **error)
{
    if (!begin_turn(sandbox, wait_or_hangup(wait_unbounded(), hangup_fd), turn, error))
        return false;
    turn->sandbox = registry_look_up(turn->registry, turn->id);
    return (turn->sandbox && !sandbox_has_ended(turn->sandbox)) || fail_unknown(turn->id, error);
}

static bool needs_no_guest(Action action)
{
    return action == ACTION_SEE || action == ACTION_KILL;
}

/* The permit's actor is not yet in a sandbox, as another may take the place of this one. */
static Sandbox *find(Service *service, const Client *client, const char *id, Ask ask,
                     const char *operation, Permit *permit, GError **error)
{
    g_autoptr(Sandbox) sandbox = registry_look_up(service->registry, id);
    g_autoptr(GError) refusal = NULL;

    if (sandbox && !sandbox_is_over(sandbox)) {
        ask.owner_agent = sandbox->grant->agent;
        ask.owner_user = sandbox->grant->user;
        permit->grant =
            service_decide(service, client, &ask, &sandbox->actor, operation, NULL, &refusal);
    }
    if (!permit->grant) {
        /* Another's sandbox must look the same as none. */
        if (!refusal || error_is(refusal, ERR_NOT_FOUND))
            fail_unknown(id, error);
        else
            g_propagate_error(error, g_steal_pointer(&refusal));
        return NULL;
    }
    if (!sandbox->lasting && !needs_no_guest(ask.action))
        return fail_null(error, ERR_CONFLICT,
                         "sandbox %s serves one run; for a lasting one, use: fumehood create", id);
    permit->actor = service_actor(service, client, &ask, permit->grant);
    return g_steal_pointer(&sandbox);
}

Sandbox *sandbox_find(Service *service, const Client *client, const char *id, Ask ask,
                      const char *operation, Permit *ret_permit, GError **error)
{
    g_autoptr(Sandbox) found = find(service, client, id, ask, operation, ret_permit, error);

    if (!found)
        return NULL;

    Sandbox *sandbox =
        needs_no_guest(ask.action) ? sandbox_ref(found) : sandbox_wake(found, client, error);
    if (sandbox)
        ret_permit->actor = actor_in_sandbox(ret_permit->actor, &sandbox->actor);
    return sandbox;
}

bool sandbox_find_in_turn(Service *service, const Client *client, const char *id, Ask ask,
                          const char *operation, Turn *turn, GError **error)
{
    g_auto(Permit) permit = {0};
    g_autoptr(Sandbox) found = find(service, client, id, ask, operation, &permit, error);

    if (!found || !turn_take(found, client->hangup_fd, turn, error))
        return false;
    turn->permit = (Permit){g_steal_pointer(&permit.grant),
                            actor_in_sandbox(permit.actor, &turn->sandbox->actor)};
    return true;
}

static int compare_ages(const void *one, const void *other)
{
    int64_t difference =
        (*(Sandbox *const *)one)->started_at_ms - (*(Sandbox *const *)other)->started_at_ms;
    return (difference > 0) - (difference < 0);
}

json_t *sandbox_list(Service *service, const Client *client)
{
    g_autoptr(GPtrArray) sandboxes = registry_all(service->registry);
    json_t *list = json_array();

    g_ptr_array_sort(sandboxes, compare_ages);
    for (guint i = 0; i < sandboxes->len; i++) {
        Sandbox *sandbox = g_ptr_array_index(sandboxes, i);
        Ask ask = {ACTION_SEE, .owner_agent = sandbox->grant->agent,
                   .owner_user = sandbox->grant->user};
        g_autoptr(Grant) grant =
            policy_decide(service->config, &service->host, &client->caller, &ask, NULL);

        if (grant && !sandbox_is_over(sandbox))
            json_array_append_new(list, sandbox_describe(sandbox));
    }
    isolates_list(service, client, list);
    return list;
}

/* So that no restart finds a pause of what was reported as killed. */
static bool see_off(Sandbox *killed)
{
    Wait wait = wait_for(DEATH_WAIT_MS);
    g_auto(Turn) turn = {0};

    if (!begin_turn(killed, wait, &turn, NULL))
        return false;

    g_autoptr(Sandbox) last = registry_look_up(turn.registry, turn.id);
    if (!last)
        return true;
    if (!sandbox_await_end(last, wait))
        return false;
    sandbox_detach(last);
    sandbox_conclude(last);
    return true;
}

bool sandbox_kill(Service *service, const Client *client, const char *id, GError **error)
{
    if (isolates_kill(service, client, id))
        return true;

    Ask ask = {.action = ACTION_KILL};
    g_auto(Permit) permit = {0};
    g_autoptr(GError) unrecorded = NULL;
    g_autoptr(Sandbox) sandbox =
        sandbox_find(service, client, id, ask, "sandbox.kill", &permit, error);

    if (!sandbox || !holding_give_up(sandbox, error))
        return false;

    /* A kill works even when the record does not. */
    if (!record_request(service->record, &permit.actor, "sandbox.kill", NULL, NULL, &unrecorded))
        log_line("sandbox %s: killed, but not recorded: %s", id, unrecorded->message);
    sandbox_end(sandbox, ENDED_BY_KILLED, "the sandbox was killed on request");
    return see_off(sandbox) ||
           fail(error, ERR_TIMEOUT, "the sandbox was killed, but the kernel has yet to remove it");
}

void sandboxes_end_for_key(Service *service, const char *key_id, const char *reason)
{
    g_autoptr(GPtrArray) sandboxes = registry_all(service->registry);

    isolates_end(key_id, reason);
    for (guint i = 0; i < sandboxes->len; i++)
        if (g_strcmp0(((Sandbox *)sandboxes->pdata[i])->key_id, key_id) == 0)
            sandbox_end(sandboxes->pdata[i], ENDED_BY_KILLED, reason);
}
