/* The requests of an inspected connection, and the credentials that go with them. */
#include "egress/passage.h"
#include "http/head.h"

#define RENEWAL_MS (2 * MINUTE_MS)
#define PACE_MS 5
#define STATUS_MAX 999

static const char *const KIND_NAMES[] = {
    [INJECT_HEADER] = "header", [INJECT_BASIC] = "basic", [INJECT_SIGV4] = "sigv4"};

typedef struct {
    const char *method, *path;
    bool tls;
    /* A header asks the server to take another method or path, so only what holds for every
     * request holds for this one. */
    bool overridden;
} Request;

void bindings_add(Egress *egress, const char *name, const char *fixed_value,
                  const Injection *injection)
{
    Binding binding = {g_strdup(name), g_strdup(fixed_value), *injection};

    g_ptr_array_add(egress->bindings, g_memdup2(&binding, sizeof binding));
}

void binding_free(void *pointer)
{
    Binding *binding = pointer;

    g_free(binding->name);
    g_free(binding->fixed_value);
    g_free(binding);
}

static bool read_request(const Passage *passage, json_t *question, Request *request, GError **error)
{
    request->tls = json_is_true(field_get(question, "tls"));
    request->overridden = !json_is_false(field_get(question, "override"));
    if (!question_text(question, "method", GATE_METHOD_SIZE_MAX, &request->method, error) ||
        !question_text(question, "path", GATE_PATH_SIZE_MAX, &request->path, error))
        return false;
    return (passage->inspect && !passage->request.method && request->path[0] == '/' &&
            http_is_token(cursor_from_string(request->method))) ||
           fail(error, ERR_PROTOCOL, "a request is malformed, or out of turn");
}

static bool is_for(const Injection *injection, const Passage *passage, const Request *request)
{
    const RequestScope *scope = &injection->scope;

    return request->tls && injection->port == passage->destination.port &&
           (request->overridden ? !scope->methods && !scope->paths
                                : request_scope_admits(scope, request->method, request->path)) &&
           g_ascii_strcasecmp(request->method, "TRACE") != 0;
}

static bool is_filled(const json_t *credentials, const char *header)
{
    json_t *credential = NULL;
    size_t index = 0;

    json_array_foreach(credentials, index, credential)
        if (json_is_true(field_get(credential, "inject")) &&
            g_ascii_strcasecmp(json_string_value(field_get(credential, "header")), header) == 0)
            return true;
    return false;
}

static json_t *describe(const Passage *passage, const Binding *binding, bool inject, GError **error)
{
    const Injection *how = &binding->injection;
    Wait wait = wait_or_hangup(wait_for(RENEWAL_MS), passage->egress->questions_fd);
    g_autoptr(Credential) credential =
        binding->fixed_value ? credential_new(binding->fixed_value, NULL, NULL, error)
                             : leases_get(passage->egress->leases, binding->name, wait, error);

    if (!credential)
        return NULL;
    /* A package index's default: see presets.c. */
    const char *user = how->basic_user ?: strchr(credential->value, ':') ? NULL : "__token__";
    return json_pack("{sb sb sb ss ss ss ss* ss* ss* ss* ss* ss* ss*}", "inject", inject,
                     "requested", how->requested, "plain", how->plain, "kind",
                     KIND_NAMES[how->kind], "header", how->header, "value", credential->value,
                     "prefix", how->prefix, "suffix", how->suffix, "user", user, "access_key_id",
                     credential->access_key_id, "session_token", credential->session_token,
                     "region", field_text(how->sigv4, "region"), "service",
                     field_text(how->sigv4, "service"))
               ?: fail_null(error, ERR_FAILED, "the secret %s is not UTF-8", binding->name);
}

/* All that are bound to the host, as any of its replies may hold one. For each header, the first
 * that is meant for this request is to be put in; `used` gets their names. */
static bool gather(const Passage *passage, const Request *request, json_t *credentials,
                   GString *used, GError **error)
{
    const GPtrArray *bindings = passage->egress->bindings;

    for (guint i = 0; i < bindings->len; i++) {
        const Binding *binding = bindings->pdata[i];
        const Injection *injection = &binding->injection;

        if (!host_pattern_matches(&injection->host, &passage->destination.host))
            continue;
        bool inject =
            is_for(injection, passage, request) && !is_filled(credentials, injection->header);
        if (json_array_append_new(credentials, describe(passage, binding, inject, error)) < 0)
            return false;
        if (inject)
            g_string_append_printf(used, "%s%s", used->len > 0 ? "," : "", binding->name);
    }
    return true;
}

/* Each request is two events, so a guest that loops is slowed to what the record should take. */
static void keep_pace(Egress *egress)
{
    for (bool may_go = false; !may_go && !fd_has_hung_up(egress->questions_fd);) {
        pthread_mutex_lock(&egress->mutex);
        may_go = bucket_take(&egress->requests, now_ms());
        pthread_mutex_unlock(&egress->mutex);
        if (!may_go)
            g_usleep(PACE_MS * 1000);
    }
}

static bool decide(const Passage *passage, const Request *request, RecordedTraffic *traffic,
                   GError **error)
{
    const Egress *egress = passage->egress;
    g_auto(Verdict) verdict =
        egress_decide_request(egress->rules, &passage->destination, request->method, request->path);
    RecordedTraffic refusal = *traffic;

    refusal.rule = traffic->rule = verdict.rule;
    refusal.reason = verdict.reason;
    if (!verdict.allowed)
        return ledger_refuse(egress->ledger, &refusal, verdict.hint, error);
    if (!request->overridden)
        return true;

    g_auto(Verdict) for_any = egress_decide_request(egress->rules, &passage->destination, "", "");
    refusal.reason = "a header such as X-HTTP-Method-Override could get round the rule";
    return for_any.allowed || ledger_refuse(egress->ledger, &refusal, NULL, error);
}

bool passage_judge_request(Passage *passage, json_t *question, json_t *answer, GError **error)
{
    Ledger *ledger = passage->egress->ledger;
    RecordedTraffic traffic = passage_event(passage);
    json_auto_t *credentials = json_array();
    g_autoptr(GString) used = g_string_new(NULL);
    g_autoptr(GError) problem = NULL;
    Request request = {0};

    if (!read_request(passage, question, &request, error))
        return false;
    if (passage->failure)
        return fail(error, (ErrorCode)passage->failure->code, "%s", passage->failure->message);
    traffic.protocol = "http";
    traffic.method = request.method;
    traffic.path = request.path;
    if (!decide(passage, &request, &traffic, error))
        return false;

    keep_pace(passage->egress);
    if (!gather(passage, &request, credentials, used, &problem)) {
        traffic.reason = problem->message;
        ledger_refuse(ledger, &traffic, NULL, error);
        (*error)->code = ERR_FAILED; /* our fault, not the request's */
        return false;
    }
    traffic.allowed = true;
    traffic.secret = used->len > 0 ? used->str : NULL;
    if (!ledger_write(ledger, &traffic, error))
        return false;

    passage->request = (RecordedTraffic){
        .method = g_strdup(request.method), .path = g_strdup(request.path), .rule = traffic.rule};
    json_object_set(answer, "credentials", credentials);
    return true;
}

void passage_end_request(Passage *passage, const char *failure)
{
    RecordedTraffic traffic = passage->request, connection = passage_event(passage);
    g_autofree char *method = (char *)traffic.method;
    g_autofree char *path = (char *)traffic.path;

    passage->request = (RecordedTraffic){0};
    if (!method)
        return;
    traffic.protocol = "http";
    traffic.host = connection.host;
    traffic.port = connection.port;
    traffic.address = connection.address;
    traffic.step = connection.step;
    traffic.allowed = traffic.closing = true;
    traffic.reason = failure;
    ignore_result(ledger_write(passage->egress->ledger, &traffic, NULL)); /* which acts on it */
}

bool passage_note_reply(Passage *passage, json_t *question, GError **error)
{
    int64_t status = 0, bytes_out = 0, bytes_in = 0;
    const char *failure = NULL;

    if (!passage->request.method)
        return fail(error, ERR_PROTOCOL, "a reply follows no request");
    if (!question_number(question, "status", STATUS_MAX, &status, error) ||
        !question_number(question, "bytes_out", INT64_MAX, &bytes_out, error) ||
        !question_number(question, "bytes_in", INT64_MAX, &bytes_in, error) ||
        (field_get(question, "failure") &&
         !question_text(question, "failure", 3 * GATE_REASON_SIZE_MAX, &failure, error)))
        return false;

    passage->request.status = (int)status;
    passage->request.bytes_out = (uint64_t)bytes_out;
    passage->request.bytes_in = (uint64_t)bytes_in;
    passage_end_request(passage, failure);
    return true;
}
