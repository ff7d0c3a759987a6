#include "gate/inject.h"

#include "base/text.h"
#include "http/sigv4.h"
#include "http/target.h"

#define SECRETS_KEPT_MAX 256 /* renewals push the oldest out */

static pthread_mutex_t secrets_mutex = PTHREAD_MUTEX_INITIALIZER;
/* Apart, so that a caller's values can neither push the operator's out nor be used to probe them.
 */
static GQueue configured = G_QUEUE_INIT, requested = G_QUEUE_INIT;

static bool is_kind(const json_t *credential, const char *kind)
{
    return g_strcmp0(field_text(credential, "kind"), kind) == 0;
}

static bool is_wanted(const json_t *credential)
{
    return json_is_true(field_get(credential, "inject"));
}

static char *basic_token(const json_t *credential)
{
    const char *user = field_text(credential, "user");
    g_autofree char *pair =
        g_strconcat(user ?: "", user ? ":" : "", field_text(credential, "value"), NULL);

    return text_to_base64(cursor_from_string(pair));
}

static void keep(GQueue *secrets, const char *form)
{
    GList *known = g_queue_find_custom(secrets, form, (GCompareFunc)strcmp);

    if (known) {
        g_queue_unlink(secrets, known);
        g_queue_push_tail_link(secrets, known);
        return;
    }
    g_queue_push_tail(secrets, g_strdup(form));
    if (secrets->length > SECRETS_KEPT_MAX)
        g_free(g_queue_pop_head(secrets));
}

/* As it is, and as URLs and JSON commonly escape it. */
static void keep_forms(GQueue *secrets, const char *secret)
{
    if (!secret)
        return;
    g_autofree char *in_url = http_percent_encode(secret);
    g_autoptr(GString) in_json = g_string_new(secret);

    keep(secrets, secret);
    keep(secrets, in_url);
    g_string_replace(in_json, "\\", "\\\\", 0);
    g_string_replace(in_json, "\"", "\\\"", 0);
    keep(secrets, in_json->str);
    g_string_replace(in_json, "/", "\\/", 0);
    keep(secrets, in_json->str);
}

GPtrArray *inject_secrets_so_far(const json_t *credentials)
{
    GPtrArray *copy = g_ptr_array_new_with_free_func(g_free);
    json_t *credential = NULL;
    size_t index = 0;
    bool has_requested = false;
    HOLD(&secrets_mutex);

    json_array_foreach(credentials, index, credential) {
        g_autofree char *token = is_kind(credential, "basic") ? basic_token(credential) : NULL;
        g_auto(GStrv) pair = g_strsplit(field_text_or_empty(credential, "value"), ":", 2);

        if (json_is_true(field_get(credential, "plain")))
            continue;

        bool is_requested = json_is_true(field_get(credential, "requested"));
        GQueue *secrets = is_requested ? &requested : &configured;

        has_requested |= is_requested;
        /* Of user:password the secret is the password, or the user if there is none. */
        if (token && !field_text(credential, "user") && g_strv_length(pair) == 2)
            keep_forms(secrets, *pair[1] ? pair[1] : pair[0]);
        if (token) /* without its padding, which an echo may lose */
            token[strcspn(token, "=")] = '\0';
        keep_forms(secrets, token);
        keep_forms(secrets, field_text(credential, "value"));
        keep_forms(secrets, field_text(credential, "access_key_id"));
        keep_forms(secrets, field_text(credential, "session_token"));
    }
    for (GList *link = has_requested ? requested.head : NULL; link; link = link->next)
        g_ptr_array_add(copy, g_strdup(link->data));
    for (GList *link = configured.head; link; link = link->next)
        g_ptr_array_add(copy, g_strdup(link->data));
    return copy;
}

static const json_t *find_signer(const json_t *credentials)
{
    json_t *credential = NULL;
    size_t index = 0;

    json_array_foreach(credentials, index, credential)
        if (is_wanted(credential) && is_kind(credential, "sigv4"))
            return credential;
    return NULL;
}

static bool plan_signature(const HttpHead *request, const json_t *signer, Sigv4Plan *ret_plan,
                           GError **error)
{
    return !signer || sigv4_prepare(request, field_text(signer, "region"),
                                    field_text(signer, "service"), ret_plan, error);
}

bool inject_prepare(const HttpHead *request, const json_t *credentials, bool *ret_needs_body,
                    GError **error)
{
    Sigv4Plan plan = {0};

    if (!plan_signature(request, find_signer(credentials), &plan, error))
        return false;
    *ret_needs_body = plan.needs_body_hash;
    return true;
}

static void put_header(HttpHead *request, const json_t *credential)
{
    g_autofree char *token = basic_token(credential);
    g_autofree char *value =
        is_kind(credential, "basic")
            ? g_strconcat("Basic ", token, NULL)
            : g_strconcat(field_text_or_empty(credential, "prefix"),
                          field_text(credential, "value"), field_text(credential, "suffix"), NULL);

    http_header_set(request, field_text(credential, "header"), value);
}

static bool sign(HttpHead *request, const json_t *signer, const Sigv4Plan *plan, Cursor body,
                 GError **error)
{
    Sigv4Keys keys = {field_text(signer, "access_key_id"), field_text(signer, "value"),
                      field_text(signer, "session_token")};
    g_autofree char *hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, body.data, body.size);

    return sigv4_sign(request, plan, &keys, plan->needs_body_hash ? hash : NULL,
                      g_get_real_time() / G_USEC_PER_SEC, error);
}

bool inject_apply(HttpHead *request, const json_t *credentials, Cursor body, GError **error)
{
    const json_t *signer = find_signer(credentials);
    json_t *credential = NULL;
    Sigv4Plan plan = {0};
    size_t index = 0;

    if (!plan_signature(request, signer, &plan, error))
        return false;

    /* Where a credential is withheld, the guest cannot send one of its own in that place either.
     * The signer reads the guest's Authorization, and then replaces it. */
    json_array_foreach(credentials, index, credential)
        if (!signer || g_ascii_strcasecmp(field_text(credential, "header"), "Authorization") != 0)
            http_header_remove(request, field_text(credential, "header"));
    json_array_foreach(credentials, index, credential)
        if (is_wanted(credential) && credential != signer)
            put_header(request, credential);
    return !signer || sign(request, signer, &plan, body, error);
}
