/* What a keeper does to the process that is gVisor's kernel. */
#pragma once

#include "launcher/launcher.h"

#define BOX_GVISOR_PID BOX_DIR "/gvisor.pid"

/* Releases before 2026-06 wake every millisecond however idle their guest is, which costs some
 * percent of a core for each sandbox. Letting their timers fire late cures that. A slack of 0 makes
 * them prompt again. */
void gvisor_set_slack(int64_t slack_ms);
/* The last close of a packet socket waits for the host's kernel, far longer than all the rest of
 * gVisor's death. This takes a copy, which leaves that wait to the keeper's own exit. */
void gvisor_hasten_death(void);

/* While dropping, no packet reaches gVisor's kernel from outside. TCP sends them again later. */
MUST_CHECK bool gvisor_drop_packets(bool dropping, GError **error);

/* Call this before executing runsc. Since June 2025 its kernel talks to its helpers by seccomp's
 * notifications, which the freezer interrupts: a guest's processes then die after standby. Told
 * that the host has none, it uses futexes, as earlier releases do. */
MUST_CHECK bool gvisor_hide_notifications(GError **error);
