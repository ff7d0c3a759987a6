/* Booting, saving and loading a microVM through Firecracker's API. `api_fd` is borrowed.
 * Firecracker may be compromised: its replies are capped in size and time, and are only ever
 * quoted. */
#pragma once

#include "base/cursor.h"
#include "base/shape.h"
#include "base/wait.h"

#define FIRECRACKER_CPUS_MAX 32

MUST_CHECK bool firecracker_boot(int api_fd, const Limits *limits, Wait wait, GError **error);
/* Runs copy-on-write over its memory file, from the state in its devices' file. */
MUST_CHECK bool firecracker_load(int api_fd, Wait wait, GError **error);
/* Stops it, and fills its devices' file. One that `was_booted`, rather than loaded, also brings its
 * memory file up to date. */
MUST_CHECK bool firecracker_stop_and_dump(int api_fd, bool was_booted, Wait wait, GError **error);
MUST_CHECK bool firecracker_continue(int api_fd, Wait wait, GError **error);

/* Whether a message says that Firecracker will never load that state on this host. */
bool firecracker_refuses_state(const char *message);
