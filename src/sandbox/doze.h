/* Spares the host the CPU that an idle gVisor burns; see launcher/gvisor_process.h. A lasting
 * sandbox dozes while nobody uses it and it does next to nothing. standby_leave rouses it. */
#pragma once

#include "sandbox/sandbox.h"

#define DOZE_LOOK_EVERY_MS SECOND_MS

typedef struct {
    int64_t at_ms, cpu_us;
} DozeLook;

bool doze_applies(const Sandbox *sandbox);
/* For the sandbox's own thread, which keeps `last` between calls. */
void doze_if_quiet(Sandbox *sandbox, DozeLook *last);
