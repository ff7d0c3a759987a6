/* Whether this node may decide: it needs the cluster's policy and, for most things, Nomad. */
#include "sandbox/oversight.h"
#include "sandbox/shared.h"

#define POLICY "policy"

static struct {
    pthread_mutex_t mutex;
    char *policy, *policy_node; /* the cluster's digest, and who set it */
    int64_t policy_version;
    const Config *digested; /* the last one asked about, with its digest */
    char *digest;
} known = {PTHREAD_MUTEX_INITIALIZER};

/* With the lock held. Order counts, as it does for `groups`; comments and layout do not. */
static const char *digest_of(const Config *config)
{
    static const char *const SECTIONS[] = {"agents", "users", "groups", "secrets", "oidc"};

    if (known.digested == config)
        return known.digest;

    json_auto_t *policy = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(SECTIONS); i++)
        json_array_append_new(policy, json_deep_copy(field_get(config->document, SECTIONS[i]))
                                          ?: json_null());

    g_autofree char *text = json_to_text(policy);
    g_free(known.digest);
    known.digested = config;
    return known.digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

/* For a Config that may be freed, and its address then used again. */
static char *digest_once(const Config *config)
{
    HOLD(&known.mutex);
    char *digest = g_strdup(digest_of(config));

    known.digested = NULL;
    return digest;
}

bool shared_policy_is(const Config *config)
{
    g_autofree char *digest = digest_once(config);
    HOLD(&known.mutex);

    return g_strcmp0(digest, known.policy) == 0;
}

static json_t *describe_policy(const Service *service, const Config *config)
{
    g_autofree char *digest = digest_once(config);

    return json_pack("{ss ss}", "sha256", digest, "node", service->facts->node);
}

static bool fetch_policy(Service *service, GError **error)
{
    static pthread_mutex_t fetching = PTHREAD_MUTEX_INITIALIZER; /* or an older read could win */
    HOLD(&fetching);
    g_auto(Fact) fact = {0};

    if (!fact_read(service->facts, WATCHED POLICY, &fact, error))
        return false;

    HOLD(&known.mutex);
    g_free(known.policy);
    g_free(known.policy_node);
    known.policy = g_strdup(field_text(fact.value, "sha256") ?: "");
    known.policy_node = g_strdup(field_text(fact.value, "node") ?: "?");
    known.policy_version = fact.version;
    return true;
}

static bool replace_policy(json_t **value, void *policy, G_GNUC_UNUSED GError **error)
{
    if (!json_equal(field_get(*value, "sha256"), field_get(policy, "sha256"))) {
        json_decref(*value);
        *value = json_incref(policy);
    }
    return true;
}

bool shared_policy_set(Service *service, const Config *config, GError **error)
{
    json_auto_t *policy = describe_policy(service, config);

    return fact_update(service->facts, WATCHED POLICY, replace_policy, policy, error) &&
           fetch_policy(service, error);
}

static bool check_policy(const Service *service, const Config *config, GError **error)
{
    HOLD(&known.mutex);

    return !known.policy || g_str_equal(digest_of(config), known.policy) ||
           fail(
               error, ERR_UNAVAILABLE,
               "the node %s does not have the cluster's policy, which the node %s set; give it the "
               "same agents, users, groups, secrets and oidc, or make its own the cluster's by "
               "running there: fumehood policy reload",
               service->facts->node, known.policy_node);
}

bool shared_is_ready(const Service *service, GError **error)
{
    return shared_lets_decide(service, service->config, ACTION_START, NULL, error);
}

/* What an operator needs in order to see what is wrong, and to mend it. */
static bool is_always_decided(Action action)
{
    return action == ACTION_SEE || action == ACTION_KILL || action == ACTION_READ_RECORD ||
           action == ACTION_RELOAD;
}

static bool uses_running_sandbox(Action action)
{
    return action == ACTION_USE || action == ACTION_KEEP || action == ACTION_SHELL ||
           action == ACTION_FILES_IN || action == ACTION_FILES_OUT || action == ACTION_PORTS ||
           action == ACTION_DESKTOP || action == ACTION_PAUSE || action == ACTION_CHECKPOINT ||
           action == ACTION_SEE_USAGE;
}

/* Not by this node's copy: in the second that the news takes, a key could make its successor. */
static bool check_key(const Service *service, const char *key_id, GError **error)
{
    bool is_revoked = false;

    if (!store_caller_is_revoked(service->store, key_id, &is_revoked, error))
        return false;
    return !is_revoked || fail(error, ERR_UNAUTHENTICATED, "the key %s is revoked", key_id);
}

bool shared_lets_decide(const Service *service, const Config *config, Action action,
                        const char *key_id, GError **error)
{
    if (!service->facts || is_always_decided(action))
        return true;
    if (uses_running_sandbox(action))
        return check_policy(service, config, error);
    /* A start's admission asks about the key that the sandbox will be under. */
    return facts_are_fresh(service->facts, error) && check_policy(service, config, error) &&
           (action == ACTION_START || check_key(service, key_id, error));
}

static int64_t policy_version(void)
{
    HOLD(&known.mutex);
    return known.policy_version;
}

/* The first node to look gives the cluster its policy. */
bool shared_policy_follow(Service *service, const json_t *watched, GError **error)
{
    json_int_t version = json_integer_value(field_get(field_get(watched, POLICY), "version"));
    json_auto_t *own = version ? NULL : describe_policy(service, service->config);

    if ((own && !fact_add(service->facts, WATCHED POLICY, own, error)) ||
        ((own || version != policy_version()) && !fetch_policy(service, error)))
        return false;
    if (!check_policy(service, service->config, NULL))
        oversight_catch_up(service);
    return true;
}
