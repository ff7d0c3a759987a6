/* This node's part in the cluster's shared state. Each second it looks at the few facts that are
 * watched: the policy's hash, revocations, templates, and sandboxes that a drain has released. */
#pragma once

#include "sandbox/service.h"
#include "store/facts.h"

/* Both do nothing outside a cluster. The first sets `facts`, once there are a store and a catalog.
 * The second is for a service that is otherwise ready, and does not fail for want of Nomad. */
MUST_CHECK bool shared_open(Service *service, GError **error);
MUST_CHECK bool shared_start(Service *service, GError **error);

/* Whether this node can start sandboxes: it has heard from Nomad, and has the cluster's policy. */
bool shared_is_ready(const Service *service, GError **error);
/* Whether it may decide on `action` by `config`, for the holder of that key, which may be NULL. */
MUST_CHECK bool shared_lets_decide(const Service *service, const Config *config, Action action,
                                   const char *key_id, GError **error);

/* In a cluster. Whether that is its policy, as last heard. */
bool shared_policy_is(const Config *config);
MUST_CHECK bool shared_policy_set(Service *service, const Config *config, GError **error);
/* Takes up a change of it. `watched` is the list of all that is. */
MUST_CHECK bool shared_policy_follow(Service *service, const json_t *watched, GError **error);
