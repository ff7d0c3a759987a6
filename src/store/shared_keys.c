/* A key's fact never changes, and is named by its hash. Its revocation is a second fact, which
 * every node watches for. Neither is ever removed, so a copy can only lack something. The temporary
 * table `revocations` has those that were heard of, also before there was a copy to mark. */
#include "base/random.h"
#include "store/database.h"
#include "store/shared.h"

#define KEYS "keys/"

static char *revocation_name(const char *id)
{
    return g_strconcat(WATCHED REVOCATIONS, id, NULL);
}

static json_t *query(Store *store, const char *sql, const char *value, GError **error)
{
    HOLD(&store->lock);
    return database_query(store, sql, (const char *[]){value}, error);
}

static bool has_row(Store *store, const char *sql, const char *value)
{
    json_auto_t *rows = query(store, sql, value, NULL);

    return json_array_size(rows) > 0;
}

static bool keep_copy(Store *store, const json_t *key, GError **error)
{
    g_autofree char *text = json_to_text(key);
    json_auto_t *rows =
        query(store,
              "INSERT OR IGNORE INTO keys SELECT json_extract(?1, '$.id'),"
              "  json_extract(?1, '$.sha256'), json_extract(?1, '$.agent'),"
              "  json_extract(?1, '$.user'), json_extract(?1, '$.role'),"
              "  json_extract(?1, '$.created_at'), json_extract(?1, '$.prefix'),"
              "  json_extract(?1, '$.expires_at'),"
              "  (SELECT at_ms FROM revocations WHERE id = json_extract(?1, '$.id'))",
              text, error);

    return rows != NULL;
}

bool shared_key_mark_revoked(Store *store, const char *id, int64_t at_ms, GError **error)
{
    g_autofree char *time = g_strdup_printf("%" G_GINT64_FORMAT, at_ms);
    HOLD(&store->lock);

    return database_change(store, "INSERT OR IGNORE INTO revocations VALUES (?2, ?1)",
                           (const char *[]){time, id}, error) &&
           database_change(store,
                           "UPDATE keys SET revoked_at = ? WHERE id = ? AND revoked_at ISNULL",
                           (const char *[]){time, id}, error);
}

static bool fetch_revocation(Store *store, const char *id, GError **error)
{
    g_autofree char *name = revocation_name(id);
    g_auto(Fact) fact = {0};

    return fact_read(store->facts, name, &fact, error) &&
           (!fact.value ||
            shared_key_mark_revoked(store, id, json_integer_value(field_get(fact.value, "at_ms")),
                                    error));
}

bool shared_key_add(Store *store, const ApiKey *key, const char *sha256, const char *prefix,
                    GError **error)
{
    g_autofree char *name = g_strconcat(KEYS, sha256, NULL);
    json_auto_t *value = json_pack("{ss ss ss ss? ss sI ss}", "id", key->id, "sha256", sha256,
                                   "agent", key->agent, "user", key->user, "role", key->role,
                                   "created_at", (json_int_t)wall_ms(), "prefix", prefix);

    if (key->expires_at_ms)
        json_object_set_new(value, "expires_at", json_integer(key->expires_at_ms));
    return fact_add(store->facts, name, value, error) && keep_copy(store, value, error);
}

bool shared_key_fetch(Store *store, const char *sha256, GError **error)
{
    if (has_row(store, "SELECT id FROM keys WHERE sha256 = ?", sha256))
        return true;

    g_autofree char *name = g_strconcat(KEYS, sha256, NULL);
    g_auto(Fact) fact = {0};

    if (!facts_are_fresh(store->facts, error) || !fact_read(store->facts, name, &fact, error))
        return false;

    const char *id = json_to_string(field_get(fact.value, "id"));
    return !id || (fetch_revocation(store, id, error) && keep_copy(store, fact.value, error));
}

static bool fetch_all(Store *store, GError **error)
{
    json_auto_t *all = facts_list(store->facts, KEYS, error);
    const char *sha256 = NULL;
    json_t *entry = NULL;

    json_object_foreach(all, sha256, entry)
        if (!shared_key_fetch(store, sha256, error))
            return false;
    return all != NULL;
}

bool shared_key_fetch_status(Store *store, const char *id, GError **error)
{
    /* What a sandbox's token acts under may be no key. */
    if (!id_is_valid(id) || strlen(id) < ID_LENGTH)
        return true;
    return (has_row(store, "SELECT id FROM keys WHERE id = ?", id) || fetch_all(store, error)) &&
           fetch_revocation(store, id, error);
}

bool shared_keys_fetch(Store *store, GError **error)
{
    json_auto_t *revoked =
        fetch_all(store, error) ? facts_list(store->facts, WATCHED REVOCATIONS, error) : NULL;
    const char *id = NULL;
    json_t *entry = NULL;

    json_object_foreach(revoked, id, entry)
        if (!shared_key_mark_revoked(store, id,
                                     json_integer_value(field_get(entry, "changed_at_ms")), error))
            return false;
    return revoked != NULL;
}

bool shared_key_revoke(Store *store, const char *id, GError **error)
{
    g_autofree char *name = revocation_name(id);
    json_auto_t *value = json_pack("{sI}", "at_ms", (json_int_t)wall_ms());

    return fact_add(store->facts, name, value, error);
}

static bool publish(Store *store, const json_t *key, const json_t *shared, const json_t *revoked,
                    GError **error)
{
    const char *id = json_to_string(field_get(key, "id"));
    const char *sha256 = json_to_string(field_get(key, "sha256"));
    g_autofree char *name = g_strconcat(KEYS, sha256, NULL);

    return (!field_get(key, "revoked_at") || field_get(revoked, id) ||
            shared_key_revoke(store, id, error)) &&
           (field_get(shared, sha256) || fact_add(store->facts, name, key, error));
}

bool shared_keys_publish(Store *store, GError **error)
{
    json_auto_t *shared = facts_list(store->facts, KEYS, error);
    json_auto_t *revoked = shared ? facts_list(store->facts, WATCHED REVOCATIONS, error) : NULL;
    json_auto_t *own =
        revoked ? database_query_objects(
                      store,
                      "SELECT json_object('id', id, 'sha256', sha256, 'agent', agent, 'user', user,"
                      "  'role', role, 'created_at', created_at, 'prefix', prefix,"
                      "  'expires_at', expires_at, 'revoked_at', revoked_at) FROM keys",
                      NULL, error)
                : NULL;

    for (size_t i = 0; i < json_array_size(own); i++)
        if (!publish(store, json_array_get(own, i), shared, revoked, error))
            return false;
    return own != NULL;
}
