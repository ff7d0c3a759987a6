/* The container tier's AppArmor profile. Both do nothing unless the plan names AppArmor's parser.
 */
#pragma once

#include "launcher/launcher.h"

/* Loads the profile unless the kernel enforces it already, and names it in an OCI spec. */
MUST_CHECK bool apparmor_add_to_spec(const Box *box, json_t *spec, GError **error);
/* Fails unless the box's engine, its init, is under the profile: a runtime may ignore the spec. */
MUST_CHECK bool apparmor_check_applied(const Box *box, GError **error);
