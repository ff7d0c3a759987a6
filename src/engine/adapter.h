/* A machine of BOUNDARY_REMOTE: fumehood-remote in its jail, as wire/remote.h describes it. */
#pragma once

#include "engine/machine.h"

/* What it may use of this host, whatever the remote sandbox's own limits. */
Shape adapter_shape(void);
/* Sends `order`, which it takes, with `fds`, and returns the answer. */
MUST_CHECK json_t *adapter_ask(Machine *machine, json_t *order, const int *fds, size_t fd_count,
                               Wait wait, GError **error);
/* In place of a connection to init. */
MUST_CHECK Stream *adapter_connect(Machine *machine, Wait wait, GError **error);
