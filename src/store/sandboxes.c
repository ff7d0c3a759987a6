#include "store/database.h"

bool store_sandbox_add(Store *store, const char *id, const char *owner, const json_t *description,
                       GError **error)
{
    g_autofree char *text = json_to_text(description);
    HOLD(&store->lock);

    return database_change(store, "INSERT INTO sandboxes VALUES (?, ?, ?)",
                           (const char *[]){id, owner, text}, error);
}

bool store_sandbox_note_resumed(Store *store, const char *id, const char *owner,
                                const json_t *description, GError **error)
{
    g_autofree char *text = json_to_text(description);

    /* The pause may have failed to remove its entry. */
    return database_change_durably(store, "INSERT OR REPLACE INTO sandboxes VALUES (?, ?, ?)",
                                   (const char *[]){id, owner, text}, error);
}

bool store_sandbox_remove(Store *store, const char *id, GError **error)
{
    HOLD(&store->lock);
    return database_change(store, "DELETE FROM sandboxes WHERE id = ?", (const char *[]){id},
                           error);
}

json_t *store_sandbox_list(Store *store, GError **error)
{
    return database_query_objects(store, "SELECT description FROM sandboxes", NULL, error);
}
