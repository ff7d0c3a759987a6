/* A root CLI starts a server where there is none. That one listens only on its socket, and exits
 * once it has been idle for a minute. */
#pragma once

#include "base/error.h"

/* Returns once the socket takes connections. */
MUST_CHECK bool serve_on_demand(GError **error);
/* For root: unless a server listens on TCP, starts `fumehood serve`, which stays until it is
 * stopped. `listen` may be NULL. */
MUST_CHECK bool serve_in_background(const char *listen, GError **error);
/* Stops such a server if the configuration or the programs have changed since it started, so
 * that no sandbox starts under an old policy. Fails if it is busy. */
MUST_CHECK bool on_demand_retire_if_stale(GError **error);
/* Takes the state directory's lock, from an idle server of this kind if need be. */
MUST_CHECK int on_demand_take_lock(int state_fd, GError **error);
/* Keeps a server that has reloaded its configuration from being taken for out of date. */
void on_demand_note_policy(const char *sha256);
/* The socket is bound before the server is ready, so one that gives up only leaves requests unread.
 * If this process started it, fails with its last words. */
MUST_CHECK bool on_demand_explain_silence(GError **error);
