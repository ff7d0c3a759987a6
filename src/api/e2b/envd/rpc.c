/* The Connect protocol, as far as E2B's clients use it. */
#include "api/e2b/envd/envd.h"
#include "base/text.h"

#define UNARY_TYPE "application/json"
#define STREAM_TYPE "application/connect+json"
#define MESSAGE_SIZE_MAX (16 * MIB)
#define KEEPALIVE_DEFAULT_SECONDS 90
#define HEADER_NUMBER_MAX INT64_C(9999999999)

typedef struct {
    const char *code;
    int status;
} RpcError;

/* A full disk is not "resource_exhausted", which clients report as a rate limit. */
static const RpcError RPC_ERRORS[ERR_CODE_COUNT] = {
    [ERR_INVALID] = {"invalid_argument", 400},   [ERR_PROTOCOL] = {"invalid_argument", 400},
    [ERR_TOO_LARGE] = {"invalid_argument", 400}, [ERR_UNAUTHENTICATED] = {"unauthenticated", 401},
    [ERR_DENIED] = {"permission_denied", 403},   [ERR_NOT_FOUND] = {"not_found", 404},
    [ERR_CONFLICT] = {"already_exists", 409},    [ERR_BUSY] = {"resource_exhausted", 429},
    [ERR_UNAVAILABLE] = {"unavailable", 503},    [ERR_TIMEOUT] = {"deadline_exceeded", 504},
};

static RpcError rpc_error_for(const GError *problem)
{
    for (ErrorCode code = 0; code < ERR_CODE_COUNT; code++)
        if (error_is(problem, code) && RPC_ERRORS[code].code)
            return RPC_ERRORS[code];
    return (RpcError){"internal", 500};
}

bool read_request_body(void *exchange, Cursor *ret_bytes, GError **error)
{
    return http_exchange_read(exchange, ret_bytes, error);
}

bool sandbox_is_the_cause(Sandbox *sandbox, const GError *problem)
{
    bool lost_contact = error_is(problem, ERR_CLOSED) || error_is(problem, ERR_CANCELLED);

    return (lost_contact || sandbox_has_ended(sandbox)) &&
           sandbox_await_end(sandbox, wait_for(DEATH_NOTICE_MS));
}

static bool send_envelope(Rpc *rpc, uint8_t flag, const json_t *message, GError **error)
{
    HttpExchange *exchange = rpc->call->exchange;
    g_autoptr(GByteArray) envelope = envelope_make(flag, message);

    return (!http_exchange_can_respond(exchange) ||
            http_exchange_begin(exchange, 200, STREAM_TYPE, error)) &&
           http_exchange_write(exchange, cursor_from_array(envelope), error);
}

bool rpc_send(Rpc *rpc, json_t *message, GError **error)
{
    json_auto_t *owned = message;

    return rpc->is_stream ? send_envelope(rpc, ENVELOPE_MESSAGE, owned, error)
                          : e2b_respond(rpc->call, 200, owned, error);
}

bool rpc_receive(Rpc *rpc, json_t **ret_message, GError **error)
{
    return envelope_read(&rpc->input, MESSAGE_SIZE_MAX, ret_message, error);
}

Wait rpc_wait(const Rpc *rpc)
{
    return wait_or_hangup((Wait){MIN(rpc->deadline, now_ms() + rpc->keepalive_ms)},
                          rpc->call->client.hangup_fd);
}

bool rpc_keepalive_is_due(const Rpc *rpc, GError **error)
{
    if (!error_is(*error, ERR_TIMEOUT) || now_ms() >= rpc->deadline)
        return false;
    g_clear_error(error);
    return true;
}

static const char *header(const Rpc *rpc, const char *name)
{
    return http_header_get(http_exchange_request(rpc->call->exchange), name);
}

static bool read_number(const Rpc *rpc, const char *name, gint64 *value, GError **error)
{
    return !header(rpc, name) ||
           g_ascii_string_to_signed(header(rpc, name), 10, 0, HEADER_NUMBER_MAX, value, NULL) ||
           fail(error, ERR_INVALID, "%s must be a whole number of at most 10 digits", name);
}

static bool read_times(Rpc *rpc, GError **error)
{
    gint64 timeout_ms = 0, keepalive_seconds = 0;

    if (!read_number(rpc, "Connect-Timeout-Ms", &timeout_ms, error) ||
        !read_number(rpc, "Keepalive-Ping-Interval", &keepalive_seconds, error))
        return false;
    rpc->deadline = timeout_ms ? now_ms() + timeout_ms : NO_DEADLINE;
    rpc->keepalive_ms = (keepalive_seconds ?: KEEPALIVE_DEFAULT_SECONDS) * SECOND_MS;
    return true;
}

static bool read_user(const Rpc *rpc, char **ret_user, GError **error)
{
    Cursor value = cursor_from_string(header(rpc, "Authorization") ?: "");

    if (!cursor_take_literal(&value, "Basic "))
        return true; /* a proxy's affair */

    g_autoptr(GByteArray) pair = text_from_base64(value, NULL);
    Cursor rest = pair ? cursor_from_array(pair) : (Cursor){0};
    Cursor name = cursor_take_field(&rest, ":");
    if (!name.size || !text_is_utf8(name) || !(*ret_user = cursor_to_string(name)))
        return fail(error, ERR_UNAUTHENTICATED, "invalid username in the Authorization header");
    return true;
}

static bool read_request(Rpc *rpc, const RpcMethod *method, GError **error)
{
    Cursor type = cursor_from_string(header(rpc, "Content-Type") ?: "");
    const char *wanted = rpc->is_stream ? STREAM_TYPE : UNARY_TYPE;
    json_auto_t *extra = NULL;

    if (!cursor_equals_ignoring_case(http_trim(cursor_take_field(&type, ";")), wanted))
        return fail(error, ERR_INVALID, "%s takes %s only", method->name, wanted);
    if (!rpc->is_stream)
        return (rpc->request = e2b_read_json(rpc->call, method->fields, error)) != NULL;

    if (!rpc_receive(rpc, &rpc->request, error) ||
        (method->kind == RPC_SERVER_STREAM && !rpc_receive(rpc, &extra, error)))
        return false;
    if (!rpc->request || extra)
        return fail(error, ERR_INVALID, "%s takes one message", method->name);
    return fields_are_known(rpc->request, method->fields, error);
}

static bool end_stream(Rpc *rpc, json_t *failure, GError **error)
{
    json_auto_t *last = json_pack("{sO*}", "error", failure);

    return send_envelope(rpc, ENVELOPE_END, last, error) &&
           http_exchange_end(rpc->call->exchange, error);
}

static bool report(Rpc *rpc, const GError *problem, GError **error)
{
    const E2bCall *call = rpc->call;

    if (fd_has_hung_up(call->client.hangup_fd))
        return fail(error, ERR_CLOSED, "connection closed");

    bool is_gone = sandbox_is_the_cause(call->sandbox, problem);
    if (is_gone && http_exchange_can_respond(call->exchange)) {
        e2b_report_gone(call->exchange, call->sandbox->id);
        return true;
    }

    RpcError kind = is_gone ? RPC_ERRORS[ERR_UNAVAILABLE] : rpc_error_for(problem);
    /* The words that E2B's clients use when they find this out by themselves. */
    g_autofree char *message =
        is_gone ? g_strconcat("The sandbox was killed or reached its end of life: ",
                              call->sandbox->reason, NULL)
                : g_strdup(problem->message);
    json_auto_t *failure =
        json_pack("{ss so}", "code", kind.code, "message", json_from_text(message));
    return rpc->is_stream ? end_stream(rpc, failure, error)
                          : e2b_respond(call, kind.status, failure, error);
}

bool rpc_serve(const E2bCall *call, const RpcMethod *methods, GError **error)
{
    const RpcMethod *method = methods;
    g_autoptr(GError) problem = NULL;
    g_autofree char *user = NULL;

    while (method->name && !g_str_equal(method->name, call->ids[0]))
        method++;
    if (!method->name)
        return fail(error, ERR_NOT_FOUND, "no method %.200s; see docs/e2b.md", call->target->path);

    Rpc rpc = {call,
               {call->sandbox, &call->client, &call->actor},
               .input = {read_request_body, call->exchange},
               .is_stream = method->kind != RPC_UNARY};
    bool served = read_request(&rpc, method, &problem) && read_times(&rpc, &problem) &&
                  read_user(&rpc, &user, &problem);

    rpc.visit.user = user;
    served = served && method->serve(&rpc, &problem);
    json_decref(rpc.request);
    if (!served)
        return report(&rpc, problem, error);
    return !rpc.is_stream || end_stream(&rpc, NULL, error);
}
