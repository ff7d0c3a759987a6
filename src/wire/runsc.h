/* The releases of gVisor, and the call with which `runsc checkpoint` has its kernel save itself.
 *
 * The call is one JSON object on the kernel's control socket, with the CHECKPOINT_PARTS as
 * descriptors, and so is its answer. gVisor does not promise to keep either. */
#pragma once

#include "base/cursor.h"

#define RUNSC_OLDEST 20240729
/* Releases from the first to before the second can spoil a checkpoint if a packet arrives. */
#define RUNSC_UNSOUND_SINCE 20250611
#define RUNSC_SOUND_SINCE 20260706
/* The last release whose source was checked for this call: see CONTRIBUTING.md. */
#define RUNSC_CALL_KNOWN_UNTIL 20260810

/* What `--leave-running --compression=none` sends. */
#define RUNSC_CHECKPOINT_CALL                              \
    "{\"method\":\"containerManager.Checkpoint\",\"arg\":" \
    "{\"metadata\":{\"compression\":\"none\"},\"have_pages_file\":true,\"Resume\":true}}"

/* The date in "release-20250820.0", as the makers write it, or Debian's "0.0~20240729.0"; or 0. */
uint64_t runsc_release(const char *version);
bool runsc_is_unsound(uint64_t release);
bool runsc_call_is_known(const char *version);

/* NULL if the answer says that the call worked, and else why not. It may be cut short. */
char *runsc_read_complaint(Cursor answer);
