/* Standby: a sandbox that nobody uses is frozen until somebody does.
 *
 * Every request, command and stream holds a reference to its sandbox. So one is idle once only the
 * registry and its own thread hold any, and no watcher of files is open. */
#pragma once

#include "sandbox/sandbox.h"

/* For the sandbox's own thread, now and then. */
void standby_enter_if_idle(Sandbox *sandbox);
/* No request, job or watcher has it. For its own thread. */
bool standby_has_no_user(Sandbox *sandbox);
/* Thaws it if need be, and starts its idle time anew. The caller has its turn. */
MUST_CHECK bool standby_leave(Sandbox *sandbox, GError **error);
