#include "api/e2b/e2b.h"
#include "sandbox/registry.h"

#define BODY_SIZE_MAX (16 * MIB)

json_t *e2b_read_json(const E2bCall *call, const char *const *fields, GError **error)
{
    g_autoptr(GByteArray) text = http_exchange_read_all(call->exchange, BODY_SIZE_MAX, error);
    json_auto_t *body = NULL;

    if (text)
        body = text->len ? json_parse_object(cursor_from_array(text), error) : json_object();
    if (!body) {
        g_prefix_error(error, "the request's body: ");
        return NULL;
    }
    return fields_are_known(body, fields, error) ? g_steal_pointer(&body) : NULL;
}

static bool respond(HttpExchange *exchange, int status, const json_t *body, GError **error)
{
    g_autofree char *text = body ? json_to_text(body) : NULL;

    return http_exchange_respond(exchange, status, body ? "application/json" : NULL,
                                 cursor_from_string(text ?: ""), error);
}

bool e2b_respond(const E2bCall *call, int status, const json_t *body, GError **error)
{
    return respond(call->exchange, status, body, error);
}

void e2b_respond_error(HttpExchange *exchange, int status, const char *message)
{
    json_auto_t *body = json_pack("{si so}", "code", status, "message", json_from_text(message));

    if (status == 429)
        http_exchange_add_header(exchange, "Retry-After", RETRY_AFTER_SECONDS);
    ignore_result(respond(exchange, status, body, NULL)); /* the client may be gone */
}

void e2b_report_error(HttpExchange *exchange, const GError *problem)
{
    /* Clients take 503 for "busy", and try again. What this host lacks, it will still lack. */
    int status = error_is(problem, ERR_UNAVAILABLE) ? 501 : http_status_for_error(problem);

    e2b_respond_error(exchange, status, problem->message);
}

void e2b_report_gone(HttpExchange *exchange, const char *id)
{
    /* Clients search for these words. */
    json_auto_t *body = json_pack("{si ss so}", "code", 502, "message", "The sandbox was not found",
                                  "sandboxId", json_from_text(id));

    ignore_result(respond(exchange, 502, body, NULL)); /* the client may be gone */
}

Sandbox *e2b_find_sandbox(const E2bCall *call, Action action, const char *operation, GError **error)
{
    g_auto(Permit) permit = {0};

    return sandbox_find(call->service, &call->client, call->ids[0], (Ask){.action = action},
                        operation, &permit, error);
}
