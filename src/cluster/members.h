/* The nodes of the cluster, as this one sees them.
 *
 * Nomad's catalogue says who they are and where. It goes on listing a node that is cut off or
 * dead, and may itself be out of reach, so each node is also probed directly, by a thread of its
 * own. This node is one of them, and is reached in the same way. Nobody passes on what they have
 * heard, and no two nodes have to agree. */
#pragma once

#include "base/home.h"
#include "cluster/links.h"
#include "cluster/status.h"

#define LOST_AFTER_MS (30 * SECOND_MS)

/* One per server. Neither is ever freed. */
typedef struct Cluster Cluster;
typedef struct Member Member;

/* A member at one moment. */
typedef struct {
    Member *member;
    const char *name;
    Hint hint;
    Links *links;
    bool is_self;
    bool has_answered;    /* else `status` has only the tiers that the catalogue gives */
    int64_t silent_since; /* 0 while it answers */
    NodeStatus status;    /* the last heard, and what was placed there since */
} Peer;

/* Probes nobody yet. Sets the descriptor on which it listens for the other nodes. */
MUST_CHECK Cluster *cluster_open(Service *service, int *ret_listener_fd, GError **error);
/* Once that listener is served. Waits a moment for the first answers. */
MUST_CHECK bool cluster_join(Cluster *cluster, GError **error);
/* Tells those who ask that this node is stopping. */
void cluster_leave(Cluster *cluster);
/* After that, and once its sandboxes are paused: gives the others time to learn of it. */
void cluster_linger(void);
bool cluster_is_leaving(const Cluster *cluster);

/* Shakes hands on a connection to that listener. Returns the other node's name. */
MUST_CHECK char *cluster_accept(const Cluster *cluster, Stream *stream, GError **error);

/* Of Peer, by name. */
GArray *cluster_peers(Cluster *cluster);
/* Fails until the catalogue has been read, as there may be nodes that this one does not know. */
MUST_CHECK bool cluster_is_known(Cluster *cluster, GError **error);
/* May read the catalogue again, if it knows of no such node. */
bool cluster_find(Cluster *cluster, const char *hint, Peer *ret_peer);

Peer member_look(Member *member);
/* Counts a sandbox against it until its next answer. */
void member_promise(Member *member, Cost cost);
void member_note_silence(Member *member, const GError *cause);

bool peer_is_lost(const Peer *peer);
/* "its node NAME has not answered since TIME", or the like. */
char *peer_explain_silence(const Peer *peer);

/* The descriptions of the sandboxes that silent nodes last had, each with its "node", a "reason",
 * and the "state" "unreachable" or "lost". Two nodes keep each node's list. */
json_t *cluster_lost_sandboxes(Cluster *cluster);
