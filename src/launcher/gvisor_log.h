/* Where gVisor reports the system calls that it lacks. */
#pragma once

#include "launcher/launcher.h"

#define GVISOR_LOG_DIR BOX_DIR "/user-log"
#define GVISOR_LOG GVISOR_LOG_DIR "/log"

MUST_CHECK bool gvisor_log_prepare(GError **error);
/* See wire/lacked_calls.h. Empty for every other engine. */
uint64_t gvisor_log_lacked_calls(void);
