/* Where a sandbox lives in a cluster, and how a paused one gets to another node.
 *
 * A sandbox with no fact lives on the node that its id names. Once paused it gets one, which names
 * the one node that may resume it. That node also offers it: it copies the snapshot to storage,
 * and adds the receipts to the fact. Another node takes it by fetching and checking all of that,
 * and then writing its own name over the holder's. The holder withdraws its offer before it
 * resumes. Both are a compare-and-set of the same fact, so only one of them succeeds.
 *
 * Without a cluster or its storage, nothing moves and none of this asks anybody. */
#pragma once

#include "sandbox/sandbox.h"

/* Whether to serve a request for that sandbox on this node. It asks Nomad only about a paused one.
 * While this node drains, it first waits a while for another to take the sandbox. */
bool moving_is_here(Service *service, const char *id, int hangup_fd);
/* Sets the name of the node that has it; NULL if that can only be the one that its id names. */
MUST_CHECK bool moving_locate(Service *service, const char *id, char **ret_node, GError **error);
/* Brings a paused sandbox here from `holder`, a node that does not answer or does not have it. If
 * that node is stopping, this waits for it to pause the sandbox.
 *
 * ERR_NOT_FOUND: it is not on offer, so it has ended or is out of reach with its node.
 * ERR_CONFLICT: a third node has it now. Any other error says why it cannot come here. */
MUST_CHECK bool moving_take(Service *service, const char *id, const char *holder, int hangup_fd,
                            GError **error);
/* The same, with no wait for an offer. */
MUST_CHECK bool moving_take_now(Service *service, const char *id, const char *holder,
                                GError **error);
/* Such a node should get no new sandboxes. */
bool moving_is_draining(const Service *service);
