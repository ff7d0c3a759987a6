/* fumehood-launcher: the only code of ours that keeps root.
 *
 * Theory of operation. The launcher is PID 1 of a namespace that holds the server and every
 * sandbox, so the kernel ends them all with it. For each sandbox it forks a keeper, which is PID 1
 * of a namespace within that one, and has its own mounts and network. Whatever a keeper makes
 * hangs on those namespaces or on an open descriptor: mounts, links, rules, loop devices, a disk
 * file without a name. Its exit, for any reason, therefore is the clean-up. Only cgroups outlive
 * their processes; they are named after the state directory, and swept at each start and exit.
 *
 * Every process here is single-threaded, and gives up at its first failed step. */
#pragma once

#include "launcher/cgroup.h"
#include "wire/firecracker.h"
#include "wire/launch.h"
#include "wire/saving.h"

/* Uids come in ranges of 65536 from a span that distributions leave unassigned. The first range is
 * the server's; a sandbox leases one of the others, host-wide. */
#define UID_RANGE_SIZE 65536U
#define SERVER_UID 0x70000000U

#define PRIVATE_STATE PRIVATE_DIR "/state"
#define PRIVATE_GUEST_TOOLS PRIVATE_DIR "/guest" /* holds init */
#define PRIVATE_INIT PRIVATE_GUEST_TOOLS "/init"
#define PRIVATE_IMAGES PRIVATE_DIR "/images"
#define BOX_DIR PRIVATE_DIR "/box" /* a tmpfs of each keeper's own */
#define BOX_LOG BOX_DIR "/log"

typedef struct {
    json_t *plan;
    CgroupTree cgroups;
    int gate_fd, changes_fd; /* the programs */
} Launcher;

/* One sandbox, as its keeper sees it. */
typedef struct {
    const Launcher *launcher;
    Boundary boundary;
    Limits limits;
    json_t *volumes; /* wire/volume.h; may be NULL */
    bool restore;
    bool observed;    /* observe.h */
    char *image_path; /* the template's image; for a container, where that is mounted */
    uid_t first_uid;  /* of its range: the engine's, with the gate's last */
    Cgroup engine_cgroup, gate_cgroup;

    int channel_fd, memory_fd, snapshot_disk_fd; /* from the server */
    int checkpoint_fds[CHECKPOINT_PART_COUNT];   /* likewise, to restore under gVisor, */
    const char *kept_engine, *kept_init;         /* with these: kept.h */
    int program_fd, devices_fd;                  /* the engine; a file for a microVM's state */
    int disk_fd, log_fd;
    int loop_fd; /* the disk's device, if the host mounts it */
    int link_fd; /* a microVM's tap device, or else the guest's network namespace */
    pid_t engine;
} Box;

static inline bool box_is_firecracker(const Box *box)
{
    return box->boundary == BOUNDARY_MICROVM && names_firecracker(box->kept_engine);
}

/* Each starts an engine, sets `engine`, and returns the server's KEEPER_FD_MONITOR. */
MUST_CHECK int qemu_start(Box *box, GError **error);
MUST_CHECK int firecracker_start(Box *box, GError **error);
MUST_CHECK int gvisor_start(Box *box, GError **error);
MUST_CHECK int container_start(Box *box, GError **error);

/* Keeps the installed Firecracker with its jailer, and returns the folder's name: kept.h. */
MUST_CHECK char *firecracker_keep(const Launcher *launcher, GError **error);
/* Opens the engine's program that the plan names. */
MUST_CHECK int plan_open_program(const Launcher *launcher, const char *name, GError **error);

/* Builds the sandbox, serves its requests, ends it, and exits. */
G_NORETURN void keeper_run(Box *box);
/* Serves the server until it exits, and returns its exit status. */
int requests_serve(const Launcher *launcher, pid_t server, int server_fd, int signal_fd);
