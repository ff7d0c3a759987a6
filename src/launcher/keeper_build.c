#include <sys/mount.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/dead_end.h"
#include "launcher/disk.h"
#include "launcher/isolate.h"
#include "launcher/jail.h"
#include "launcher/keeper.h"
#include "launcher/observe.h"
#include "launcher/remote.h"
#include "launcher/spawn.h"
#include "wire/message.h"
#include "wire/network.h"

#define GATE_LIMITS ((CgroupLimits){.memory = 256 * MIB, .pids = 4200})
#define GATE_MILLICPUS 1000
#define QEMU_THREADS_MAX 256
#define GVISOR_TASKS_PER_PROCESS 2
#define GVISOR_TASKS_PER_CORE 8
#define GVISOR_TASKS_BASE 128
#define CONTAINER_TASKS_BASE 128 /* for the runtime, until it exits */

/* Where the guest has a kernel, that kernel holds `pids`, and these are backstops. */
static CgroupLimits engine_limits(const Box *box)
{
    const Limits *asked = &box->limits;
    CgroupLimits limits = {sandbox_host_memory(box->boundary, asked),
                           asked->pids + CONTAINER_TASKS_BASE};

    if (box->boundary == BOUNDARY_GVISOR)
        limits.pids = GVISOR_TASKS_BASE + GVISOR_TASKS_PER_PROCESS * asked->pids +
                      GVISOR_TASKS_PER_CORE * sysconf(_SC_NPROCESSORS_ONLN);
    if (boundary_is_vm(box->boundary)) {
        limits.pids = QEMU_THREADS_MAX + vm_cpu_count(asked);
        /* The first clone to touch a hole in the snapshot pays for the shared page as well. */
        limits.memory += vm_ram_size(asked);
    }
    return limits;
}

static bool prepare(Box *box, GError **error)
{
    if (!mounts_make_own(error) ||
        !mount_new("tmpfs", "box", BOX_DIR, MS_NOSUID | MS_NODEV, "mode=0711,size=2m", error) ||
        !cgroup_create(&box->engine_cgroup, engine_limits(box), error) ||
        !cgroup_create(&box->gate_cgroup, GATE_LIMITS, error) ||
        !cgroup_limit_cpu(&box->gate_cgroup, GATE_MILLICPUS, error))
        return false;

    /* On the small tmpfs, so that a guest cannot make it grow without bound. */
    box->log_fd = open(BOX_LOG, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (box->log_fd < 0)
        return fail_errno(error, "cannot make the engine's log");
    if (boundary_is_bare(box->boundary))
        return true;

    box->link_fd = boundary_is_vm(box->boundary) ? link_create_tap(error) : link_create_veth(error);
    return box->link_fd >= 0 && (box->disk_fd = disk_create(box, error)) >= 0;
}

static int start_engine(Box *box, GError **error)
{
    if (box->boundary == BOUNDARY_ISOLATE)
        return isolate_start_worker(box, error);
    if (box_is_firecracker(box))
        return firecracker_start(box, error);
    if (box->boundary == BOUNDARY_REMOTE)
        return remote_start_program(box, error);
    if (boundary_is_vm(box->boundary))
        return qemu_start(box, error);
    return box->boundary == BOUNDARY_GVISOR ? gvisor_start(box, error)
                                            : container_start(box, error);
}

/* Returns the server's end of the gate's channel. */
static int start_gate(Keeper *keeper, GError **error)
{
    static const char *const ARGV[] = {"fumehood-gate", NULL};
    const Box *box = keeper->box;
    Jail jail = {.uid = box->first_uid + UID_RANGE_SIZE - 1};
    int fds[GATE_FD_END] = {-1, -1, box->log_fd};
    Spawn plan = {box->launcher->gate_fd, ARGV,       NULL, fds, GATE_FD_END,
                  &box->gate_cgroup,      jail_enter, &jail};
    auto_fd int server_fd = -1;

    if (!message_channel(&server_fd, &fds[GATE_FD_SERVER], error) ||
        !(boundary_is_bare(box->boundary)
              ? isolate_open_gate_sockets(fds, error)
              : dead_end_load_rules(error) && dead_end_open_sockets(fds, error)) ||
        (keeper->gate = spawn(&plan, error)) < 0)
        return -1;
    /* The packet socket stays open: closing it last, in the gate, would slow the gate's death. */
    for (int i = GATE_FD_SERVER; i < GATE_FD_REFUSED; i++)
        fd_close(&fds[i]);
    return g_steal_fd(&server_fd);
}

/* The engine boots while the rules and the gate are set up. Until the reply it runs only init. */
bool keeper_build(Keeper *keeper, GError **error)
{
    Box *box = keeper->box;
    auto_fd int monitor_fd = -1, gate_fd = -1, tracer_fd = -1;
    int report[2];

    if (!prepare(box, error) || (tracer_fd = observe_start(box, error)) < 0 ||
        (monitor_fd = start_engine(box, error)) < 0 || (gate_fd = start_gate(keeper, error)) < 0)
        return false;
    if (pipe2(report, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    auto_fd int reader_fd = report[0];
    keeper->report_fd = report[1];

    int fds[KEEPER_FD_COUNT] = {
        [KEEPER_FD_REPORT] = reader_fd,  [KEEPER_FD_GATE] = gate_fd,
        [KEEPER_FD_TRACER] = tracer_fd,  [KEEPER_FD_MONITOR] = monitor_fd,
        [KEEPER_FD_DISK] = box->disk_fd, [KEEPER_FD_DEVICES] = box->devices_fd};
    /* Other engines' disks are mounted here, and whoever writes their blocks attacks our kernel. */
    size_t count = boundary_is_vm(box->boundary) ? KEEPER_FD_COUNT : KEEPER_FD_DISK;
    json_auto_t *reply = json_object();
    return message_send(box->channel_fd, reply, fds, count, wait_for(KEEPER_REPLY_WAIT_MS), error);
}
