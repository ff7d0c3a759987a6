/* process.Process: commands and terminals, as jobs. */
#include <signal.h>

#include "api/e2b/envd/envd.h"
#include "api/native/fields.h"
#include "base/text.h"
#include "sandbox/job_table.h"

static bool read_object(json_t *parent, const char *name, const char *const *fields,
                        json_t **ret_object, GError **error)
{
    return field_object(parent, name, ret_object, error) &&
           (!*ret_object || fields_are_known(*ret_object, fields, error));
}

static bool read_size(json_t *request, TerminalSize *ret_size, GError **error)
{
    json_t *pty = NULL, *size = NULL;
    int64_t cols = 0, rows = 0;

    if (!read_object(request, "pty", (const char *[]){"size", NULL}, &pty, error) ||
        !read_object(pty, "size", (const char *[]){"cols", "rows", NULL}, &size, error) ||
        !field_integer(size, "cols", 0, UINT16_MAX, &cols, error) ||
        !field_integer(size, "rows", 0, UINT16_MAX, &rows, error))
        return false;
    *ret_size = (TerminalSize){(uint16_t)cols, (uint16_t)rows};
    return true;
}

static Job *select_job(const Rpc *rpc, json_t *message, GError **error)
{
    json_t *selector = NULL;
    const char *tag = NULL;
    int64_t pid = 0;

    if (!read_object(message, "process", (const char *[]){"pid", "tag", NULL}, &selector, error) ||
        !field_integer(selector, "pid", 0, UINT32_MAX, &pid, error) ||
        !field_string(selector, "tag", &tag, error))
        return NULL;
    return job_find(&rpc->visit, pid, tag, error);
}

static bool send_event(Rpc *rpc, const char *kind, json_t *content, GError **error)
{
    return rpc_send(rpc, json_pack("{s{so}}", "event", kind, content), error);
}

static bool send_data(Rpc *rpc, const Job *job, FrameType type, Cursor bytes, GError **error)
{
    const char *name = job->on_terminal ? "pty" : type == FRAME_STDOUT ? "stdout" : "stderr";
    g_autofree char *encoded = text_to_base64(bytes);

    return send_event(rpc, "data", json_pack("{ss}", name, encoded), error);
}

static bool send_piece(Rpc *rpc, const Job *job, const Piece *piece, GError **error)
{
    g_autofree char *notice = piece->missed ? job_explain_gap(job, piece->missed) : NULL;

    return (!notice || send_data(rpc, job, FRAME_STDERR, cursor_from_string(notice), error)) &&
           send_data(rpc, job, piece->type, cursor_from_array(piece->bytes), error);
}

/* In the words of Go's os/exec, which clients show. */
static json_t *describe_end(const JobEnd *end)
{
    g_autofree char *signal = g_ascii_strdown(sigdescr_np(end->signal) ?: "unknown", -1);
    g_autofree char *status = end->signal ? g_strconcat("signal: ", signal, NULL)
                                          : g_strdup_printf("exit status %d", end->exit_code);

    return json_pack("{si sb ss ss*}", "exitCode", end->signal ? -1 : end->exit_code, "exited",
                     !end->signal, "status", status, "error", end->exit_code ? status : NULL);
}

static bool follow(Rpc *rpc, const Job *job, BacklogReader *reader, GError **error)
{
    bool sent = send_event(rpc, "start", json_pack("{si}", "pid", job->pid), error);

    while (sent) {
        g_auto(Piece) piece = {0};

        if (!backlog_read(reader, rpc_wait(rpc), &piece, error))
            sent = rpc_keepalive_is_due(rpc, error) &&
                   send_event(rpc, "keepalive", json_object(), error);
        else if (piece.bytes)
            sent = send_piece(rpc, job, &piece, error);
        else if (job->end.with_sandbox)
            return fail(error, ERR_CLOSED, "%s", job->end.reason);
        else if (job->end.ended_by == ENDED_BY_TIMEOUT && now_ms() >= rpc->deadline)
            return fail(error, ERR_TIMEOUT, "%s", job->end.reason);
        else
            return send_event(rpc, "end", describe_end(&job->end), error);
    }
    return false;
}

static json_t *read_argv(json_t *config, GError **error)
{
    const char *program = "";
    json_t *arguments = NULL;

    if (!field_string(config, "cmd", &program, error) ||
        !field_strings(config, "args", ARGUMENT_COUNT_MAX, &arguments, error))
        return NULL;
    if (!*program)
        return fail_null(error, ERR_INVALID, "\"cmd\" must name a program");

    json_auto_t *argv = json_pack("[s]", program);
    json_array_extend(argv, arguments);
    return fits_a_command(argv, "args", error) ? g_steal_pointer(&argv) : NULL;
}

static bool serve_start(Rpc *rpc, GError **error)
{
    static const char *const FIELDS[] = {"cmd", "args", "envs", "cwd", NULL};
    g_autoptr(BacklogReader) reader = NULL;
    json_auto_t *argv = NULL;
    json_t *config = NULL;
    TerminalSize size = {0};
    JobPlan plan = {.terminal = field_get(rpc->request, "pty") ? &size : NULL, .has_input = true};

    if (!read_object(rpc->request, "process", FIELDS, &config, error) ||
        !(plan.argv = argv = read_argv(config, error)) ||
        !read_env(config, "envs", &plan.env, error) ||
        !field_string(config, "cwd", &plan.cwd, error) ||
        !field_string(rpc->request, "tag", &plan.tag, error) ||
        !field_bool(rpc->request, "stdin", &plan.has_input, error) ||
        !read_size(rpc->request, &size, error))
        return false;
    if (strlen(plan.cwd ?: "") > TREE_PATH_LENGTH_MAX ||
        strlen(plan.tag ?: "") > TREE_PATH_LENGTH_MAX)
        return fail(error, ERR_INVALID, "\"cwd\" or \"tag\" is over %d bytes",
                    TREE_PATH_LENGTH_MAX);
    if (rpc->deadline != NO_DEADLINE)
        plan.timeout_ms = MAX(rpc->deadline - now_ms(), 1);

    g_autoptr(Job) job = job_start(&rpc->visit, &plan, &reader, error);
    return job && follow(rpc, job, reader, error);
}

static bool serve_connect(Rpc *rpc, GError **error)
{
    g_autoptr(Job) job = select_job(rpc, rpc->request, error);
    g_autoptr(BacklogReader) reader = job ? backlog_reader_new(job->output, error) : NULL;

    return reader && follow(rpc, job, reader, error);
}

static bool serve_list(Rpc *rpc, GError **error)
{
    json_auto_t *jobs = job_table_describe(rpc->visit.sandbox->jobs);
    json_t *processes = json_array(), *job = NULL;
    size_t index = 0;

    json_array_foreach(jobs, index, job) {
        json_t *argv = field_get(job, "argv");
        json_t *program = json_incref(json_array_get(argv, 0));

        json_array_remove(argv, 0);
        json_array_append_new(
            processes, json_pack("{sO sO* s{so sO sO* sO*}}", "pid", field_get(job, "pid"), "tag",
                                 field_get(job, "tag"), "config", "cmd", program, "args", argv,
                                 "envs", field_get(job, "env"), "cwd", field_get(job, "cwd")));
    }
    return rpc_send(rpc, json_pack("{so}", "processes", processes), error);
}

static bool pass_input(Rpc *rpc, Job *job, json_t *message, GError **error)
{
    const char *kind = job->on_terminal ? "pty" : "stdin", *encoded = "";
    json_t *input = NULL;

    if (!read_object(message, "input", (const char *[]){"stdin", "pty", NULL}, &input, error) ||
        !field_string(input, kind, &encoded, error))
        return false;
    if (field_get(input, job->on_terminal ? "stdin" : "pty"))
        return fail(error, ERR_INVALID, "process %d takes its input as \"%s\"", job->pid, kind);

    g_autoptr(GByteArray) bytes = text_from_base64(cursor_from_string(encoded), error);
    return bytes &&
           (bytes->len == 0 || job_write(&rpc->visit, job, cursor_from_array(bytes), error));
}

static bool serve_send_input(Rpc *rpc, GError **error)
{
    g_autoptr(Job) job = select_job(rpc, rpc->request, error);
    return job && pass_input(rpc, job, rpc->request, error) && rpc_send(rpc, json_object(), error);
}

static bool serve_stream_input(Rpc *rpc, GError **error)
{
    static const char *const FIELDS[] = {"data", "keepalive", NULL};
    g_autoptr(Job) job = select_job(rpc, field_get(rpc->request, "start"), error);

    if (!job)
        return false;
    /* Whoever types may pause for as long as the sandbox lives. */
    http_exchange_set_idle(rpc->call->exchange, 0, rpc->visit.sandbox->machine->ended_fd);
    for (;;) {
        json_auto_t *message = NULL;

        if (!rpc_receive(rpc, &message, error))
            return false;
        if (!message)
            return rpc_send(rpc, json_object(), error);
        if (!fields_are_known(message, FIELDS, error) ||
            !pass_input(rpc, job, field_get(message, "data"), error))
            return false;
    }
}

static bool serve_close_stdin(Rpc *rpc, GError **error)
{
    g_autoptr(Job) job = select_job(rpc, rpc->request, error);

    return job && job_write(&rpc->visit, job, (Cursor){0}, error) &&
           rpc_send(rpc, json_object(), error);
}

static bool serve_send_signal(Rpc *rpc, GError **error)
{
    const char *name = field_text_or_empty(rpc->request, "signal");
    int number = g_str_equal(name, "SIGNAL_SIGKILL")   ? SIGKILL
                 : g_str_equal(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                       : 0;
    if (!number)
        return fail(error, ERR_INVALID, "\"signal\" must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");

    g_autoptr(Job) job = select_job(rpc, rpc->request, error);
    return job && job_signal(&rpc->visit, job, number, error) &&
           rpc_send(rpc, json_object(), error);
}

static bool serve_update(Rpc *rpc, GError **error)
{
    g_autoptr(Job) job = select_job(rpc, rpc->request, error);
    TerminalSize size = {0};

    return job && read_size(rpc->request, &size, error) &&
           (!field_get(rpc->request, "pty") || job_resize(&rpc->visit, job, size, error)) &&
           rpc_send(rpc, json_object(), error);
}

const RpcMethod PROCESS_METHODS[] = {
    {"Start", RPC_SERVER_STREAM, serve_start, {"process", "pty", "tag", "stdin"}},
    {"Connect", RPC_SERVER_STREAM, serve_connect, {"process"}},
    {"List", RPC_UNARY, serve_list},
    {"SendInput", RPC_UNARY, serve_send_input, {"process", "input"}},
    {"StreamInput", RPC_CLIENT_STREAM, serve_stream_input, {"start"}},
    {"CloseStdin", RPC_UNARY, serve_close_stdin, {"process"}},
    {"SendSignal", RPC_UNARY, serve_send_signal, {"process", "signal"}},
    {"Update", RPC_UNARY, serve_update, {"process", "pty"}},
    {0},
};
