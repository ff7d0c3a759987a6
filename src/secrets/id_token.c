#include "secrets/id_token.h"

#include "policy/decide.h"
#include "secrets/jws.h"
#include "secrets/source.h"

#define DEFAULT_ALGORITHM "RS256"
#define CLOCK_SKEW_SECONDS 60

#define refuse(error, ...) fail((error), ERR_UNAUTHENTICATED, "the user's token " __VA_ARGS__)

void id_token_clear(IdToken *token)
{
    json_decref(token->header);
    json_decref(token->claims);
    g_clear_pointer(&token->signature, g_byte_array_unref);
}

static json_t *decode_object(Cursor part)
{
    g_autoptr(GByteArray) bytes = jws_decode(part);

    return bytes ? json_parse_object(cursor_from_array(bytes), NULL) : NULL;
}

/* `value` is that string, or an array that holds it. */
static bool includes(const json_t *value, const char *text)
{
    return json_array_has_text(value, text) || g_strcmp0(json_to_string(value), text) == 0;
}

bool id_token_parse(Cursor text, const json_t *settings, IdToken *token, GError **error)
{
    const json_t *pinned = field_get(settings, "algorithms");
    Cursor rest = text, header = {0}, claims = {0};

    if (text.size > ID_TOKEN_SIZE_MAX)
        return refuse(error, "is over %zu bytes", ID_TOKEN_SIZE_MAX);
    if (!cursor_take_until(&rest, ".", &header) || !cursor_take_until(&rest, ".", &claims) ||
        !(token->header = decode_object(header)) || !(token->claims = decode_object(claims)))
        return refuse(error, "is not a signed JWT; send it alone, without \"Bearer\"");

    const char *algorithm = field_text_or_empty(token->header, "alg");
    if (pinned ? !includes(pinned, algorithm) : !g_str_equal(algorithm, DEFAULT_ALGORITHM))
        return refuse(error, "has the algorithm \"%.20s\", which oidc.algorithms does not allow",
                      algorithm);
    if (field_get(token->header, "crit")) /* RFC 7515 section 4.1.11 */
        return refuse(error, "has critical extensions, and fumehood knows none");
    token->signed_part = cursor_take_at_most(&text, header.size + 1 + claims.size);
    return (token->signature = jws_decode(rest)) || refuse(error, "has a malformed signature");
}

/* Keys come from the issuer alone: a header's "jwk", "jku" and "x5u" are never read. */
static bool is_meant_for(const json_t *key, const IdToken *token)
{
    const json_t *id = field_get(token->header, "kid");

    return (!id || json_equal(id, field_get(key, "kid"))) &&
           jws_key_suits(key, field_text(token->header, "alg"));
}

bool id_token_has_key(const IdToken *token, const json_t *keys)
{
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (is_meant_for(json_array_get(keys, i), token))
            return true;
    return false;
}

static bool check_signature(const IdToken *token, const json_t *keys, GError **error)
{
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (is_meant_for(json_array_get(keys, i), token) &&
            jws_verify(json_array_get(keys, i), field_text(token->header, "alg"),
                       token->signed_part, cursor_from_array(token->signature)))
            return true;
    return refuse(error, "is not signed with any of the issuer's keys");
}

static bool check_claims(const json_t *claims, const json_t *settings, double now, GError **error)
{
    const json_t *end = field_get(claims, "exp"), *start = field_get(claims, "nbf");

    if (g_strcmp0(field_text(claims, "iss"), field_text(settings, "issuer")) != 0)
        return refuse(error, "is from \"%.200s\", not from oidc.issuer",
                      field_text_or_empty(claims, "iss"));
    if (!includes(field_get(claims, "aud"), field_text(settings, "audience")))
        return refuse(error, "is not for the audience \"%s\"", field_text(settings, "audience"));
    if (!json_is_number(end))
        return refuse(error, "has no expiry");
    if (now >= json_number_value(end) + CLOCK_SKEW_SECONDS)
        return refuse(error, "has expired; get a new one");
    return !start ||
           (json_is_number(start) && now >= json_number_value(start) - CLOCK_SKEW_SECONDS) ||
           refuse(error, "is not valid yet; check this host's clock");
}

static bool check_user(const json_t *claims, const char *claim, GError **error)
{
    const json_t *confirmed = field_get(claims, "email_verified");

    if (!field_text(claims, claim) || !policy_name_check("", field_text(claims, claim), NULL))
        return refuse(error, "has no usable name in \"%s\"; see oidc.user_claim", claim);
    return !g_str_equal(claim, "email") || !confirmed || json_is_true(confirmed) ||
           includes(confirmed, "true") || refuse(error, "has an email that is not verified");
}

/* A group is a cap, so one that cannot be read must not pass for none. */
static bool read_groups(const json_t *claims, const char *claim, json_t *groups, GError **error)
{
    json_t *stated = field_get(claims, claim);

    if (field_get(field_get(claims, "_claim_names"), claim))
        return refuse(error, "only points to its \"%s\"; have the issuer send fewer", claim);
    if (json_is_array(stated))
        json_array_extend(groups, stated);
    else if (stated)
        json_array_append(groups, stated);
    for (size_t i = 0; i < json_array_size(groups); i++)
        if (!json_to_string(json_array_get(groups, i)))
            return refuse(error, "has something other than names in \"%s\"", claim);
    return true;
}

json_t *id_token_verify(const IdToken *token, const json_t *settings, const json_t *keys,
                        int64_t unix_seconds, GError **error)
{
    const char *user_claim = field_text(settings, "user_claim") ?: "sub";
    json_auto_t *groups = json_array();

    if (!check_signature(token, keys, error) ||
        !check_claims(token->claims, settings, (double)unix_seconds, error) ||
        !check_user(token->claims, user_claim, error) ||
        !read_groups(token->claims, field_text(settings, "groups_claim") ?: "groups", groups,
                     error))
        return NULL;
    return json_pack("{ss sO}", "user", field_text(token->claims, user_claim), "groups", groups);
}
