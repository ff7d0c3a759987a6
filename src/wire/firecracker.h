/* What the server and a keeper agree on about Firecracker: see launch.h and saving.h.
 *
 * A "start" whose "engine" is FIRECRACKER gets the installed one, and one that names a kept
 * Firecracker gets that. It starts empty. KEEPER_FD_MONITOR is then a connection to its API,
 * through which the server boots or restores a guest from the files below. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define FIRECRACKER "firecracker"
#define FIRECRACKER_JAILER "jailer" /* in the same folder */

/* As Firecracker sees them, in its jail. */
#define JAILED_KERNEL "/vmlinux" /* these two only for a cold boot */
#define JAILED_INITRAMFS "/initramfs"
#define JAILED_IMAGE "/image"
#define JAILED_DISK "/disk"
#define JAILED_DEVICES "/devices" /* KEEPER_FD_DEVICES */
/* A memfd cannot be mounted, and the jailer closes all but the standard descriptors. */
#define JAILED_MEMORY "/proc/self/fd/0"

/* For an "engine", or a host's vm_identity. NULL names none. */
static inline bool names_firecracker(const char *name)
{
    return name && g_str_has_prefix(name, FIRECRACKER);
}
