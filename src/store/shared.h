/* Keys, approvals, sessions and users' groups are what a cluster shares. Their functions in
 * store.h, approvals.h and sessions.h only ever add, or compare and set. On one machine SQLite is
 * behind them; after store_share it is facts.h, and the tables hold this node's copies. */
#pragma once

#include "store/approvals.h"
#include "store/facts.h"
#include "store/sessions.h"

#define REVOCATIONS "revoked/" /* under WATCHED, by the key's id */

/* Before any other thread uses the store. */
MUST_CHECK bool store_share(Store *store, Facts *facts, GError **error);
/* Gives the cluster the keys that only this node knows, such as those from before it joined. */
MUST_CHECK bool shared_keys_publish(Store *store, GError **error);
/* Notes here what the cluster has decided. */
MUST_CHECK bool shared_key_mark_revoked(Store *store, const char *id, int64_t at_ms,
                                        GError **error);
/* Keeps the sessions of this node's sandboxes and snapshots from being pruned. */
MUST_CHECK bool shared_sessions_touch(Store *store, GError **error);
MUST_CHECK bool shared_sessions_prune(Store *store, int64_t unused_since_ms, GError **error);

/* Inside src/store. */

/* A key is {"id", "sha256", "agent", "user", "role", "created_at", "prefix", "expires_at"}. */
MUST_CHECK bool shared_key_add(Store *store, const ApiKey *key, const char *sha256,
                               const char *prefix, GError **error);
/* These three bring the table up to date. */
MUST_CHECK bool shared_key_fetch(Store *store, const char *sha256, GError **error);
MUST_CHECK bool shared_key_fetch_status(Store *store, const char *id, GError **error);
MUST_CHECK bool shared_keys_fetch(Store *store, GError **error);
MUST_CHECK bool shared_key_revoke(Store *store, const char *id, GError **error);

MUST_CHECK bool shared_approval_add(Store *store, const NewApproval *approval, GError **error);
MUST_CHECK json_t *shared_approval_content(Store *store, const char *id, GError **error);
/* These two bring the table up to date. */
MUST_CHECK bool shared_approval_fetch(Store *store, const char *id, GError **error);
MUST_CHECK bool shared_approvals_fetch(Store *store, GError **error);
MUST_CHECK bool shared_approval_move(Store *store, const char *id, const char *from, const char *to,
                                     const char *by, GError **error);
MUST_CHECK bool shared_approval_remove(Store *store, const char *id, GError **error);

/* Adds what the cluster knows to `session`, a blank one. */
MUST_CHECK bool shared_session_get(Store *store, SessionName name, json_t *session, GError **error);
MUST_CHECK bool shared_session_put(Store *store, SessionName name, const json_t *session,
                                   GError **error);
MUST_CHECK bool shared_groups_put(Store *store, const char *user, const json_t *groups,
                                  GError **error);
/* JSON's null if the cluster has none. */
MUST_CHECK json_t *shared_groups_get(Store *store, const char *user, GError **error);
