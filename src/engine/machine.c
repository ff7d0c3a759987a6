#include "engine/machine.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

#include "base/fd.h"
#include "engine/adapter.h"
#include "wire/firecracker.h"
#include "wire/frame.h"
#include "wire/message.h"
#include "wire/network.h"

#define KEEPER_WAIT_MS (20 * SECOND_MS)
#define DEATH_NOTICE_MS SECOND_MS
#define REPORT_SIZE_MAX (64 * KIB)
/* A guest that is still booting drops the first packet, and TCP's own retries are far apart. */
#define CONNECT_ATTEMPT_MS 500
#define CONNECT_REFUSED_PAUSE_MS 20
/* A restored guest gives no sign when it is ready, so at first it is tried more often. */
#define CONNECT_RESTORED_ATTEMPT_MS 4
#define CONNECT_RESTORED_GROWTH 32
#define HELD_RECHECK_MS 50
#define DIAL_AHEAD_WAIT_MS 100

Machine *machine_launch(int launcher_fd, const Shape *shape, Launch launch, Wait wait,
                        GError **error)
{
    json_auto_t *request = json_pack(
        "{ss ss ss so sb ss* ss*}", "op", "start", "boundary", BOUNDARY_NAMES[shape->boundary],
        "template", shape->template->id, "limits", limits_to_json(&shape->limits), "restore",
        launch.restore, "engine", launch.kept_engine, "init", launch.kept_init);
    auto_fd int our_fd = -1, their_fd = -1;
    g_auto(Message) reply = {0};

    if (shape->volumes)
        json_object_set_new(request, "volumes", json_deep_copy(shape->volumes));
    json_object_set_new(request, "observed", json_boolean(!shape->unobserved));
    if (!message_channel(&our_fd, &their_fd, error))
        return NULL;
    int passed[MESSAGE_FDS_MAX] = {their_fd};
    for (size_t i = 0; i < launch.fd_count; i++)
        passed[1 + i] = launch.fds[i];
    if (!message_send(launcher_fd, request, passed, 1 + launch.fd_count, wait, error))
        return NULL;
    fd_close(&their_fd);
    if (!message_receive(our_fd, wait, &reply, error))
        return NULL;

    if (reply.fd_count != (boundary_is_vm(shape->boundary) ? KEEPER_FD_COUNT : KEEPER_FD_DISK))
        return fail_null(error, ERR_PROTOCOL, "the keeper sent the wrong descriptors");

    Machine *machine = g_new(Machine, 1);
    *machine = (Machine){.boundary = shape->boundary,
                         .keeper_fd = g_steal_fd(&our_fd),
                         .ended_fd = message_take_fd(&reply, KEEPER_FD_REPORT),
                         .gate_fd = message_take_fd(&reply, KEEPER_FD_GATE),
                         .tracer_fd = message_take_fd(&reply, KEEPER_FD_TRACER),
                         .monitor_fd = message_take_fd(&reply, KEEPER_FD_MONITOR),
                         .disk_fd = message_take_fd(&reply, KEEPER_FD_DISK),
                         .devices_fd = message_take_fd(&reply, KEEPER_FD_DEVICES),
                         .is_firecracker = names_firecracker(launch.kept_engine),
                         .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
    return machine;
}

void machine_free(Machine *machine)
{
    fd_close(&machine->keeper_fd);
    fd_close(&machine->ended_fd);
    fd_close(&machine->gate_fd);
    fd_close(&machine->tracer_fd);
    fd_close(&machine->monitor_fd);
    fd_close(&machine->disk_fd);
    fd_close(&machine->devices_fd);
    g_clear_pointer(&machine->spare, stream_free);
    g_clear_pointer(&machine->interpreter_spare, stream_free);
    g_free(machine->ending.cause);
    g_free(machine->ending.log);
    g_free(machine);
}

void machine_kill(Machine *machine)
{
    shutdown(machine->keeper_fd, SHUT_RDWR);
}

/* A keeper that does not answer in turn cannot be relied on, so its sandbox ends. */
static bool ask_keeper(Machine *machine, json_t *request, Message *ret_reply, GError **error)
{
    json_auto_t *owned = request;
    HOLD(&machine->mutex);
    Wait wait = wait_for(KEEPER_WAIT_MS);
    g_autoptr(GError) problem = NULL;

    if (message_send(machine->keeper_fd, owned, NULL, 0, wait, &problem) &&
        (!ret_reply || message_receive(machine->keeper_fd, wait, ret_reply, &problem)))
        return true;
    /* That is an answer in turn, for whose descriptor we had no room. */
    if (!error_is(problem, ERR_PROTOCOL))
        machine_kill(machine);
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

bool machine_set_deadline(Machine *machine, int64_t ms_from_now, GError **error)
{
    return ask_keeper(machine,
                      json_pack("{ss sI}", "op", "deadline", "ms", (json_int_t)MAX(ms_from_now, 0)),
                      NULL, error);
}

bool machine_note_restored(Machine *machine, GError **error)
{
    return ask_keeper(machine, json_pack("{ss}", "op", "restored"), NULL, error);
}

static bool set_frozen(Machine *machine, bool frozen, GError **error)
{
    g_auto(Message) reply = {0};

    if (machine->is_frozen == frozen)
        return true;
    if (!ask_keeper(machine, json_pack("{ss}", "op", frozen ? "freeze" : "thaw"), &reply, error))
        return false;
    if (field_get(reply.body, "failure"))
        return fail_from_json(error, field_get(reply.body, "failure"));
    machine->is_frozen = frozen;
    return true;
}

bool machine_freeze(Machine *machine, GError **error)
{
    return set_frozen(machine, true, error);
}

bool machine_thaw(Machine *machine, GError **error)
{
    return set_frozen(machine, false, error);
}

void machine_doze(Machine *machine, int slack_ms)
{
    if (machine->boundary != BOUNDARY_GVISOR || machine->is_dozing == (slack_ms > 0))
        return;
    machine->is_dozing = slack_ms > 0;
    /* A failure ends it. */
    ask_keeper(machine, json_pack("{ss si}", "op", "doze", "ms", slack_ms), NULL, NULL);
}

Pressure machine_pressure(Machine *machine)
{
    g_auto(Message) reply = {0};

    if (ask_keeper(machine, json_pack("{ss}", "op", "pressure"), &reply, NULL))
        return pressure_from_json(reply.body);

    const Ending *ending = machine_await_end(machine, wait_for(KEEPER_WAIT_MS));
    return ending ? ending->pressure : (Pressure){0};
}

void machine_start_meter(Machine *machine)
{
    ask_keeper(machine, json_pack("{ss}", "op", "meter"), NULL, NULL); /* a failure ends it */
}

bool machine_consumption(Machine *machine, Consumption *ret_used, GError **error)
{
    g_auto(Message) reply = {0};

    return ask_keeper(machine, json_pack("{ss}", "op", "consumption"), &reply, error) &&
           field_integer(reply.body, "cpu_us", 0, INT64_MAX, &ret_used->cpu_us, error) &&
           field_integer(reply.body, "memory", 0, INT64_MAX, &ret_used->memory, error) &&
           field_integer(reply.body, "cache", 0, INT64_MAX, &ret_used->cache, error) &&
           field_integer(reply.body, "disk", 0, INT64_MAX, &ret_used->disk, error);
}

const Ending *machine_await_end(Machine *machine, Wait wait)
{
    if (!wait_ready(wait, machine->ended_fd, 0, NULL))
        return NULL;

    HOLD(&machine->mutex);
    if (!machine->ending.cause) {
        g_autoptr(GByteArray) text = fd_read_all(machine->ended_fd, REPORT_SIZE_MAX, NULL);
        json_auto_t *report = text ? json_parse_object(cursor_from_array(text), NULL) : NULL;

        machine->ending = (Ending){
            g_strdup(json_string_value(field_get(report, "cause")) ?: "keeper"),
            g_strstrip(g_strdup(json_string_value(field_get(report, "log")) ?: "")),
            pressure_from_json(report),
            {json_integer_value(field_get(field_get(report, "used"), "cpu_us")),
             json_integer_value(field_get(field_get(report, "used"), "memory"))},
        };
    }
    return &machine->ending;
}

void machine_explain_failure(Machine *machine, GError **error)
{
    const Ending *ending = machine_await_end(machine, wait_for(DEATH_NOTICE_MS));

    if (!ending) {
        machine_kill(machine);
        ending = machine_await_end(machine, wait_for(KEEPER_WAIT_MS));
        if (ending && *ending->log)
            g_prefix_error(error, "(its log says: %s) ", ending->log);
        return;
    }
    g_clear_error(error);
    if (ending->pressure.oom_kills > 0)
        error_set(error, ERR_INVALID, "the memory limit is too low for the engine; raise it");
    else
        error_set(error, ERR_FAILED, "the %s exited: %s", ending->cause, ending->log);
}

/* Returns -1 without an error when another attempt could succeed. */
static int try_connect(Machine *machine, int64_t attempt_ms, Wait wait, GError **error)
{
    struct sockaddr_in address = {AF_INET, htons(INIT_PORT), {inet_addr(GUEST_ADDRESS)}};
    g_auto(Message) reply = {0};
    int problem = 0, yes = 1;
    socklen_t size = sizeof problem;

    if (!ask_keeper(machine, json_pack("{ss}", "op", "socket"), &reply, error))
        return -1;
    auto_fd int fd = message_take_fd(&reply, 0);

    /* Closing resets: the guest learns at once, and nothing lingers in the dead end. */
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) < 0 ||
        (connect(fd, (struct sockaddr *)&address, sizeof address) < 0 && errno != EINPROGRESS))
        return fail_errno_fd(error, "cannot connect to the guest");

    wait.idle_ms = attempt_ms;
    if (wait_ready(wait, fd, POLLOUT, NULL) &&
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &size) == 0 && problem == 0)
        return g_steal_fd(&fd);
    return -1;
}

Stream *machine_dial(Machine *machine, Wait wait, GError **error)
{
    pthread_mutex_lock(&machine->mutex);
    Stream *spare = g_steal_pointer(&machine->spare);
    pthread_mutex_unlock(&machine->mutex);
    if (spare)
        return spare;
    if (machine->boundary == BOUNDARY_REMOTE)
        return adapter_connect(machine, wait, error);

    if (wait.idle_ms)
        wait.deadline = MIN(wait.deadline, now_ms() + wait.idle_ms);
    for (int64_t started = now_ms();;) {
        bool is_eager = machine->is_restored && !machine->protocol;
        int64_t eager_ms =
            CONNECT_RESTORED_ATTEMPT_MS + (now_ms() - started) / CONNECT_RESTORED_GROWTH;
        g_autoptr(GError) problem = NULL;
        int fd = try_connect(machine, is_eager ? eager_ms : CONNECT_ATTEMPT_MS, wait, &problem);

        if (fd >= 0)
            return stream_new(fd);
        wait.idle_ms = is_eager ? CONNECT_RESTORED_ATTEMPT_MS : CONNECT_REFUSED_PAUSE_MS;
        if (!problem)
            ignore_result(wait_poll(wait, NULL, 0, &problem));
        if (!error_is(problem, ERR_TIMEOUT) || now_ms() >= wait.deadline) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return NULL;
        }
    }
}

static bool await_release(Machine *machine, bool will_send, Wait wait, GError **error)
{
    HOLD(&machine->mutex);

    while (machine->is_held) {
        if (!wait_goes_on(wait, error) ||
            !wait_goes_on(wait_or_hangup(wait_unbounded(), machine->ended_fd), error))
            return false;
        condition_wait_until(&machine->changed, &machine->mutex, now_ms() + HELD_RECHECK_MS);
    }
    machine->sending += will_send;
    return true;
}

Stream *machine_connect(Machine *machine, Wait wait, GError **error)
{
    return await_release(machine, false, wait, error) ? machine_dial(machine, wait, error) : NULL;
}

Stream *machine_begin(Machine *machine, const json_t *request, Wait wait, GError **error)
{
    bool is_marked = machine->boundary == BOUNDARY_GVISOR; /* only its saves cut connections */

    if (!await_release(machine, true, wait, error))
        return NULL;

    json_auto_t *copy = json_copy((json_t *)request);
    if (is_marked)
        json_object_set_new(copy, "awaited", json_true());
    g_autoptr(Stream) connection = machine_dial(machine, wait, error);
    bool is_sent = connection && frame_send_json(connection, copy, wait, error);

    HOLD(&machine->mutex);
    machine->sending--;
    machine->sent += is_sent && is_marked;
    pthread_cond_broadcast(&machine->changed);
    return is_sent ? g_steal_pointer(&connection) : NULL;
}

void machine_keep_spare(Machine *machine, Stream *connection)
{
    HOLD(&machine->mutex);

    g_clear_pointer(&machine->spare, stream_free);
    machine->spare = connection;
}

void machine_dial_ahead(Machine *machine)
{
    Stream *connection = machine_connect(machine, wait_for(DIAL_AHEAD_WAIT_MS), NULL);

    if (connection)
        machine_keep_spare(machine, connection);
}
