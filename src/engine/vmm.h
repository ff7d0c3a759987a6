/* What the server asks of a microVM's engine, be that QEMU or Firecracker. */
#pragma once

#include "engine/machine.h"

/* A Launch's `kept_engine`, for a microVM that does not start from saved memory. */
const char *vmm_choose(const char *vm_identity, const Shape *shape);
/* After a launch without `restore`. */
MUST_CHECK bool vmm_boot(const Machine *machine, const Shape *shape, Wait wait, GError **error);

/* These two are for a guest that has run nothing but init. The first leaves it stopped, with its
 * memory in the file that it was launched on. */
MUST_CHECK GByteArray *vmm_save_unused(const Machine *machine, Wait wait, GError **error);
MUST_CHECK bool vmm_restore_unused(const Machine *machine, Cursor devices, Wait wait,
                                   GError **error);

/* These three are for any guest. The first leaves the devices' state where the keeper finds it. */
MUST_CHECK bool vmm_stop_and_dump(const Machine *machine, Wait wait, GError **error);
MUST_CHECK bool vmm_continue(const Machine *machine, Wait wait, GError **error);
MUST_CHECK bool vmm_load_dump(const Machine *machine, Cursor devices, Wait wait, GError **error);

/* Whether a restore failed with this message because of the state that it was given. */
bool vmm_refuses_state(const char *message);
