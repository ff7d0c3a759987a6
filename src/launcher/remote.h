/* The engine of a remote sandbox, or of one errand to its provider: fumehood-remote, in a jail. */
#pragma once

#include "launcher/launcher.h"

/* As the engines of launcher.h. The descriptor is the channel of wire/remote.h. */
MUST_CHECK int remote_start_program(Box *box, GError **error);
