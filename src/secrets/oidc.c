#include "secrets/oidc.h"

#include "secrets/id_token.h"
#include "secrets/issuer.h"

#define KEYS_LIFE_MS (10 * MINUTE_MS)  /* so long may a withdrawn key still be believed */
#define FETCH_PAUSE_MS (2 * SECOND_MS) /* tokens with unknown keys must not flood the issuer */
#define FETCH_WAIT_MS (15 * SECOND_MS)
#define KEYS_MAX 256

struct Oidc {
    const Broker *broker;

    /* Apart, so that a slow issuer holds up no token whose key is known. */
    pthread_mutex_t keys_mutex;
    json_t *keys;
    const json_t *keys_settings;
    int64_t keys_until;

    pthread_mutex_t fetch_mutex;
    const json_t *fetch_settings;
    int64_t pause_until;
    GError *fetch_error;
};

Oidc *oidc_new(const Broker *broker)
{
    Oidc oidc = {broker, .keys_mutex = PTHREAD_MUTEX_INITIALIZER,
                 .fetch_mutex = PTHREAD_MUTEX_INITIALIZER};

    return g_memdup2(&oidc, sizeof oidc);
}

static json_t *fetch_object(const Errand *errand, const char *url, GError **error)
{
    g_autoptr(IssuerCall) call = issuer_call_new("GET", url, error);

    return call && issuer_call_send(call, errand, error) &&
                   (call->status == 200 || issuer_call_fail(call, NULL, NULL, error))
               ? issuer_call_json(call)
               : NULL;
}

/* OpenID Connect Discovery, section 4. */
static char *discover(const Errand *errand, const char *issuer, GError **error)
{
    g_autofree char *url = g_strconcat(issuer, g_str_has_suffix(issuer, "/") ? "" : "/",
                                       ".well-known/openid-configuration", NULL);
    json_auto_t *metadata = fetch_object(errand, url, error);

    if (!metadata)
        return NULL;
    if (g_strcmp0(field_text(metadata, "issuer"), issuer) != 0)
        return fail_null(error, ERR_PROTOCOL, "%s is for \"%.200s\"; oidc.issuer must be the same",
                         url, field_text_or_empty(metadata, "issuer"));
    return g_strdup(field_text(metadata, "jwks_uri"))
               ?: fail_null(error, ERR_PROTOCOL, "%s has no jwks_uri; set oidc.jwks_url", url);
}

static bool fetch_keys(Oidc *oidc, const json_t *settings, GError **error)
{
    Errand errand = {oidc->broker, NULL, wait_for(FETCH_WAIT_MS)};
    g_autofree char *url = g_strdup(field_text(settings, "jwks_url"))
                               ?: discover(&errand, field_text(settings, "issuer"), error);
    json_auto_t *set = url ? fetch_object(&errand, url, error) : NULL;
    const json_t *keys = field_get(set, "keys");

    if (!set)
        return false;
    if (!json_is_array(keys) || json_array_size(keys) > KEYS_MAX)
        return fail(error, ERR_PROTOCOL, "%.200s is no set of up to %d keys", url, KEYS_MAX);

    HOLD(&oidc->keys_mutex);
    json_decref(oidc->keys);
    oidc->keys = json_deep_copy(keys);
    oidc->keys_settings = settings;
    oidc->keys_until = now_ms() + KEYS_LIFE_MS;
    return true;
}

/* A copy, or NULL if they are out of date. */
static json_t *known_keys(Oidc *oidc, const json_t *settings)
{
    HOLD(&oidc->keys_mutex);

    return oidc->keys_settings == settings && now_ms() < oidc->keys_until
               ? json_deep_copy(oidc->keys)
               : NULL;
}

static bool refresh_keys(Oidc *oidc, const json_t *settings, GError **error)
{
    HOLD(&oidc->fetch_mutex);

    if (oidc->fetch_settings != settings || now_ms() >= oidc->pause_until) {
        g_clear_error(&oidc->fetch_error);
        fetch_keys(oidc, settings, &oidc->fetch_error);
        oidc->fetch_settings = settings;
        oidc->pause_until = now_ms() + FETCH_PAUSE_MS;
    }
    return !oidc->fetch_error ||
           fail(error, ERR_UNAVAILABLE, "cannot get the keys of oidc.issuer: %s",
                oidc->fetch_error->message);
}

json_t *oidc_verify(Oidc *oidc, const json_t *settings, const char *text, GError **error)
{
    json_auto_t *keys = known_keys(oidc, settings);
    g_auto(IdToken) token = {0};

    if (!id_token_parse(cursor_from_string(text), settings, &token, error))
        return NULL;
    /* The issuer may have a new key. */
    if (!id_token_has_key(&token, keys)) {
        if (!refresh_keys(oidc, settings, error))
            return NULL;
        json_decref(keys);
        keys = known_keys(oidc, settings);
    }
    return id_token_verify(&token, settings, keys, g_get_real_time() / G_USEC_PER_SEC, error);
}
