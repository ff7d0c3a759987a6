#include "store/sessions.h"

#include "store/database.h"
#include "store/shared.h"

static json_t *blank_session(void)
{
    return json_pack("{sb si s{}}", "issued", false, "labels", 0, "holdings");
}

json_t *store_session_get(Store *store, SessionName name, GError **error)
{
    if (store->facts) {
        json_auto_t *session = blank_session();

        return shared_session_get(store, name, session, error) ? g_steal_pointer(&session) : NULL;
    }

    json_auto_t *found = database_query_objects(
        store, "SELECT state FROM sessions WHERE agent = ? AND user = ? AND id = ?",
        (const char *[]){name.agent, name.user ?: "", name.id}, error);

    if (!found)
        return NULL;
    return json_incref(json_array_get(found, 0)) ?: blank_session();
}

bool store_session_put(Store *store, SessionName name, const json_t *session, bool has_changed,
                       GError **error)
{
    static const char SQL[] = "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, " NOW_MS ")";

    if (store->facts)
        return shared_session_put(store, name, session, error);

    g_autofree char *state = json_to_text(session);
    const char *values[] = {name.agent, name.user ?: "", name.id, state};

    if (has_changed && json_is_true(field_get(session, "issued")))
        return database_change_durably(store, SQL, values, error);
    HOLD(&store->lock);
    return database_change(store, SQL, values, error);
}

bool store_sessions_prune(Store *store, int64_t unused_since_ms, GError **error)
{
    g_autofree char *time = g_strdup_printf("%" G_GINT64_FORMAT, unused_since_ms);
    HOLD(&store->lock);

    return database_change(
        store,
        "WITH held (owner, session) AS ("
        "  SELECT owner, json_extract(description, '$.terms.session') FROM snapshots"
        "  UNION SELECT owner, json_extract(description, '$.session') FROM sandboxes) "
        "DELETE FROM sessions WHERE used_at < ? AND (agent, id) NOT IN held",
        (const char *[]){time}, error);
}

static bool keep_groups(Store *store, const char *user, const json_t *groups, GError **error)
{
    g_autofree char *names = json_to_text(groups);
    HOLD(&store->lock);

    return database_change(store,
                           "INSERT INTO user_groups VALUES (?1, ?2) "
                           "ON CONFLICT DO UPDATE SET names = ?2 WHERE names <> ?2",
                           (const char *[]){user, names}, error);
}

bool store_groups_put(Store *store, const char *user, const json_t *groups, GError **error)
{
    return (!store->facts || shared_groups_put(store, user, groups, error)) &&
           keep_groups(store, user, groups, error);
}

json_t *store_groups_get(Store *store, const char *user, GError **error)
{
    g_autoptr(GError) unasked = NULL;
    json_auto_t *shared = store->facts ? shared_groups_get(store, user, &unasked) : NULL;

    if (json_is_array(shared) && !keep_groups(store, user, shared, error))
        return NULL;

    json_auto_t *found = database_query_objects(
        store, "SELECT json_object('names', json(names)) FROM user_groups WHERE user = ?",
        (const char *[]){user}, error);

    /* Groups take rights away, so not knowing them must not pass for having none. */
    if (found && json_array_size(found) == 0 && unasked)
        return fail_null(error, unasked->code, "%s", unasked->message);
    return found ? json_incref(field_get(json_array_get(found, 0), "names")) ?: json_array() : NULL;
}
