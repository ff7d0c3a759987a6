/* Requests that wait for a person: proposals, and a session's third property.
 *
 * Each is {"id", "kind", "status", "agent", "user", "user_source", "session", "requested_by",
 * "summary", "sha256", "created_at", "expires_at", "decided_by", "decided_at"}. A status is
 * pending, approved, denied, used or expired. Its "content" comes only with store_approval_get. */
#pragma once

#include "store/store.h"

#define APPROVAL_OPEN_MS 86400000

typedef struct {
    const char *id, *kind, *agent, *user, *user_source, *session, *requested_by, *summary, *sha256;
    const json_t *content;
} NewApproval;

/* ERR_BUSY if too many of the agent's are waiting. */
MUST_CHECK bool store_approval_add(Store *store, const NewApproval *approval, GError **error);
/* ERR_NOT_FOUND. */
MUST_CHECK json_t *store_approval_get(Store *store, const char *id, GError **error);
/* Oldest first. NULL matches all. */
MUST_CHECK json_t *store_approval_list(Store *store, const char *status, const char *sha256,
                                       GError **error);
/* Only one caller can move it on `from` a status; the others get ERR_CONFLICT. `by` may be NULL. */
MUST_CHECK bool store_approval_move(Store *store, const char *id, const char *from, const char *to,
                                    const char *by, GError **error);
/* Denies all that is still open of what `requested_by` asked for. */
MUST_CHECK bool store_approvals_withdraw(Store *store, const char *requested_by, const char *by,
                                         GError **error);
