/* What a microVM boots from, under either engine. */
#pragma once

#include "wire/launch.h"

#define VM_KERNEL_DIR PRIVATE_CACHE "/engines/kernel"
#define VM_KERNEL VM_KERNEL_DIR "/vmlinux"

/* The kernel's modules, followed by an archive that holds init. */
MUST_CHECK bool vm_write_initramfs(int fd, GError **error);
