/* Client credentials (RFC 6749 section 4.4), token exchange (RFC 8693), resource indicators
 * (RFC 8707) and revocation (RFC 7009). */
#include "base/random.h"
#include "base/text.h"
#include "http/target.h"
#include "secrets/issuer.h"

#define TOKEN_TYPE(name) "urn:ietf:params:oauth:token-type:" name
#define UNKNOWN_LIFETIME_RENEWAL_MS (5 * MINUTE_MS)

/* RFC 6749 section 2.3.1: both halves are form-encoded before they are joined. */
static void authenticate_basic(IssuerCall *call, const char *id, const char *secret)
{
    g_autofree char *user = http_percent_encode(id), *password = http_percent_encode(secret);
    g_autofree char *pair = g_strconcat(user, ":", password, NULL);
    g_autofree char *token = text_to_base64(cursor_from_string(pair));

    issuer_call_authorize(call, "Basic", token);
}

static IssuerCall *client_call(const Errand *errand, json_t *settings, const char *url_setting,
                               GError **error)
{
    g_autoptr(IssuerCall) call = issuer_call_new("POST", field_text(settings, url_setting), error);
    const char *id = field_text(settings, "client_id");
    g_autofree char *secret = NULL;

    if (!call || (field_get(settings, "client_secret") &&
                  !(secret = local_read_setting(errand, settings, "client_secret", error))))
        return NULL;
    http_header_add(call->head, "Content-Type", FORM_TYPE);
    http_header_add(call->head, "Accept", "application/json");
    issuer_call_conceal(call, secret);
    if (id && secret && g_strcmp0(field_text(settings, "client_auth"), "post") != 0) {
        authenticate_basic(call, id, secret);
    } else {
        http_form_append(call->body, "client_id", id);
        http_form_append(call->body, "client_secret", secret);
    }
    return g_steal_pointer(&call);
}

/* The reply's object. Some issuers report an error with status 200. */
static json_t *send_form(IssuerCall *call, const Errand *errand, GError **error)
{
    if (!issuer_call_send(call, errand, error))
        return NULL;

    json_auto_t *reply = issuer_call_json(call);
    if (call->status / 100 == 2 && !field_get(reply, "error"))
        return json_incref(reply);
    issuer_call_fail(call, field_text(reply, "error"), field_text(reply, "error_description"),
                     error);
    return NULL;
}

static bool read_lifetime(json_t *reply, Credential *credential, GError **error)
{
    json_t *value = field_get(reply, "expires_in");
    double seconds = json_number_value(value);

    if (!value) {
        credential->renew_at = now_ms() + UNKNOWN_LIFETIME_RENEWAL_MS;
        return true;
    }
    if (json_is_string(value)) /* against the RFC, but common */
        seconds = (double)g_ascii_strtoll(json_string_value(value), NULL, 10);
    if (seconds < 1)
        return fail(error, ERR_PROTOCOL, "the issuer's expires_in is not a positive number");
    return credential_set_lifetime(credential, (int64_t)MIN(seconds, G_MAXINT) * SECOND_MS, error);
}

Credential *oauth_token_parse(json_t *reply, GError **error)
{
    const char *token = field_text(reply, "access_token"), *type = field_text(reply, "token_type");

    if (!token)
        return fail_null(error, ERR_PROTOCOL,
                         "the issuer's reply is not JSON with an access_token");
    if (type && g_ascii_strcasecmp(type, "Bearer") != 0 && g_ascii_strcasecmp(type, "N_A") != 0)
        return fail_null(error, ERR_PROTOCOL, "the issuer's token_type is not Bearer");
    g_autoptr(Credential) credential = credential_new(token, NULL, NULL, error);
    return credential && read_lifetime(reply, credential, error) ? g_steal_pointer(&credential)
                                                                 : NULL;
}

static Credential *request_token(IssuerCall *call, const Errand *errand, json_t *settings,
                                 const char *grant_type, GError **error)
{
    http_form_append(call->body, "grant_type", grant_type);
    http_form_append(call->body, "scope", field_text(settings, "scope"));
    http_form_append(call->body, "resource", field_text(settings, "resource"));
    http_form_append(call->body, "audience", field_text(settings, "audience"));

    json_auto_t *reply = send_form(call, errand, error);
    return reply ? oauth_token_parse(reply, error) : NULL;
}

static Credential *mint_for_client(const Errand *errand, json_t *settings, GError **error)
{
    g_autoptr(IssuerCall) call = client_call(errand, settings, "token_url", error);

    return call ? request_token(call, errand, settings, "client_credentials", error) : NULL;
}

/* Our own word for who `name` is, for an issuer that trusts our key. */
static char *assert_identity(const Errand *errand, json_t *settings, const char *name,
                             GError **error)
{
    g_autofree char *key = local_read_setting(errand, settings, "private_key", error);
    g_autofree char *id = random_id();
    json_auto_t *claims = json_pack("{ss ss ss ss}", "iss", field_text(settings, "issuer"), "sub",
                                    name, "aud", field_text(settings, "token_url"), "jti", id);

    return key ? jwt_sign(claims, key, field_text(settings, "key_id"), error) : NULL;
}

/* `party` is "subject_token" or "actor_token": a setting, and a field of the form. */
static bool add_party(IssuerCall *call, const Errand *errand, json_t *settings, const char *party,
                      const char *name, GError **error)
{
    bool given = field_get(settings, party);
    g_autofree char *type_field = g_strconcat(party, "_type", NULL);

    if (!given && !field_get(settings, "private_key"))
        return true;
    g_autofree char *token = given ? local_read_setting(errand, settings, party, error)
                                   : assert_identity(errand, settings, name, error);
    if (!token)
        return false;
    issuer_call_conceal(call, token);
    http_form_append(call->body, party, token);
    http_form_append(call->body, type_field,
                     field_text(settings, type_field)
                         ?: (given ? TOKEN_TYPE("access_token") : TOKEN_TYPE("jwt")));
    return true;
}

static bool check_user(const Actor *actor, json_t *settings, GError **error)
{
    if (!actor->user)
        return fail(error, ERR_DENIED, "token exchange acts for a user, and the request has none");
    return user_source_is_verified(actor->user_source) ||
           json_is_true(field_get(settings, "trust_claimed_user")) ||
           fail(error, ERR_DENIED,
                "the user is only the caller's word; use a key made with --user, send the "
                "user's token, or set trust_claimed_user");
}

static Credential *mint_by_exchange(const Errand *errand, json_t *settings, GError **error)
{
    const Actor *actor = errand->actor;

    if (!check_user(actor, settings, error))
        return NULL;
    g_autoptr(IssuerCall) call = client_call(errand, settings, "token_url", error);
    if (!call || !add_party(call, errand, settings, "subject_token", actor->user, error) ||
        !add_party(call, errand, settings, "actor_token", actor->agent, error))
        return NULL;
    http_form_append(call->body, "requested_token_type", TOKEN_TYPE("access_token"));
    return request_token(call, errand, settings, "urn:ietf:params:oauth:grant-type:token-exchange",
                         error);
}

static bool revoke_token(const Errand *errand, json_t *settings, const Credential *credential,
                         GError **error)
{
    g_autoptr(IssuerCall) call = client_call(errand, settings, "revocation_url", error);

    if (!call)
        return false;
    issuer_call_conceal(call, credential->value);
    http_form_append(call->body, "token", credential->value);
    http_form_append(call->body, "token_type_hint", "access_token");
    json_auto_t *reply = send_form(call, errand, error);
    return reply;
}

const Minter OAUTH2_MINTER = {"oauth2", mint_for_client, revoke_token, "revocation_url"};
const Minter TOKEN_EXCHANGE_MINTER = {"token_exchange", mint_by_exchange, revoke_token,
                                      "revocation_url"};
