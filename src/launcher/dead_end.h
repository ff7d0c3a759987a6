/* The network namespace in which a guest's link ends. It has no other interface and no route out,
 * so the rules in it only decide what the gate gets to see. */
#pragma once

#include "base/error.h"

/* Each moves the caller into a new dead end, and returns the guest's end of its link: a tap
 * device, or a network namespace that holds one end of a veth pair. */
MUST_CHECK int link_create_tap(GError **error);
MUST_CHECK int link_create_veth(GError **error);

MUST_CHECK bool dead_end_load_rules(GError **error);
/* Sets the GATE_FD_TCP, GATE_FD_DNS and GATE_FD_REFUSED elements of `fds`. */
MUST_CHECK bool dead_end_open_sockets(int *fds, GError **error);
