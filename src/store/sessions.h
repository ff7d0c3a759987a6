/* What the policy remembers between requests: sessions, users' groups, and the agents seen. */
#pragma once

#include "store/store.h"

typedef struct {
    const char *agent;
    const char *user; /* may be NULL */
    const char *id;
} SessionName;

/* {"issued", "labels", "holdings"}; one that is not known has not been issued and holds nothing. */
MUST_CHECK json_t *store_session_get(Store *store, SessionName name, GError **error);
/* An issued session outlasts a power cut: forgetting what it holds would let it take more.
 * `session` is from store_session_get. In a cluster, it is ERR_CONFLICT if it has changed since; on
 * one machine, callers take turns. */
MUST_CHECK bool store_session_put(Store *store, SessionName name, const json_t *session,
                                  bool has_changed, GError **error);
/* Spares those that still have a sandbox or a snapshot. */
MUST_CHECK bool store_sessions_prune(Store *store, int64_t unused_since_ms, GError **error);

/* Arrays of names; an empty one for a user who has shown no token. */
MUST_CHECK bool store_groups_put(Store *store, const char *user, const json_t *groups,
                                 GError **error);
MUST_CHECK json_t *store_groups_get(Store *store, const char *user, GError **error);

/* `boundary` is NULL for a start that was refused. */
MUST_CHECK bool store_agent_note(Store *store, const char *agent, const char *boundary,
                                 GError **error);
/* Of {"agent", "last_used_at", "last_tier", "starts", "refusals"}. */
MUST_CHECK json_t *store_agent_list(Store *store, GError **error);
