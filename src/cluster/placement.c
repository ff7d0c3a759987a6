#include "cluster/placement.h"

/* The best of all would be the same node for everybody until its next answer. */
#define CANDIDATES 3

HostFacts placement_facts(const GArray *peers, const HostFacts *own)
{
    HostFacts facts = *own;

    for (guint i = 0; i < peers->len; i++)
        for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
            if (g_array_index(peers, Peer, i).status.runs[boundary])
                facts.lacks[boundary] = NULL;
    return facts;
}

static double share(int64_t part, int64_t whole)
{
    return (double)part / (double)MAX(whole, 1);
}

/* Above 1 if it does not fit. */
static double fullness(Cost total, Cost used)
{
    return MAX(share(used.sandboxes, total.sandboxes),
               MAX(share(used.memory, total.memory), share(used.disk, total.disk)));
}

static double fullness_with(const Peer *peer, const Need *need)
{
    return fullness(peer->status.total, cost_sum(peer->status.used, need->cost)) +
           (double)peer->status.queued;
}

static bool is_equipped(const Peer *peer, const Need *need)
{
    if (!peer->status.runs[need->boundary] || !peer->has_answered)
        return peer->status.runs[need->boundary];
    return (!need->template || status_has_template(&peer->status, need->template)) &&
           fullness(peer->status.total, need->cost) <= 1;
}

/* Rendezvous hashing: a node that comes or goes moves only its own share. */
static const Peer *choose_by_affinity(const GPtrArray *open, const char *affinity)
{
    const Peer *best = NULL;
    Hint highest = {0};

    for (guint i = 0; i < open->len; i++) {
        const Peer *peer = open->pdata[i];
        g_autofree char *both = g_strjoin("\n", peer->name, affinity, NULL);
        Hint score = node_hint(both);

        if (strcmp(score.text, highest.text) > 0) {
            highest = score;
            best = peer;
        }
    }
    return best;
}

static const Peer *choose_among_few(GPtrArray *open, const Need *need)
{
    const Peer *best = NULL;

    for (int roomy = 0; roomy < CANDIDATES && open->len > 0;) {
        uint32_t number = 0;

        random_bytes(&number, sizeof number);
        const Peer *peer = g_ptr_array_steal_index_fast(open, number % open->len);
        double ours = fullness_with(peer, need), theirs = best ? fullness_with(best, need) : 0;

        if (!best || ours < theirs || (ours <= theirs && peer->is_self))
            best = peer;
        roomy += ours <= 1;
    }
    return best;
}

const Peer *placement_choose(const GArray *peers, const Need *need, GError **error)
{
    g_autoptr(GPtrArray) open = g_ptr_array_new();
    const char *boundary = BOUNDARY_NAMES[need->boundary];
    guint equipped = 0;

    for (guint i = 0; i < peers->len; i++) {
        Peer *peer = &g_array_index(peers, Peer, i);

        if (is_equipped(peer, need) && ++equipped && !peer->silent_since && peer->status.takes_new)
            g_ptr_array_add(open, peer);
    }
    if (equipped == 0)
        return fail_null(error, ERR_NOT_FOUND,
                         "no node runs %s and has the template %s and the capacity for these "
                         "limits; see: fumehood ps --nodes",
                         boundary, need->template ?: "asked for");
    if (open->len == 0)
        return fail_null(error, ERR_UNAVAILABLE,
                         "the nodes that could run this on %s do not answer or take no new "
                         "sandboxes; try later, or see: fumehood ps --nodes",
                         boundary);
    return need->affinity ? choose_by_affinity(open, need->affinity) : choose_among_few(open, need);
}
