/* Sessions, and the Rule of Two over all that one has been granted.
 *
 * A session remembers each thing with labels that any of its sandboxes has held. Where the rule is
 * enforced, a thing that it does not hold yet needs approval if the session then has all three
 * labels. Nothing is ever taken out: what a model has read stays in its context. */
#pragma once

#include "sandbox/service.h"

#define SESSION_IDLE_MS (HOUR_MS * 24 * 30) /* then it is forgotten */

/* Returns {"session", "agent", "user"}. Only `ask`'s `agent` and `user` count. */
MUST_CHECK json_t *session_open(Service *service, const Client *client, Ask ask, GError **error);

/* Adds `holdings`, in the form of a Grant's, to the session of `actor`, or says why not. */
MUST_CHECK bool session_take(Service *service, const Actor *actor, const Grant *grant,
                             json_t *holdings, GError **error);
/* For a session of a single run, which need not be remembered. */
MUST_CHECK bool session_note_one_off(Service *service, const Actor *actor, const Grant *grant,
                                     GError **error);
