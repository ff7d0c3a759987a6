/* How `fumehood serve`, the launcher, its keepers and the server talk to each other.
 *
 * `fumehood serve` becomes the launcher, with a JSON plan and the descriptors below. The server
 * inherits the same ones. It then has two requests, each a message whose first descriptor is a new
 * channel, on which the launcher or the sandbox's keeper answers:
 *
 *   {"op": "secret_file", "index"}  + channel
 *       -> {} + that one of the plan's "secret_files", open for reading
 *   {"op": "start", "boundary", "template", "limits", "restore"?}  + channel [+ memory [+ disk]]
 *       -> {} + the KEEPER_FD_* descriptors
 *
 * A microVM runs in `memory`: shared when it boots cold, and copy-on-write, on a copy of `disk`,
 * when it is to be restored. A keeper's requests are:
 *
 *   {"op": "socket"}          -> {} + an unconnected TCP socket in the sandbox's dead end
 *   {"op": "deadline", "ms"}  no reply; the sandbox is killed that long from now
 *   {"op": "consumption"}     -> a Consumption's fields
 *   {"op": "meter"}           no reply; its CPU time counts from now
 *   {"op": "pressure"}        -> a Pressure
 *
 * Anything else, or the channel closing, ends the sandbox. The launcher itself answers these, which
 * keep the images of stored templates:
 *
 *   {"op": "adopt", "image"}  + channel + file -> {} once root has its own copy
 *   {"op": "remove", "image"} + channel        -> {} */
#pragma once

#include "base/shape.h"
#include "base/units.h"

#define PLAN_SIZE_MAX (32 * MIB)
#define SANDBOXES_MAX 4000 /* as many as there are uid ranges to lease, host-wide */

enum {
    PLAN_FD = 3,
    PLAN_FD_LOCK,     /* of the state directory */
    PLAN_FD_UNIX,     /* listening */
    PLAN_FD_TCP,      /* listening, if the plan says so */
    PLAN_FD_LAUNCHER, /* the server's alone */
    PLAN_FD_END,
};

enum {
    KEEPER_FD_REPORT, /* a pipe: {"cause", "log", "used", a Pressure's fields}, closed at the end */
    KEEPER_FD_GATE,   /* a message channel */
    KEEPER_FD_TRACER, /* see steps.h */
    KEEPER_FD_MONITOR, /* QEMU's QMP or Firecracker's API; else init's standard output */
    KEEPER_FD_DISK,    /* the writable disk's file; only a microVM's, like the next */
    KEEPER_FD_DEVICES, /* the file for its devices' state */
    KEEPER_FD_COUNT,
};

/* Empty on the host; a tmpfs in the launcher's mount namespace. The unprivileged server reaches
 * its folders here, wherever they really are. */
#define PRIVATE_DIR "/run/fumehood/private"
#define PRIVATE_CACHE PRIVATE_DIR "/cache"
#define PRIVATE_RECORD PRIVATE_DIR "/record"
#define PRIVATE_DATA PRIVATE_DIR "/data"
#define PRIVATE_STORED_IMAGES PRIVATE_DIR "/stored" /* for the server only to read */
#define STORED_IMAGE_PREFIX "stored-"

/* Reads PLAN_FD. */
MUST_CHECK json_t *plan_read(GError **error);
/* Opens a regular file for reading, provided that only root can have written it. */
MUST_CHECK int open_trusted(const char *path, GError **error);
/* The path of another of our programs. */
MUST_CHECK char *program_beside_this_one(const char *name, GError **error);

/* Which limits a sandbox has run into. */
typedef struct {
    int64_t oom_kills;
    int64_t forks_refused;
    bool disk_full;
    uint64_t lacked_calls; /* lacked_calls.h */
} Pressure;

json_t *pressure_to_json(Pressure pressure);
/* Lenient, as a guest may be the source: what is missing or malformed counts as none. */
Pressure pressure_from_json(const json_t *object);
/* What a sandbox uses, its engine included, as the host sees it. Sizes are in bytes. */
typedef struct {
    int64_t cpu_us, memory, cache, disk;
} Consumption;

/* Whether the file system that holds `path` has next to no blocks or inodes left. */
bool disk_is_full(const char *path);
/* The number after `key` in a cgroup's "key value" lines; 0 if it is not there. */
int64_t cgroup_counter(const char *path, const char *key);

/* A microVM's RAM: the memory limit, plus room for its kernel and init. */
int64_t vm_ram_size(const Limits *limits);
int vm_cpu_count(const Limits *limits);
/* The memory limit plus the engine's own needs: what a sandbox can cost the host. */
int64_t sandbox_host_memory(Boundary boundary, const Limits *limits);
