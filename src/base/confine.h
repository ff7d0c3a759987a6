/* The seccomp allowlist of the gate and of fumehood-remote: they can use the sockets that they are
 * given, and aim none anywhere else. */
#pragma once

#include "base/error.h"

/* Call it before the first thread and the first hostile byte. */
MUST_CHECK bool confine_to_given_sockets(GError **error);
