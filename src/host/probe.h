/* What this host can do: which engines it has, and for each thing it lacks, the mend. */
#pragma once

#include "policy/config.h"

typedef enum {
    CHECK_KERNEL,
    CHECK_CGROUPS,
    CHECK_TEMPLATE,
    CHECK_LOOP,
    CHECK_TUN,
    CHECK_KVM,
    CHECK_FIRECRACKER,
    CHECK_QEMU,
    CHECK_GUEST_KERNEL,
    CHECK_RUNSC,
    CHECK_GVISOR_PLATFORM,
    CHECK_OCI_RUNTIME,
    CHECK_APPARMOR,
    CHECK_WASMTIME,
    CHECK_ISOLATE_JS,
    CHECK_ISOLATE_PYTHON,
    CHECK_COUNT,
} Check;

typedef struct {
    const char *name;
    char *found;        /* what there is, or what is wrong */
    char *path;         /* of an engine */
    const char *mend;   /* NULL if all is well */
    const char *advice; /* when it works, but could be better */
} Finding;

typedef struct {
    Finding findings[CHECK_COUNT];
    char *cache_dir;
    bool needs_firecracker; /* it will do, or the configuration insists on it */
} HostProbe;

/* `cache_dir` must be absolute. */
HostProbe *host_probe(const Config *config, const char *cache_dir);
void host_probe_free(HostProbe *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostProbe, host_probe_free)

/* Why this host cannot run a boundary, and the mend; NULL if it can. */
char *host_lacks(const HostProbe *host, Boundary boundary);
