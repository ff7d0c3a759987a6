/* gVisor releases before 2026-06 wake every millisecond however idle their guest is, which costs
 * some percent of a core for each sandbox. Letting the timers of gVisor's kernel fire late cures
 * that. */
#pragma once

#include "launcher/launcher.h"

#define BOX_GVISOR_PID BOX_DIR "/gvisor.pid"

/* A slack of 0 makes them prompt again. */
void doze_set_slack(int64_t slack_ms);
