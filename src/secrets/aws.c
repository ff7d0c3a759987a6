/* AWS STS AssumeRole. STS cannot revoke one session, so sessions are as short as it allows. */
#include "http/body.h"
#include "http/sigv4.h"
#include "http/target.h"
#include "secrets/issuer.h"

#define STS_VERSION "2011-06-15"
#define SESSION_SECONDS "900"
#define SESSION_NAME_LENGTH_MAX 64
#define SESSION_NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_+=,.@-"

static Credential *keys_from_fields(json_t *fields, int64_t now_unix_seconds, GError **error)
{
    const char *id = field_text(fields, "AccessKeyId"),
               *secret = field_text(fields, "SecretAccessKey");
    const char *token = field_text(fields, "SessionToken"),
               *expiry = field_text(fields, "Expiration");

    if (!id || !secret)
        return fail_null(error, ERR_PROTOCOL, "AccessKeyId or SecretAccessKey is missing");
    g_autoptr(Credential) keys = credential_new(secret, id, token && *token ? token : NULL, error);
    if (!keys || (expiry && !credential_set_expiry(keys, expiry, now_unix_seconds, error)))
        return NULL;
    return g_steal_pointer(&keys);
}

Credential *aws_keys_parse(const char *text, GError **error)
{
    json_auto_t *fields = json_parse_object(cursor_from_string(text), NULL);

    if (!fields)
        return fail_null(error, ERR_INVALID,
                         "AWS keys must be JSON, as `aws configure export-credentials` prints");
    return keys_from_fields(fields, time(NULL), error);
}

static void keep_text(GMarkupParseContext *parser, const char *text, size_t size, void *fields,
                      G_GNUC_UNUSED GError **error)
{
    const char *name = g_markup_parse_context_get_element(parser);
    g_autofree char *value = g_strstrip(g_strndup(text, size));

    if (name && *value)
        json_object_set_new(fields, name, json_from_text(value));
}

json_t *aws_xml_fields(Cursor xml)
{
    static const GMarkupParser CALLBACKS = {.text = keep_text};
    json_t *fields = json_object();
    g_autoptr(GMarkupParseContext) parser = g_markup_parse_context_new(&CALLBACKS, 0, fields, NULL);

    if (cursor_is_empty(&xml) ||
        !g_markup_parse_context_parse(parser, (const char *)xml.data, (gssize)xml.size, NULL) ||
        !g_markup_parse_context_end_parse(parser, NULL))
        json_object_clear(fields);
    return fields;
}

static Credential *own_keys(const Errand *errand, json_t *settings, GError **error)
{
    g_autofree char *text = local_read_setting(errand, settings, "credentials", error);
    Credential *keys = text ? aws_keys_parse(text, error) : NULL;

    if (text && !keys)
        g_prefix_error(error, "credentials: ");
    return keys;
}

/* CloudTrail shows this beside every call. The id comes first, as the end may be cut. */
static char *session_name(const Actor *actor)
{
    g_autofree char *name = g_strjoin(",", actor->sandbox_id, actor->agent, actor->user, NULL);

    return g_strndup(g_strcanon(name, SESSION_NAME_CHARACTERS, '_'), SESSION_NAME_LENGTH_MAX);
}

static IssuerCall *assume_role_call(const Actor *actor, json_t *settings, GError **error)
{
    const char *region = field_text(settings, "region");
    g_autofree char *regional = g_strdup_printf("https://sts.%s.amazonaws.com%s/", region,
                                                g_str_has_prefix(region, "cn-") ? ".cn" : "");
    IssuerCall *call = issuer_call_new("POST", field_text(settings, "sts_url") ?: regional, error);
    g_autofree char *name = session_name(actor);
    json_t *policy = field_get(settings, "policy");
    g_autofree char *policy_text = policy ? json_to_text(policy) : NULL;

    if (!call)
        return NULL;
    http_header_add(call->head, "Content-Type", FORM_TYPE);
    http_form_append(call->body, "Action", "AssumeRole");
    http_form_append(call->body, "Version", STS_VERSION);
    http_form_append(call->body, "RoleArn", field_text(settings, "role_arn"));
    http_form_append(call->body, "RoleSessionName", name);
    http_form_append(call->body, "DurationSeconds", SESSION_SECONDS);
    http_form_append(call->body, "ExternalId", field_text(settings, "external_id"));
    http_form_append(call->body, "Policy", policy_text);
    return call;
}

static bool sign(IssuerCall *call, const char *region, const Credential *keys, GError **error)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, call->body->str, -1);
    Sigv4Keys signer = {keys->access_key_id, keys->value, keys->session_token};
    Sigv4Plan plan = {0};

    issuer_call_conceal(call, keys->value);
    issuer_call_conceal(call, keys->session_token);
    http_set_framing(call->head, (HttpFraming){HTTP_BODY_LENGTH, call->body->len});
    return sigv4_prepare(call->head, region, "sts", &plan, error) &&
           sigv4_sign(call->head, &plan, &signer, hash, time(NULL), error);
}

static Credential *mint(const Errand *errand, json_t *settings, GError **error)
{
    g_autoptr(Credential) keys = own_keys(errand, settings, error);
    g_autoptr(IssuerCall) call = keys ? assume_role_call(errand->actor, settings, error) : NULL;

    if (!call || !sign(call, field_text(settings, "region"), keys, error) ||
        !issuer_call_send(call, errand, error))
        return NULL;

    json_auto_t *fields = aws_xml_fields(cursor_from_array(call->reply));
    if (call->status != 200) {
        issuer_call_fail(call, field_text(fields, "Code"), field_text(fields, "Message"), error);
        return NULL;
    }
    if (!field_text(fields, "SessionToken") || !field_text(fields, "Expiration"))
        return fail_null(error, ERR_PROTOCOL, "the reply holds no session; check sts_url");
    return keys_from_fields(fields, call->unix_seconds, error);
}

const Minter AWS_STS_MINTER = {"aws_sts", mint};
