/* A keeper builds one sandbox, watches it from outside its cgroups, and ends it. */
#include <signal.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes.h"
#include "launcher/dead_end.h"
#include "launcher/disk.h"
#include "launcher/doze.h"
#include "launcher/gvisor_log.h"
#include "launcher/isolate.h"
#include "launcher/jail.h"
#include "launcher/observe.h"
#include "launcher/remote.h"
#include "launcher/save.h"
#include "launcher/spawn.h"
#include "launcher/volumes.h"
#include "wire/message.h"
#include "wire/network.h"

#define REPLY_WAIT_MS (10 * SECOND_MS)
#define DOZE_SLACK_MS_MAX SECOND_MS
#define REPORTED_LOG_SIZE 1500

#define GATE_LIMITS ((CgroupLimits){.memory = 256 * MIB, .pids = 4200})
#define GATE_MILLICPUS 1000
#define QEMU_THREADS_MAX 256
#define GVISOR_TASKS_PER_PROCESS 2
#define GVISOR_TASKS_PER_CORE 8
#define GVISOR_TASKS_BASE 128
#define CONTAINER_TASKS_BASE 128 /* for the runtime, until it exits */

typedef struct {
    Box *box;
    pid_t gate;
    int64_t deadline;
    int64_t cpu_us_before; /* what it took to start, and to wait in a pool */
    int report_fd;
    int frozen_fd; /* cgroup_freeze's, while it is frozen */
    bool cpu_is_limited;
} Keeper;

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

static bool reply(const Keeper *keeper, json_t *body, const int *fds, size_t count, GError **error)
{
    json_auto_t *owned = body;
    return message_send(keeper->box->channel_fd, owned, fds, count, wait_for(REPLY_WAIT_MS), error);
}

/* The engine boots while the rules and the gate are set up. Until the reply it runs only init. */
static bool build(Keeper *keeper, GError **error)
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
    return reply(keeper, json_object(), fds, count, error);
}

static json_t *describe_pressure(const Box *box)
{
    Pressure pressure = cgroup_pressure(&box->engine_cgroup);

    pressure.disk_full = !boundary_is_vm(box->boundary) && disk_is_full(BOX_DISK);
    pressure.lacked_calls = gvisor_log_lacked_calls();
    return pressure_to_json(pressure);
}

/* The engine starts at full speed. Only through a socket from here can the guest be given code,
 * so that is when its CPU limit begins. */
static bool lend_socket(Keeper *keeper)
{
    const Box *box = keeper->box;
    auto_fd int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    keeper->cpu_is_limited = keeper->cpu_is_limited ||
                             cgroup_limit_cpu(&box->engine_cgroup, box->limits.millicpus, NULL);
    return keeper->cpu_is_limited && fd >= 0 && reply(keeper, json_object(), &fd, 1, NULL);
}

/* Only a microVM's own kernel knows which blocks it has freed. */
static int64_t disk_used(const Box *box)
{
    struct statvfs mounted = {0};
    struct stat file = {0};

    if (boundary_is_vm(box->boundary))
        return fstat(box->disk_fd, &file) == 0 ? file.st_blocks * S_BLKSIZE : 0;
    int64_t ballast = stat(BOX_BALLAST, &file) == 0 ? file.st_blocks * S_BLKSIZE : 0;
    return statvfs(BOX_DISK, &mounted) == 0
               ? (int64_t)((mounted.f_blocks - mounted.f_bfree) * mounted.f_frsize) - ballast
               : 0;
}

static json_t *describe_consumption(const Keeper *keeper)
{
    const Box *box = keeper->box;
    Consumption used = cgroup_consumption(&box->engine_cgroup);

    used.cpu_us = MAX(used.cpu_us - keeper->cpu_us_before, 0);
    return json_pack("{sI sI sI sI}", "cpu_us", (json_int_t)used.cpu_us, "memory",
                     (json_int_t)used.memory, "cache", (json_int_t)used.cache, "disk",
                     (json_int_t)disk_used(box));
}

static bool set_frozen(Keeper *keeper, bool frozen)
{
    const Cgroup *cgroup = &keeper->box->engine_cgroup;
    g_autoptr(GError) error = NULL;

    if (frozen && keeper->frozen_fd < 0)
        keeper->frozen_fd = cgroup_freeze(cgroup, &error);
    if (!frozen && keeper->frozen_fd >= 0 && cgroup_thaw(cgroup, &error))
        fd_close(&keeper->frozen_fd);
    return reply(keeper, json_pack("{so*}", "failure", error ? error_to_json(error) : NULL), NULL,
                 0, NULL);
}

static bool serve_request(Keeper *keeper)
{
    g_auto(Message) request = {0};

    if (!message_receive(keeper->box->channel_fd, wait_for(0), &request, NULL))
        return false;

    const char *op = json_to_string(field_get(request.body, "op")) ?: "";
    if (g_str_equal(op, "socket"))
        return lend_socket(keeper);
    if (g_str_equal(op, "volume"))
        return volume_serve_guest(keeper->box, &request);
    if (g_str_equal(op, "deadline")) {
        int64_t ms = 0;
        bool valid = field_integer(request.body, "ms", 0, INT64_MAX / 2, &ms, NULL);
        keeper->deadline = now_ms() + ms;
        return valid;
    }
    if (g_str_equal(op, "doze")) {
        int64_t ms = 0;
        bool valid = field_integer(request.body, "ms", 0, DOZE_SLACK_MS_MAX, &ms, NULL);
        doze_set_slack(ms);
        return valid;
    }
    if (g_str_equal(op, "freeze") || g_str_equal(op, "thaw"))
        return set_frozen(keeper, g_str_equal(op, "freeze"));
    if (g_str_equal(op, "restored"))
        return disk_take_room_back(keeper->box);
    if (g_str_equal(op, "save"))
        return save_begin(keeper->box, &request);
    if (g_str_equal(op, "meter")) {
        keeper->cpu_us_before = cgroup_cpu_us(&keeper->box->engine_cgroup);
        return true;
    }
    if (g_str_equal(op, "changes"))
        return reply(keeper, changes_serve(keeper->box, &request), NULL, 0, NULL);
    if (g_str_equal(op, "consumption"))
        return reply(keeper, describe_consumption(keeper), NULL, 0, NULL);
    return g_str_equal(op, "pressure") &&
           reply(keeper, describe_pressure(keeper->box), NULL, 0, NULL);
}

/* Reaps the dead, and returns "engine", "gate" or "tracer" if that is one of them. */
static const char *reap(const Keeper *keeper, int signal_fd)
{
    struct signalfd_siginfo signal = {0};
    int status = 0;

    ignore_result(read(signal_fd, &signal, sizeof signal)); /* only to clear it */
    for (pid_t dead = 0; (dead = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (dead != keeper->gate && dead != keeper->box->engine && !observe_is_tracer(dead))
            continue;
        if (WIFSIGNALED(status))
            dprintf(
                keeper->box->log_fd, "killed by SIG%s%s\n", sigabbrev_np(WTERMSIG(status)) ?: "?",
                WTERMSIG(status) == SIGSYS ? ", for a system call that its filter forbids" : "");
        return dead == keeper->gate ? "gate" : observe_is_tracer(dead) ? "tracer" : "engine";
    }
    return NULL;
}

/* Returns why the sandbox must end. */
static const char *watch(Keeper *keeper)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD); /* blocked since the launcher started */
    auto_fd int signal_fd = signalfd(-1, &children, SFD_CLOEXEC);

    while (now_ms() < keeper->deadline) {
        struct pollfd fds[] = {{keeper->box->channel_fd, POLLIN}, {signal_fd, POLLIN}};
        const char *dead = NULL;

        if (!wait_poll((Wait){.deadline = keeper->deadline}, fds, G_N_ELEMENTS(fds), NULL))
            break;
        if (fds[0].revents && !serve_request(keeper))
            return "asked";
        if (fds[1].revents && (dead = reap(keeper, signal_fd)))
            return dead;
    }
    return "timeout";
}

static void end(const Keeper *keeper, const char *cause)
{
    char log[REPORTED_LOG_SIZE];
    ssize_t log_size = pread(keeper->box->log_fd, log, sizeof log, 0);
    json_auto_t *report = describe_pressure(keeper->box);

    if (keeper->frozen_fd >= 0) {
        kill(-1, SIGSTOP); /* so that nothing runs again */
        ignore_result(cgroup_thaw(&keeper->box->engine_cgroup, NULL)); /* else the launcher will */
    }
    observe_drain(keeper->box);
    json_object_set_new(report, "used", describe_consumption(keeper));
    kill(-1, SIGKILL); /* everything in this pid namespace but the keeper */
    while (wait(NULL) > 0)
        continue;

    json_object_set_new(report, "cause", json_string(cause));
    json_object_set_new(report, "log", json_from_bytes(cursor_from(log, (size_t)MAX(log_size, 0))));
    g_autofree char *text = json_to_text(report);
    /* The server may have gone. */
    ignore_result(fd_write_all(keeper->report_fd, cursor_from_string(text), NULL));
    close(keeper->report_fd);
}

void keeper_run(Box *box)
{
    Keeper keeper = {.box = box, .deadline = NO_DEADLINE, .frozen_fd = -1};
    GError *error = NULL;

    g_assert(getpid() == 1);
    if (!build(&keeper, &error)) {
        message_send_error(box->channel_fd, error, wait_for(REPLY_WAIT_MS));
        _exit(EXIT_FAILURE);
    }
    disk_stop_caching(box);
    end(&keeper, watch(&keeper));
    observe_release(box);
    _exit(EXIT_SUCCESS);
}
