#include "sandbox/custody.h"

#include "sandbox/checkpoints.h"
#include "sandbox/crew.h"
#include "sandbox/drain.h"
#include "sandbox/registry.h"
#include "sandbox/start_command.h"
#include "sandbox/terms.h"

#define COLLECT_EVERY_US (2 * G_USEC_PER_SEC)
/* With the wait for the books, within the 90 seconds that systemd gives by default. */
#define PAUSE_ALL_MS (75 * SECOND_MS)
#define BOOKS_WAIT_MS (10 * SECOND_MS)
#define ABRUPT_STOP "the server stopped abruptly, and the sandbox with it"
#define EXPIRED "it was not used for as long as it was to be kept"

/* Running sandboxes die with their server, so any that the last one did not see off are lost. */
static bool account_for_lost(Service *service, GError **error)
{
    json_auto_t *lost = store_sandbox_list(service->store, error);
    json_auto_t *details = json_pack("{ss ss}", "ended_by", "failure", "reason", ABRUPT_STOP);

    for (size_t i = 0; i < json_array_size(lost); i++) {
        Actor actor = terms_actor(json_array_get(lost, i));
        g_autoptr(Sandbox) paused = sandbox_fall_back(service, actor.sandbox_id, ABRUPT_STOP);

        if (!paused &&
            (!record_request(service->record, &actor, "sandbox.end", details, NULL, error) ||
             !store_sandbox_remove(service->store, actor.sandbox_id, error)))
            return false;
        if (!paused)
            registry_note_lost(service->registry, actor.sandbox_id);
    }
    return lost != NULL;
}

static void collect_pause(Service *service, const Snapshot *snapshot)
{
    g_autoptr(Sandbox) sandbox = registry_look_up(service->registry, snapshot->owner.sandbox_id);
    g_auto(Turn) turn = {0};

    /* In its turn, as a fork may have put the expiry off. */
    if (sandbox && sandbox->snapshot && turn_try(sandbox, &turn) &&
        wall_ms() >= snapshot_expiry_ms(sandbox->snapshot))
        sandbox_end(sandbox, ENDED_BY_TIMEOUT, EXPIRED);
}

static void collect(Service *service)
{
    g_autoptr(GPtrArray) all = snapshots_all(service);

    for (guint i = 0; i < all->len; i++) {
        Snapshot *snapshot = all->pdata[i];

        if (snapshot->kind == SNAPSHOT_START)
            start_snapshot_collect(service, snapshot);
        else if (wall_ms() < snapshot_expiry_ms(snapshot))
            continue;
        else if (snapshot->kind == SNAPSHOT_PAUSE)
            collect_pause(service, snapshot);
        else
            checkpoint_collect(service, snapshot, EXPIRED);
    }
}

static void *keep_collecting(void *service)
{
    for (;;) {
        collect(service);
        g_usleep(COLLECT_EVERY_US);
    }
    return NULL;
}

bool sandboxes_recover(Service *service, GError **error)
{
    if (!(service->snapshots = snapshots_open(service, error)) || !account_for_lost(service, error))
        return false;
    catalog_sweep(service->catalog);

    g_autoptr(GPtrArray) all = snapshots_all(service);
    for (guint i = 0; i < all->len; i++) {
        if (((Snapshot *)all->pdata[i])->kind != SNAPSHOT_PAUSE)
            continue;

        g_autoptr(Sandbox) paused = sandbox_from_pause(service, all->pdata[i]);
        paused->on_the_books = true;
        if (!registry_put(service->registry, paused, error))
            return false;
    }
    return thread_start(keep_collecting, service, NULL, error);
}

static void evacuate(Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    g_auto(Turn) turn = {0};
    g_autoptr(Sandbox) paused = drain_pause(sandbox, &turn, &error);

    if (paused || !error)
        return;

    g_autofree char *reason =
        g_strconcat("the server was stopped, and could not pause it: ", error->message, NULL);
    log_line("sandbox %s: %s", sandbox->id, reason);
    sandbox_end(turn.sandbox, ENDED_BY_FAILURE, reason);
}

static void pause_lasting_and_end_the_rest(Registry *registry)
{
    GPtrArray *waiting = registry_all(registry);

    for (guint i = waiting->len; i-- > 0;) {
        Sandbox *sandbox = waiting->pdata[i];

        if (!sandbox->lasting)
            sandbox_end(sandbox, ENDED_BY_KILLED, "the server was stopped");
        if (!sandbox->lasting || !sandbox->machine)
            g_ptr_array_remove_index_fast(waiting, i);
    }
    crew_work(waiting, evacuate, now_ms() + PAUSE_ALL_MS);
}

void sandboxes_stop(Service *service)
{
    drain_announce_stop(service);
    registry_close(service->registry);
    pause_lasting_and_end_the_rest(service->registry);

    GPtrArray *left = registry_all(service->registry);
    for (guint i = 0; i < left->len; i++)
        if (((Sandbox *)left->pdata[i])->machine)
            sandbox_end(left->pdata[i], ENDED_BY_FAILURE,
                        "the server was stopped, and had no time to pause it");
    g_ptr_array_unref(left);
    drain_finish_stop(service);
    registry_await_empty(service->registry, now_ms() + BOOKS_WAIT_MS);
}
