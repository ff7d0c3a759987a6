/* Which node gets a new sandbox. Pure: what is known of the nodes goes in, a choice comes out. */
#pragma once

#include "cluster/members.h"

typedef struct {
    Boundary boundary;
    const char *template; /* a built-in one that the node must have; may be NULL */
    Cost cost;
    /* Requests with the same text here go to the same node, while the nodes stay. May be NULL. */
    const char *affinity;
} Need;

/* The tiers of all nodes together, silent ones too: a tier must never come to mean a weaker
 * boundary because the nodes of the stronger one are down. `own` says why one is lacking. */
HostFacts placement_facts(const GArray *peers, const HostFacts *own);

/* One of `peers`. ERR_NOT_FOUND if no node has what it needs; ERR_UNAVAILABLE if none of those
 * that have it takes new sandboxes now. If all are full, the least full will queue it. */
MUST_CHECK const Peer *placement_choose(const GArray *peers, const Need *need, GError **error);
