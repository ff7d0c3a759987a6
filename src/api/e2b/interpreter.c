/* The code interpreter's plane. An execution's reply is one JSON object a line. */
#include "sandbox/interpreter.h"

#include "api/e2b/routes.h"
#include "sandbox/registry.h"

/* A broken connection can arrive before the keeper's word on why. */
#define BRIEF_DEATH_NOTICE_MS SECOND_MS

typedef struct {
    const E2bCall *call;
    bool mid_line; /* the guest's last line is unfinished, so none of ours may follow */
} Reply;

static InterpreterUser user_of(const E2bCall *call)
{
    return (InterpreterUser){call->sandbox, &call->actor, call->client.hangup_fd};
}

static bool authorize(const E2bCall *call, const char *operation, json_t *env, GError **error)
{
    g_auto(Permit) permit = {0};
    g_autoptr(Sandbox) sandbox =
        sandbox_find(call->service, &call->client, call->sandbox->id,
                     (Ask){.action = ACTION_USE, .env = env}, operation, &permit, error);

    return sandbox != NULL;
}

/* Takes `event`. In ASCII, because clients also split lines at U+2028 and its kin. */
static bool send_event(const Reply *reply, json_t *event, GError **error)
{
    json_auto_t *owned = event;
    g_autofree char *text = json_dumps(owned, JSON_COMPACT | JSON_ENSURE_ASCII);
    g_autofree char *line = g_strconcat(text, "\n", NULL);

    return reply->mid_line ||
           http_exchange_write(reply->call->exchange, cursor_from_string(line), error);
}

static bool begin_reply(void *reply, GError **error)
{
    return http_exchange_begin(((Reply *)reply)->call->exchange, 200, "application/x-ndjson",
                               error);
}

static bool write_reply(void *context, Cursor bytes, GError **error)
{
    Reply *reply = context;
    Cursor last = bytes;

    if (cursor_is_empty(&bytes))
        return send_event(reply, json_pack("{ss}", "type", "keepalive"), error);
    reply->mid_line = !cursor_skip(&last, bytes.size - 1) || !cursor_equals(last, "\n");
    return http_exchange_write(reply->call->exchange, bytes, error);
}

static bool send_notice(const Reply *reply, const char *notice, GError **error)
{
    g_autofree char *line = g_strconcat("fumehood: ", notice, "\n", NULL);

    return send_event(reply,
                      json_pack("{ss so sI}", "type", "stderr", "text", json_from_text(line),
                                "timestamp", (json_int_t)g_get_real_time() * 1000),
                      error);
}

static bool send_refusals(const Reply *reply, GError **error)
{
    json_auto_t *refusals = egress_take_refusals(reply->call->sandbox->egress);
    json_t *refusal = NULL;
    size_t index = 0;

    json_array_foreach(refusals, index, refusal) {
        g_autofree char *notice = egress_describe_refusal(refusal);

        if (!send_notice(reply, notice, error))
            return false;
    }
    return true;
}

/* A reply that just ends looks like success. One that is cut off makes the client ask whether the
 * sandbox still runs. */
static bool report_failure(const Reply *reply, GError **error)
{
    const E2bCall *call = reply->call;
    bool lost_contact = error_is(*error, ERR_CLOSED) || error_is(*error, ERR_CANCELLED);

    if (fd_has_hung_up(call->client.hangup_fd))
        return false;
    bool settled =
        sandbox_await_end(call->sandbox, wait_for(lost_contact ? BRIEF_DEATH_NOTICE_MS : 0));
    bool gone = settled || sandbox_has_ended(call->sandbox);
    if (http_exchange_can_respond(call->exchange) && gone) {
        g_clear_error(error);
        e2b_report_gone(call->exchange, call->sandbox->id);
        return true;
    }
    if (settled)
        send_notice(reply, call->sandbox->reason, NULL);
    if (http_exchange_can_respond(call->exchange) || gone || reply->mid_line)
        return false;

    g_autofree char *text = g_strconcat("the code interpreter failed: ", (*error)->message, NULL);
    g_clear_error(error);
    return send_event(reply,
                      json_pack("{ss ss so ss}", "type", "error", "name", "DeadKernelError",
                                "value", json_from_text(text), "traceback", ""),
                      error) &&
           http_exchange_end(call->exchange, error);
}

static bool execute(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {"code", "context_id", "language", "env_vars", NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error);
    Reply reply = {call};
    Cell cell = {.context = &reply, .begin = begin_reply, .write = write_reply};

    if (!body || !field_string(body, "code", &cell.code, error) ||
        !field_string(body, "context_id", &cell.context_id, error) ||
        !field_string(body, "language", &cell.language, error) ||
        !field_string_map(body, "env_vars", ENV_COUNT_MAX, &cell.env, error))
        return false;
    if (!cell.code)
        return fail(error, ERR_INVALID, "code is missing");
    if (!authorize(call, "command.start", cell.env, error) ||
        !interpreter_execute(user_of(call), &cell, error))
        return report_failure(&reply, error);
    return send_refusals(&reply, error) &&
           send_event(&reply, json_pack("{ss}", "type", "end_of_execution"), error) &&
           http_exchange_end(call->exchange, error);
}

static bool create_context(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {"language", "cwd", NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error), *context = NULL;
    const char *language = NULL, *cwd = NULL;

    return body && field_string(body, "language", &language, error) &&
           field_string(body, "cwd", &cwd, error) &&
           authorize(call, "context.create", NULL, error) &&
           (context = interpreter_create_context(user_of(call), language, cwd, error)) &&
           e2b_respond(call, 200, context, error);
}

static bool list_contexts(const E2bCall *call, GError **error)
{
    json_auto_t *contexts = NULL;

    return authorize(call, "context.list", NULL, error) &&
           (contexts = interpreter_list_contexts(user_of(call), error)) &&
           e2b_respond(call, 200, contexts, error);
}

static bool restart_context(const E2bCall *call, GError **error)
{
    return authorize(call, "context.restart", NULL, error) &&
           interpreter_restart_context(user_of(call), call->ids[0], error) &&
           e2b_respond(call, 204, NULL, error);
}

static bool remove_context(const E2bCall *call, GError **error)
{
    return authorize(call, "context.remove", NULL, error) &&
           interpreter_remove_context(user_of(call), call->ids[0], error) &&
           e2b_respond(call, 204, NULL, error);
}

/* Clients send the access token only with code. */
const E2bRoute INTERPRETER_ROUTES[] = {
    {"POST", "execute", execute, E2B_AUTH_ACCESS_TOKEN},
    {"POST", "contexts", create_context, E2B_AUTH_TRAFFIC_TOKEN},
    {"GET", "contexts", list_contexts, E2B_AUTH_TRAFFIC_TOKEN},
    {"POST", "contexts/*/restart", restart_context, E2B_AUTH_TRAFFIC_TOKEN},
    {"DELETE", "contexts/*", remove_context, E2B_AUTH_TRAFFIC_TOKEN},
    {0},
};
