/* Inside src/store: the connection, for the files that each keep one kind of thing. */
#pragma once

#include "base/wait.h"
#include "store/store.h"

#define NOW_MS "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
/* An SQL expression in milliseconds since the epoch, as RFC 3339 text. */
#define AS_TIME(ms) "strftime('%Y-%m-%dT%H:%M:%SZ', " ms " / 1000, 'unixepoch')"

struct Store {
    pthread_mutex_t lock;
    struct sqlite3 *db;
    GHashTable *statements; /* prepared ones, by their text */
    json_t *recent_starts;  /* these two are agents.c's */
    int64_t counting_since;
    struct Facts *facts; /* shared.h; NULL on one machine */
};

/* With the lock held: runs one statement, with a string or NULL for each of its parameters. The
 * rows are arrays of strings and nulls. */
MUST_CHECK json_t *database_query(Store *store, const char *sql, const char *const *values,
                                  GError **error);
MUST_CHECK bool database_change(Store *store, const char *sql, const char *const *values,
                                GError **error);
const char *database_cell(const json_t *rows, size_t row, size_t column);

/* Takes the lock. For what a caller is given or gives only once, and so must outlast a power cut.
 */
MUST_CHECK bool database_change_durably(Store *store, const char *sql, const char *const *values,
                                        GError **error);
/* Takes the lock. For a query whose one column is a JSON object. */
MUST_CHECK json_t *database_query_objects(Store *store, const char *sql, const char *const *values,
                                          GError **error);
