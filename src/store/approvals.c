#include "store/approvals.h"

#include "store/database.h"
#include "store/shared.h"

#define PENDING_PER_AGENT_MAX 200
#define DAY_MS "86400000"
#define EXPIRES_AT "(created_at + " G_STRINGIFY(APPROVAL_OPEN_MS) ")"
#define IS_STALE "created_at < " NOW_MS " - 7 * " DAY_MS /* the record keeps what happened */
#define IS_OPEN "status IN ('pending', 'approved')"
#define STATUS "iif(" IS_OPEN " AND " EXPIRES_AT " < " NOW_MS ", 'expired', status)"
/* clang-format off */
#define FIELDS                                                                                     \
    "'id', id, 'kind', kind, 'status', " STATUS ", 'agent', agent, 'user', user, "                 \
    "'user_source', user_source, 'session', session, 'requested_by', requested_by, "               \
    "'summary', summary, 'sha256', sha256, 'created_at', " AS_TIME("created_at") ", "              \
    "'expires_at', " AS_TIME(EXPIRES_AT) ", 'decided_by', decided_by, "                            \
    "'decided_at', " AS_TIME("decided_at")
/* clang-format on */

static bool make_room(Store *store, const char *agent, GError **error)
{
    HOLD(&store->lock);
    json_auto_t *pending = NULL;

    if (!database_change(store, "DELETE FROM approvals WHERE " IS_STALE, NULL, error) ||
        !(pending = database_query(
              store, "SELECT id FROM approvals WHERE agent = ? AND " STATUS " = 'pending'",
              (const char *[]){agent}, error)))
        return false;
    return json_array_size(pending) < PENDING_PER_AGENT_MAX ||
           fail(error, ERR_BUSY,
                "%d of this agent's requests are waiting for a person already; see: fumehood "
                "approve",
                PENDING_PER_AGENT_MAX);
}

/* In a cluster: the ids of those that `sql` finds, as of now. */
static json_t *find_shared(Store *store, const char *sql, const char *value, GError **error)
{
    if (!shared_approvals_fetch(store, error))
        return NULL;

    HOLD(&store->lock);
    return database_query(store, sql, (const char *[]){value}, error);
}

static bool add_shared(Store *store, const NewApproval *approval, GError **error)
{
    json_auto_t *stale =
        find_shared(store, "SELECT id FROM approvals WHERE " IS_STALE, NULL, error);

    for (size_t i = 0; i < json_array_size(stale); i++)
        if (!shared_approval_remove(store, database_cell(stale, i, 0), error))
            return false;
    return stale && make_room(store, approval->agent, error) &&
           shared_approval_add(store, approval, error);
}

bool store_approval_add(Store *store, const NewApproval *approval, GError **error)
{
    if (store->facts)
        return add_shared(store, approval, error);

    g_autofree char *content = json_to_text(approval->content);
    return make_room(store, approval->agent, error) &&
           database_change_durably(
               store,
               "INSERT INTO approvals VALUES (?, ?, 'pending', ?, ?, ?, ?, ?, ?, ?, " NOW_MS
               ", NULL, NULL, ?)",
               (const char *[]){approval->id, approval->kind, approval->agent, approval->user,
                                approval->user_source, approval->session, approval->requested_by,
                                approval->summary, approval->sha256, content},
               error);
}

json_t *store_approval_get(Store *store, const char *id, GError **error)
{
    if (store->facts && !shared_approval_fetch(store, id, error))
        return NULL;

    json_auto_t *found = database_query_objects(
        store,
        "SELECT json_object(" FIELDS ", 'content', json(content)) FROM approvals WHERE id = ?",
        (const char *[]){id}, error);

    if (found && json_array_size(found) == 0)
        return fail_null(error, ERR_NOT_FOUND, "no such approval");
    if (found && store->facts &&
        json_object_set_new(json_array_get(found, 0), "content",
                            shared_approval_content(store, id, error)) < 0)
        return NULL;
    return json_incref(json_array_get(found, 0));
}

json_t *store_approval_list(Store *store, const char *status, const char *sha256, GError **error)
{
    if (store->facts && !shared_approvals_fetch(store, error))
        return NULL;
    return database_query_objects(store,
                                  "SELECT json_object(" FIELDS ") FROM approvals "
                                  "WHERE (?1 ISNULL OR " STATUS " = ?1) AND "
                                  "(?2 ISNULL OR sha256 = ?2) ORDER BY created_at, rowid",
                                  (const char *[]){status, sha256}, error);
}

bool store_approval_move(Store *store, const char *id, const char *from, const char *to,
                         const char *by, GError **error)
{
    g_autoptr(GError) problem = NULL;

    if (store->facts)
        return shared_approval_move(store, id, from, to, by, error);
    /* A row in another status gets none, which its column refuses. */
    if (database_change_durably(store,
                                "UPDATE approvals SET status = iif(" STATUS " = ?2, ?3, NULL), "
                                "decided_by = ifnull(?4, decided_by), "
                                "decided_at = iif(?4 ISNULL, decided_at, " NOW_MS ") WHERE id = ?1",
                                (const char *[]){id, from, to, by}, &problem))
        return true;
    if (error_is(problem, ERR_CONFLICT))
        return fail(error, ERR_CONFLICT, "%s is no longer %s", id, from);
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

/* One that is approved meanwhile is found by the second move. */
static bool withdraw_shared(Store *store, const char *requested_by, const char *by, GError **error)
{
    static const char *const OPEN[] = {"pending", "approved"};
    json_auto_t *open = find_shared(
        store, "SELECT id FROM approvals WHERE requested_by = ? AND " IS_OPEN, requested_by, error);

    for (size_t i = 0; i < json_array_size(open); i++) {
        for (size_t status = 0; status < G_N_ELEMENTS(OPEN); status++) {
            g_autoptr(GError) problem = NULL;

            if (!shared_approval_move(store, database_cell(open, i, 0), OPEN[status], "denied", by,
                                      &problem) &&
                !error_is(problem, ERR_CONFLICT))
                return fail(error, problem->code, "%s", problem->message);
        }
    }
    return open != NULL;
}

bool store_approvals_withdraw(Store *store, const char *requested_by, const char *by,
                              GError **error)
{
    if (store->facts)
        return withdraw_shared(store, requested_by, by, error);
    return database_change_durably(store,
                                   "UPDATE approvals SET status = 'denied', decided_by = ?2, "
                                   "decided_at = " NOW_MS " WHERE requested_by = ?1 AND " IS_OPEN,
                                   (const char *[]){requested_by, by}, error);
}
