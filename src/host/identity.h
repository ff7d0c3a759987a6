/* Hashes that change when the programs on this host do. */
#pragma once

#include "host/probe.h"

/* A hash of all that a microVM's snapshot depends on, its template and shape aside. Where
 * Firecracker is to be used, its name comes first. */
char *host_vm_identity(const HostProbe *host);
/* Adds a program's identity to a hash, without reading it all. */
void checksum_add_file_identity(GChecksum *checksum, const char *path);
