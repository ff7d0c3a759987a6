#include "engine/guest.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "engine/hold.h"

#define COMPLAINT_SIZE_MAX (2 * KIB)
#define EXIT_CODE_MAX 255
#define WARM_UP_RUNS 2
#define CLOCK_AGE_MS_MAX (10 * SECOND_MS)

static bool send_prepare(Machine *machine, json_t *request, Wait wait, GError **error)
{
    wait = wait_or_hangup(wait, machine->ended_fd);

    /* Connect first: a guest that is still booting would get a stale time. */
    g_autoptr(Stream) connection = machine_connect(machine, wait, error);
    machine->clock_set_at_ms = wall_ms();
    json_object_set_new(request, "time_ms", json_integer(machine->clock_set_at_ms));
    if (!connection || !frame_send_json(connection, request, wait, error))
        return false;

    json_auto_t *reply = frame_receive_json(connection, GUEST_REPLY_SIZE_MAX, wait, error);
    if (!reply)
        return false;

    json_int_t protocol = json_integer_value(field_get(reply, "protocol"));
    if (protocol < GUEST_PROTOCOL_OLDEST || protocol > GUEST_PROTOCOL)
        return fail(error, ERR_PROTOCOL, "the guest's init speaks another protocol version");
    machine->protocol = (int)protocol;
    machine_keep_spare(machine, g_steal_pointer(&connection));
    return true;
}

bool guest_prepare(Machine *machine, const Limits *limits, Wait wait, GError **error)
{
    uint8_t entropy[GUEST_ENTROPY_SIZE];

    random_bytes(entropy, sizeof entropy);
    g_autofree char *encoded = text_to_base64(cursor_from(entropy, sizeof entropy));
    json_auto_t *request =
        json_pack("{ss ss sI sI sb}", "op", "prepare", "entropy", encoded, "memory",
                  (json_int_t)limits->memory, "pids", (json_int_t)limits->pids, "used",
                  machine->is_restored || machine->has_used_disk);
    return send_prepare(machine, request, wait, error);
}

static bool set_clock(Machine *machine, Wait wait, GError **error)
{
    json_auto_t *request = json_pack("{ss}", "op", "prepare");
    return send_prepare(machine, request, wait, error);
}

static bool send_settings(Machine *machine, const char *op, const json_t *settings, Wait wait,
                          GError **error)
{
    if (json_object_size(settings) == 0)
        return true;

    json_auto_t *request = json_deep_copy(settings);
    json_object_set_new(request, "op", json_string(op));
    wait = wait_or_hangup(wait, machine->ended_fd);

    g_autoptr(Stream) connection = machine_begin(machine, request, wait, error);
    json_auto_t *reply =
        connection ? frame_receive_json(connection, GUEST_REPLY_SIZE_MAX, wait, error) : NULL;
    if (reply)
        machine_keep_spare(machine, g_steal_pointer(&connection));
    return reply != NULL;
}

bool guest_trust(Machine *machine, json_t *settings, Wait wait, GError **error)
{
    return send_settings(machine, "trust", settings, wait, error);
}

bool guest_settle(Machine *machine, const char *user, const char *cwd, Wait wait, GError **error)
{
    json_auto_t *settings = json_pack("{ss* ss*}", "user", user, "cwd", cwd);
    return send_settings(machine, "settle", settings, wait, error);
}

bool guest_refresh_clock(Machine *machine, Wait wait, GError **error)
{
    int64_t age_ms = wall_ms() - machine->clock_set_at_ms;

    return !boundary_is_vm(machine->boundary) || (age_ms >= 0 && age_ms < CLOCK_AGE_MS_MAX) ||
           set_clock(machine, wait, error);
}

bool guest_warm_up(Machine *machine, Wait wait, GError **error)
{
    json_auto_t *argv = json_pack("[s]", "/bin/true"), *env = json_object();
    GuestCommand command = {argv, env, GUEST_HOME};
    GuestExit exit = {0};

    for (int i = 0; i < WARM_UP_RUNS; i++)
        if (!guest_exec(machine, &command, wait, &exit, error))
            return false;
    /* This leaves a connection ready, too. */
    return set_clock(machine, wait, error);
}

typedef struct {
    TreeSink sink;
    Machine *machine;
    json_t *request;
    Wait wait;
    Stream *connection; /* these two once the first entry has come */
    TreeSink *sender;
} Put;

/* Init speaks during a transfer only to say why it gave up. */
static bool put_is_welcome(Put *put, GError **error)
{
    if (!wait_ready(wait_for(0), stream_fd(put->connection), POLLIN, NULL))
        return true;

    json_auto_t *reply =
        frame_receive_json(put->connection, GUEST_REPLY_SIZE_MAX, put->wait, error);
    return reply && fail(error, ERR_PROTOCOL, "init answered too early");
}

static bool put_entry(TreeSink *sink, const TreeEntry *entry, GError **error)
{
    Put *put = (Put *)sink;

    if (!put->connection) {
        if (!(put->connection = machine_begin(put->machine, put->request, put->wait, error)))
            return false;
        put->sender = tree_sink_to_stream(put->connection, put->wait);
    }
    return put->sender->entry(put->sender, entry, error);
}

static bool put_data(TreeSink *sink, Cursor bytes, GError **error)
{
    Put *put = (Put *)sink;
    return put_is_welcome(put, error) && put->sender->data(put->sender, bytes, error);
}

static bool put_finish(TreeSink *sink, GError **error)
{
    Put *put = (Put *)sink;

    if (!put->connection)
        return true;
    if (!put->sender->finish(put->sender, error))
        return false;

    json_auto_t *reply =
        frame_receive_json(put->connection, GUEST_REPLY_SIZE_MAX, put->wait, error);
    if (reply)
        machine_keep_spare(put->machine, g_steal_pointer(&put->connection));
    return reply != NULL;
}

static void put_free(TreeSink *sink)
{
    Put *put = (Put *)sink;

    g_clear_pointer(&put->sender, tree_sink_free);
    g_clear_pointer(&put->connection, stream_free);
    json_decref(put->request);
    g_free(put);
}

TreeSink *guest_put(Machine *machine, const char *directory, bool as_root, Wait wait)
{
    Put *put = g_new(Put, 1);

    *put = (Put){{put_entry, put_data, put_finish, put_free},
                 machine,
                 json_pack("{ss ss sb}", "op", "put", "directory", directory, "root", as_root),
                 wait_or_hangup(wait, machine->ended_fd)};
    return &put->sink;
}

bool sink_add_file(TreeSink *sink, const char *path, Cursor content, GError **error)
{
    TreeEntry entry = {.kind = ENTRY_FILE, .path = path, .mode = 0644, .size = content.size};

    clock_gettime(CLOCK_REALTIME, &entry.modified);
    if (!sink->entry(sink, &entry, error))
        return false;
    while (!cursor_is_empty(&content))
        if (!sink->data(sink, cursor_take_at_most(&content, FRAME_BYTES_MAX), error))
            return false;
    return true;
}

bool guest_get(Machine *machine, GuestFetch fetch, TreeSink *sink, Wait wait, GError **error)
{
    json_auto_t *request = json_pack("{ss ss sO sb}", "op", "get", "directory", fetch.directory,
                                     "names", fetch.names, "last", fetch.last);

    wait = wait_or_hangup(wait, machine->ended_fd);
    g_autoptr(Stream) connection = machine_begin(machine, request, wait, error);
    if (!connection || !tree_receive(connection, fetch.size_max, wait, sink, error))
        return false;
    machine_keep_spare(machine, g_steal_pointer(&connection));
    return true;
}

typedef struct {
    const GuestCommand *command;
    Stream *connection;
    int stop_fd; /* hangs up when the command is over */
} InputPump;

static bool send_input(const InputPump *pump, Cursor bytes, Wait wait)
{
    HOLD(pump->command->input_mutex);
    return frame_send(pump->connection, FRAME_STDIN, bytes, wait, NULL);
}

/* If either side fails, the thread that relays the output finds out by itself. */
static void *pump_input(void *argument)
{
    const InputPump *pump = argument;
    Wait wait = wait_or_hangup(wait_unbounded(), pump->stop_fd);
    Cursor bytes = {0};

    while (pump->command->read_input(pump->command->context, wait, &bytes, NULL) &&
           send_input(pump, bytes, wait) && !cursor_is_empty(&bytes) &&
           !fd_has_hung_up(pump->stop_fd))
        continue;
    return NULL;
}

/* The save waits for our answer to the notice, so its notes cannot miss the command. */
static bool answer_notice(Machine *machine, Stream *connection, const GuestCommand *command,
                          const json_t *notice, GError **error)
{
    int64_t pid = 0;
    bool is_noted = command->note_parked && json_is_true(field_get(notice, "lasts"));

    if (!field_integer(notice, "held", 2, INT32_MAX, &pid, NULL))
        return fail(error, ERR_PROTOCOL, "init did not say which process it has parked");
    if (is_noted)
        command->note_parked(command->parked_context, (int)pid);
    if (!machine_sit_out(machine, connection, pid, error))
        return false;
    if (is_noted)
        command->note_parked(command->parked_context, 0);
    return true;
}

/* A parked command reads all input, so a writer lets go soon. A guest that only says that it has
 * parked gets no longer than the command has. */
static bool sit_out(Machine *machine, Stream *connection, const GuestCommand *command,
                    const json_t *notice, Wait wait, GError **error)
{
    if (!command->input_mutex)
        return answer_notice(machine, connection, command, notice, error);
    if (!mutex_lock_within(command->input_mutex, wait, error))
        return false;

    bool is_back = answer_notice(machine, connection, command, notice, error);
    pthread_mutex_unlock(command->input_mutex);
    return is_back;
}

bool guest_follow(Machine *machine, Stream *connection, const GuestCommand *command, Wait wait,
                  GuestExit *ret_exit, GError **error)
{
    for (;;) {
        g_auto(Frame) frame = {0};
        int64_t exit_code = -1;

        if (!frame_receive(connection, GUEST_REPLY_SIZE_MAX, wait, &frame, error))
            return false;
        if (frame.type == FRAME_STDOUT || frame.type == FRAME_STDERR) {
            if (command->write_output &&
                !command->write_output(command->context, frame.type, frame.bytes, error))
                return false;
            continue;
        }
        if (field_get(frame.json, "held")) {
            if (!sit_out(machine, connection, command, frame.json, wait, error) ||
                !wait_goes_on(wait, error))
                return false;
            continue;
        }
        if (!field_integer(frame.json, "exit_code", 0, EXIT_CODE_MAX, &exit_code, NULL) ||
            exit_code < 0)
            return fail(error, ERR_PROTOCOL, "init sent something other than output or an exit");
        *ret_exit =
            (GuestExit){(int)exit_code, pressure_from_json(field_get(frame.json, "pressure")),
                        (int)(json_integer_value(field_get(frame.json, "signal")) & INT8_MAX)};
        return true;
    }
}

bool guest_keep_complaint(void *complaint, G_GNUC_UNUSED FrameType type, Cursor bytes,
                          G_GNUC_UNUSED GError **error)
{
    GString *text = complaint;

    bytes = cursor_take_at_most(&bytes, COMPLAINT_SIZE_MAX - text->len);
    g_string_append_len(text, (const char *)bytes.data, (gssize)bytes.size);
    return true;
}

bool guest_exec(Machine *machine, const GuestCommand *command, Wait wait, GuestExit *ret_exit,
                GError **error)
{
    json_auto_t *request = json_pack("{ss sO sO ss sb sb sb ss*}", "op", "exec", "argv",
                                     command->argv, "env", command->env, "cwd", command->cwd,
                                     "root", command->as_root, "pressure", command->want_pressure,
                                     "stdin", command->read_input != NULL, "step", command->step);
    pthread_t thread = 0;
    int ends[2];

    if (command->note_parked)
        json_object_set_new(request, "lasting", json_true());
    wait = wait_or_hangup(wait, machine->ended_fd);
    g_autoptr(Stream) connection = machine_begin(machine, request, wait, error);
    if (!connection)
        return false;
    if (!command->read_input)
        return guest_follow(machine, connection, command, wait, ret_exit, error);

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    auto_fd int stop_fd = ends[0], running_fd = ends[1];
    pthread_mutex_t input_mutex = PTHREAD_MUTEX_INITIALIZER;
    GuestCommand guarded = *command;

    guarded.input_mutex = &input_mutex;
    InputPump pump = {&guarded, connection, stop_fd};
    if (!thread_start(pump_input, &pump, &thread, error))
        return false;

    bool relayed = guest_follow(machine, connection, &guarded, wait, ret_exit, error);
    fd_close(&running_fd);
    pthread_join(thread, NULL);
    return relayed;
}

Stream *guest_connect_port(Machine *machine, uint16_t port, Wait wait, GError **error)
{
    json_auto_t *request = json_pack("{ss si}", "op", "connect", "port", port);

    wait = wait_or_hangup(wait, machine->ended_fd);
    g_autoptr(Stream) connection = machine_begin(machine, request, wait, error);
    json_auto_t *reply =
        connection ? frame_receive_json(connection, GUEST_REPLY_SIZE_MAX, wait, error) : NULL;
    return reply ? g_steal_pointer(&connection) : NULL;
}
