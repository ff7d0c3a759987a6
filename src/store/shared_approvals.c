/* An approval is two facts: its content, which never changes, and the rest. Copies of the rest are
 * in a temporary table that hides the stored one, so the same queries list them. A change never
 * goes by a copy. */
#include "base/random.h"
#include "store/database.h"
#include "store/shared.h"

#define APPROVALS "approvals/"
#define CONTENTS "contents/"

bool store_share(Store *store, Facts *facts, GError **error)
{
    HOLD(&store->lock);

    store->facts = facts;
    return database_change(store, "PRAGMA temp_store = MEMORY", NULL, error) &&
           database_change(store,
                           "CREATE TEMP TABLE revocations (id TEXT PRIMARY KEY, at_ms INTEGER)",
                           NULL, error) &&
           database_change(store,
                           "CREATE TEMP TABLE approvals (id TEXT PRIMARY KEY, kind, status, agent,"
                           "  user, user_source, session, requested_by, summary, sha256,"
                           "  created_at, decided_by, decided_at, content, version INTEGER)",
                           NULL, error);
}

static bool keep_copy(Store *store, const char *id, const Fact *fact, GError **error)
{
    g_autofree char *text = fact->value ? json_to_text(fact->value) : NULL;
    g_autofree char *version = g_strdup_printf("%" G_GINT64_FORMAT, fact->version);
    HOLD(&store->lock);

    if (!text)
        return database_change(store, "DELETE FROM approvals WHERE id = ?", (const char *[]){id},
                               error);
    return database_change(
        store,
        "INSERT OR REPLACE INTO approvals SELECT ?1, json_extract(?2, '$.kind'),"
        "  json_extract(?2, '$.status'), json_extract(?2, '$.agent'), json_extract(?2, '$.user'),"
        "  json_extract(?2, '$.user_source'), json_extract(?2, '$.session'),"
        "  json_extract(?2, '$.requested_by'), json_extract(?2, '$.summary'),"
        "  json_extract(?2, '$.sha256'), json_extract(?2, '$.created_at'),"
        "  json_extract(?2, '$.decided_by'), json_extract(?2, '$.decided_at'), 'null', ?3 "
        "WHERE NOT EXISTS (SELECT 1 FROM approvals WHERE id = ?1 AND version >= ?3)",
        (const char *[]){id, text, version}, error);
}

bool shared_approval_fetch(Store *store, const char *id, GError **error)
{
    g_autofree char *name = g_strconcat(APPROVALS, id, NULL);
    g_auto(Fact) fact = {0};

    return !id_is_valid(id) ||
           (fact_read(store->facts, name, &fact, error) && keep_copy(store, id, &fact, error));
}

bool shared_approvals_fetch(Store *store, GError **error)
{
    json_auto_t *rows = database_query_objects(
        store, "SELECT json_group_object(id, version) FROM approvals", NULL, error);
    json_auto_t *all = rows ? facts_list(store->facts, APPROVALS, error) : NULL;
    json_t *copies = json_array_get(rows, 0), *entry = NULL;
    const char *id = NULL;

    if (!all)
        return false;
    json_object_foreach(all, id, entry)
        if (!json_equal(field_get(entry, "version"), field_get(copies, id)) &&
            !shared_approval_fetch(store, id, error))
            return false;
    json_object_foreach(copies, id, entry)
        if (!field_get(all, id) && !keep_copy(store, id, &(Fact){0}, error))
            return false;
    return true;
}

bool shared_approval_add(Store *store, const NewApproval *approval, GError **error)
{
    g_autofree char *name = g_strconcat(APPROVALS, approval->id, NULL);
    g_autofree char *content_name = g_strconcat(CONTENTS, approval->id, NULL);
    json_auto_t *value = json_pack(
        "{ss ss ss ss? ss? ss ss ss ss sI}", "kind", approval->kind, "status", "pending", "agent",
        approval->agent, "user", approval->user, "user_source", approval->user_source, "session",
        approval->session, "requested_by", approval->requested_by, "summary", approval->summary,
        "sha256", approval->sha256, "created_at", (json_int_t)wall_ms());

    if (!value)
        return fail(error, ERR_INVALID, "the request's summary is not UTF-8");
    return fact_add(store->facts, content_name, approval->content, error) &&
           fact_add(store->facts, name, value, error);
}

json_t *shared_approval_content(Store *store, const char *id, GError **error)
{
    g_autofree char *name = g_strconcat(CONTENTS, id, NULL);
    g_auto(Fact) fact = {0};

    if (!fact_read(store->facts, name, &fact, error))
        return NULL;
    return json_incref(fact.value) ?: fail_null(error, ERR_NOT_FOUND, "no such approval");
}

typedef struct {
    const char *id, *from, *to, *by;
} Move;

static bool apply_move(json_t **approval, void *context, GError **error)
{
    const Move *move = context;
    json_int_t now = wall_ms();
    bool is_open = g_str_equal(move->from, "pending") || g_str_equal(move->from, "approved");

    if (!cursor_equals(json_to_cursor(field_get(*approval, "status")), move->from) ||
        (is_open &&
         json_integer_value(field_get(*approval, "created_at")) + APPROVAL_OPEN_MS < now))
        return fail(error, ERR_CONFLICT, "%s is no longer %s", move->id, move->from);
    json_object_set_new(*approval, "status", json_string(move->to));
    if (move->by)
        json_object_update_new(*approval,
                               json_pack("{ss sI}", "decided_by", move->by, "decided_at", now));
    return true;
}

bool shared_approval_move(Store *store, const char *id, const char *from, const char *to,
                          const char *by, GError **error)
{
    g_autofree char *name = g_strconcat(APPROVALS, id, NULL);

    return fact_update(store->facts, name, apply_move, &(Move){id, from, to, by}, error);
}

bool shared_approval_remove(Store *store, const char *id, GError **error)
{
    g_autofree char *name = g_strconcat(APPROVALS, id, NULL);
    g_autofree char *content_name = g_strconcat(CONTENTS, id, NULL);

    return fact_remove(store->facts, content_name, error) && fact_remove(store->facts, name, error);
}
