#include "init/hold.h"

#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "init/listener.h"
#include "wire/network.h"

/* The server always takes a job's output. Others can be stuck behind a client that does not read.
 */
#define JOBS_WAIT_MS MINUTE_MS
#define OTHERS_WAIT_MS (5 * SECOND_MS)
#define ARRIVALS_WAIT_MS (2 * SECOND_MS) /* one whose sender left may never come */
#define ATTACH_WAIT_MS (10 * MINUTE_MS)

typedef struct {
    Stream *stream;
    pid_t pid;
    bool is_job, lasts, is_attached, is_abandoned;
} Parked;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool holding;
static int holding_fd = -1;
static int busy_jobs, busy_others;
static int64_t arrivals;
static GList *parked;
static Pressure pressure_at_restore;

bool hold_set_up(GError **error)
{
    holding_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return holding_fd >= 0 || fail_errno(error, "cannot make an eventfd");
}

int hold_fd(void)
{
    return holding_fd;
}

static void count_locked(bool is_job, int change)
{
    *(is_job ? &busy_jobs : &busy_others) += change;
    if (holding)
        pthread_cond_broadcast(&changed);
}

static void count(bool is_job, int change)
{
    HOLD(&mutex);
    count_locked(is_job, change);
}

void hold_note_arrival(const json_t *request)
{
    HOLD(&mutex);

    arrivals += json_is_true(field_get(request, "awaited"));
    pthread_cond_broadcast(&changed);
}

bool hold_serve_brief(Operation *serve, Stream *stream, json_t *request, GError **error)
{
    count(false, 1);
    hold_note_arrival(request);
    bool is_served = serve(stream, request, error);
    count(false, -1);
    return is_served;
}

bool hold_admit(const Stream *stream, bool is_job, GError **error)
{
    HOLD(&mutex);
    bool has_waited = holding;

    while (holding)
        pthread_cond_wait(&changed, &mutex);
    if (has_waited && fd_has_hung_up(stream_fd(stream)))
        return fail(error, ERR_CLOSED, "connection closed");
    count_locked(is_job, 1);
    return true;
}

void hold_dismiss(bool is_job)
{
    count(is_job, -1);
}

bool hold_park(Stream *stream, pid_t pid, bool is_job, bool lasts, GError **error)
{
    Parked self = {stream, pid, is_job, lasts};
    int64_t deadline = NO_DEADLINE;
    HOLD(&mutex);

    shutdown(stream_fd(stream), SHUT_RDWR);
    parked = g_list_prepend(parked, &self);
    count_locked(is_job, -1);
    pthread_cond_broadcast(&changed);
    do
        deadline = holding ? NO_DEADLINE : MIN(deadline, now_ms() + ATTACH_WAIT_MS);
    while (condition_wait_until(&changed, &mutex, deadline) && !self.is_attached &&
           !self.is_abandoned);
    parked = g_list_remove(parked, &self);
    if (!self.is_attached)
        count_locked(is_job, 1);
    return self.is_attached || fail(error, ERR_CLOSED, "nobody attached to the command");
}

static Parked *find_parked(int64_t pid)
{
    for (const GList *link = parked; link; link = link->next) {
        Parked *each = link->data;

        if (each->pid == pid && !each->is_attached && !each->is_abandoned)
            return each;
    }
    return NULL;
}

/* The command's thread takes the connection, and leaves this one its old one to close. */
bool serve_attach(Stream *stream, json_t *request, GError **error)
{
    int64_t pid = 0, deadline = now_ms() + OTHERS_WAIT_MS;
    Parked *command = NULL;
    HOLD(&mutex);

    if (!field_integer(request, "pid", 2, INT32_MAX, &pid, error))
        return false;
    /* One that was late for the save may still be parking. */
    while (!(command = find_parked(pid)))
        if (!condition_wait_until(&changed, &mutex, deadline))
            return fail(error, ERR_NOT_FOUND, "the command did not outlive the save");

    auto_fd int old_fd = fcntl(stream_fd(command->stream), F_DUPFD_CLOEXEC, 0);
    if (old_fd < 0 || dup3(stream_fd(stream), stream_fd(command->stream), O_CLOEXEC) < 0 ||
        dup3(old_fd, stream_fd(stream), O_CLOEXEC) < 0)
        return fail_errno(error, "cannot attach to the command");
    command->is_attached = true;
    count_locked(command->is_job, 1);
    pthread_cond_broadcast(&changed);
    return true;
}

/* Frozen, a microVM's commands leave the disk as it was synced, and after a restore they cannot
 * run before the clock is set and the kernel is reseeded. Only guest root can make this fail. */
static void freeze_commands(const char *state)
{
    if (init_mode == MODE_VM)
        ignore_result(file_set(AT_FDCWD, VM_COMMANDS_CGROUP "/cgroup.freeze", state, NULL));
}

static void await_arrivals(int64_t awaited)
{
    int64_t deadline = now_ms() + ARRIVALS_WAIT_MS;
    HOLD(&mutex);

    while (arrivals < awaited && condition_wait_until(&changed, &mutex, deadline))
        continue;
    arrivals = 0;
}

static void begin_holding(void)
{
    int64_t started = now_ms();
    HOLD(&mutex);

    holding = true;
    eventfd_write(holding_fd, 1);
    pthread_cond_broadcast(&changed);
    /* This operation is one of the others. */
    while (holding && (busy_jobs > 0 || busy_others > 1) &&
           condition_wait_until(&changed, &mutex,
                                started + (busy_jobs > 0 ? JOBS_WAIT_MS : OTHERS_WAIT_MS)))
        continue;
    if (holding)
        freeze_commands("1");
}

bool serve_hold(Stream *stream, json_t *request, GError **error)
{
    json_auto_t *reply = json_object();

    await_arrivals(json_integer_value(field_get(request, "awaits")));
    begin_holding();
    if (init_mode == MODE_GVISOR)
        listener_drop_pending();
    if (init_mode == MODE_VM) {
        auto_fd int root_fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        syncfs(root_fd);
    }
    return frame_send_json(stream, reply, wait_unbounded(), error);
}

static void end_holding(void)
{
    eventfd_t ignored = 0;
    HOLD(&mutex);

    holding = false;
    eventfd_read(holding_fd, &ignored);
    freeze_commands("0");
    pthread_cond_broadcast(&changed);
}

bool serve_carry_on(Stream *stream, G_GNUC_UNUSED json_t *request, GError **error)
{
    json_auto_t *reply = json_object();

    end_holding();
    return frame_send_json(stream, reply, wait_unbounded(), error);
}

static bool is_from_server(int fd)
{
    struct sockaddr_in own = {0}, peer = {0};

    return getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) == 0 &&
           own.sin_family == AF_INET && own.sin_port == htons(INIT_PORT) &&
           getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0;
}

/* A microVM's kernel would think them open for ever. */
static void close_old_connections(const Stream *current)
{
    g_autoptr(GDir) listing = g_dir_open("/proc/self/fd", 0, NULL);

    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        int fd = (int)g_ascii_strtoll(name, NULL, 10);

        if (fd != stream_fd(current) && is_from_server(fd))
            shutdown(fd, SHUT_RDWR);
    }
}

static Pressure read_pressure(void)
{
    return (Pressure){
        .oom_kills = cgroup_counter(VM_COMMANDS_CGROUP "/memory.events", "oom_kill"),
        .forks_refused = cgroup_counter(VM_COMMANDS_CGROUP "/pids.events", "max"),
        .disk_full = disk_is_full("/"),
    };
}

void hold_note_restore(const Stream *current)
{
    HOLD(&mutex);

    /* One that booted anew on a saved disk is not holding, and has nothing old. */
    if (init_mode == MODE_VM && holding) {
        pressure_at_restore = read_pressure();
        close_old_connections(current);
    }
    for (const GList *link = parked; link; link = link->next)
        ((Parked *)link->data)->is_abandoned = !((Parked *)link->data)->lasts;
    pthread_cond_broadcast(&changed);
}

Pressure pressure_since_restore(void)
{
    Pressure pressure = read_pressure();

    pressure.oom_kills -= pressure_at_restore.oom_kills;
    pressure.forks_refused -= pressure_at_restore.forks_refused;
    return pressure;
}
