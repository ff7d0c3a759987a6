#include "sandbox/approvals.h"

#include "base/random.h"
#include "base/text.h"
#include "store/approvals.h"

#define HOW_TO_APPROVE "a person can allow it with: fumehood approve "

static const char *const STATUSES[] = {"pending", "approved", "denied", "used", "expired", NULL};

/* Held from reading a status to changing it, so that answers on one machine do not race. */
static pthread_mutex_t deciding = PTHREAD_MUTEX_INITIALIZER;

static bool has(const json_t *approval, const char *name, const char *value)
{
    return value && g_strcmp0(field_text(approval, name), value) == 0;
}

/* "uid:0@NODE" is the same party as "uid:0": where its request is served is chance. */
char *approval_party(const Actor *actor)
{
    return actor->key_id ? g_strconcat("key:", actor->key_id, NULL)
                         : g_strndup(actor->client, strcspn(actor->client ?: "", "@"));
}

char *approval_digest(const json_t *subject)
{
    g_autofree char *text = json_dumps(subject, JSON_COMPACT | JSON_SORT_KEYS);

    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

bool approval_request(Service *service, const Actor *actor, const char *id, const char *kind,
                      const char *sha256, const char *summary, const json_t *content,
                      GError **error)
{
    g_autofree char *party = approval_party(actor);
    NewApproval approval = {
        id,    kind,    actor->agent, actor->user, actor->user_source, actor->session,
        party, summary, sha256,       content};
    json_auto_t *details = json_pack("{ss ss ss ss}", "approval_id", id, "kind", kind, "summary",
                                     summary, "sha256", sha256);

    return record_request(service->record, actor,
                          g_str_equal(kind, KIND_PROPOSAL) ? "proposal.create" : "approval.request",
                          details, NULL, error) &&
           store_approval_add(service->store, &approval, error);
}

/* Recorded first. If another node has come between, the record then says that it did not count. */
static bool move(Service *service, const Actor *actor, const char *operation, json_t *details,
                 const json_t *approval, const char *to, const char *by, GError **error)
{
    g_autoptr(GError) refusal = NULL;

    return record_request(service->record, actor, operation, details, NULL, error) &&
           (store_approval_move(service->store, field_text(approval, "id"),
                                field_text(approval, "status"), to, by, &refusal) ||
            service_refuse(service, actor, operation, details, refusal, error));
}

static bool is_recent(const json_t *approval)
{
    g_autofree char *now = units_format_time(wall_ms());

    return strcmp(now, field_text(approval, "expires_at")) < 0;
}

/* The last, unless one is approved: two nodes may each have asked. */
static const json_t *find_decisive(const json_t *earlier)
{
    for (size_t i = 0; i < json_array_size(earlier); i++)
        if (has(json_array_get(earlier, i), "status", "approved"))
            return json_array_get(earlier, i);
    return json_array_get(earlier, json_array_size(earlier) - 1);
}

bool approval_spend(Service *service, const Actor *actor, const json_t *subject,
                    const char *summary, const json_t *content, GError **error)
{
    g_autofree char *sha256 = approval_digest(subject), *new_id = random_id();
    json_auto_t *earlier = store_approval_list(service->store, NULL, sha256, error);
    const json_t *last = find_decisive(earlier);
    const char *id = has(last, "status", "pending") ? field_text(last, "id") : new_id;

    if (!earlier)
        return false;
    if (has(last, "status", "approved")) {
        json_auto_t *details = json_pack("{ss ss}", "approval_id", field_text(last, "id"),
                                         "approved_by", field_text(last, "decided_by"));

        return move(service, actor, "approval.use", details, last, "used", NULL, error);
    }
    /* Asking again must not wear a person down. */
    if (has(last, "status", "denied") && is_recent(last))
        return fail(error, ERR_DENIED, "the request to allow it, %s, was denied",
                    field_text(last, "id"));
    return (id != new_id || approval_request(service, actor, id, KIND_RULE_OF_TWO, sha256, summary,
                                             content, error)) &&
           fail(error, ERR_DENIED, HOW_TO_APPROVE "%s", id);
}

const char *approval_awaited_by(const GError *error)
{
    const char *found = g_strrstr(error->message, HOW_TO_APPROVE);

    return found && error_is(error, ERR_DENIED) && id_is_valid(found + strlen(HOW_TO_APPROVE))
               ? found + strlen(HOW_TO_APPROVE)
               : NULL;
}

static Ask ask_about(const json_t *approval, Action action)
{
    return (Ask){action, .owner_agent = field_text(approval, "agent"),
                 .owner_user = field_text(approval, "user")};
}

json_t *approvals_list(Service *service, const Client *client, const char *status, GError **error)
{
    if (status && !g_strv_contains(STATUSES, status)) {
        g_autofree char *suggestion = text_suggest(status, STATUSES);
        return fail_null(error, ERR_INVALID, "unknown status \"%.100s\"%s", status, suggestion);
    }

    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){ACTION_SEE_APPROVALS}, NULL,
                                            "approval.list", NULL, error);
    json_auto_t *all = grant ? store_approval_list(service->store, status, NULL, error) : NULL;
    json_t *visible = all ? json_array() : NULL, *approval = NULL;
    size_t index = 0;

    json_array_foreach(all, index, approval) {
        Ask ask = ask_about(approval, ACTION_SEE_APPROVALS);
        g_autoptr(Grant) sight =
            policy_decide(service->config, &service->host, &client->caller, &ask, NULL);

        if (sight)
            json_array_append(visible, approval);
    }
    return visible;
}

json_t *approval_find(Service *service, const Client *client, const char *id, Action action,
                      const char *operation, GError **error)
{
    g_autoptr(GError) problem = NULL;
    json_auto_t *approval = store_approval_get(service->store, id, &problem);

    if (approval) {
        Ask ask = ask_about(approval, action);
        json_auto_t *details = json_pack("{ss}", "approval_id", id);
        g_autoptr(Grant) grant = service_decide(
            service, client, &ask, &(Actor){.session = field_text(approval, "session")}, operation,
            details, &problem);

        if (grant)
            return g_steal_pointer(&approval);
    }
    /* Another's must look the same as none. */
    if (error_is(problem, ERR_NOT_FOUND))
        return fail_null(error, ERR_NOT_FOUND,
                         "there is no request or proposal %.60s; see: fumehood approve --all", id);
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}

static bool check_answer(const json_t *approval, const Actor *actor, const char *party,
                         bool approve, GError **error)
{
    if (approve && (has(approval, "requested_by", party) || has(approval, "user", actor->user)))
        return fail(error, ERR_DENIED,
                    "nobody approves their own request; ask another person with an approver's key");
    /* An approval can be taken back until it is used. */
    return has(approval, "status", "pending") ||
           (!approve && has(approval, "status", "approved")) ||
           fail(error, ERR_CONFLICT, "%s is %s already", field_text(approval, "id"),
                field_text(approval, "status"));
}

json_t *approval_decide(Service *service, const Client *client, const char *id, bool approve,
                        GError **error)
{
    const char *operation = approve ? "approval.approve" : "approval.deny";
    HOLD(&deciding);
    json_auto_t *approval = approval_find(service, client, id, ACTION_APPROVE, operation, error);
    g_autoptr(GError) refusal = NULL;

    if (!approval)
        return NULL;

    Actor actor = service_actor(service, client, &(Ask){0}, NULL);
    g_autofree char *party = approval_party(&actor);
    json_auto_t *details = json_pack(
        "{ss ss ss ss ss ss?}", "approval_id", id, "kind", field_text(approval, "kind"), "summary",
        field_text(approval, "summary"), "sha256", field_text(approval, "sha256"), "for_agent",
        field_text(approval, "agent"), "for_user", field_text(approval, "user"));

    actor.session = field_text(approval, "session");
    if (!check_answer(approval, &actor, party, approve, &refusal)) {
        service_refuse(service, &actor, operation, details, refusal, error);
        return NULL;
    }
    return move(service, &actor, operation, details, approval, approve ? "approved" : "denied",
                party, error)
               ? store_approval_get(service->store, id, error)
               : NULL;
}
