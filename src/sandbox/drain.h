/* What a node does in the background so that sandboxes can move: it offers those that are paused
 * and, while it drains, it pauses and releases the rest. adoption.h is the other side. */
#pragma once

#include "sandbox/registry.h"

#define RELEASED "released/" /* under WATCHED, by id: only a hint that it should be taken now */
#define STOPPING "stopping/" /* by fact_name_for a node: {"until_ms", "sandboxes": {ID: true}} */

MUST_CHECK bool drain_start(Service *service, GError **error);
/* What the last look at Nomad found. */
void drain_note(bool is_draining);
/* Also while the server is stopping. */
bool drain_is_under_way(void);
/* Asks the other nodes to take a paused sandbox, and waits a while for that. */
void drain_see_off(Sandbox *paused, int hangup_fd);

/* Pauses it, in a turn that this takes, for a drain or a stop. Neither the policy nor the quota
 * stands in the way: the operator chose this, not the agent. NULL, and no error, if it was paused
 * already or has ended. */
MUST_CHECK Sandbox *drain_pause(Sandbox *sandbox, Turn *turn, GError **error);

/* Before and after a server that stops pauses its sandboxes. Both do nothing outside a cluster. */
void drain_announce_stop(Service *service);
void drain_finish_stop(Service *service);
