/* What the server, the launcher and a keeper say about freezing, saving and restoring: see
 * launch.h.
 *
 * A keeper's requests:
 *
 *   {"op": "freeze"}, {"op": "thaw"}   -> {"failure"?}
 *   {"op": "restored"}                 no reply; a restored guest has answered
 *   {"op": "save"} + channel + folder  -> on the channel, once the engine's parts are in the
 * folder:
 *                                         {"engine"?, "engine_version"?, "init"?}
 *
 * "engine" and "init" name what root has kept for that save. To restore under gVisor, "start" has
 * "restore", those two, and the CHECKPOINT_PARTS. A microVM that has a disk but no "restore" boots
 * cold on it. The launcher itself answers this, before any sandbox runs:
 *
 *   {"op": "keep_only", "names"} + channel -> {} once all else that root has kept is removed */
#pragma once

#include "base/units.h"

#define PART_MEMORY "memory"   /* a microVM's RAM, sparse */
#define PART_DISK "disk"       /* its writable ext4, sparse */
#define PART_DEVICES "devices" /* the engine's own state, less the memory */
#define PART_FILES "files.tar" /* what a container changed */
#define CHECKPOINT_PARTS                                \
    {                                                   \
        "checkpoint.img", "pages_meta.img", "pages.img" \
    } /* runsc's own names */
#define CHECKPOINT_PART_COUNT 3

#define PART_DEVICES_SIZE_MAX (16 * MIB)
#define PART_PAGE_SIZE 4096
/* Where QEMU has an empty file for its devices' state. */
#define QEMU_FD_DEVICES 10

static inline bool page_is_zero(const uint8_t *page)
{
    return page[0] == 0 && memcmp(page, page + 1, PART_PAGE_SIZE - 1) == 0;
}
