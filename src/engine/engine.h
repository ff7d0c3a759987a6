/* Starting a machine of any shape, ready for its first command. */
#pragma once

#include "engine/machine.h"

typedef struct Engines Engines;

/* `vm_identity` changes whenever old snapshots would no longer fit: another engine, kernel, init
 * or processor. It also says whether to use Firecracker: see host_vm_identity. */
Engines *engines_new(int launcher_fd, const char *snapshot_dir, const char *vm_identity);

/* Gives up when `cancel_fd`, which may be negative, hangs up. */
MUST_CHECK Machine *engines_start(Engines *engines, const Shape *shape, int cancel_fd,
                                  GError **error);
