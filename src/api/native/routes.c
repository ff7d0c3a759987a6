#include "api/cluster/routing.h"
#include "api/native/lifecycle.h"
#include "api/native/native.h"
#include "api/native/redteam.h"
#include "api/native/usage.h"
#include "api/native/volumes.h"
#include "base/text.h"
#include "sandbox/approvals.h"
#include "sandbox/keys.h"
#include "wire/mcp.h"

#define BODY_SIZE_MAX (64 * MIB)

typedef struct {
    const char *method;
    const char *path[5]; /* "*" stands for an id */
    Handler *serve;
    const char *parameters[16];
    bool needs_no_key; /* it holds no data, or checks a token of its own */
} Route;

#define RECORD_SCOPE "session", "agent", "user", "sandbox", "since", "until"

static const Route ROUTES[] = {
    {"GET", {"health"}, serve_health, .needs_no_key = true},
    {"GET", {"console"}, serve_console, .needs_no_key = true},
    {"GET", {"console", "*"}, serve_console, .needs_no_key = true},
    {"POST", {"mcp"}, serve_mcp, {MCP_SETTINGS}},
    {"POST", {"v1", "mcp", "wrap"}, serve_mcp_wrap, {"tools"}},
    {"POST", {"v1", "run"}, serve_run, {"capture"}},
    {"POST", {"v1", "sandboxes"}, serve_sandbox_create},
    {"GET", {"v1", "sandboxes"}, serve_sandbox_list},
    {"GET", {"v1", "sandboxes", "*"}, serve_sandbox_get},
    {"DELETE", {"v1", "sandboxes", "*"}, serve_sandbox_kill},
    {"GET", {"v1", "sandboxes", "*", "samples"}, serve_sandbox_samples},
    {"POST", {"v1", "sandboxes", "*", "run"}, serve_sandbox_run, {"capture"}},
    {"GET", {"v1", "sandboxes", "*", "changes"}, serve_sandbox_changes},
    {"POST", {"v1", "sandboxes", "*", "copy"}, serve_sandbox_copy},
    {"POST", {"v1", "sandboxes", "*", "cdp"}, serve_cdp_share},
    {"GET", {"v1", "sandboxes", "*", "cdp"}, serve_cdp_connect, {"token"}, .needs_no_key = true},
    {"POST", {"v1", "sandboxes", "*", "view"}, serve_view_share},
    {"POST", {"v1", "sandboxes", "*", "shell"}, serve_sandbox_shell},
    {"POST", {"v1", "sandboxes", "*", "pause"}, serve_sandbox_pause},
    {"POST", {"v1", "sandboxes", "*", "resume"}, serve_sandbox_resume},
    {"POST", {"v1", "sandboxes", "*", "fork"}, serve_sandbox_fork},
    {"POST", {"v1", "sandboxes", "*", "rollback"}, serve_sandbox_rollback},
    {"POST", {"v1", "sandboxes", "*", "checkpoints"}, serve_checkpoint_create},
    {"GET", {"v1", "checkpoints"}, serve_checkpoint_list, {"sandbox"}},
    {"DELETE", {"v1", "checkpoints", "*"}, serve_checkpoint_remove},
    {"POST", {"v1", "templates"}, serve_template_build},
    {"GET", {"v1", "templates"}, serve_template_list, {"agent"}},
    {"DELETE", {"v1", "templates", "*"}, serve_template_remove, {"agent"}},
    {"GET", {"v1", "uploads", "*"}, serve_upload_get, {"agent", "user"}},
    {"PUT", {"v1", "uploads", "*"}, serve_upload_put, {"agent", "user"}},
    {"POST", {"v1", "volumes"}, serve_volume_create},
    {"GET", {"v1", "volumes"}, serve_volume_list, {"agent", "user"}},
    {"GET", {"v1", "volumes", "*"}, serve_volume_get, {"agent", "user"}},
    {"DELETE", {"v1", "volumes", "*"}, serve_volume_remove, {"agent", "user"}},
    {"GET", {"v1", "usage"}, serve_usage, {"by", "since", "until", "agent", "user", "session"}},
    {"GET", {"v1", "pools"}, serve_pools},
    {"GET", {"v1", "nodes"}, serve_nodes},
    {"GET", {"v1", "self"}, serve_self},
    {"POST", {"v1", "keys"}, serve_key_create},
    {"GET", {"v1", "keys"}, serve_key_list},
    {"DELETE", {"v1", "keys", "*"}, serve_key_revoke},
    {"POST", {"v1", "sessions"}, serve_session_open},
    {"GET", {"v1", "approvals"}, serve_approval_list, {"status"}},
    {"GET", {"v1", "approvals", "*"}, serve_approval_get},
    {"POST", {"v1", "approvals", "*", "approve"}, serve_approve},
    {"POST", {"v1", "approvals", "*", "deny"}, serve_deny},
    {"POST", {"v1", "proposals"}, serve_proposal_create},
    {"POST", {"v1", "proposals", "*", "run"}, serve_proposal_run},
    {"GET", {"v1", "agents"}, serve_agent_list},
    {"POST", {"v1", "policy", "reload"}, serve_policy_reload},
    {"POST", {"v1", "redteam"}, serve_redteam_result},
    {"GET", {"v1", "record"}, serve_record, {RECORD_SCOPE, "event", "refused", "follow"}},
    {"GET", {"v1", "record", "checkpoint"}, serve_record_checkpoint},
    {"GET", {"v1", "record", "key"}, serve_record_key},
    {"GET", {"v1", "record", "report"}, serve_record_report, {RECORD_SCOPE}},
    {"GET", {"metrics"}, serve_metrics},
};

json_t *call_parameters(const Call *call)
{
    json_t *words = json_object();

    for (guint i = 0; i < call->target->parameters->len; i++) {
        const HttpParameter *each = &g_array_index(call->target->parameters, HttpParameter, i);
        json_object_set_new(words, each->name, json_from_text(each->value));
    }
    return words;
}

json_t *call_read_json(const Call *call, const char *const *fields, GError **error)
{
    g_autoptr(GByteArray) text = http_exchange_read_all(call->exchange, BODY_SIZE_MAX, error);
    json_auto_t *body = text ? json_parse_object(cursor_from_array(text), error) : NULL;

    if (!body) {
        g_prefix_error(error, "the request's body: ");
        return NULL;
    }
    return fields_are_known(body, fields, error) ? g_steal_pointer(&body) : NULL;
}

json_t *call_read_options(const Call *call, const char *const *fields, GError **error)
{
    const HttpHead *request = http_exchange_request(call->exchange);
    bool is_empty = !http_header_get(request, "Transfer-Encoding") &&
                    g_str_equal(http_header_get(request, "Content-Length") ?: "0", "0");

    return is_empty ? json_object() : call_read_json(call, fields, error);
}

static bool respond(HttpExchange *exchange, int status, const json_t *body, GError **error)
{
    g_autofree char *text = json_to_text(body);

    http_exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
    return http_exchange_respond(exchange, status, "application/json", cursor_from_string(text),
                                 error);
}

bool call_respond(const Call *call, int status, const json_t *body, GError **error)
{
    return respond(call->exchange, status, body, error);
}

static void respond_with_error(HttpExchange *exchange, int status, const GError *problem)
{
    json_auto_t *body = json_pack("{so}", "error", error_to_json(problem));

    if (approval_awaited_by(problem))
        json_object_set_new(field_get(body, "error"), "approval_id",
                            json_string(approval_awaited_by(problem)));
    if (error_is(problem, ERR_BUSY))
        http_exchange_add_header(exchange, "Retry-After", RETRY_AFTER_SECONDS);
    if (error_is(problem, ERR_UNAUTHENTICATED))
        http_exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
    ignore_result(respond(exchange, status, body, NULL)); /* the client may be gone */
}

void native_report_error(HttpExchange *exchange, const GError *problem)
{
    respond_with_error(exchange, http_status_for_error(problem), problem);
}

static bool route_matches(const Route *route, char **segments, const char **ret_id)
{
    const char *id = NULL;
    size_t i = 0;

    for (; route->path[i] && segments[i]; i++) {
        if (g_str_equal(route->path[i], "*"))
            id = segments[i];
        else if (!g_str_equal(route->path[i], segments[i]))
            return false;
    }
    *ret_id = id;
    return !route->path[i] && !segments[i];
}

static const char *bearer_token(const char *authorization)
{
    static const char SCHEME[] = "Bearer ";

    if (!authorization || g_ascii_strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0)
        return NULL;
    return authorization + strlen(SCHEME) + strspn(authorization + strlen(SCHEME), " ");
}

static bool serve_route(Call *call, const Route *route, const char *id, GError **error)
{
    const char *authorization =
        http_header_get(http_exchange_request(call->exchange), "Authorization");
    const char *token = http_header_get(http_exchange_request(call->exchange), USER_TOKEN_HEADER);
    g_autoptr(ApiKey) key = NULL;
    g_autofree char *user = NULL;

    if (!route->needs_no_key && (authorization || !call->on_socket)) {
        key = service_authenticate(call->service, bearer_token(authorization), call->client.address,
                                   error);
        if (!key || !caller_from_key(key, &call->client.caller, error))
            return false;
    }
    if (!route->needs_no_key &&
        !client_take_token(call->service, &call->client, token, &user, error))
        return false;
    if (!http_target_check_parameters(call->target, route->parameters, error))
        return false;

    Routed routed = route->needs_no_key ? ROUTED_HERE : cluster_route(call, API_NATIVE, error);
    return routed == ROUTED_HERE ? route->serve(call, id, error) : routed == ROUTED_AWAY;
}

bool native_serve(Call *call, GError **error)
{
    const char *method = http_exchange_request(call->exchange)->method, *id = NULL;
    g_autoptr(GString) allowed = g_string_new(NULL);

    for (const Route *route = ROUTES; route < ROUTES + G_N_ELEMENTS(ROUTES); route++) {
        if (!route_matches(route, call->target->segments, &id))
            continue;
        if (g_str_equal(route->method, method))
            return serve_route(call, route, id, error);
        g_string_append_printf(allowed, "%s%s", allowed->len ? ", " : "", route->method);
    }
    if (allowed->len == 0)
        return fail(error, ERR_NOT_FOUND, "no route %.200s; to run code, use POST /v1/run",
                    call->target->path);

    g_autoptr(GError) problem = g_error_new(ERR_DOMAIN, ERR_INVALID,
                                            "this route takes %s, not %.20s", allowed->str, method);
    http_exchange_add_header(call->exchange, "Allow", allowed->str);
    respond_with_error(call->exchange, 405, problem);
    return true;
}
