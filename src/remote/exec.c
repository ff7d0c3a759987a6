/* Runs one command, relaying its streams. */
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "remote/adapter.h"
#include "remote/exit_mark.h"
#include "remote/process.h"

/* After the command exits, how long children that still hold its output get to finish writing. */
#define LINGER_MS 100
#define INPUT_BATCH_SIZE MIB

/* Arguments: the directory, the mark, and the command. It sets no variable, as the command's own
 * could have that name, and its word on a killed child goes nowhere. */
static const char WRAPPER[] =
    "{ (exec 2>&3 3>&-; " ENTER_DIRECTORY " || exit 125; shift 2; exec -- \"$@\"); }"
    " 3>&2 2>/dev/null\n"
    "set -- \"$2\" $?\n"
    "printf '\\377%s%03d' \"$@\"; printf '\\377%s%03d' \"$@\" >&2; exit $2";

typedef struct {
    const Operation *operation;
    Process process;
    bool on_terminal;
    ExitMark marks[2]; /* in standard output and error; a job has none */
    /* The input's thread. Each side closes its end of the pipes to stop the other. */
    int input_alive_fd, output_stop_fd;
    GError *input_error;
} Command;

/* An answer that is about the command means that it takes no more input, which is no fault. */
static bool send_input(Command *command, const char *method, json_t *fields, Wait wait,
                       bool *takes_input, GError **error)
{
    g_auto(Call) call = {command->operation->provider, wait};
    g_autoptr(GError) problem = NULL;

    if (process_call(&call, method, command->process.pid, fields, &problem))
        return true;

    int status = call_status(&call);
    *takes_input = false;
    return status == 400 || status == 404 || status == 500 ||
           fail(error, ERR_FAILED, "cannot send the command's input: %s", problem->message);
}

static bool input_is_waiting(Stream *server)
{
    return stream_buffered(server).size > 0 ||
           wait_ready(wait_for(0), stream_fd(server), POLLIN, NULL);
}

/* Each call takes a round trip, so it gathers what has arrived. `ret_last` is the frame after. */
static bool gather_input(Stream *server, Wait wait, GByteArray *batch, Frame *ret_last,
                         GError **error)
{
    do {
        if (!frame_receive(server, KIB, wait, ret_last, error))
            return false;
        if (ret_last->type != FRAME_STDIN || cursor_is_empty(&ret_last->bytes))
            return true;
        bytes_append(batch, ret_last->bytes);
        *ret_last = (Frame){0};
    } while (batch->len < INPUT_BATCH_SIZE && input_is_waiting(server));
    return true;
}

static bool relay_input(Command *command, Wait wait, bool *takes_input, GError **error)
{
    g_autoptr(GByteArray) batch = g_byte_array_new();
    g_auto(Frame) last = {0};

    if (!gather_input(command->operation->server, wait, batch, &last, error))
        return false;

    g_autofree char *encoded = text_to_base64(cursor_from_array(batch));
    if (*takes_input && batch->len > 0 &&
        !send_input(command, "SendInput",
                    json_pack("{s{ss}}", "input", command->on_terminal ? "pty" : "stdin", encoded),
                    wait, takes_input, error))
        return false;
    if (*takes_input && last.type == FRAME_JSON)
        return send_input(command, "Update", json_pack("{s{sO}}", "pty", "size", last.json), wait,
                          takes_input, error);
    return !*takes_input || last.type != FRAME_STDIN ||
           send_input(command, "CloseStdin", json_object(), wait, takes_input, error);
}

static void *pump_input(void *argument)
{
    Command *command = argument;
    Wait wait = wait_or_hangup(wait_unbounded(), command->output_stop_fd);
    bool takes_input = true;

    while (relay_input(command, wait, &takes_input, &command->input_error) &&
           !fd_has_hung_up(command->output_stop_fd))
        continue;
    fd_close(&command->input_alive_fd);
    return NULL;
}

static bool pass_on(Command *command, FrameType type, Cursor bytes, GError **error)
{
    ExitMark *search = &command->marks[type == FRAME_STDERR];
    g_autoptr(GByteArray) output = g_byte_array_new();

    if (search->mark) {
        exit_mark_filter(search, bytes, output);
        bytes = cursor_from_array(output);
    }
    return cursor_is_empty(&bytes) ||
           frame_send(command->operation->server, type, bytes, wait_unbounded(), error);
}

static bool has_exited(const Command *command)
{
    return command->marks[0].is_found && command->marks[1].is_found;
}

static bool relay_output(Command *command, GError **error)
{
    Process *process = &command->process;
    Wait *wait = &process->call.wait;

    while (!process->has_ended) {
        FrameType type = FRAME_STDOUT;
        Cursor bytes = {0};

        if (!process_read(process, &type, &bytes, has_exited(command) ? NULL : error))
            return has_exited(command);
        if (bytes.size > 0 && !pass_on(command, type, bytes, error))
            return false;
        if (has_exited(command))
            wait->deadline = MIN(wait->deadline, now_ms() + LINGER_MS);
    }
    return pass_on(command, FRAME_STDOUT, (Cursor){0}, error) &&
           pass_on(command, FRAME_STDERR, (Cursor){0}, error);
}

static bool open_pipe(int *ret_read_fd, int *ret_write_fd, GError **error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    *ret_read_fd = ends[0];
    *ret_write_fd = ends[1];
    return true;
}

static bool relay_both(Command *command, GError **error)
{
    auto_fd int input_stop_fd = -1, output_alive_fd = -1;
    Call *call = &command->process.call;
    g_autoptr(GError) problem = NULL;
    pthread_t thread = 0;

    if (!open_pipe(&input_stop_fd, &command->input_alive_fd, error) ||
        !open_pipe(&command->output_stop_fd, &output_alive_fd, error) ||
        !thread_start(pump_input, command, &thread, error))
        return false;

    call->wait = wait_or_hangup(call->wait, input_stop_fd);
    bool relayed = relay_output(command, &problem), input_failed = fd_has_hung_up(input_stop_fd);
    fd_close(&output_alive_fd);
    pthread_join(thread, NULL);
    if (!relayed)
        g_propagate_error(error, g_error_copy(input_failed ? command->input_error : problem));
    return relayed;
}

static void command_clear(Command *command)
{
    process_clear(&command->process);
    fd_close(&command->input_alive_fd);
    fd_close(&command->output_stop_fd);
    g_clear_error(&command->input_error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Command, command_clear)

static json_t *wrap(const Operation *operation, const char *mark)
{
    json_t *arguments = json_pack("[ss]", operation_text(operation, "cwd"), mark);

    json_array_extend(arguments, field_get(operation->request, "argv"));
    return script_argv(WRAPPER, arguments);
}

/* A job is what envd runs by itself, so it needs no wrapper. */
bool adapt_exec(const Operation *operation, GError **error)
{
    json_t *request = operation->request;
    bool is_job = json_is_true(field_get(request, "background"));
    g_autofree char *id = random_id(), *mark = g_strconcat(EXIT_MARK_LEAD, id, NULL);
    json_auto_t *argv = is_job ? json_incref(field_get(request, "argv")) : wrap(operation, id);
    const char *cwd = operation_text(operation, "cwd");
    ProcessPlan plan = {argv,
                        operation_user(operation),
                        field_get(request, "env"),
                        field_get(request, "terminal"),
                        is_job && *cwd ? cwd : NULL,
                        json_is_true(field_get(request, "stdin"))};
    g_auto(Command) command = {operation,
                               {{operation->provider, operation->wait}},
                               plan.terminal != NULL,
                               {{is_job ? NULL : mark}, {is_job ? NULL : mark}},
                               .input_alive_fd = -1,
                               .output_stop_fd = -1};
    const Process *process = &command.process;

    if (!process_start(&command.process, &plan, error))
        return false;
    if ((is_job &&
         !operation_reply(operation, json_pack("{sI}", "pid", (json_int_t)process->pid), error)) ||
        !(plan.has_input || plan.terminal ? relay_both : relay_output)(&command, error)) {
        /* If this fails too, the command lasts as long as its sandbox. */
        if (!process->has_ended)
            ignore_result(process_signal(operation->provider, process->pid, SIGKILL, NULL));
        return false;
    }

    int exit_code = has_exited(&command) ? command.marks[0].exit_code : process->exit_code;
    return operation_reply(
        operation, json_pack("{si si}", "exit_code", exit_code, "signal", process->signal), error);
}

bool adapt_signal(const Operation *operation, GError **error)
{
    int64_t pid = 0, number = 0;

    return field_integer(operation->request, "pid", 2, INT32_MAX, &pid, error) &&
           field_integer(operation->request, "signal", 1, SIGRTMAX, &number, error) &&
           process_signal(operation->provider, pid, (int)number, error) &&
           operation_reply(operation, json_object(), error);
}
