/* Requests about one sandbox. They go to the node that its id names, or that last had it. Only if
 * that node does not have it, or does not answer, is Nomad asked where it has gone. */
#include "api/cluster/routers.h"
#include "api/e2b/signature.h"
#include "sandbox/isolate.h"
#include "sandbox/moving.h"
#include "sandbox/registry.h"
#include "store/facts.h"
#include "wire/mcp.h"

#define MOVES_REMEMBERED_MAX 100000
#define MOVES_FOLLOWED_MAX 4
#define BODY_HELD_MAX MCP_MESSAGE_SIZE_MAX

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *moves; /* from an id to the Hint of the node that has it */

static Hint last_known_place(const char *id)
{
    HOLD(&mutex);
    const Hint *moved = moves ? g_hash_table_lookup(moves, id) : NULL;
    Hint place = {0};

    g_strlcpy(place.text, moved ? moved->text : id_home(id), sizeof place.text);
    return place;
}

static void remember_move(const char *id, Hint place)
{
    HOLD(&mutex);

    moves = moves ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (g_hash_table_size(moves) >= MOVES_REMEMBERED_MAX)
        g_hash_table_remove_all(moves);
    g_hash_table_replace(moves, g_strdup(id), g_memdup2(&place, sizeof place));
}

static bool is_isolate_here(Service *service, const char *id)
{
    json_auto_t *calls = json_array();

    isolates_list(service, &(Client){.caller = {.uid = 0}}, calls);
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (cursor_equals(json_to_cursor(field_get(json_array_get(calls, i), "sandbox_id")), id))
            return true;
    return false;
}

static bool is_here(const Call *call, const char *id)
{
    return moving_is_here(call->service, id, call->client.hangup_fd) ||
           is_isolate_here(call->service, id);
}

/* A small body is read, so that the connection can be used again. */
static Routed disown(const Trip *trip, GError **error)
{
    HttpExchange *exchange = trip->call->exchange;
    Cursor body = {0};

    return routed_away_if(
        (http_header_get(trip->request, "Expect") ||
         http_exchange_hold_body(exchange, BODY_HELD_MAX, &body, error)) &&
        http_exchange_respond(exchange, STATUS_NOT_THERE, NULL, (Cursor){0}, error));
}

/* Nobody can tell a dead node from one that is cut off, so "lost" is never final. */
static Routed fail_out_of_reach(const char *id, const Peer *known, GError **error)
{
    Peer peer = member_look(known->member);
    g_autofree char *reason = peer_explain_silence(&peer);

    if (!peer_is_lost(&peer))
        error_set(error, ERR_UNAVAILABLE, "sandbox %s is out of reach: %s; try again", id, reason);
    else
        error_set(error, ERR_NOT_FOUND, "sandbox %s is lost: %s", id, reason);
    return ROUTED_FAILED;
}

typedef struct {
    const Trip *trip;
    const char *id;
    bool to_guest;
    Hint place;
    Peer peer; /* at that place, if it is in the cluster */
    Routed routed;
} Search;

static Delivery try_place(Search *search, GError **error)
{
    const Trip *trip = search->trip;

    search->peer = (Peer){0};
    if (!cluster_find(trip->cluster, search->place.text, &search->peer))
        return DELIVERY_UNSENT;
    if (search->peer.is_self)
        return DELIVERY_NOT_THERE;
    return (search->to_guest ? forward_to_guest : forward)(&search->peer, trip->call->exchange,
                                                           &trip->origin, error);
}

/* Any node can say that there is no such sandbox. */
static Routed give_up(const Search *search, Delivery delivery, GError **error)
{
    if (delivery == DELIVERY_UNSENT && search->peer.member)
        return fail_out_of_reach(search->id, &search->peer, error);
    return cluster_is_known(search->trip->cluster, error) ? ROUTED_HERE : ROUTED_FAILED;
}

/* After a place has failed. Returns whether there is another to try; else it sets `routed`. */
static bool look_further(Search *search, Delivery delivery, GError **error)
{
    const Call *call = search->trip->call;
    g_autofree char *holder = NULL;
    g_autoptr(GError) problem = NULL;

    search->routed = ROUTED_FAILED;
    if (!moving_locate(call->service, search->id, &holder, error))
        return false;
    if (holder && !g_str_equal(node_hint(holder).text, search->place.text)) {
        remember_move(search->id, search->place = node_hint(holder));
        return true;
    }

    const char *silent = delivery == DELIVERY_UNSENT ? search->peer.name : NULL;
    if ((holder || silent) &&
        moving_take(call->service, search->id, holder ?: silent, call->client.hangup_fd, &problem))
        search->routed = ROUTED_HERE;
    else if (error_is(problem, ERR_CONFLICT))
        return true;
    else if (problem && !error_is(problem, ERR_NOT_FOUND))
        g_propagate_error(error, g_steal_pointer(&problem));
    else
        search->routed = give_up(search, delivery, error);
    return false;
}

Routed route_to_sandbox(const Trip *trip, const char *id, bool to_guest, GError **error)
{
    if (!id_is_valid(id) || is_here(trip->call, id))
        return ROUTED_HERE;
    if (registry_has_lost(trip->call->service->registry, id)) {
        error_set(error, ERR_NOT_FOUND, "sandbox %s is lost: its node %s stopped abruptly", id,
                  trip->call->service->facts->node);
        return ROUTED_FAILED;
    }
    if (trip->call->origin)
        return disown(trip, error);
    if (!id_home(id)) /* from before its node was in a cluster */
        return ROUTED_HERE;

    Search search = {trip, id, to_guest, last_known_place(id)};
    for (int tries = 0; tries < MOVES_FOLLOWED_MAX; tries++) {
        if (tries > 0 && is_here(trip->call, id))
            return ROUTED_HERE;

        Delivery delivery = try_place(&search, error);
        if (delivery == DELIVERY_DONE || delivery == DELIVERY_FAILED)
            return routed_away_if(delivery == DELIVERY_DONE);
        if (!look_further(&search, delivery, error))
            return search.routed;
    }
    error_set(error, ERR_UNAVAILABLE, "sandbox %s is moving between nodes; try again", id);
    return ROUTED_FAILED;
}

Routed route_signed(const Trip *trip, GError **error)
{
    const Call *call = trip->call;
    E2bCall signed_call = {call->service, call->exchange, call->target};
    g_autoptr(Sandbox) sandbox = signature_look_up(&signed_call);

    if (sandbox || !signature_is_given(&signed_call))
        return ROUTED_HERE;
    if (call->origin)
        return disown(trip, error);

    g_autoptr(GArray) peers = cluster_peers(trip->cluster);
    for (guint i = 0; i < peers->len; i++) {
        const Peer *peer = &g_array_index(peers, Peer, i);
        Delivery delivery =
            peer->is_self ? DELIVERY_UNSENT : forward(peer, call->exchange, &trip->origin, error);

        if (delivery == DELIVERY_DONE || delivery == DELIVERY_FAILED)
            return routed_away_if(delivery == DELIVERY_DONE);
    }
    return ROUTED_HERE;
}
