#include "sandbox/standby.h"

#include "engine/saved.h"
#include "sandbox/hooks.h"
#include "sandbox/registry.h"
#include "sandbox/watch.h"

#define OWN_REFERENCES 2 /* the registry's, and its thread's */

bool standby_has_no_user(Sandbox *sandbox)
{
    return sandbox->references <= OWN_REFERENCES && watchers_count(sandbox->watchers) == 0;
}

/* A use is seen to be over at the first look after its end, which only ever delays standby. */
static bool is_idle_for_long(Sandbox *sandbox)
{
    if (!standby_has_no_user(sandbox))
        return false;
    if (sandbox->in_use) {
        sandbox->in_use = false;
        sandbox->idle_since = now_ms();
    }
    return now_ms() - sandbox->idle_since >= sandbox->lifecycle.standby_after_ms;
}

static bool change(Sandbox *sandbox, SandboxState state, GError **error)
{
    bool freezes = state == SANDBOX_STANDBY;

    if (freezes)
        machine_dial_ahead(sandbox->machine);
    if (!record_request(sandbox->service->record, &sandbox->actor,
                        freezes ? "sandbox.standby" : "sandbox.wake", NULL, NULL, error) ||
        !(freezes ? machine_freeze : machine_thaw)(sandbox->machine, error))
        return false;
    sandbox->state = state;
    hook_state(sandbox);
    return true;
}

void standby_enter_if_idle(Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    g_auto(Turn) turn = {0};

    if (sandbox->state != SANDBOX_RUNNING || !turn_try(sandbox, &turn) ||
        sandbox_has_ended(sandbox) || !is_idle_for_long(sandbox) ||
        change(sandbox, SANDBOX_STANDBY, &error))
        return;
    log_line("sandbox %s: no standby: %s", sandbox->id, error->message);
    sandbox->in_use = true;
}

bool standby_leave(Sandbox *sandbox, GError **error)
{
    sandbox->in_use = true;
    if (sandbox->machine)
        machine_doze(sandbox->machine, 0);
    return sandbox->state != SANDBOX_STANDBY || change(sandbox, SANDBOX_RUNNING, error);
}
