#include "sandbox/doze.h"

#include "sandbox/registry.h"
#include "sandbox/standby.h"

#define SLACK_MS 40
/* In thousandths of a core. Below the first there is nothing to save. */
#define IDLE_CPU_MIN 5
#define IDLE_CPU_MAX 80
#define DOZING_CPU_MAX 15

bool doze_applies(const Sandbox *sandbox)
{
    return sandbox->lasting && sandbox->grant->boundary == BOUNDARY_GVISOR &&
           sandbox->state == SANDBOX_RUNNING;
}

void doze_if_quiet(Sandbox *sandbox, DozeLook *last)
{
    int64_t elapsed_ms = now_ms() - last->at_ms;
    Consumption used = {0};
    g_auto(Turn) turn = {0};

    if (elapsed_ms < DOZE_LOOK_EVERY_MS)
        return;
    last->at_ms += elapsed_ms;
    if (!machine_consumption(sandbox->machine, &used, NULL))
        return; /* it is ending */

    int64_t cpu = (used.cpu_us - last->cpu_us) / elapsed_ms;
    last->cpu_us = used.cpu_us;
    if (!turn_try(sandbox, &turn))
        return;

    bool is_quiet = sandbox->machine->is_dozing ? cpu <= DOZING_CPU_MAX
                                                : cpu >= IDLE_CPU_MIN && cpu <= IDLE_CPU_MAX;
    bool dozes = is_quiet && standby_has_no_user(sandbox);
    if (dozes && !sandbox->machine->is_dozing)
        machine_dial_ahead(sandbox->machine);
    machine_doze(sandbox->machine, dozes ? SLACK_MS : 0);
}
