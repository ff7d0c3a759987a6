#include "sandbox/vault.h"

#include "base/random.h"
#include "policy/rights.h"

#define SECRETS_PER_OWNER_MAX 1000
#define ID_PREFIX "sec_"

typedef struct {
    Service *service;
    const Client *client;
    const char *operation;
    Grant *grant;
    SecretOwner owner;
} Visit;

static void visit_clear(Visit *visit)
{
    grant_free(visit->grant);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Visit, visit_clear)

/* The secrets, if the client may keep any. */
static json_t *enter(Visit *visit, GError **error)
{
    visit->grant = service_decide(visit->service, visit->client, &(Ask){ACTION_KEEP_SECRETS}, NULL,
                                  visit->operation, NULL, error);
    if (!visit->grant)
        return NULL;
    visit->owner = (SecretOwner){visit->grant->agent, visit->grant->user};
    return store_secret_list(visit->service->store, visit->owner, error);
}

static json_t *find(const json_t *secrets, const char *wanted, GError **error)
{
    json_t *secret = NULL;
    size_t index = 0;

    json_array_foreach(secrets, index, secret)
        if (g_str_equal(field_text(secret, "id"), wanted) ||
            g_ascii_strcasecmp(field_text(secret, "name"), wanted) == 0)
            return secret;
    return fail_null(error, ERR_NOT_FOUND, "this key has no secret \"%.100s\"", wanted);
}

static bool record(const Visit *visit, const char *name, GError **error)
{
    Actor actor = service_actor(visit->service, visit->client, NULL, visit->grant);
    json_auto_t *details = json_pack("{ss}", "secret", name);

    return record_request(visit->service->record, &actor, visit->operation, details, NULL, error);
}

static bool check_value(const char *value, GError **error)
{
    g_autoptr(Credential) credential = credential_new(value, NULL, NULL, error);
    return credential != NULL;
}

json_t *vault_create(Service *service, const Client *client, const char *given, const char *value,
                     const json_t *metadata, GError **error)
{
    g_auto(Visit) visit = {service, client, "secret.create"};
    json_auto_t *secrets = enter(&visit, error);
    g_autofree char *name = g_ascii_strdown(given, -1), *random = random_id();
    g_autofree char *id = g_strconcat(ID_PREFIX, random, NULL);

    if (!secrets || !plain_name_check("a secret's name", name, error) || !check_value(value, error))
        return NULL;
    if (g_str_has_prefix(name, ID_PREFIX))
        return fail_null(error, ERR_INVALID,
                         "only ids start with " ID_PREFIX "; choose another name");
    if (find(secrets, name, NULL))
        return fail_null(error, ERR_CONFLICT, "the secret \"%s\" exists; update it instead", name);
    if (json_array_size(secrets) >= SECRETS_PER_OWNER_MAX)
        return fail_null(error, ERR_DENIED, "a key's owner can keep %d secrets; delete some",
                         SECRETS_PER_OWNER_MAX);
    if (!record(&visit, name, error) ||
        !store_secret_add(service->store, visit.owner, id, name, value, metadata, error))
        return NULL;
    return vault_describe(service, client, id, error);
}

json_t *vault_update(Service *service, const Client *client, const char *wanted, const char *value,
                     const json_t *metadata, GError **error)
{
    g_auto(Visit) visit = {service, client, "secret.update"};
    json_auto_t *secrets = enter(&visit, error);
    const json_t *secret = secrets ? find(secrets, wanted, error) : NULL;

    if (!secret || !check_value(value, error) ||
        !record(&visit, field_text(secret, "name"), error) ||
        !store_secret_update(service->store, field_text(secret, "id"), value, metadata, error))
        return NULL;
    return vault_describe(service, client, field_text(secret, "id"), error);
}

json_t *vault_describe(Service *service, const Client *client, const char *wanted, GError **error)
{
    json_auto_t *secrets = vault_list(service, client, error);

    return secrets ? json_incref(find(secrets, wanted, error)) : NULL;
}

json_t *vault_list(Service *service, const Client *client, GError **error)
{
    g_auto(Visit) visit = {service, client, "secret.list"};
    return enter(&visit, error);
}

bool vault_delete(Service *service, const Client *client, const char *wanted, GError **error)
{
    g_auto(Visit) visit = {service, client, "secret.delete"};
    json_auto_t *secrets = enter(&visit, error);
    const json_t *secret = secrets ? find(secrets, wanted, error) : NULL;

    return secret && record(&visit, field_text(secret, "name"), error) &&
           store_secret_remove(service->store, field_text(secret, "id"), error);
}
