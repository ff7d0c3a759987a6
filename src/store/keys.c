#include "base/random.h"
#include "base/text.h"
#include "store/database.h"
#include "store/shared.h"

#define KEY_RANDOM_SIZE (API_KEY_DIGITS / 2)
#define SHOWN_LENGTH (sizeof API_KEY_PREFIX - 1 + 6) /* enough to tell keys apart */
#define STATUS \
    "iif(revoked_at NOTNULL, 'revoked', iif(expires_at <= " NOW_MS ", 'expired', 'active'))"

void api_key_free(ApiKey *key)
{
    if (!key)
        return;
    g_free(key->id);
    g_free(key->agent);
    g_free(key->role);
    g_free(key->user);
    g_free(key);
}

/* A key is 160 random bits, so a fast hash without salt is enough. */
static char *hash_of(const char *secret)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, secret, -1);
}

char *store_key_create(Store *store, const ApiKey *key, GError **error)
{
    uint8_t bytes[KEY_RANDOM_SIZE] = {0};

    random_bytes(bytes, sizeof bytes);
    g_autofree char *hex = text_to_hex(cursor_from(bytes, sizeof bytes));
    g_autofree char *secret = g_strconcat(API_KEY_PREFIX, hex, NULL), *hash = hash_of(secret);
    g_autofree char *prefix = g_strndup(secret, SHOWN_LENGTH);
    g_autofree char *expiry =
        key->expires_at_ms ? g_strdup_printf("%" G_GINT64_FORMAT, key->expires_at_ms) : NULL;

    if (store->facts)
        return shared_key_add(store, key, hash, prefix, error) ? g_steal_pointer(&secret) : NULL;

    bool stored = database_change_durably(
        store, "INSERT INTO keys VALUES (?, ?, ?, ?, ?, " NOW_MS ", ?, ?, NULL)",
        (const char *[]){key->id, hash, key->agent, key->user, key->role, prefix, expiry}, error);
    return stored ? g_steal_pointer(&secret) : NULL;
}

ApiKey *store_key_find(Store *store, const char *secret, GError **error)
{
    g_autofree char *hash = hash_of(secret);

    if (store->facts && !shared_key_fetch(store, hash, error))
        return NULL;

    HOLD(&store->lock);
    json_auto_t *rows =
        database_query(store, "SELECT id, agent, role, user, " STATUS " FROM keys WHERE sha256 = ?",
                       (const char *[]){hash}, error);

    if (!rows)
        return NULL;
    if (json_array_size(rows) == 0)
        return fail_null(error, ERR_UNAUTHENTICATED,
                         "this server knows no such key; make one with: fumehood key create "
                         "--agent NAME");
    if (!g_str_equal(database_cell(rows, 0, 4), "active"))
        return fail_null(error, ERR_UNAUTHENTICATED,
                         "the key %s is %s; make another with: fumehood key create --agent NAME",
                         database_cell(rows, 0, 0), database_cell(rows, 0, 4));

    ApiKey key = {g_strdup(database_cell(rows, 0, 0)), g_strdup(database_cell(rows, 0, 1)),
                  g_strdup(database_cell(rows, 0, 2)), g_strdup(database_cell(rows, 0, 3))};
    return g_memdup2(&key, sizeof key);
}

json_t *store_key_list(Store *store, GError **error)
{
    if (store->facts && !shared_keys_fetch(store, error))
        return NULL;
    /* clang-format off */
    return database_query_objects(store,
        "SELECT json_object('id', id, 'prefix', prefix, 'agent', agent, 'user', user, "
        "'role', role, 'status', " STATUS ", 'created_at', " AS_TIME("created_at") ", "
        "'expires_at', " AS_TIME("expires_at") ", 'revoked_at', " AS_TIME("revoked_at") ") "
        "FROM keys ORDER BY created_at, rowid", NULL, error);
    /* clang-format on */
}

bool store_key_is_revoked(Store *store, const char *id, bool *ret_is_revoked, GError **error)
{
    if (store->facts && !shared_key_fetch_status(store, id, error))
        return false;

    HOLD(&store->lock);
    json_auto_t *rows = database_query(store, "SELECT revoked_at FROM keys WHERE id = ?",
                                       (const char *[]){id}, error);

    if (!rows)
        return false;
    if (json_array_size(rows) == 0)
        return fail(error, ERR_NOT_FOUND, "no key has the id %s; see: fumehood key list", id);
    *ret_is_revoked = database_cell(rows, 0, 0) != NULL;
    return true;
}

bool store_caller_is_revoked(Store *store, const char *key_id, bool *ret_is_revoked, GError **error)
{
    g_autoptr(GError) problem = NULL;
    bool is_revoked = false;

    if (key_id && !store_key_is_revoked(store, key_id, &is_revoked, &problem) &&
        !error_is(problem, ERR_NOT_FOUND))
        return fail(error, problem->code, "%s", problem->message);
    *ret_is_revoked = is_revoked;
    return true;
}

bool store_key_is_active(Store *store, const char *id)
{
    HOLD(&store->lock);
    json_auto_t *rows = database_query(store, "SELECT " STATUS " FROM keys WHERE id = ?",
                                       (const char *[]){id}, NULL);

    return g_strcmp0(database_cell(rows, 0, 0), "active") == 0;
}

bool store_key_revoke(Store *store, const char *id, GError **error)
{
    if (store->facts && !shared_key_revoke(store, id, error))
        return false;
    return database_change_durably(
        store, "UPDATE keys SET revoked_at = ifnull(revoked_at, " NOW_MS ") WHERE id = ?",
        (const char *[]){id}, error);
}
