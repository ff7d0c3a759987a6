#include "remote/process.h"

#include <signal.h>

#include "base/text.h"

#define SERVICE "/process.Process/"
#define EVENT_SIZE_MAX (4 * MIB)
#define COMPLAINT_SIZE_MAX (2 * KIB)
#define EXIT_CODE_MAX 255
#define EXIT_SIGNALLED 128
/* Proxies drop silent streams, and a provider that has vanished shows only by its silence. */
#define KEEPALIVE_SECONDS "20"
#define SILENCE_MS_MAX (2 * MINUTE_MS)

/* envd's own SIGKILL reaches one process. Each is stopped first, so that it forks no more. */
static const char KILL_DESCENDANTS[] =
    "end() {\n"
    "    local child\n"
    "    kill -STOP $1\n"
    "    for child in $(grep -ls \"^PPid:[[:space:]]*$1\\$\" /proc/[0-9]*/status); do\n"
    "        end ${child//[!0-9]/}\n"
    "    done\n"
    "    kill -KILL $1\n"
    "}\n"
    "end $1";

void process_clear(Process *process)
{
    call_clear(&process->call);
    g_clear_pointer(&process->output, g_byte_array_unref);
    g_clear_pointer(&process->complaint, g_byte_array_unref);
}

/* With -p, bash takes no start-up file, option or function from the command's environment. */
json_t *script_argv(const char *script, json_t *arguments)
{
    json_auto_t *owned = arguments;
    json_t *argv = json_pack("[ssssss]", "/bin/bash", "--norc", "-p", "-c", script, "fumehood");

    json_array_extend(argv, owned);
    return argv;
}

static bool read_body(void *context, Cursor *ret_bytes, GError **error)
{
    Call *call = context;
    Wait wait = call->wait;

    /* A provider that never lets us block must not keep us from hearing a cancel. */
    wait.idle_ms = SILENCE_MS_MAX;
    return wait_goes_on(wait, error) && http_body_read(&call->body, wait, ret_bytes, error);
}

static json_t *next_event(Process *process, GError **error)
{
    json_auto_t *message = NULL;

    if (!envelope_read(&process->events, EVENT_SIZE_MAX, &message, error)) {
        blame_provider(error);
        return NULL;
    }
    if (field_get(message, "error")) {
        fail_from_provider(process->call.provider, field_get(message, "error"), error);
        return NULL;
    }
    return json_incref(field_get(message, "event"))
               ?: fail_null(error, ERR_FAILED, "the provider's stream ended before the command");
}

static GByteArray *describe_start(const ProcessPlan *plan)
{
    json_t *arguments = json_copy(plan->argv);

    json_array_remove(arguments, 0);
    json_auto_t *start =
        json_pack("{s{sO* so* sO* ss*} sb so*}", "process", "cmd", json_array_get(plan->argv, 0),
                  "args", arguments, "envs", plan->env, "cwd", plan->cwd, "stdin", plan->has_input,
                  "pty", plan->terminal ? json_pack("{sO}", "size", plan->terminal) : NULL);
    return envelope_make(ENVELOPE_MESSAGE, start);
}

/* No cancel ends this wait: a process whose pid is unknown could not be killed. */
bool process_start(Process *process, const ProcessPlan *plan, GError **error)
{
    Call *call = &process->call;
    Wait afterwards = call->wait;
    g_autoptr(GByteArray) body = describe_start(plan);
    g_autoptr(HttpHead) request = provider_request(call->provider, "POST", SERVICE "Start",
                                                   "application/connect+json", plan->user);

    http_header_add(request, "Keepalive-Ping-Interval", KEEPALIVE_SECONDS);
    process->events = (EnvelopeReader){read_body, call, .is_reply = true};
    process->complaint = g_byte_array_new();
    call->wait = wait_for(REMOTE_CALL_MS);

    json_auto_t *event = call_send(call, request, cursor_from_array(body), error)
                             ? next_event(process, error)
                             : NULL;
    call->wait = afterwards;
    return event &&
           ((field_integer(field_get(event, "start"), "pid", 2, INT32_MAX, &process->pid, NULL) &&
             process->pid > 0) ||
            fail(error, ERR_FAILED, "the provider did not say which process it started"));
}

/* envd names it only in words: "signal: terminated". */
static int signal_named(Cursor status)
{
    cursor_take_literal(&status, "signal: ");
    status = cursor_take_field(&status, " (");
    for (int number = 1; number <= SIGSYS; number++)
        if (cursor_equals_ignoring_case(status, sigdescr_np(number) ?: "?"))
            return number;
    return SIGKILL;
}

/* A zero may be left out, so success takes `exited` as well. */
static bool note_end(Process *process, const json_t *end, GError **error)
{
    g_autoptr(GByteArray) rest = NULL;
    int64_t code = 0;

    if (!field_integer(end, "exitCode", -1, EXIT_CODE_MAX, &code, NULL))
        return fail(error, ERR_FAILED, "the provider gave an impossible exit status");
    if (code < 0 || (code == 0 && !json_is_true(field_get(end, "exited")))) {
        process->signal = signal_named(json_to_cursor(field_get(end, "status")));
        code = EXIT_SIGNALLED + process->signal;
    }
    process->exit_code = (int)code;
    process->has_ended = true;
    /* Only so that the connection can be used again. */
    rest = http_body_read_all(&process->call.body, KIB, wait_for(1), NULL);
    return true;
}

static bool take_output(Process *process, const json_t *data, FrameType *ret_type, GError **error)
{
    const json_t *errors = field_get(data, "stderr");
    const json_t *text = errors ?: field_get(data, "stdout") ?: field_get(data, "pty");

    *ret_type = errors ? FRAME_STDERR : FRAME_STDOUT;
    return !text || (process->output = text_from_base64(json_to_cursor(text), error)) ||
           blame_provider(error);
}

bool process_read(Process *process, FrameType *ret_type, Cursor *ret_bytes, GError **error)
{
    *ret_bytes = (Cursor){0};
    while (!process->has_ended && cursor_is_empty(ret_bytes)) {
        json_auto_t *event = next_event(process, error);
        const json_t *end = field_get(event, "end");

        g_clear_pointer(&process->output, g_byte_array_unref);
        if (!event || !(end ? note_end(process, end, error)
                            : take_output(process, field_get(event, "data"), ret_type, error)))
            return false;
        if (process->output)
            *ret_bytes = cursor_from_array(process->output);
    }
    return true;
}

bool process_read_result(Process *process, Cursor *ret_bytes, GError **error)
{
    GByteArray *complaint = process->complaint;
    FrameType type = FRAME_STDOUT;

    while (process_read(process, &type, ret_bytes, error)) {
        if (type == FRAME_STDOUT || cursor_is_empty(ret_bytes))
            return true;
        bytes_append(complaint,
                     cursor_take_at_most(ret_bytes, COMPLAINT_SIZE_MAX - complaint->len));
    }
    return false;
}

bool process_complains_of(const Process *process, const char *words)
{
    Cursor complaint = cursor_from_array(process->complaint), before = {0};
    return cursor_take_until(&complaint, words, &before);
}

bool process_fail(const Process *process, GError **error)
{
    g_autofree char *words =
        provider_quote(process->call.provider, cursor_from_array(process->complaint));

    return fail(error, process_complains_of(process, "No space left") ? ERR_NO_SPACE : ERR_FAILED,
                "in the remote sandbox: %s (exit status %d)", words, process->exit_code);
}

bool script_run(Provider *provider, const char *user, const char *script, json_t *arguments,
                Wait wait, GError **error)
{
    json_auto_t *argv = script_argv(script, arguments), *env = json_pack("{ss}", "LC_ALL", "C");
    g_auto(Process) process = {{provider, wait}};
    Cursor unwanted = {0};

    if (!process_start(&process, &(ProcessPlan){argv, user, env}, error))
        return false;
    while (!process.has_ended)
        if (!process_read_result(&process, &unwanted, error))
            return false;
    return process.exit_code == 0 || process_fail(&process, error);
}

bool process_call(Call *call, const char *method, int64_t pid, json_t *fields, GError **error)
{
    g_autofree char *target = g_strconcat(SERVICE, method, NULL);
    json_auto_t *message = json_pack("{s{sI}}", "process", "pid", (json_int_t)pid);

    json_object_update_new(message, fields);
    json_auto_t *reply = call_json(call, "POST", target, NULL, message, error);
    return reply != NULL;
}

bool process_signal(Provider *provider, int64_t pid, int number, GError **error)
{
    g_auto(Call) call = {provider, wait_for(REMOTE_CALL_MS)};
    g_autofree char *whom = units_format_count(pid), *which = units_format_count(number);

    if (number != SIGKILL)
        return script_run(provider, "root", "kill -$1 -- -$2 || kill -$1 $2",
                          json_pack("[ss]", which, whom), call.wait, error);
    /* A sandbox that is out of processes can start no script. */
    return script_run(provider, "root", KILL_DESCENDANTS, json_pack("[s]", whom), call.wait,
                      NULL) ||
           process_call(&call, "SendSignal", pid, json_pack("{ss}", "signal", "SIGNAL_SIGKILL"),
                        error);
}
