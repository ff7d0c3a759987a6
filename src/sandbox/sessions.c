#include "sandbox/sessions.h"

#include "base/random.h"
#include "sandbox/approvals.h"
#include "store/shared.h"

#define PRUNE_EVERY_MS HOUR_MS
#define HOLDINGS_MAX 20000 /* beyond it things are forgotten, and so need approval again */
#define NAMED_IN_SUMMARY_MAX 5
/* A build runs in many sandboxes under a session of its own making, so all builds share one. The
 * newline is in no name that a caller can give. */
#define BUILDS_SESSION "\nbuilds"

/* Held from reading a session to writing it, so that two requests cannot each take "the second".
 * In a cluster the write fails instead, and the loser decides again. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t prune_at;

json_t *session_open(Service *service, const Client *client, Ask ask, GError **error)
{
    ask.action = ACTION_OPEN_SESSION;
    g_autoptr(Grant) grant =
        service_decide(service, client, &ask, NULL, "session.open", NULL, error);
    if (!grant)
        return NULL;

    g_autofree char *id = random_id();
    SessionName name = {grant->agent, grant->user, id};
    Actor actor = service_actor(service, client, &ask, grant);
    json_auto_t *session = store_session_get(service->store, name, error);

    actor.session = id;
    if (!session || json_object_set_new(session, "issued", json_true()) < 0 ||
        !record_request(service->record, &actor, "session.open", NULL, NULL, error) ||
        !store_session_put(service->store, name, session, true, error))
        return NULL;
    return json_pack("{ss ss ss?}", "session", id, "agent", grant->agent, "user", grant->user);
}

static Labels labels_in(const json_t *object, const char *name)
{
    return (Labels)json_integer_value(json_object_get(object, name));
}

/* Those of `holdings` that the session lacks, and the labels that it would have with them. */
static json_t *find_news(const json_t *session, json_t *holdings, Labels *ret_labels)
{
    json_t *news = json_object(), *labels = NULL;
    const char *thing = NULL;

    *ret_labels = labels_in(session, "labels");
    json_object_foreach(holdings, thing, labels) {
        *ret_labels |= labels_in(holdings, thing);
        if (labels_in(holdings, thing) & ~labels_in(field_get(session, "holdings"), thing))
            json_object_set(news, thing, labels);
    }
    return news;
}

static json_t *describe_holdings(json_t *holdings)
{
    json_t *described = json_object(), *labels = NULL;
    const char *thing = NULL;

    json_object_foreach(holdings, thing, labels)
        json_object_set_new(described, thing, labels_to_json(labels_in(holdings, thing)));
    return described;
}

static char *list_things(json_t *holdings)
{
    GString *list = g_string_new(NULL);
    const char *thing = NULL;
    json_t *labels = NULL;
    size_t count = 0;

    json_object_foreach(holdings, thing, labels)
        if (count++ < NAMED_IN_SUMMARY_MAX)
            g_string_append_printf(list, "%s%.300s", list->len ? "; " : "", thing);
    if (count > NAMED_IN_SUMMARY_MAX)
        g_string_append_printf(list, "; and %zu more", count - NAMED_IN_SUMMARY_MAX);
    return g_string_free(list, false);
}

static bool seek_approval(Service *service, const Actor *actor, SessionName name,
                          const json_t *session, json_t *news, GError **error)
{
    json_auto_t *subject = json_pack("[ss?sO]", name.agent, name.user, name.id, news);
    json_auto_t *content =
        json_pack("{so so}", "holds", describe_holdings(field_get(session, "holdings")), "asks_for",
                  describe_holdings(news));
    g_autofree char *summary = list_things(news);

    return approval_spend(service, actor, subject, summary, content, error) ||
           (error_is(*error, ERR_DENIED) &&
            fail_prefix(error,
                        "the Rule of Two: with [%s] this session would have untrusted input, "
                        "sensitive access and a way to write; ",
                        summary));
}

static void add_news(json_t *session, json_t *news, Labels total)
{
    json_t *held = field_get(session, "holdings"), *labels = NULL;
    const char *thing = NULL;

    json_object_set_new(session, "labels", json_integer(total));
    json_object_foreach(news, thing, labels)
        if (json_object_size(held) < HOLDINGS_MAX)
            json_object_set_new(held, thing,
                                json_integer(labels_in(held, thing) | labels_in(news, thing)));
}

static bool prune(Store *store, GError **error)
{
    if (now_ms() < prune_at)
        return true;
    prune_at = now_ms() + PRUNE_EVERY_MS;
    return store_sessions_prune(store, wall_ms() - SESSION_IDLE_MS, error);
}

/* A sandbox's own labels are in the event of its start; this is for what they add up to. */
static bool record_growth(Service *service, const Actor *actor, const Grant *grant, json_t *news,
                          Labels total, GError **error)
{
    json_auto_t *details =
        json_pack("{so so sb ss}", "labels", labels_to_json(total), "added",
                  describe_holdings(news), "all_three", total == LABELS_ALL, "rule_of_two",
                  grant->enforces_rule_of_two ? "enforce" : "record");

    return record_request(service->record, actor, "session.labels", details, NULL, error);
}

bool session_note_one_off(Service *service, const Actor *actor, const Grant *grant, GError **error)
{
    return grant->labels != LABELS_ALL ||
           record_growth(service, actor, grant, grant->holdings, LABELS_ALL, error);
}

typedef struct {
    const Actor *actor;
    const Grant *grant;
    json_t *holdings;
    bool is_approved; /* by an earlier try, whose news include those of every later one */
} Taking;

static bool try_taking(Service *service, Taking *taking, GError **error)
{
    const Actor *actor = taking->actor;
    const Grant *grant = taking->grant;
    bool enforced = grant->enforces_rule_of_two && !grant->approved;
    SessionName name = {actor->agent, actor->user,
                        enforced && grant->building ? BUILDS_SESSION : actor->session};
    json_auto_t *session = store_session_get(service->store, name, error);

    if (!session)
        return false;
    if (enforced && !grant->building && !json_is_true(field_get(session, "issued")))
        return fail(error, ERR_DENIED,
                    "%s.rule_of_two needs a session that this server issued for this agent and "
                    "user; get one with: fumehood session create",
                    json_string_value(json_array_get(grant->entries, 0)));

    Labels before = labels_in(session, "labels"), total = 0;
    json_auto_t *news = find_news(session, taking->holdings, &total);
    bool has_news = json_object_size(news) > 0;
    bool needs_approval = enforced && has_news && total == LABELS_ALL;

    if (needs_approval && !taking->is_approved &&
        !(taking->is_approved = seek_approval(service, actor, name, session, news, error)))
        return false;
    if ((needs_approval || (total != before && (before || total == LABELS_ALL))) &&
        !record_growth(service, actor, grant, news, total, error))
        return false;
    /* Such a session is the same as none, and every isolate call would leave a row. */
    if (total == 0 && !json_is_true(field_get(session, "issued")))
        return true;
    if (enforced || total != before)
        add_news(session, news, total);
    return store_session_put(service->store, name, session, has_news, error);
}

bool session_take(Service *service, const Actor *actor, const Grant *grant, json_t *holdings,
                  GError **error)
{
    Taking taking = {actor, grant, holdings};

    if (!service->facts) {
        HOLD(&mutex);
        return prune(service->store, error) && try_taking(service, &taking, error);
    }

    g_autoptr(GError) problem = NULL;
    for (int tries = 0; !try_taking(service, &taking, &problem);)
        if (!fact_race_goes_on(&tries, &problem))
            return fail(error, problem->code, "%s", problem->message);
    return true;
}
