#include "launcher/observe.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/private.h"
#include "launcher/spawn.h"
#include "sensor/sensor.h"
#include "wire/guest.h"
#include "wire/message.h"
#include "wire/steps.h"

#define TRACE_SOCKET BOX_DIR "/trace.sock"
#define TRACE_SESSION BOX_DIR "/trace.json"
#define TRACE_LOG BOX_DIR "/trace.log"
#define TRACER_UID_OFFSET (UID_RANGE_SIZE - 3) /* below `nobody` and the gate's */
#define LOG_PIPE_SIZE (256 * KIB)
#define DRAIN_WAIT_MS (30 * SECOND_MS)
#define ENGINE_DEATH_WAIT_MS (2 * SECOND_MS)
/* gVisor holds a thread back for about this many milliseconds before it drops its event. */
#define SEND_RETRIES 10000

/* tracer/gvisor.c says what each is for. */
static const int LOGGED_CALLS[] = {SYS_truncate, SYS_unlink,   SYS_rmdir,     SYS_unlinkat,
                                   SYS_rename,   SYS_renameat, SYS_renameat2, SYS_link,
                                   SYS_linkat,   SYS_symlink,  SYS_symlinkat};
static const char *const RUNSC_OPTIONS[] = {
    ("--pod-init-config=" TRACE_SESSION),
    "--strace",
    ("--strace-syscalls=truncate,unlink,rmdir,unlinkat,rename,renameat,renameat2,link,linkat,"
     "symlink,symlinkat"),
    ("--debug-log=" TRACE_LOG),
    "--debug-log-format=json",
    "--debug-command=boot",
    NULL};

static int program_fd = -1;
static Sensor sensor = {-1, -1};
static GError *sensor_problem;
/* A keeper's own. */
static pid_t tracer;
static int running_fd = -1, tracer_exit_fd = -1;

bool observe_set_up(GError **error)
{
    return (program_fd = open_own_program("fumehood-tracer", error)) >= 0;
}

static bool needs_sensor(const Box *box)
{
    return box->boundary == BOUNDARY_CONTAINER && box->observed;
}

/* Only a host that runs containers gets the sensor. */
void observe_prepare(const Box *box, int ret_fds[OBSERVE_FD_COUNT])
{
    if (needs_sensor(box) && sensor.rings_fd < 0) {
        g_clear_error(&sensor_problem);
        ignore_result(sensor_load(false, &sensor, &sensor_problem)); /* the tracer will say */
    }
    memcpy(ret_fds, (int[]){program_fd, sensor.rings_fd, sensor.states_fd},
           OBSERVE_FD_COUNT * sizeof *ret_fds);
}

/* Takes `name`. */
static void add_point(json_t *points, json_t *name, const char *context, const char *option)
{
    g_auto(GStrv) fields = g_strsplit(context, " ", -1);
    json_t *point =
        json_pack("{so s[] s[s*]}", "name", name, "context_fields", "optional_fields", option);

    for (char **field = fields; *field; field++)
        json_array_append_new(json_object_get(point, "context_fields"), json_string(*field));
    json_array_append_new(points, point);
}

/* gVisor gives a raw exit point the context that its entry point was asked for. */
static void add_raw(json_t *points, int number, const char *context, bool with_exit)
{
    add_point(points, json_sprintf("syscall/sysno/%d/enter", number), context, NULL);
    if (with_exit)
        add_point(points, json_sprintf("syscall/sysno/%d/exit", number), context, NULL);
}

static bool write_session(GError **error)
{
    static const char THREAD[] = "thread_id", WHO[] = "thread_id group_id credentials",
                      WHERE[] = "thread_id group_id credentials cwd";
    json_t *points = json_array();
    json_auto_t *session =
        json_pack("{s{ss so s[{ss s{ss si ss}}]}}", "trace_session", "name", "Default", "points",
                  points, "sinks", "name", "remote", "config", "endpoint", TRACE_SOCKET, "retries",
                  SEND_RETRIES, "backoff_max", "1ms");

    add_point(points, json_string("sentry/clone"), WHO, NULL);
    add_point(points, json_string("sentry/execve"), WHO, NULL);
    add_point(points, json_string("sentry/exit_notify_parent"), WHO, NULL);
    add_point(points, json_string("sentry/task_exit"), THREAD, NULL);
    add_point(points, json_string("syscall/connect/enter"), WHO, NULL);
    add_point(points, json_string("syscall/open/exit"), WHERE, NULL);
    add_point(points, json_string("syscall/creat/exit"), WHERE, NULL);
    add_point(points, json_string("syscall/openat/exit"), WHERE, "fd_path");
    add_raw(points, SYS_open, THREAD, false);
    add_raw(points, SYS_creat, THREAD, false);
    add_raw(points, SYS_openat, THREAD, false);
    add_raw(points, SYS_execve, THREAD, true);
    add_raw(points, SYS_execveat, THREAD, true);
    add_raw(points, SYS_sched_get_priority_min, WHO, false);
    for (size_t i = 0; i < G_N_ELEMENTS(LOGGED_CALLS); i++)
        add_raw(points, LOGGED_CALLS[i], WHERE, true);
    return json_dump_file(session, TRACE_SESSION, JSON_COMPACT) == 0 ||
           fail_errno(error, "cannot write gVisor's trace session");
}

static bool open_gvisor_sources(int *socket_fd, int *log_fd, GError **error)
{
    static const struct sockaddr_un ADDRESS = {AF_UNIX, TRACE_SOCKET};

    if ((*socket_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0 ||
        bind(*socket_fd, (const struct sockaddr *)&ADDRESS, sizeof ADDRESS) < 0 ||
        listen(*socket_fd, 1) < 0 || mkfifo(TRACE_LOG, 0600) < 0 ||
        /* For writing too, so that it never reads as closed. */
        (*log_fd = open(TRACE_LOG, O_RDWR | O_NONBLOCK | O_CLOEXEC)) < 0)
        return fail_errno(error, "cannot listen to gVisor");
    fcntl(*log_fd, F_SETPIPE_SZ, LOG_PIPE_SIZE); /* a smaller one is only slower */
    return write_session(error);
}

/* Returns the tracer's argument. A container that cannot be observed may still serve an agent
 * that needs no more than its requests recorded. */
static const char *open_sources(const Box *box, int *source_fd, int *log_fd, GError **error)
{
    if (!box->observed)
        return "it was started without observation";
    if (boundary_is_vm(box->boundary))
        return "guest";
    if (box->boundary == BOUNDARY_GVISOR)
        return open_gvisor_sources(source_fd, log_fd, error) ? "gvisor" : NULL;
    if (!sensor_problem)
        *source_fd = sensor_watch(&sensor, box->first_uid + GUEST_UID, MARK_STEPS, &sensor_problem);
    return sensor_problem ? sensor_problem->message : "kernel";
}

int observe_start(const Box *box, GError **error)
{
    auto_fd int server_fd = -1, its_server_fd = -1, its_running_fd = -1;
    auto_fd int source_fd = -1, log_fd = -1;
    const char *argv[] = {"fumehood-tracer", open_sources(box, &source_fd, &log_fd, error), NULL};
    Jail jail = {.uid = box->first_uid + TRACER_UID_OFFSET};

    if (!argv[1] || !message_channel(&server_fd, &its_server_fd, error) ||
        !message_channel(&running_fd, &its_running_fd, error))
        return -1;

    int fds[TRACER_FD_END] = {-1,        -1,    box->log_fd, its_server_fd, its_running_fd,
                              source_fd, log_fd};
    Spawn plan = {program_fd, argv, NULL, fds, TRACER_FD_END, &box->gate_cgroup, jail_enter, &jail};
    if ((tracer = spawn(&plan, error)) < 0)
        return -1;
    if ((tracer_exit_fd = (int)syscall(SYS_pidfd_open, tracer, 0)) < 0)
        return fail_errno_fd(error, "cannot watch the tracer");
    return g_steal_fd(&server_fd);
}

const char *const *observe_runsc_options(const Box *box)
{
    return RUNSC_OPTIONS + (box->observed ? 0 : G_N_ELEMENTS(RUNSC_OPTIONS) - 1);
}

bool observe_is_tracer(pid_t pid)
{
    return pid == tracer;
}

void observe_drain(const Box *box)
{
    auto_fd int engine_fd = (int)syscall(SYS_pidfd_open, box->engine, 0);

    /* A container's processes could wake each other, but all die with its init. */
    kill(-1, SIGSTOP);
    kill(box->engine, SIGKILL);
    kill(tracer, SIGCONT);
    /* The exit of a container's init brings the last count of lost events. */
    if (needs_sensor(box) && engine_fd >= 0)
        ignore_result(wait_ready(wait_for(ENGINE_DEATH_WAIT_MS), engine_fd, POLLIN, NULL));
    /* Closing is not enough: a fork of the keeper may have been stopped with a copy. */
    shutdown(running_fd, SHUT_RDWR);
    /* If it is cut short, the server records that. */
    ignore_result(wait_ready(wait_for(DRAIN_WAIT_MS), tracer_exit_fd, POLLIN, NULL));
}

void observe_release(const Box *box)
{
    if (needs_sensor(box) && sensor.rings_fd >= 0)
        sensor_forget(&sensor, box->first_uid + GUEST_UID);
}
