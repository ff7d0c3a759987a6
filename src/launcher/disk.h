/* A sandbox's writable disk: a sparse file without a name, as large as its limit. */
#pragma once

#include "launcher/launcher.h"

#define BOX_DISK BOX_DIR "/disk"
#define BOX_BALLAST BOX_DISK "/ballast"

/* An empty ext4, or a copy of the snapshot's. */
MUST_CHECK int disk_create(const Box *box, GError **error);
/* A disk that gVisor restores into is larger at first. This fills the excess, with BOX_BALLAST. */
MUST_CHECK bool disk_take_room_back(const Box *box);
/* Mounts it at BOX_DISK, for engines whose guests write files and never blocks. */
MUST_CHECK bool disk_mount(Box *box, GError **error);
/* So that the guest's data is not cached twice. It waits for the host's disk, so it is best called
 * while the engine boots. */
void disk_stop_caching(const Box *box);
/* A loop device on the file, with these LO_FLAGS. */
MUST_CHECK int loop_attach(int file_fd, uint32_t flags, GError **error);
/* Mounts a template's image read-only. */
MUST_CHECK bool image_mount(int image_fd, const char *path, GError **error);
