/* How a sandbox ends, and why. Limits are read from its cgroup, never from the engine's exit
 * status. */
#include <inttypes.h>

#include "sandbox/checkpoints.h"
#include "sandbox/hooks.h"
#include "sandbox/registry.h"

const char *const ENDED_BY_NAMES[] = {"exit", "timeout", "memory", "killed", "failure", "paused"};
const char *const SANDBOX_STATE_NAMES[] = {"running", "standby", "paused", "ended"};

/* With the mutex held. */
static void stop(Sandbox *sandbox, EndedBy ended_by, const char *reason)
{
    if (!sandbox->reason) {
        sandbox->ended_by = ended_by;
        sandbox->reason = g_strdup(reason);
    }
    if (sandbox->machine)
        machine_kill(sandbox->machine);
}

/* Returns what has taken its place, if a kill has to go on to that. */
static Sandbox *end_stint(Sandbox *sandbox, EndedBy ended_by, const char *reason)
{
    pthread_mutex_lock(&sandbox->mutex);
    bool is_first = !sandbox->reason, superseded = sandbox->superseded;
    sandbox->doomed = sandbox->doomed || ended_by == ENDED_BY_KILLED;
    stop(sandbox, ended_by, reason);
    pthread_mutex_unlock(&sandbox->mutex);

    if (is_first && sandbox->snapshot)
        sandbox_conclude(sandbox);
    return superseded && ended_by == ENDED_BY_KILLED
               ? registry_look_up(sandbox->service->registry, sandbox->id)
               : NULL;
}

void sandbox_end(Sandbox *sandbox, EndedBy ended_by, const char *reason)
{
    for (Sandbox *next = end_stint(sandbox, ended_by, reason); next;) {
        g_autoptr(Sandbox) current = next;

        next = end_stint(current, ended_by, reason);
    }
}

bool sandbox_has_ended(Sandbox *sandbox)
{
    HOLD(&sandbox->mutex);
    return sandbox->reason != NULL;
}

/* With the mutex held. An end that its owner chose is for good. After any other, the last pause is
 * worth keeping. */
static bool may_fall_back(const Sandbox *sandbox)
{
    return sandbox->lasting && !sandbox->snapshot && !sandbox->doomed &&
           (sandbox->ended_by != ENDED_BY_TIMEOUT || sandbox->lifecycle.pauses_on_timeout);
}

/* One that is on its way back to its pause must still be found, above all by a kill. */
bool sandbox_is_over(Sandbox *sandbox)
{
    HOLD(&sandbox->mutex);

    if (!sandbox->reason || sandbox->superseded)
        return false;

    g_autoptr(Snapshot) pause =
        may_fall_back(sandbox) ? snapshots_find_pause(sandbox->service, sandbox->id) : NULL;
    return !pause;
}

/* With the mutex held. Nobody else knows of `next` until the registry does. */
static bool pass_books(Sandbox *sandbox, Sandbox *next, GError **error)
{
    next->on_the_books = true;
    if (!registry_put(sandbox->service->registry, next, error)) {
        next->on_the_books = false;
        return false;
    }
    sandbox->on_the_books = false;
    sandbox->superseded = true;
    return true;
}

bool sandbox_hand_over(Sandbox *sandbox, Sandbox *next, const char *reason, GError **error)
{
    HOLD(&sandbox->mutex);

    if (sandbox->reason)
        return fail(error, ERR_NOT_FOUND, "sandbox %s has ended: %s", sandbox->id, sandbox->reason);
    if (!pass_books(sandbox, next, error))
        return false;
    stop(sandbox, ENDED_BY_PAUSED, reason);
    return true;
}

void sandbox_detach(Sandbox *sandbox)
{
    HOLD(&sandbox->detach_mutex);

    if (sandbox->machine && !sandbox->detached) {
        Shape shape = sandbox_shape(sandbox);

        sandbox_await_end(sandbox, wait_unbounded());
        hook_detached(sandbox);
        capacity_release(sandbox->service->capacity, cost_of(&shape));
    }
    sandbox->detached = true;
    g_clear_pointer(&sandbox->admission, admission_release);
}

static bool fall_back(Sandbox *sandbox)
{
    HOLD(&sandbox->mutex);

    if (!may_fall_back(sandbox))
        return false;

    g_autoptr(Sandbox) paused = sandbox_fall_back(sandbox->service, sandbox->id, sandbox->reason);
    if (!paused || !pass_books(sandbox, paused, NULL))
        return false;
    hook_state(paused);
    return true;
}

void sandbox_conclude(Sandbox *sandbox)
{
    Service *service = sandbox->service;
    g_autoptr(Sandbox) listed = registry_look_up(service->registry, sandbox->id);

    if (listed != sandbox || fall_back(sandbox))
        return;
    if (sandbox->lasting) {
        g_autoptr(Snapshot) pause = snapshots_find_pause(service, sandbox->id);

        if (pause)
            snapshot_discard(service, pause);
        if (sandbox->ended_by == ENDED_BY_KILLED)
            checkpoints_thin_out(service, sandbox->id, 0);
    }
    if (!registry_remove(service->registry, sandbox))
        return;
    sandbox->state = SANDBOX_ENDED;
    hook_state(sandbox);
}

Pressure sandbox_take_pressure(Sandbox *sandbox, Pressure inside)
{
    Pressure total = machine_pressure(sandbox->machine);
    HOLD(&sandbox->mutex);
    Pressure before = sandbox->pressure;

    total = sandbox->pressure =
        (Pressure){total.oom_kills + inside.oom_kills, total.forks_refused + inside.forks_refused,
                   total.disk_full || inside.disk_full, total.lacked_calls};
    return (Pressure){total.oom_kills - before.oom_kills,
                      total.forks_refused - before.forks_refused, total.disk_full,
                      total.lacked_calls & ~before.lacked_calls};
}

char *sandbox_explain_pressure(const Sandbox *sandbox, Pressure pressure)
{
    const Limits *limits = &sandbox->grant->limits;
    g_autofree char *memory = units_format_size(limits->memory);
    g_autofree char *disk = units_format_size(limits->disk);

    if (pressure.oom_kills > 0)
        return g_strdup_printf("the memory limit of %s was reached; raise it with --memory",
                               memory);
    if (pressure.disk_full)
        return g_strdup_printf("the disk limit of %s was reached; raise it with --disk", disk);
    if (pressure.forks_refused > 0)
        return g_strdup_printf("the process limit of %" PRId64 " was reached; raise it with --pids",
                               limits->pids);
    return NULL;
}

char *sandbox_explain_timeout(int64_t timeout_ms)
{
    g_autofree char *limit = units_format_duration(timeout_ms);
    return g_strdup_printf("the time limit of %s was reached; raise it with --timeout", limit);
}

static char *explain(const Sandbox *sandbox, const Ending *ending, EndedBy *ret_ended_by)
{
    if (g_str_equal(ending->cause, "timeout")) {
        *ret_ended_by = ENDED_BY_TIMEOUT;
        return sandbox_explain_timeout(sandbox->ends_at_ms - sandbox->started_at_ms);
    }

    bool engine = g_str_equal(ending->cause, "engine");
    *ret_ended_by = engine && ending->pressure.oom_kills > 0 ? ENDED_BY_MEMORY : ENDED_BY_FAILURE;
    return (engine ? sandbox_explain_pressure(sandbox, ending->pressure) : NULL)
               ?: g_strdup_printf("the sandbox's %s stopped%s%s",
                                  g_str_equal(ending->cause, "asked") ? "keeper" : ending->cause,
                                  *ending->log ? ": " : "", ending->log);
}

bool sandbox_await_end(Sandbox *sandbox, Wait wait)
{
    if (!sandbox->machine)
        return sandbox_has_ended(sandbox);

    const Ending *ending = machine_await_end(sandbox->machine, wait);
    EndedBy ended_by = ENDED_BY_FAILURE;

    if (!ending)
        return false;

    g_autofree char *reason = explain(sandbox, ending, &ended_by);
    HOLD(&sandbox->mutex);

    /* What the keeper saw came first: the gate dying, say, is then only its consequence. */
    bool keeper_knows_better =
        sandbox->ended_by == ENDED_BY_FAILURE && !g_str_equal(ending->cause, "asked");
    if (!sandbox->settled && (!sandbox->reason || keeper_knows_better)) {
        g_free(sandbox->reason);
        sandbox->ended_by = ended_by;
        sandbox->reason = g_steal_pointer(&reason);
    }
    sandbox->settled = true;
    return true;
}
