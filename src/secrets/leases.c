/* Renewal is on demand: an idle sandbox costs its issuers nothing. A token that was replaced may
 * still be in use on a connection, so it is revoked with the others at the end. */
#include "base/random.h"
#include "secrets/source.h"

#define FILE_REREAD_MS (2 * SECOND_MS)
#define COMMAND_RERUN_MS MINUTE_MS
/* A guest cannot make us ask a failing source more often than this. */
#define RETRY_MS (2 * SECOND_MS)
#define REVOCATION_TIME_MAX_MS (10 * SECOND_MS)

typedef struct {
    const SecretConfig *secret;
    const char *kind; /* the key under `from` */
    json_t *settings;
    const Minter *minter; /* NULL for file, env and command */
    char *placeholder;

    pthread_mutex_t mutex; /* guards the rest, and is held while the source is asked */
    Credential *current;
    GPtrArray *revocable; /* of Credential * */
    GError *failure;      /* of the last try, which stands until `retry_at` */
    int64_t retry_at;
} Lease;

struct Leases {
    const Broker *broker;
    const Actor *actor;
    GPtrArray *all;     /* of Lease *: the grant's secrets, then its presets' */
    size_t asked_count; /* of the former */
};

Broker *broker_new(const Config *config, Record *record, SecretFileOpener *open_file, void *context)
{
    Broker *broker = g_new0(Broker, 1);

    *broker = (Broker){config, record, config_secret_files(config), open_file, context};
    return broker;
}

void broker_set_store(Broker *broker, Store *store)
{
    broker->store = store;
}

void broker_free(Broker *broker)
{
    g_strfreev(broker->file_paths);
    g_free(broker);
}

static Lease *lease_new(const SecretConfig *secret)
{
    static const Minter *const MINTERS[] = {&OAUTH2_MINTER, &TOKEN_EXCHANGE_MINTER,
                                            &GITHUB_APP_MINTER, &AWS_STS_MINTER};
    g_autofree char *id = random_id();
    Lease *lease = g_new0(Lease, 1);

    lease->secret = secret;
    lease->kind = json_object_iter_key(json_object_iter(secret->from));
    lease->settings = json_object_get(secret->from, lease->kind);
    for (size_t i = 0; i < G_N_ELEMENTS(MINTERS); i++)
        if (g_str_equal(MINTERS[i]->name, lease->kind))
            lease->minter = MINTERS[i];
    lease->placeholder = g_strconcat("fumehood-placeholder-", id, NULL);
    lease->revocable = g_ptr_array_new_with_free_func((GDestroyNotify)credential_free);
    pthread_mutex_init(&lease->mutex, NULL);
    return lease;
}

static void lease_free(void *pointer)
{
    Lease *lease = pointer;

    g_free(lease->placeholder);
    g_clear_pointer(&lease->current, credential_free);
    g_ptr_array_unref(lease->revocable);
    g_clear_error(&lease->failure);
    pthread_mutex_destroy(&lease->mutex);
    g_free(lease);
}

static bool can_revoke(const Lease *lease)
{
    const Minter *minter = lease->minter;

    return minter && minter->revoke &&
           (!minter->revoke_needs || field_get(lease->settings, minter->revoke_needs));
}

static Credential *read_stored(const Errand *errand, const Lease *lease, GError **error)
{
    g_autofree char *text = local_read(errand, lease->secret->from, error);

    if (!text)
        return NULL;
    Credential *credential = secret_is_aws_keys(lease->secret)
                                 ? aws_keys_parse(text, error)
                                 : credential_new(text, NULL, NULL, error);
    if (credential && !g_str_equal(lease->kind, "env") && !g_str_equal(lease->kind, "request")) {
        int64_t again_ms = g_str_equal(lease->kind, "command") ? COMMAND_RERUN_MS : FILE_REREAD_MS;
        credential->renew_at = MIN(credential->renew_at, now_ms() + again_ms);
    }
    return credential;
}

static bool record_event(const Errand *errand, const Lease *lease, const char *operation,
                         const Credential *credential, const GError *failure, GError **error)
{
    g_autofree char *expiry = credential && credential->expires_at != NO_DEADLINE
                                  ? units_format_time(wall_ms() + credential->expires_at - now_ms())
                                  : NULL;
    json_auto_t *details = json_pack("{ss ss ss*}", "secret", lease->secret->name, "source",
                                     lease->kind, "expires_at", expiry);

    return record_request(errand->broker->record, errand->actor, operation, details, failure,
                          error);
}

static void keep_for_revocation(Lease *lease, const Credential *credential)
{
    for (guint i = lease->revocable->len; i > 0; i--)
        if (((Credential *)lease->revocable->pdata[i - 1])->expires_at <= now_ms())
            g_ptr_array_remove_index(lease->revocable, i - 1);
    g_ptr_array_add(lease->revocable, credential_copy(credential));
}

/* A value becomes current only once it is in the record. */
static bool refresh(const Errand *errand, Lease *lease, GError **error)
{
    const char *operation = lease->current  ? "secret.renew"
                            : lease->minter ? "secret.mint"
                                            : "secret.read";
    g_autoptr(GError) failure = NULL;
    g_autoptr(Credential) fresh = lease->minter
                                      ? lease->minter->mint(errand, lease->settings, &failure)
                                      : read_stored(errand, lease, &failure);
    bool unchanged = fresh && !lease->minter && lease->current && !lease->failure &&
                     g_str_equal(fresh->value, lease->current->value);

    if (fresh && can_revoke(lease))
        keep_for_revocation(lease, fresh);
    if (!unchanged && !record_event(errand, lease, operation, fresh, failure, error))
        return false;
    if (!fresh) {
        /* Whatever the source lacked, it is not the caller's request that was wrong or missing. */
        bool kept = error_is(failure, ERR_CANCELLED) || error_is(failure, ERR_DENIED);
        return fail(error, kept ? (ErrorCode)failure->code : ERR_UNAVAILABLE, "secret %s (%s): %s",
                    lease->secret->name, lease->kind, failure->message);
    }
    g_clear_pointer(&lease->current, credential_free);
    lease->current = g_steal_pointer(&fresh);
    return true;
}

static Credential *lease_get(const Errand *errand, Lease *lease, GError **error)
{
    HOLD(&lease->mutex);

    if ((!lease->current || now_ms() >= lease->current->renew_at) && now_ms() >= lease->retry_at) {
        GError *failure = NULL;

        if (!refresh(errand, lease, &failure) && !error_is(failure, ERR_CANCELLED))
            lease->retry_at = now_ms() + RETRY_MS;
        g_clear_error(&lease->failure);
        lease->failure = failure;
    }
    if (!lease->failure)
        return credential_copy(lease->current);

    /* An issuer's bad minute need not stop a token that is known to be good still. */
    int64_t expires_at = lease->current ? lease->current->expires_at : NO_DEADLINE;
    if (!lease->minter || expires_at == NO_DEADLINE || expires_at <= now_ms()) {
        g_propagate_error(error, g_error_copy(lease->failure));
        return NULL;
    }
    Credential *copy = credential_copy(lease->current);
    copy->renew_at = MIN(lease->retry_at, expires_at);
    return copy;
}

static Lease *find_lease(const Leases *leases, const char *name)
{
    for (size_t i = 0; i < leases->all->len; i++) {
        Lease *lease = leases->all->pdata[i];

        if (g_str_equal(lease->secret->name, name))
            return lease;
    }
    return NULL;
}

Leases *leases_open(const Broker *broker, const Actor *actor, const Grant *grant, Wait wait,
                    GError **error)
{
    g_autoptr(Leases) leases = g_new0(Leases, 1);

    *leases =
        (Leases){broker, actor, g_ptr_array_new_with_free_func(lease_free), grant->secrets->len};
    for (size_t i = 0; i < grant->secrets->len; i++) {
        Lease *lease = lease_new(grant->secrets->pdata[i]);

        g_ptr_array_add(leases->all, lease);
        if (!refresh(&(Errand){broker, actor, wait}, lease, error))
            return NULL;
    }
    /* Most sandboxes that may install packages never do, so these wait until they are needed. */
    for (Preset preset = 0; preset < PRESET_COUNT; preset++) {
        const SecretConfig *secret = broker->config->egress.presets[preset].secret;

        if (secret && grant->presets[preset].rule && !grant->presets[preset].public_only &&
            !find_lease(leases, secret->name))
            g_ptr_array_add(leases->all, lease_new(secret));
    }
    return g_steal_pointer(&leases);
}

Credential *leases_get(Leases *leases, const char *name, Wait wait, GError **error)
{
    Lease *lease = find_lease(leases, name);

    if (!lease)
        return fail_null(error, ERR_DENIED, "this sandbox was granted no such secret");
    return lease_get(&(Errand){leases->broker, leases->actor, wait}, lease, error);
}

/* SDKs sign with any keys; the gate drops that signature and makes its own. */
static void add_aws_environment(const Lease *lease, json_t *environment)
{
    const Injection *injection = lease->secret->inject->pdata[0];
    const char *region =
        field_text(injection->sigv4, "region") ?: field_text(lease->settings, "region");

    json_object_set_new(environment, "AWS_ACCESS_KEY_ID", json_string("FUMEHOODPLACEHOLDER0"));
    json_object_set_new(environment, "AWS_SECRET_ACCESS_KEY", json_string(lease->placeholder));
    if (region) {
        json_object_set_new(environment, "AWS_REGION", json_string(region));
        json_object_set_new(environment, "AWS_DEFAULT_REGION", json_string(region));
    }
}

void leases_add_environment(const Leases *leases, json_t *environment)
{
    for (size_t i = 0; i < leases->asked_count; i++) {
        const Lease *lease = leases->all->pdata[i];

        if (secret_is_aws_keys(lease->secret))
            add_aws_environment(lease, environment);
        if (lease->secret->env)
            json_object_set_new(environment, lease->secret->env, json_string(lease->placeholder));
    }
}

static void revoke_all(const Leases *leases, const Lease *lease)
{
    Errand errand = {leases->broker, leases->actor, wait_for(REVOCATION_TIME_MAX_MS)};

    /* The newest first: it has the longest to live. */
    for (size_t i = lease->revocable->len; i > 0; i--) {
        const Credential *credential = lease->revocable->pdata[i - 1];
        g_autoptr(GError) failure = NULL, unrecorded = NULL;

        if (credential->expires_at <= now_ms())
            continue;
        if (!lease->minter->revoke(&errand, lease->settings, credential, &failure))
            log_line("secret %s: a token of sandbox %s was not revoked: %s", lease->secret->name,
                     leases->actor->sandbox_id, failure->message);
        if (!record_event(&errand, lease, "secret.revoke", credential, failure, &unrecorded))
            log_line("secret %s: %s", lease->secret->name, unrecorded->message);
    }
}

void leases_close(Leases *leases)
{
    for (size_t i = 0; i < leases->all->len; i++)
        revoke_all(leases, leases->all->pdata[i]);
    g_ptr_array_unref(leases->all);
    g_free(leases);
}
