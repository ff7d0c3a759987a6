/* The holder's side of moving.h. A sandbox's fact is
 *
 *   {"node", "stale": {NODE: true}, "on_offer", "resumes"?, "description"?, "cargo"?, "ended"?}
 *
 * "stale" has the nodes that it was taken from, and that may still have a copy. For their sake the
 * fact outlasts the sandbox, as "ended", until each has dropped that copy. */
#pragma once

#include "sandbox/snapshots.h"
#include "store/facts.h"

#define WHEREABOUTS "sandboxes/" /* by id */

bool holding_is_possible(const Service *service);
/* What keeps a sandbox of these terms on its node; NULL if nothing does. */
const char *holding_find_tie(const Service *service, const json_t *terms);
/* Whether it is lasting, and nothing ties it here. */
bool holding_may_move(Sandbox *sandbox);
MUST_CHECK bool holding_read(Service *service, const char *id, Fact *ret_fact, GError **error);
bool holding_names_this_node(const Service *service, const Fact *fact);

/* Ends this node's copy of a paused sandbox if `fact` says that it is another's, or has ended. */
bool holding_drop_if_stale(Sandbox *paused, const Fact *fact);
/* Offers it unless it is on offer, tied here, or stale. */
MUST_CHECK bool holding_offer(Sandbox *paused, GError **error);
/* When that last succeeded for its present pause, by now_ms; or 0. */
int64_t holding_offered_at(const Sandbox *paused);
/* In its turn, before a resume: withdraws the offer. Fails if another node has taken it. */
MUST_CHECK bool holding_withdraw(Sandbox *paused, GError **error);
/* Before a kill: makes sure that no other node takes it, if it is paused. */
MUST_CHECK bool holding_give_up(Sandbox *sandbox, GError **error);

/* For hook_state. The facts of those that have ended are put right by holding_settle. */
void holding_note_state(const Sandbox *sandbox);
bool holding_is_unsettled(const char *id);
MUST_CHECK bool holding_settle(Service *service, GError **error);
/* Tidies one fact that a crash or a dead node left, and adds its image's digest to `digests`. */
MUST_CHECK bool holding_tidy(Service *service, const char *id, json_t *digests, GError **error);

/* One at a time on this node brings a sandbox in, offers it, or closes its fact. */
void holding_lock(const char *id);
void holding_unlock(const char *id, bool has_arrived);
