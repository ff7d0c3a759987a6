/* Installation tokens of a GitHub App, for one repository and the listed permissions. */
#include "secrets/issuer.h"

#define API_URL "https://api.github.com"
#define API_VERSION "2022-11-28"

/* The reply's object. `body` may be NULL. */
static json_t *call_api(const Errand *errand, json_t *settings, const char *method,
                        const char *path, const char *token, const json_t *body,
                        int64_t *ret_unix_seconds, GError **error)
{
    g_autofree char *url =
        g_build_path("/", field_text(settings, "api_url") ?: API_URL, path, NULL);
    g_autoptr(IssuerCall) call = issuer_call_new(method, url, error);

    if (!call)
        return NULL;
    issuer_call_authorize(call, "Bearer", token);
    http_header_add(call->head, "Accept", "application/vnd.github+json");
    http_header_add(call->head, "X-GitHub-Api-Version", API_VERSION);
    if (body) {
        g_autofree char *text = json_to_text(body);
        g_string_assign(call->body, text);
        http_header_add(call->head, "Content-Type", "application/json");
    }
    if (!issuer_call_send(call, errand, error))
        return NULL;

    json_auto_t *reply = issuer_call_json(call);
    if (ret_unix_seconds)
        *ret_unix_seconds = call->unix_seconds;
    if (call->status / 100 == 2)
        return json_incref(reply);
    issuer_call_fail(call, field_text(reply, "message"),
                     call->status == 404 ? "is the app installed on this repository?" : NULL,
                     error);
    return NULL;
}

static char *sign_as_app(const Errand *errand, json_t *settings, GError **error)
{
    g_autofree char *key = local_read_setting(errand, settings, "private_key", error);
    json_auto_t *claims = json_pack("{sO}", "iss", field_get(settings, "app_id"));

    return key ? jwt_sign(claims, key, NULL, error) : NULL;
}

static char *find_tokens_path(const Errand *errand, json_t *settings, const char *jwt,
                              GError **error)
{
    g_autofree char *path =
        g_strdup_printf("repos/%s/installation", field_text(settings, "repository"));
    json_auto_t *reply = call_api(errand, settings, "GET", path, jwt, NULL, NULL, error);

    if (!reply)
        return NULL;
    if (!json_is_integer(field_get(reply, "id")))
        return fail_null(error, ERR_PROTOCOL, "the reply names no installation; check api_url");
    return g_strdup_printf("app/installations/%" JSON_INTEGER_FORMAT "/access_tokens",
                           field_number(reply, "id"));
}

static Credential *mint(const Errand *errand, json_t *settings, GError **error)
{
    g_autofree char *jwt = sign_as_app(errand, settings, error);
    g_autofree char *path = jwt ? find_tokens_path(errand, settings, jwt, error) : NULL;
    g_autofree char *name = g_path_get_basename(field_text(settings, "repository"));
    json_auto_t *body = json_pack("{s[s] sO}", "repositories", name, "permissions",
                                  field_get(settings, "permissions"));
    int64_t now = 0;
    json_auto_t *reply =
        path ? call_api(errand, settings, "POST", path, jwt, body, &now, error) : NULL;

    if (!reply)
        return NULL;
    if (!field_text(reply, "token"))
        return fail_null(error, ERR_PROTOCOL, "the reply holds no token; check api_url");
    g_autoptr(Credential) credential =
        credential_new(field_text(reply, "token"), NULL, NULL, error);
    if (!credential ||
        !credential_set_expiry(credential, field_text(reply, "expires_at"), now, error))
        return NULL;
    return g_steal_pointer(&credential);
}

static bool revoke_token(const Errand *errand, json_t *settings, const Credential *credential,
                         GError **error)
{
    json_auto_t *reply = call_api(errand, settings, "DELETE", "installation/token",
                                  credential->value, NULL, NULL, error);

    return reply;
}

const Minter GITHUB_APP_MINTER = {"github_app", mint, revoke_token};
