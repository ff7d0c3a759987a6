#include "cli/conversation.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "cli/client.h"
#include "cli/inputs.h"
#include "cli/interrupt.h"

/* The standard descriptors are shared with other processes, so their flags are not ours to change,
 * and a read may block for ever. Its thread is therefore never joined, and the connection that it
 * writes to lives until the process exits. */
static Stream *connection;
static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;

void conversation_tell(const json_t *message)
{
    HOLD(&sending);
    ignore_result(frame_send_json(connection, message, wait_unbounded(), NULL));
}

static void *pump_input(G_GNUC_UNUSED void *unused)
{
    static uint8_t chunk[FRAME_BYTES_MAX];
    sigset_t all;

    /* With SIGTTIN blocked, a background job's read of the terminal fails and does not stop us. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);

    for (;;) {
        ssize_t size = read(STDIN_FILENO, chunk, sizeof chunk);

        if (size < 0 &&
            (errno == EINTR ||
             (errno == EAGAIN && wait_ready(wait_unbounded(), STDIN_FILENO, POLLIN, NULL))))
            continue;
        if (size < 0 && errno != EBADF && !isatty(STDIN_FILENO))
            log_line("cannot read standard input: %s", g_strerror(errno));
        HOLD(&sending);
        /* The main thread finds out why a write failed. */
        if (!frame_send(connection, FRAME_STDIN, cursor_from(chunk, (size_t)MAX(size, 0)),
                        wait_unbounded(), NULL) ||
            size <= 0)
            return NULL;
    }
}

static bool pass_on(int fd, Cursor bytes, GError **error)
{
    while (!cursor_is_empty(&bytes)) {
        ssize_t size = TEMP_FAILURE_RETRY(write(fd, bytes.data, bytes.size));

        if (size >= 0)
            cursor_take_at_most(&bytes, (size_t)size);
        else if (errno == EPIPE)
            _exit(128 + SIGPIPE);
        else if (errno != EAGAIN)
            return fail_errno(error, "cannot write to standard %s",
                              fd == STDOUT_FILENO ? "output" : "error");
        else if (!wait_ready(wait_unbounded(), fd, POLLOUT, error))
            return false;
    }
    return true;
}

/* The result repeats the warnings of the start. */
static void warn(const json_t *object, GHashTable *shown)
{
    const json_t *warnings = field_get(object, "warnings");

    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *text = json_to_string(json_array_get(warnings, i));
        if (text && g_hash_table_add(shown, g_strdup(text)))
            log_line("warning: %s", text);
    }
}

static json_t *receive_result(const Conversation *conversation, GError **error)
{
    Outputs *outputs = conversation->outputs;
    g_autoptr(GHashTable) shown = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (bool is_staged = false;;) {
        g_auto(Frame) frame = {0};
        if (!frame_receive(connection, REPLY_SIZE_MAX, wait_unbounded(), &frame, error))
            return NULL;

        const char *event = field_text(frame.json, "event");
        json_t *result = field_get(frame.json, "result");
        if (frame.type == FRAME_STDOUT && conversation->take_output) {
            if (!conversation->take_output(conversation->context, frame.bytes, error))
                return NULL;
        } else if (!is_staged && (frame.type == FRAME_STDOUT || frame.type == FRAME_STDERR)) {
            if (!pass_on(frame.type == FRAME_STDOUT ? STDOUT_FILENO : STDERR_FILENO, frame.bytes,
                         error))
                return NULL;
        } else if (!event) {
            return fail_null(error, ERR_PROTOCOL, "unexpected frame from the server");
        } else if (g_str_equal(event, "outputs") && outputs) {
            interrupt_defer(stream_fd(connection));
            is_staged = true;
            if (!outputs_receive(outputs, connection, error))
                return NULL;
        } else if (g_str_equal(event, "result") && json_is_object(result)) {
            warn(result, shown);
            return json_incref(result);
        } else {
            warn(frame.json, shown);
        }
    }
}

json_t *converse(const Conversation *conversation, GError **error)
{
    connection = client_upgrade(conversation->target, conversation->request, error);
    if (!connection ||
        (conversation->inputs && !inputs_send(conversation->inputs, connection, error)) ||
        (conversation->prepare && !conversation->prepare(error)) ||
        (conversation->passes_input && !thread_start(pump_input, NULL, NULL, error)))
        return NULL;

    json_t *result = receive_result(conversation, error);
    if (!result && error_is(*error, ERR_CLOSED))
        g_prefix_error(error, "the server went away before the result: ");
    return result;
}
