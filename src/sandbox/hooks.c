#include "sandbox/hooks.h"

#include "sandbox/holding.h"
#include "sandbox/mounts.h"
#include "sandbox/remote.h"
#include "sandbox/screen.h"
#include "sandbox/steps.h"
#include "sandbox/usage.h"

bool hook_attached(Sandbox *sandbox, Wait wait, GError **error)
{
    usage_attach(sandbox);
    return remote_attach(sandbox, error) &&
           steps_attach(sandbox, field_get(sandbox->carried, "steps"), wait, error) &&
           mounts_connect(sandbox, wait, error) && screen_attach(sandbox, wait, error);
}

void hook_detached(Sandbox *sandbox)
{
    usage_detach(sandbox);
    screen_detach(sandbox);
    steps_detach(sandbox);
    remote_detach(sandbox);
}

void hook_state(Sandbox *sandbox)
{
    usage_note_state(sandbox);
    mounts_confirm(sandbox);
    holding_note_state(sandbox);
}

void hook_saved(Sandbox *sandbox, json_t *carried)
{
    json_object_set_new(carried, "steps", steps_save(sandbox) ?: json_null());
}
