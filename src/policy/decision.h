/* Inside src/policy: one decision in the making, and its steps. */
#pragma once

#include "policy/decide.h"
#include "policy/rights.h"

#define OPERATOR_RULE "operator"

typedef struct {
    const Config *config;
    const Ask *ask;
    Grant *grant;
    const Rights *agent; /* NULL only for an operator that no entry covers */
    /* The entries that must all allow what is asked: the agent's, and then `users`, which are the
     * user's own and its groups'. Both are NULL-terminated. */
    const Rights **entries, **users;
} Decision;

/* The request asks for more than `entry` (which may be NULL) allows under `key`. That refuses it,
 * unless an operator is asking. */
MUST_CHECK bool decision_exceed(Decision *decision, const Rights *entry, const char *key,
                                GError **error, const char *format, ...) G_GNUC_PRINTF(5, 6);
void decision_warn(Decision *decision, const char *format, ...) G_GNUC_PRINTF(2, 3);

Role caller_role(const Caller *caller);
/* Who is asking, and whether their role may ask for this. */
MUST_CHECK bool decide_identity(Decision *decision, const Caller *caller, GError **error);
MUST_CHECK bool decide_ownership(const Decision *decision, const Caller *caller, GError **error);
/* Finds the entries of an agent and a user, and asks them whether this caller may do the action. */
MUST_CHECK bool decide_entries(Decision *decision, const json_t *groups, const char *agent,
                               const char *user, GError **error);

/* Origin, tier and template. */
MUST_CHECK bool decide_boundary(Decision *decision, const HostFacts *host, GError **error);
MUST_CHECK bool decide_egress(Decision *decision, GError **error);
/* After decide_egress. */
MUST_CHECK bool decide_secrets(Decision *decision, GError **error);
/* Its parts: one configured secret, and the request's `headers`. */
MUST_CHECK bool decide_secret(Decision *decision, const char *name, GError **error);
MUST_CHECK bool decide_headers(Decision *decision, GError **error);
MUST_CHECK bool decide_denied(Decision *decision, GError **error);
MUST_CHECK bool decide_env(Decision *decision, GError **error);

/* Whether the user's entries leave something of a host, or allow a preset, that is asked for by
 * name. `ret_exceeds` is set if they do not, and an operator is asking. */
MUST_CHECK bool decide_user_host(Decision *decision, const HostPattern *host, uint16_t port,
                                 bool *ret_exceeds, GError **error);
MUST_CHECK bool decide_user_preset(Decision *decision, Preset preset, GError **error);
bool users_allow_preset(const Decision *decision, Preset preset);
/* Cuts the granted rules down to what the user's entries allow. After every step that adds one. */
MUST_CHECK bool decide_user_egress(Decision *decision, GError **error);
/* After the egress and the boundary. It does nothing for a local tier. */
MUST_CHECK bool decide_remote(Decision *decision, GError **error);
MUST_CHECK bool decide_remote_action(const Ask *ask, GError **error);
/* Last of all. */
MUST_CHECK bool decide_labels(Decision *decision, GError **error);
