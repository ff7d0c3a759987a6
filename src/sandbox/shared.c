#include "sandbox/shared.h"

#include "base/fd.h"
#include "policy/cluster_config.h"
#include "sandbox/drain.h"
#include "sandbox/keys.h"
#include "sandbox/named_file.h"
#include "sandbox/oversight.h"
#include "store/shared.h"

#define POLICY "policy"
#define MEMBERSHIP PRIVATE_DATA "/cluster-node" /* holds CLUSTER/NODE */
#define MEMBERSHIP_SIZE_MAX KIB
#define LOOK_EVERY_US G_USEC_PER_SEC
#define FIRST_LOOK_WAIT_MS (3 * SECOND_MS)

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t looked;
    bool has_looked;
    json_t *templates;          /* as last listed, until they are followed */
    char *policy, *policy_node; /* the cluster's digest, and who set it */
    int64_t policy_version;
    const Config *digested; /* the last one asked about, with its digest */
    char *digest;
} known = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

typedef struct {
    Service *service;
    GPtrArray *texts;
    GError *error;
} Reader;

static const char *text_of(const json_t *object, const char *name)
{
    return json_to_string(field_get(object, name));
}

/* The content of the file that `name` names, if it is given. */
static const char *read_named(Reader *reader, const json_t *section, const char *name)
{
    const char *path = text_of(section, name) ?: text_of(field_get(section, name), "file");
    char *text =
        path && !reader->error ? service_read_file(reader->service, path, &reader->error) : NULL;

    g_ptr_array_add(reader->texts, text);
    return text;
}

static WebSettings read_web(Reader *reader, const json_t *section, const char *url_name)
{
    return (WebSettings){text_of(section, url_name), read_named(reader, section, "ca"),
                         read_named(reader, section, "cert"), read_named(reader, section, "key")};
}

/* Its keys may have been revoked, and its paused sandboxes resumed, by other nodes. */
static bool check_membership(const Config *config, GError **error)
{
    g_autofree char *own =
        config->cluster ? g_strconcat(cluster_name(config), "/", cluster_node_name(config), NULL)
                        : NULL;

    if (!g_file_test(MEMBERSHIP, G_FILE_TEST_EXISTS))
        return !own || g_file_set_contents_full(MEMBERSHIP, own, -1,
                                                G_FILE_SET_CONTENTS_CONSISTENT |
                                                    G_FILE_SET_CONTENTS_DURABLE,
                                                0600, error);

    g_autofree char *known_as = file_read_text(AT_FDCWD, MEMBERSHIP, MEMBERSHIP_SIZE_MAX, error);
    return known_as &&
           (g_strcmp0(own, known_as) == 0 ||
            fail(error, ERR_UNAVAILABLE,
                 "this state directory is that of the cluster's node %s, and the configuration's "
                 "\"cluster\" does not say so; let Nomad start the server or, to leave the cluster "
                 "for good, remove data/cluster-node",
                 known_as));
}

bool shared_open(Service *service, GError **error)
{
    const Config *config = service->config;

    if (!check_membership(config, error))
        return false;
    if (!config->cluster)
        return true;

    const json_t *nomad = field_get(config->cluster, "nomad");
    const json_t *storage = field_get(config->cluster, "storage");
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    Reader reader = {service, texts};
    S3Settings s3 = {
        read_web(&reader, storage, "endpoint"),
        text_of(storage, "bucket"),
        cluster_name(config),
        text_of(storage, "region"),
        {read_named(&reader, storage, "access_key"), read_named(&reader, storage, "secret_key")}};
    FactsSettings settings = {cluster_name(config),
                              cluster_node_name(config),
                              {read_web(&reader, nomad, "address"), text_of(nomad, "node_id"),
                               read_named(&reader, nomad, "token"), text_of(nomad, "namespace")},
                              storage ? &s3 : NULL};

    if (reader.error) {
        g_propagate_prefixed_error(error, reader.error, "cluster: ");
        return false;
    }
    if (!(service->facts = facts_new(&settings, error)))
        return false;
    if (storage)
        catalog_share(service->catalog, service->facts);
    return store_share(service->store, service->facts, error);
}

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
    known.policy = g_strdup(text_of(fact.value, "sha256") ?: "");
    known.policy_node = g_strdup(text_of(fact.value, "node") ?: "?");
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
    return shared_lets_decide(service, service->config, ACTION_START, error);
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

bool shared_lets_decide(const Service *service, const Config *config, Action action, GError **error)
{
    return !service->facts || is_always_decided(action) ||
           ((uses_running_sandbox(action) || facts_are_fresh(service->facts, error)) &&
            check_policy(service, config, error));
}

static int64_t policy_version(void)
{
    HOLD(&known.mutex);
    return known.policy_version;
}

/* The first node to look gives the cluster its policy. */
static bool follow_policy(Service *service, const json_t *watched, GError **error)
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

/* Those of `watched` in one folder, by the rest of their names. */
static json_t *select_folder(json_t *watched, const char *folder)
{
    json_t *selected = json_object(), *entry = NULL;
    const char *name = NULL;

    json_object_foreach(watched, name, entry)
        if (g_str_has_prefix(name, folder))
            json_object_set(selected, name + strlen(folder), entry);
    return selected;
}

typedef struct {
    Service *service;
    json_t *revoked; /* those that have been acted on */
    bool has_joined, has_failed;
} Watch;

static bool follow_revocations(Watch *watch, json_t *watched, GError **error)
{
    json_auto_t *revoked = select_folder(watched, REVOCATIONS);
    const char *id = NULL;
    json_t *entry = NULL;

    json_object_foreach(revoked, id, entry) {
        if (field_get(watch->revoked, id))
            continue;

        bool is_marked =
            shared_key_mark_revoked(watch->service->store, id,
                                    json_integer_value(field_get(entry, "changed_at_ms")), error);
        keys_end_revoked(watch->service, id);
        if (!is_marked)
            return false;
        json_object_set_new(watch->revoked, id, json_true());
    }
    return true;
}

static void note_templates(json_t *watched)
{
    json_auto_t *templates = select_folder(watched, SHARED_TEMPLATES);
    HOLD(&known.mutex);

    json_decref(known.templates);
    known.templates = json_deep_copy(templates);
}

static json_t *await_templates(void)
{
    HOLD(&known.mutex);

    while (!known.templates)
        pthread_cond_wait(&known.looked, &known.mutex);
    return g_steal_pointer(&known.templates);
}

/* Apart from the looks, as a large entry is in storage, which must not hold up a revocation. */
static void *keep_following_templates(void *context)
{
    Service *service = context;

    for (bool has_failed = false;;) {
        g_autoptr(GError) error = NULL;
        json_auto_t *listed = await_templates();

        if (!catalog_follow(service->catalog, listed, &error) && !has_failed)
            log_line("cluster: templates: %s", error->message);
        has_failed = error != NULL;
    }
    return NULL;
}

static bool look(Watch *watch, GError **error)
{
    Service *service = watch->service;
    int64_t began_at = now_ms();
    json_auto_t *watched = facts_list(service->facts, WATCHED, error);
    bool is_draining = false;

    if (!watched || !follow_revocations(watch, watched, error) ||
        !follow_policy(service, watched, error) ||
        !(watch->has_joined = watch->has_joined || shared_keys_publish(service->store, error)))
        return false;
    service->facts->heard_at = began_at;
    note_templates(watched);

    json_auto_t *released = select_folder(watched, RELEASED);
    if (!nomad_is_draining(service->facts->nomad, &is_draining, error))
        return false;
    drain_note(is_draining, released);
    return true;
}

static void note_look(void)
{
    HOLD(&known.mutex);
    known.has_looked = true;
    pthread_cond_broadcast(&known.looked);
}

static void *keep_looking(void *service)
{
    Watch watch = {service, json_object()};

    for (;;) {
        g_autoptr(GError) error = NULL;
        bool has_failed = !look(&watch, &error);

        if (has_failed != watch.has_failed)
            log_line("cluster: %s", has_failed ? error->message : "the shared state is back");
        watch.has_failed = has_failed;
        note_look();
        g_usleep(LOOK_EVERY_US);
    }
    return NULL;
}

bool shared_start(Service *service, GError **error)
{
    int64_t deadline = now_ms() + FIRST_LOOK_WAIT_MS;

    if (!service->facts)
        return true;
    if (!drain_start(service, error) || !thread_start(keep_looking, service, NULL, error) ||
        !thread_start(keep_following_templates, service, NULL, error))
        return false;

    HOLD(&known.mutex);
    while (!known.has_looked && condition_wait_until(&known.looked, &known.mutex, deadline))
        continue;
    return true;
}
