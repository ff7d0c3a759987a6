#include "api/e2b/control.h"
#include "sandbox/vault.h"

#define METADATA_COUNT_MAX 32
#define METADATA_SIZE_MAX (16 * KIB)

static json_t *describe(const json_t *secret)
{
    const char *name = field_text(secret, "name");
    g_autofree char *created = units_format_time(field_number(secret, "created_at"));
    g_autofree char *updated = units_format_time(field_number(secret, "updated_at"));

    return json_pack("{sO ss sO sO ss ss sb so}", "secretID", field_get(secret, "id"), "name", name,
                     "currentVersion", field_get(secret, "version"), "metadata",
                     field_get(secret, "metadata"), "createdAt", created, "updatedAt", updated,
                     "randomizedPlaceholder", false, "placeholder",
                     json_sprintf("${e2b.secrets.%s}", name));
}

/* Takes ownership of `secret`, which is NULL after a failure. */
static bool respond(const E2bCall *call, int status, json_t *secret, GError **error)
{
    json_auto_t *owned = secret;
    json_auto_t *reply = owned ? describe(owned) : NULL;

    return reply && e2b_respond(call, status, reply, error);
}

static bool read_content(const json_t *body, const char **ret_value, json_t **ret_metadata,
                         GError **error)
{
    if (!field_string(body, "value", ret_value, error) ||
        !field_string_map(body, "metadata", METADATA_COUNT_MAX, ret_metadata, error))
        return false;
    return !*ret_metadata ||
           json_dumpb(*ret_metadata, NULL, 0, JSON_COMPACT) <= METADATA_SIZE_MAX ||
           fail(error, ERR_TOO_LARGE, "\"metadata\" is over %zu bytes", METADATA_SIZE_MAX);
}

static bool serve_create(const E2bCall *call, GError **error)
{
    static const char *const FIELDS[] = {"name", "value", "metadata", "randomizedPlaceholder",
                                         NULL};
    json_auto_t *body = e2b_read_json(call, FIELDS, error);
    const char *name = "", *value = "";
    json_t *metadata = NULL;

    return body &&
           refuse_unsupported(body, (const char *[]){"randomizedPlaceholder", NULL}, error) &&
           field_string(body, "name", &name, error) &&
           read_content(body, &value, &metadata, error) &&
           respond(call, 201,
                   vault_create(call->service, &call->client, name, value, metadata, error), error);
}

static bool serve_update(const E2bCall *call, GError **error)
{
    json_auto_t *body = e2b_read_json(call, (const char *[]){"value", "metadata", NULL}, error);
    const char *value = "";
    json_t *metadata = NULL;

    return body && read_content(body, &value, &metadata, error) &&
           respond(call, 200,
                   vault_update(call->service, &call->client, call->ids[0], value, metadata, error),
                   error);
}

static bool serve_get(const E2bCall *call, GError **error)
{
    return respond(call, 200, vault_describe(call->service, &call->client, call->ids[0], error),
                   error);
}

static bool serve_list(const E2bCall *call, GError **error)
{
    json_auto_t *secrets = vault_list(call->service, &call->client, error);
    g_autoptr(GArray) entries = page_entries_new();
    json_t *secret = NULL;
    size_t index = 0;

    json_array_foreach(secrets, index, secret) {
        PageEntry entry = {describe(secret), field_number(secret, "created_at"),
                           field_text(secret, "id")};
        g_array_append_val(entries, entry);
    }
    return secrets && respond_with_page(call, entries, true, error);
}

static bool serve_delete(const E2bCall *call, GError **error)
{
    return vault_delete(call->service, &call->client, call->ids[0], error) &&
           e2b_respond(call, 204, NULL, error);
}

/* A placeholder that is only a name needs no hiding, so includePlaceholder changes nothing. */
const E2bRoute SECRET_ROUTES[] = {
    {"POST", "secrets", serve_create},
    {"GET", "secrets", serve_list, .parameters = {"limit", "nextToken"}},
    {"GET", "secrets/*", serve_get, .parameters = {"includePlaceholder"}},
    {"POST", "secrets/*", serve_update},
    {"DELETE", "secrets/*", serve_delete},
    {0},
};
