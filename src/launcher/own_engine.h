/* For a snapshot from another node, which restores only on this machine's own programs:
 *
 *   {"op": "own_engine", "name", "init"?} + channel -> {"engine", "engine_version", "has_init"}
 *
 * Root keeps the engine of that name, and init, as a save would. "has_init" says whether it then
 * has the one that was named. */
#pragma once

#include "launcher/launcher.h"
#include "wire/message.h"

MUST_CHECK bool own_engine_serve(const Launcher *launcher, const Message *request, GError **error);
