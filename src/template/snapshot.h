/* Snapshots of microVMs that have just booted. They are a cache: each is stored under a key that
 * covers all its inputs, and one that is lost is made again. */
#pragma once

#include "base/cursor.h"

#define SNAPSHOT_FORMAT 1

typedef struct {
    int memory_fd; /* sealed, because QEMU insists on opening it for writing */
    int disk_fd;
    GByteArray *devices; /* the engine's own state, less the memory */
} BootImage;

/* ERR_NOT_FOUND if there is none. */
MUST_CHECK BootImage *boot_image_load(const char *directory, const char *key, GError **error);
BootImage *boot_image_ref(BootImage *snapshot);
void boot_image_unref(BootImage *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BootImage, boot_image_unref)

/* Whole or not at all. Makes room by removing those that were loaded longest ago. */
MUST_CHECK bool boot_image_store(const char *directory, const char *key, const BootImage *snapshot,
                                 GError **error);
void boot_image_remove(const char *directory, const char *key);
/* Removes what a crash left half written. */
void boot_images_tidy(const char *directory);
