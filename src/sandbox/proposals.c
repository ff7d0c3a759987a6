#include "sandbox/proposals.h"

#include "base/random.h"
#include "policy/describe.h"
#include "sandbox/approvals.h"
#include "sandbox/remote.h"
#include "store/approvals.h"

#define ORDER_SIZE_MAX (8 * MIB)
#define SUMMARY_SIZE_MAX 200

static char *summarize(const json_t *order)
{
    const json_t *command = field_get(order, "command");
    g_autofree char *text =
        command ? json_to_text(command) : g_strdup(field_text(order, "code") ?: "");
    g_autofree char *start = g_utf8_make_valid(text, (gssize)MIN(strlen(text), SUMMARY_SIZE_MAX));

    return g_strconcat(start, strlen(text) > SUMMARY_SIZE_MAX ? "..." : "", NULL);
}

static Template *load_template(const Service *service, const char *agent, const json_t *order,
                               GError **error)
{
    const char *name = field_text(order, "template") ?: "base";

    if (g_strcmp0(field_text(order, "tier"), BOUNDARY_NAMES[BOUNDARY_REMOTE]) == 0)
        return remote_template(service, name, error);
    return catalog_load(service->catalog, agent, name, error);
}

static json_t *describe_content(const json_t *order, const char *session, const Grant *grant,
                                const Template *template)
{
    g_autofree char *digest = grant_digest(grant);
    /* The digest is the image's alone, without the variables and the start command. */
    g_autofree char *whole = approval_digest(template->description);
    json_t *kept = json_deep_copy(order);

    json_object_set_new(kept, "session", json_string(session));
    return json_pack("{so so ss ss ss}", "request", kept, "rights", grant_describe(grant),
                     "rights_sha256", digest, "template_digest", template->digest,
                     "template_sha256", whole);
}

json_t *proposal_create(Service *service, const Client *client, const SandboxRequest *request,
                        const json_t *order, GError **error)
{
    g_autofree char *id = random_id(), *name = reference_name(request->ask.template ?: "base");
    const char *session = request->session ?: id;
    g_autoptr(GError) missing = NULL;
    Ask ask = request->ask;

    if (json_dumpb(order, NULL, 0, JSON_COMPACT) > ORDER_SIZE_MAX)
        return fail_null(error, ERR_TOO_LARGE, "a proposal, files included, is at most %zu MiB",
                         ORDER_SIZE_MAX / MIB);
    if (g_strcmp0(ask.tier, BOUNDARY_NAMES[BOUNDARY_ISOLATE]) == 0)
        return fail_null(error, ERR_INVALID,
                         "an isolate has no credentials, so needs no proposal; run it");
    if (!policy_name_check("session", session, error))
        return NULL;

    g_autoptr(Template) template = load_template(
        service, policy_agent_of(service->config, &client->caller, &ask), order, &missing);
    ask.action = ACTION_PROPOSE;
    ask.template = template ? template->name : name;
    ask.defaults = template ? template->limits : (Limits){0};
    g_autoptr(Grant) grant = service_decide(service, client, &ask, &(Actor){.session = session},
                                            "proposal.create", NULL, error);
    if (!grant)
        return NULL;
    if (!template)
        return fail_null(error, missing->code, "%s", missing->message);

    Actor actor = service_actor(service, client, &ask, grant);
    json_auto_t *content = describe_content(order, session, grant, template);
    g_autofree char *sha256 = approval_digest(content), *summary = summarize(order);
    actor.session = session;
    return approval_request(service, &actor, id, KIND_PROPOSAL, sha256, summary, content, error)
               ? store_approval_get(service->store, id, error)
               : NULL;
}

void execution_clear(Execution *execution)
{
    json_decref(execution->approval);
}

static bool check_ready(const Service *service, const json_t *approval, GError **error)
{
    const json_t *content = field_get(approval, "content");
    const char *id = field_text(approval, "id"), *status = field_text(approval, "status");
    g_autofree char *sha256 = approval_digest(content);

    if (!g_str_equal(field_text(approval, "kind"), KIND_PROPOSAL))
        return fail(error, ERR_INVALID, "%s is no proposal; repeat the request that it is for", id);
    if (!g_str_equal(status, "approved"))
        return fail(error, ERR_DENIED, "proposal %s is %s; only an approved one runs, once", id,
                    status);
    if (!g_str_equal(sha256, field_text(approval, "sha256")))
        return fail(error, ERR_DENIED, "proposal %s is not as it was approved", id);

    g_autoptr(Template) template =
        load_template(service, field_text(approval, "agent"), field_get(content, "request"), error);
    g_autofree char *whole = template ? approval_digest(template->description) : NULL;
    return whole &&
           (g_strcmp0(whole, field_text(content, "template_sha256")) == 0 ||
            fail(error, ERR_DENIED,
                 "the template has changed since proposal %s was made; propose it again", id));
}

bool proposal_take(Service *service, const Client *client, const char *id, Execution *execution,
                   GError **error)
{
    json_t *approval = execution->approval =
        approval_find(service, client, id, ACTION_EXECUTE, "proposal.run", error);
    const json_t *content = field_get(approval, "content");
    Caller *caller = &execution->client.caller;
    g_autoptr(GError) refusal = NULL;

    if (!approval)
        return false;
    execution->order = field_get(content, "request");
    execution->client = *client;
    caller->user = field_text(approval, "user");
    caller->user_source = field_text(approval, "user_source");
    caller->approved = field_text(content, "rights_sha256");
    json_auto_t *details =
        json_pack("{ss ss ss?}", "approval_id", id, "sha256", field_text(approval, "sha256"),
                  "approved_by", field_text(approval, "decided_by"));
    Ask ask = {.agent = field_text(approval, "agent")};
    Actor actor = service_actor(service, &execution->client, &ask, NULL);

    actor.session = field_text(approval, "session");
    if (!check_ready(service, approval, &refusal) ||
        !store_approval_move(service->store, id, "approved", "used", NULL, &refusal))
        return service_refuse(service, &actor, "proposal.run", details, refusal, error);
    /* An operator may run any agent's, but never as another agent than was approved. */
    json_object_set_new(execution->order, "agent", json_string(ask.agent));
    return record_request(service->record, &actor, "proposal.run", details, NULL, error);
}

void proposal_give_back(Service *service, const Execution *execution)
{
    /* If this fails it stays used, which is the safe side. */
    ignore_result(store_approval_move(service->store, field_text(execution->approval, "id"), "used",
                                      "approved", NULL, NULL));
}
