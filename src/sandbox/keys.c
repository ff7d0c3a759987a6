#include "sandbox/keys.h"

#include "base/random.h"
#include "sandbox/admission.h"
#include "sandbox/approvals.h"
#include "sandbox/registry.h"
#include "secrets/oidc.h"
#include "store/approvals.h"
#include "store/sessions.h"

#define REVOKED "the key that started it was revoked"

static char *verify_token(Service *service, const Caller *caller, const char *token, GError **error)
{
    const json_t *settings = service->config->oidc;

    if (!settings)
        return fail_null(error, ERR_UNAUTHENTICATED,
                         "this server cannot check a user's token: its configuration has no "
                         "\"oidc\"");

    json_auto_t *verified = oidc_verify(service->oidc, settings, token, error);
    const char *user = field_text(verified, "user");
    if (!verified)
        return NULL;
    if (caller->user && !g_str_equal(caller->user, user))
        return fail_null(error, ERR_DENIED,
                         "this key is bound to the user \"%s\" and cannot act for \"%s\"",
                         caller->user, user);
    /* Kept for decisions on the user's sandboxes, whose requests bring no token. */
    return store_groups_put(service->store, user, field_get(verified, "groups"), error)
               ? g_strdup(user)
               : NULL;
}

bool client_take_token(Service *service, Client *client, const char *token, char **ret_user,
                       GError **error)
{
    g_autoptr(GError) refusal = NULL;

    if (!token)
        return true;
    if ((*ret_user = verify_token(service, &client->caller, token, &refusal))) {
        client->caller.user = *ret_user;
        client->caller.user_source = "oidc";
        return true;
    }

    Actor actor = service_actor(service, client, &(Ask){0}, NULL);
    return service_refuse(service, &actor, "user.verify", NULL, refusal, error);
}

json_t *keys_create(Service *service, const Client *client, const KeyOrder *order, GError **error)
{
    g_autofree char *id = random_id();
    ApiKey key = {id, (char *)order->agent, (char *)(order->role ?: ROLE_NAMES[ROLE_AGENT]),
                  (char *)order->user, order->life_ms ? wall_ms() + order->life_ms : 0};
    g_autofree char *expiry = key.expires_at_ms ? units_format_time(key.expires_at_ms) : NULL;
    Role parsed = ROLE_AGENT;

    if (!policy_name_check("agent", key.agent, error) ||
        (key.user && !policy_name_check("user", key.user, error)) ||
        !role_parse(key.role, &parsed, error))
        return NULL;

    json_auto_t *description = json_pack("{ss ss ss? ss ss?}", "id", id, "agent", key.agent, "user",
                                         key.user, "role", key.role, "expires_at", expiry);
    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){ACTION_MANAGE_KEYS}, NULL,
                                            "key.create", description, error);
    if (!grant)
        return NULL;

    Actor actor = service_actor(service, client, NULL, grant);
    g_autofree char *secret = NULL;
    if (!record_request(service->record, &actor, "key.create", description, NULL, error) ||
        !(secret = store_key_create(service->store, &key, error)))
        return NULL;
    json_object_set_new(description, "key", json_string(secret));
    return g_steal_pointer(&description);
}

json_t *keys_list(Service *service, const Client *client, GError **error)
{
    g_autoptr(Grant) grant =
        service_decide(service, client, &(Ask){ACTION_MANAGE_KEYS}, NULL, "key.list", NULL, error);

    return grant ? store_key_list(service->store, error) : NULL;
}

bool keys_revoke(Service *service, const Client *client, const char *id, GError **error)
{
    g_autoptr(GError) unrecorded = NULL;
    bool is_revoked = false;

    /* Not repeated, and not recorded: it may be the key itself. */
    if (!id_is_valid(id))
        return fail(error, ERR_INVALID, "that is not a key's id; see: fumehood key list");

    json_auto_t *details = json_pack("{ss}", "id", id);
    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){ACTION_MANAGE_KEYS}, NULL,
                                            "key.revoke", details, error);
    if (!grant || !store_key_is_revoked(service->store, id, &is_revoked, error))
        return false;

    /* Like a kill, it works even when the record does not. */
    Actor actor = service_actor(service, client, NULL, grant);
    if (!is_revoked &&
        !record_request(service->record, &actor, "key.revoke", details, NULL, &unrecorded))
        log_line("key %s: revoked, but not recorded: %s", id, unrecorded->message);

    g_autofree char *requester = approval_party(&(Actor){.key_id = id});
    g_autofree char *revoker = approval_party(&actor);
    bool stored = store_key_revoke(service->store, id, error) &&
                  store_approvals_withdraw(service->store, requester, revoker, error);
    keys_end_revoked(service, id);
    return stored;
}

void keys_end_revoked(Service *service, const char *id)
{
    admissions_revoke(service->admissions, id);
    sandboxes_end_for_key(service, id, REVOKED);
}
