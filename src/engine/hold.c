#include "engine/hold.h"

#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "wire/frame.h"
#include "wire/guest.h"

#define INIT_WAIT_MS (2 * MINUTE_MS)
#define SENDING_WAIT_MS (5 * SECOND_MS)
#define LOCK_RECHECK_SECONDS 1

static Wait wait_for_init(const Machine *machine)
{
    return wait_or_hangup(wait_idle(INIT_WAIT_MS), machine->ended_fd);
}

static bool ask(const Machine *machine, Stream *connection, json_t *request, GError **error)
{
    json_auto_t *owned = request;
    /* Not an idle wait, which a reply that trickles would stretch. */
    Wait wait = wait_or_hangup(wait_for(INIT_WAIT_MS), machine->ended_fd);
    json_auto_t *reply = frame_send_json(connection, owned, wait, error)
                             ? frame_receive_json(connection, GUEST_REPLY_SIZE_MAX, wait, error)
                             : NULL;

    return reply != NULL;
}

static bool tell_init(Machine *machine, const char *op, int64_t awaited, GError **error)
{
    /* A container is only frozen, and its connections stay as they are. */
    if (machine->boundary == BOUNDARY_CONTAINER)
        return true;

    g_autoptr(Stream) connection = machine_dial(machine, wait_for_init(machine), error);
    if (!connection || !ask(machine, connection,
                            json_pack("{ss sI}", "op", op, "awaits", (json_int_t)awaited), error))
        return false;
    if (g_str_equal(op, "carry_on"))
        machine_keep_spare(machine, g_steal_pointer(&connection));
    return true;
}

/* A save would cut a command that is still on its way back from the one before. */
static bool mark_held(Machine *machine, GError **error)
{
    int64_t deadline = now_ms() + INIT_WAIT_MS;
    HOLD(&machine->mutex);

    while (!machine->is_held && machine->sitting_out > 0 &&
           condition_wait_until(&machine->changed, &machine->mutex, deadline))
        continue;
    if (machine->is_held)
        return fail(error, ERR_CONFLICT, "it is being saved already");
    machine->is_held = true;
    return true;
}

/* Returns how many init must have taken up before it holds. */
static int64_t finish_sending(Machine *machine)
{
    int64_t deadline = now_ms() + SENDING_WAIT_MS;
    HOLD(&machine->mutex);

    while (machine->sending > 0 &&
           condition_wait_until(&machine->changed, &machine->mutex, deadline))
        continue;

    int64_t sent = machine->sent;
    machine->sent = 0;
    return sent;
}

bool machine_hold(Machine *machine, GError **error)
{
    if (!mark_held(machine, error))
        return false;
    if (tell_init(machine, "hold", finish_sending(machine), error))
        return true;
    ignore_result(machine_release(machine, NULL)); /* the first failure is the one to report */
    return fail_prefix(error, "the guest's init does not answer: ");
}

/* Those that came back during a save may have been cut by it. */
static void drop_spares(Machine *machine)
{
    HOLD(&machine->mutex);

    g_clear_pointer(&machine->spare, stream_free);
    g_clear_pointer(&machine->interpreter_spare, stream_free);
}

bool machine_release(Machine *machine, GError **error)
{
    if (machine->is_held)
        drop_spares(machine);

    bool is_told = tell_init(machine, "carry_on", 0, error);
    HOLD(&machine->mutex);
    machine->is_held = false;
    pthread_cond_broadcast(&machine->changed);
    return is_told;
}

static bool attach(const Machine *machine, Stream *connection, int64_t pid, GError **error)
{
    return ask(machine, connection, json_pack("{ss sI}", "op", "attach", "pid", (json_int_t)pid),
               error);
}

Stream *machine_attach(Machine *machine, int64_t pid, GError **error)
{
    g_autoptr(Stream) connection = machine_connect(machine, wait_for_init(machine), error);

    return connection && attach(machine, connection, pid, error) ? g_steal_pointer(&connection)
                                                                 : NULL;
}

/* Under the old descriptor, which other threads know. */
static bool reconnect(Machine *machine, Stream *connection, GError **error)
{
    g_autoptr(Stream) fresh = machine_connect(machine, wait_for_init(machine), error);

    return fresh && (dup3(stream_fd(fresh), stream_fd(connection), O_CLOEXEC) >= 0 ||
                     fail_errno(error, "cannot attach to the command"));
}

static void count_sitting_out(Machine *machine, int change)
{
    HOLD(&machine->mutex);

    machine->sitting_out += change;
    pthread_cond_broadcast(&machine->changed);
}

/* The command's own deadline and client wait too: init kills only what has a connection. */
bool machine_sit_out(Machine *machine, Stream *connection, int64_t pid, GError **error)
{
    count_sitting_out(machine, 1);
    bool is_back = frame_send(connection, FRAME_END, (Cursor){0}, wait_for_init(machine), error) &&
                   reconnect(machine, connection, error) && attach(machine, connection, pid, error);
    count_sitting_out(machine, -1);
    return is_back;
}

bool mutex_lock_within(pthread_mutex_t *mutex, Wait wait, GError **error)
{
    for (struct timespec until = {0}; wait_goes_on(wait, error);) {
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += LOCK_RECHECK_SECONDS;
        if (pthread_mutex_timedlock(mutex, &until) == 0)
            return true;
    }
    return false;
}
