/* A session is one fact, and nothing of it is cached. */
#include "store/database.h"
#include "store/shared.h"

#define SESSIONS "sessions/"
#define GROUPS "groups/"
#define READ_AS "read_as" /* in a session that was read: what its fact then was */
#define DAY_MS (24 * HOUR_MS)

static char *name_of(SessionName name)
{
    json_auto_t *parts = json_pack("[sss]", name.agent, name.user ?: "", name.id);
    g_autofree char *text = json_to_text(parts);

    return fact_name_for(SESSIONS, text);
}

/* So that use alone changes a session once a day. */
static json_t *today(void)
{
    return json_integer(wall_ms() / DAY_MS);
}

bool shared_session_get(Store *store, SessionName name, json_t *session, GError **error)
{
    g_autofree char *fact_name = name_of(name);
    g_auto(Fact) fact = {0};

    if (!fact_read(store->facts, fact_name, &fact, error))
        return false;
    json_object_update_new(session, json_deep_copy(fact.value));
    json_object_set_new(session, READ_AS,
                        json_pack("{sI sO* sO*}", "version", (json_int_t)fact.version, "value",
                                  fact.value, "receipt", fact.receipt));
    return true;
}

bool shared_session_put(Store *store, SessionName name, const json_t *session, GError **error)
{
    const json_t *read = field_get(session, READ_AS);
    g_autofree char *fact_name = name_of(name);
    Fact fact = {fact_name, field_get(read, "value"),
                 json_integer_value(field_get(read, "version")), field_get(read, "receipt")};
    json_auto_t *value = json_copy((json_t *)session);

    json_object_del(value, READ_AS);
    json_object_set_new(value, "used_on", today());
    return json_equal(value, fact.value) || fact_replace(store->facts, &fact, value, error);
}

static bool mark_used(json_t **session, G_GNUC_UNUSED void *context, G_GNUC_UNUSED GError **error)
{
    if (*session)
        json_object_set_new(*session, "used_on", today());
    return true;
}

bool shared_sessions_touch(Store *store, GError **error)
{
    json_auto_t *held = database_query_objects(
        store,
        "WITH held (terms) AS (SELECT json_extract(description, '$.terms') FROM snapshots"
        "  UNION ALL SELECT description FROM sandboxes) "
        "SELECT DISTINCT json_object('agent', json_extract(terms, '$.agent'),"
        "  'user', json_extract(terms, '$.user'), 'id', json_extract(terms, '$.session')) FROM "
        "held",
        NULL, error);

    for (size_t i = 0; i < json_array_size(held); i++) {
        const json_t *row = json_array_get(held, i);
        g_autofree char *name = name_of((SessionName){json_to_string(field_get(row, "agent")) ?: "",
                                                      json_to_string(field_get(row, "user")),
                                                      json_to_string(field_get(row, "id")) ?: ""});

        if (!fact_update(store->facts, name, mark_used, NULL, error))
            return false;
    }
    return held != NULL;
}

static bool drop_if_unused(json_t **session, void *since_ms, G_GNUC_UNUSED GError **error)
{
    if (json_integer_value(field_get(*session, "used_on")) < *(int64_t *)since_ms / DAY_MS)
        json_decref(g_steal_pointer(session));
    return true;
}

bool shared_sessions_prune(Store *store, int64_t unused_since_ms, GError **error)
{
    json_auto_t *all = facts_list(store->facts, SESSIONS, error);
    const char *hash = NULL;
    json_t *entry = NULL;

    json_object_foreach(all, hash, entry) {
        g_autofree char *name = g_strconcat(SESSIONS, hash, NULL);

        if (json_integer_value(field_get(entry, "changed_at_ms")) < unused_since_ms &&
            !fact_update(store->facts, name, drop_if_unused, &unused_since_ms, error))
            return false;
    }
    return all != NULL;
}

static bool set_groups(json_t **value, void *groups, G_GNUC_UNUSED GError **error)
{
    json_decref(*value);
    *value = json_pack("{so}", "names", json_deep_copy(groups));
    return true;
}

/* A node that is cut off decides only on its running sandboxes, and by its own table. */
bool shared_groups_put(Store *store, const char *user, const json_t *groups, GError **error)
{
    g_autofree char *name = fact_name_for(GROUPS, user);

    return !facts_are_fresh(store->facts, NULL) ||
           fact_update(store->facts, name, set_groups, (json_t *)groups, error);
}

json_t *shared_groups_get(Store *store, const char *user, GError **error)
{
    g_autofree char *name = fact_name_for(GROUPS, user);
    g_auto(Fact) fact = {0};

    if (!facts_are_fresh(store->facts, error) || !fact_read(store->facts, name, &fact, error))
        return NULL;
    return json_incref(field_get(fact.value, "names")) ?: json_null();
}
