/* Runs one command, relaying its streams. */
#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "init/hold.h"
#include "init/init.h"
#include "init/process.h"
#include "init/terminal.h"
#include "wire/launch.h"

/* After the command exits, how long children that still hold its output get to finish writing. */
#define LINGER_MS 100
#define CHUNK_SIZE (64 * KIB)
#define TERMINAL_HOLDS_MAX (256 * KIB)
#define HELD_INPUT_SIZE_MAX (64 * MIB)

enum {
    SLOT_STDIN,
    SLOT_STDOUT,
    SLOT_STDERR,
    SLOT_EXIT,
    SLOT_SERVER,
    SLOT_HOLD,
    SLOT_COUNT
};

typedef struct {
    Stream *stream;
    int fds[SLOT_SERVER];
    Cursor input; /* not yet taken by the command: in the stream's buffer, or in `held_input` */
    GByteArray *held_input;
    bool input_ends; /* after `input` */
    bool must_park;
    Terminal terminal;
    bool background, lasting;
    pid_t pid;
    int exit_code, signal;
} Command;

static void command_clear(Command *command)
{
    for (size_t i = 0; i < G_N_ELEMENTS(command->fds); i++)
        fd_close(&command->fds[i]);
    terminal_clear(&command->terminal);
    g_clear_pointer(&command->held_input, g_byte_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Command, command_clear)

/* Owned by the user, who could not otherwise open /dev/stdout. */
static bool make_pipe(uid_t owner, int *ret_read_fd, int *ret_write_fd, GError **error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    *ret_read_fd = ends[0];
    *ret_write_fd = ends[1];
    return fchown(ends[0], owner, (gid_t)-1) == 0 || fail_errno(error, "cannot give a pipe away");
}

static bool start_on_pipes(Command *command, ProcessPlan plan, bool has_input, GError **error)
{
    auto_fd int in_fd = -1, out_fd = -1, err_fd = -1;
    uid_t owner = plan.account ? plan.account->uid : GUEST_UID;

    if (!make_pipe(owner, &in_fd, &command->fds[SLOT_STDIN], error) ||
        !make_pipe(owner, &command->fds[SLOT_STDOUT], &out_fd, error) ||
        !make_pipe(owner, &command->fds[SLOT_STDERR], &err_fd, error) ||
        !fd_set_nonblocking(command->fds[SLOT_STDIN], error))
        return false;
    if (!has_input)
        fd_close(&command->fds[SLOT_STDIN]);

    memcpy(plan.stdio, (int[]){in_fd, out_fd, err_fd}, sizeof plan.stdio);
    return (command->fds[SLOT_EXIT] = process_start(&plan, &command->pid, error)) >= 0;
}

static bool start_on_terminal(Command *command, ProcessPlan plan, json_t *size, GError **error)
{
    auto_fd int slave_fd = -1, extra_fd = -1;

    if (!terminal_open(&command->terminal, size, plan.account ? plan.account->uid : GUEST_UID,
                       &slave_fd, &extra_fd, error))
        return false;
    for (int slot = SLOT_STDIN; slot <= SLOT_STDOUT; slot++)
        if ((command->fds[slot] = fcntl(command->terminal.master_fd, F_DUPFD_CLOEXEC, 0)) < 0)
            return fail_errno(error, "cannot make a terminal");
    if (extra_fd >= 0) {
        json_array_insert_new(plan.argv, 0, json_string(TERMINAL_ARGUMENT));
        json_array_insert_new(plan.argv, 0, json_string(GUEST_INIT_PATH));
        plan.extra_fd = &extra_fd;
    }

    plan.on_terminal = true;
    memcpy(plan.stdio, (int[]){slave_fd, slave_fd, slave_fd}, sizeof plan.stdio);
    return (command->fds[SLOT_EXIT] = process_start(&plan, &command->pid, error)) >= 0;
}

static bool take_account(json_t *request, ProcessPlan *plan, Account *account, GError **error)
{
    if (!account_find(request, account, error))
        return false;
    plan->account = account;
    json_object_update_missing_new(plan->env,
                                   json_pack("{so so so}", "HOME", json_from_text(account->home),
                                             "USER", json_from_text(account->name), "LOGNAME",
                                             json_from_text(account->name)));
    return true;
}

/* A system account's home is often a name only. */
static int open_existing_directory(const Account *account, const char *cwd, GError **error)
{
    g_autofree char *path = account_resolve(account, cwd);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 && !*cwd)
        fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 ? fd
                   : fail_fd(error, ERR_INVALID, "cwd '%.1000s' does not exist as a directory: %s",
                             path, strerrordesc_np(errno));
}

static bool start(Command *command, json_t *request, GError **error)
{
    json_t *size = field_get(request, "terminal");
    g_auto(Account) account = {0};
    ProcessPlan plan = {.marker =
                            marker_new(MARK_STEP, json_to_string(field_get(request, "step")))};
    const char *cwd = GUEST_HOME;
    bool has_input = false;

    if (!field_strings(request, "argv", SIZE_MAX, &plan.argv, error) ||
        !field_string_map(request, "env", SIZE_MAX, &plan.env, error) ||
        !field_string(request, "cwd", &cwd, error) ||
        !field_bool(request, "stdin", &has_input, error) ||
        !field_bool(request, "root", &plan.root, error) ||
        !field_bool(request, "background", &command->background, error) ||
        !field_bool(request, "lasting", &command->lasting, error) ||
        ((command->background || field_get(request, "user") || (usual_user.name && !plan.root)) &&
         !take_account(request, &plan, &account, error)))
        return false;

    auto_fd int cwd_fd = plan.cwd_fd = command->background
                                           ? open_existing_directory(&account, cwd, error)
                                           : open_working_directory(cwd, error);
    return cwd_fd >= 0 && (size ? start_on_terminal(command, plan, size, error)
                                : start_on_pipes(command, plan, has_input, error));
}

static bool receive_input(Command *command, GError **error)
{
    g_auto(Frame) frame = {0};

    if (!frame_receive(command->stream, KIB, wait_unbounded(), &frame, error))
        return false;
    if (frame.type == FRAME_JSON)
        return terminal_resize(&command->terminal, frame.json, error);
    if (cursor_is_empty(&frame.bytes))
        fd_close(&command->fds[SLOT_STDIN]);
    else if (command->fds[SLOT_STDIN] >= 0)
        command->input = frame.bytes;
    return true;
}

static void feed_input(Command *command)
{
    ssize_t size = command->terminal.master_fd >= 0
                       ? terminal_write(&command->terminal, command->input)
                       : write(command->fds[SLOT_STDIN], command->input.data, command->input.size);

    if (size >= 0) {
        cursor_take_at_most(&command->input, (size_t)size);
        if (command->input_ends && cursor_is_empty(&command->input))
            fd_close(&command->fds[SLOT_STDIN]);
    } else if (errno != EAGAIN && errno != EINTR) {
        command->input = (Cursor){0};
        fd_close(&command->fds[SLOT_STDIN]);
    }
}

/* Returns how much was relayed, or -1. */
static ssize_t relay_output(Command *command, int slot, GError **error)
{
    g_autofree uint8_t *chunk = g_malloc(CHUNK_SIZE);
    ssize_t size = TEMP_FAILURE_RETRY(read(command->fds[slot], chunk, CHUNK_SIZE));

    if (size <= 0) {
        if (size == 0 || errno != EAGAIN)
            fd_close(&command->fds[slot]);
        return 0;
    }
    return frame_send(command->stream, slot == SLOT_STDOUT ? FRAME_STDOUT : FRAME_STDERR,
                      cursor_from(chunk, (size_t)size), wait_unbounded(), error)
               ? size
               : -1;
}

/* One round of relaying. ERR_TIMEOUT at the deadline. */
static bool relay(Command *command, int64_t deadline, GError **error)
{
    bool has_input = !cursor_is_empty(&command->input);
    struct pollfd fds[SLOT_COUNT] = {
        [SLOT_STDIN] = {has_input ? command->fds[SLOT_STDIN] : -1, POLLOUT},
        [SLOT_STDOUT] = {command->fds[SLOT_STDOUT], POLLIN},
        [SLOT_STDERR] = {command->fds[SLOT_STDERR], POLLIN},
        [SLOT_EXIT] = {command->fds[SLOT_EXIT], POLLIN},
        [SLOT_SERVER] = {stream_fd(command->stream), has_input ? POLLRDHUP : POLLIN},
        [SLOT_HOLD] = {deadline == NO_DEADLINE ? hold_fd() : -1, POLLIN},
    };

    /* Buffered input may never run out, so it must not keep us from looking at the rest. */
    if (!has_input && stream_buffered(command->stream).size > 0) {
        ignore_result(poll(fds, SLOT_COUNT, 0)); /* a failure leaves nothing ready */
        fds[SLOT_SERVER].revents = POLLIN;
    } else if (!wait_poll((Wait){.deadline = deadline}, fds, SLOT_COUNT, error)) {
        return false;
    }

    for (int slot = SLOT_STDOUT; slot <= SLOT_STDERR; slot++)
        if (fds[slot].revents && relay_output(command, slot, error) < 0)
            return false;
    command->must_park = fds[SLOT_HOLD].revents != 0;
    if (fds[SLOT_STDIN].revents)
        feed_input(command);
    if (fds[SLOT_EXIT].revents) {
        command->exit_code = process_exit_code(command->fds[SLOT_EXIT]);
        if (command->exit_code > 128)
            command->signal = process_exit_signal(command->fds[SLOT_EXIT]);
        fd_close(&command->fds[SLOT_EXIT]);
    }
    if (fds[SLOT_SERVER].revents)
        return has_input ? fail(error, ERR_CLOSED, "connection closed")
                         : receive_input(command, error);
    return true;
}

/* All that the command wrote before it exited is relayed, however slowly the server reads. */
static bool relay_rest(Command *command, GError **error)
{
    for (int slot = SLOT_STDOUT; slot <= SLOT_STDERR; slot++) {
        int waiting = 0;

        if (command->fds[slot] >= 0)
            ioctl(command->fds[slot], FIONREAD, &waiting);
        /* A terminal holds more than it owns up to, but its reads do not block. */
        if (command->fds[slot] >= 0 && command->terminal.master_fd >= 0)
            waiting = TERMINAL_HOLDS_MAX;
        for (ssize_t size = 1; waiting > 0 && size > 0; waiting -= (int)size)
            if ((size = relay_output(command, slot, error)) < 0)
                return false;
    }

    int64_t deadline = now_ms() + LINGER_MS;
    while ((command->fds[SLOT_STDOUT] >= 0 || command->fds[SLOT_STDERR] >= 0) &&
           now_ms() < deadline && relay(command, deadline, NULL))
        continue;
    return true;
}

static bool goes_on(const Command *command)
{
    bool awaits_output = command->background && command->terminal.master_fd < 0;

    return command->fds[SLOT_EXIT] >= 0 ||
           (awaits_output && (command->fds[SLOT_STDOUT] >= 0 || command->fds[SLOT_STDERR] >= 0));
}

/* Takes in all the input that is under way, as the connection will not outlive the save. */
static bool gather_input(Command *command, GError **error)
{
    GByteArray *input = g_byte_array_new();

    bytes_append(input, command->input);
    g_clear_pointer(&command->held_input, g_byte_array_unref);
    command->held_input = input;
    for (;;) {
        g_auto(Frame) frame = {0};

        if (!frame_receive(command->stream, KIB, wait_unbounded(), &frame, error) ||
            (frame.type == FRAME_JSON && !terminal_resize(&command->terminal, frame.json, error)))
            return false;
        if (frame.type == FRAME_END)
            break;
        if (input->len > HELD_INPUT_SIZE_MAX)
            return fail(error, ERR_TOO_LARGE, "too much unread input was under way at a save");
        if (frame.type == FRAME_STDIN && cursor_is_empty(&frame.bytes))
            command->input_ends = true;
        else if (frame.type == FRAME_STDIN && command->fds[SLOT_STDIN] >= 0)
            bytes_append(input, frame.bytes);
    }
    command->input = cursor_from_array(input);
    if (command->input_ends && input->len == 0)
        fd_close(&command->fds[SLOT_STDIN]);
    return true;
}

/* Meanwhile its output waits in its pipes. */
static bool park(Command *command, GError **error)
{
    bool lasts = command->background || command->lasting;
    json_auto_t *notice = json_pack("{si sb}", "held", command->pid, "lasts", lasts);
    json_auto_t *reply = json_object();

    return frame_send_json(command->stream, notice, wait_unbounded(), error) &&
           gather_input(command, error) &&
           hold_park(command->stream, command->pid, command->background, lasts, error) &&
           frame_send_json(command->stream, reply, wait_unbounded(), error);
}

static bool follow(Command *command, GError **error)
{
    if (command->background) {
        json_auto_t *started = json_pack("{si}", "pid", command->pid);
        if (!frame_send_json(command->stream, started, wait_unbounded(), error))
            return false;
    }
    while (goes_on(command))
        if (!relay(command, NO_DEADLINE, error) || (command->must_park && !park(command, error)))
            return false;
    return true;
}

static bool run(Stream *stream, json_t *request, GError **error)
{
    g_auto(Command) command = {stream, {-1, -1, -1, -1}, .terminal = {-1, -1}};

    if (!start(&command, request, error))
        return false;
    if (!follow(&command, error)) {
        process_kill_tree(command.pid);
        return false;
    }
    fd_close(&command.terminal.signaller_fd);
    if (!relay_rest(&command, error))
        return false;

    json_auto_t *reply =
        json_pack("{si si}", "exit_code", command.exit_code, "signal", command.signal);
    if (init_mode == MODE_VM &&
        (command.exit_code != 0 || json_is_true(field_get(request, "pressure"))))
        json_object_set_new(reply, "pressure", pressure_to_json(pressure_since_restore()));
    return frame_send_json(stream, reply, wait_unbounded(), error);
}

bool serve_exec(Stream *stream, json_t *request, GError **error)
{
    bool is_job = json_is_true(field_get(request, "background"));
    Cursor unread = {0};

    if (!hold_admit(stream, is_job, error))
        return false;
    hold_note_arrival(request);

    /* A save must wait until the server has the end, which it shows by closing. */
    bool has_run = run(stream, request, error);
    while (has_run && stream_read(stream, FRAME_BYTES_MAX, wait_unbounded(), &unread, NULL) &&
           unread.size > 0)
        continue;
    hold_dismiss(is_job);
    return has_run;
}

/* Not on the command's own connection, where it could wait behind input that is never read. */
bool serve_signal(Stream *stream, json_t *request, GError **error)
{
    json_auto_t *reply = json_object();
    int64_t pid = 0, number = 0;

    if (!field_integer(request, "pid", 2, INT32_MAX, &pid, error) ||
        !field_integer(request, "signal", 1, SIGRTMAX, &number, error))
        return false;
    if (pid > 0 && number == SIGKILL)
        process_kill_tree((pid_t)pid);
    else if (pid > 0)
        kill(-(pid_t)pid, (int)number);
    return frame_send_json(stream, reply, wait_unbounded(), error);
}
