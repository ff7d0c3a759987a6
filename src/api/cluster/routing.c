/* Which requests leave this node. One that is in neither table is served where it arrives. */
#include "api/cluster/routers.h"
#include "api/e2b/routes.h"

#define HOMED_ID_LENGTH (ID_LENGTH + HINT_LENGTH)

typedef struct {
    Api api;
    const char *method; /* "*" for any */
    const char *path;   /* a segment "*" matches any, and a last "**" the rest */
    Router *route;
} Way;

static Routed route_sandbox(const Trip *trip, GError **error)
{
    return route_to_sandbox(trip, trip->id, false, error);
}

/* A volume's id, or an upload's ticket, which ends as one does. */
static Routed route_home(const Trip *trip, GError **error)
{
    const char *end = trip->id + MAX(strlen(trip->id), HOMED_ID_LENGTH) - HOMED_ID_LENGTH;
    Peer home = {0};

    return !trip->call->origin && find_home(trip, end, &home) ? route_to(trip, &home, "it", error)
                                                              : ROUTED_HERE;
}

static const Way BY_ID[] = {
    {API_NATIVE, "*", "v1/sandboxes/*/**", route_sandbox},
    {API_E2B, "*", "sandboxes/*/**", route_sandbox},
    {API_E2B, "*", "v2/sandboxes/*/**", route_sandbox},
    {API_E2B, "*", "files", route_signed},
    {API_E2B, "*", "volumecontent/*/**", route_home},
    {API_E2B, "PUT", "templates/uploads/*", route_home},
    {0},
};

static const Way BY_CALLER[] = {
    {API_NATIVE, "POST", "v1/run", route_run},
    {API_NATIVE, "POST", "v1/sandboxes", route_run},
    {API_NATIVE, "POST", "mcp", route_mcp},
    {API_NATIVE, "GET", "v1/sandboxes", view_sandboxes},
    {API_NATIVE, "GET", "v1/usage", view_usage},
    {API_NATIVE, "GET", "v1/record", view_record},
    {API_NATIVE, "GET", "v1/record/report", view_report},
    {API_NATIVE, "GET", "v1/checkpoints", view_checkpoints},
    {API_NATIVE, "DELETE", "v1/checkpoints/*", route_checkpoint},
    {API_NATIVE, "GET", "v1/volumes", view_volumes},
    {API_NATIVE, "POST", "v1/volumes", route_volume_create},
    {API_NATIVE, "*", "v1/volumes/*", route_volume},
    {API_NATIVE, "*", "v1/uploads/*", route_build},
    {API_NATIVE, "POST", "v1/templates", route_build},
    {API_NATIVE, "*", "v1/templates/**", route_template},
    {API_E2B, "POST", "sandboxes", route_e2b_create},
    {API_E2B, "POST", "v2/sandboxes", route_e2b_create},
    {API_E2B, "GET", "v2/sandboxes", view_e2b_page},
    {API_E2B, "GET", "snapshots", view_e2b_page},
    {API_E2B, "GET", "volumes", view_e2b_volumes},
    {API_E2B, "POST", "volumes", route_volume_create},
    {API_E2B, "*", "volumes/*", route_volume},
    {API_E2B, "*", "secrets/**", route_secrets},
    {API_E2B, "POST", "v3/templates", route_build},
    {API_E2B, "GET", "templates/*/files/*", route_build},
    {API_E2B, "*", "templates/*/builds/**", route_build},
    {API_E2B, "*", "v2/templates/*/builds/**", route_build},
    {API_E2B, "DELETE", "templates/*", route_checkpoint},
    {API_E2B, "*", "templates/**", route_template},
    {API_E2B, "*", "v2/templates/**", route_template},
    {0},
};

/* What another node has passed on goes no further. But a tool's call, too, must be handed back if
 * its sandbox is not here. */
static const Way PASSED_ON[] = {
    {API_NATIVE, "POST", "mcp", route_mcp},
    {0},
};

static bool way_matches(const Way *way, Trip *trip)
{
    Cursor pattern = cursor_from_string(way->path);
    char **segment = trip->call->target->segments;

    if (way->api != trip->api ||
        (!g_str_equal(way->method, "*") && !g_str_equal(way->method, trip->request->method)))
        return false;
    trip->id = NULL;
    segment += segment[0] && !*segment[0]; /* as E2B's routes allow */
    for (; !cursor_is_empty(&pattern); segment++) {
        Cursor part = cursor_take_field(&pattern, "/");

        if (cursor_equals(part, "**"))
            return true;
        if (!*segment || !(cursor_equals(part, "*") || cursor_equals(part, *segment)))
            return false;
        if (cursor_equals(part, "*") && !trip->id)
            trip->id = *segment;
    }
    return !*segment;
}

static Routed follow(const Way *ways, Trip *trip, GError **error)
{
    for (const Way *way = ways; way->method; way++)
        if (way_matches(way, trip))
            return way->route(trip, error);
    return ROUTED_HERE;
}

static Trip trip_for(const Call *call, Api api)
{
    Trip trip = {call,
                 call->entrance->cluster,
                 api,
                 http_exchange_request(call->exchange),
                 {.uid = call->uid, .over_tls = call->over_tls}};

    g_strlcpy(trip.origin.address, call->client.address, sizeof trip.origin.address);
    return trip;
}

/* E2B's clients try again after 503, and learn from 502 that what they talk to inside is gone. */
static Routed in_e2b_terms(const Trip *trip, Routed routed, bool is_inside, GError **error)
{
    HttpExchange *exchange = trip->call->exchange;
    bool is_gone = is_inside && error_is(*error, ERR_NOT_FOUND);

    if (routed != ROUTED_FAILED || trip->api != API_E2B || !http_exchange_can_respond(exchange) ||
        (!is_gone && !error_is(*error, ERR_UNAVAILABLE)))
        return routed;
    e2b_respond_error(exchange, is_gone ? 502 : 503, (*error)->message);
    g_clear_error(error);
    return ROUTED_AWAY;
}

Routed cluster_route_by_id(const Call *call, Api api, GError **error)
{
    Trip trip = trip_for(call, api);
    GuestPlace place = {0};
    bool by_host = guest_place_from_host(http_header_get(trip.request, "Host"), &place);
    const char *id = by_host ? place.id : http_header_get(trip.request, "E2b-Sandbox-Id");
    bool to_guest = by_host && place.port != ENVD_PORT && place.port != INTERPRETER_PORT;

    return in_e2b_terms(
        &trip, id ? route_to_sandbox(&trip, id, to_guest, error) : follow(BY_ID, &trip, error),
        id != NULL, error);
}

Routed cluster_route(const Call *call, Api api, GError **error)
{
    if (!call->entrance->cluster)
        return ROUTED_HERE;

    Trip trip = trip_for(call, api);
    return in_e2b_terms(&trip, follow(call->origin ? PASSED_ON : BY_CALLER, &trip, error), false,
                        error);
}

bool find_home(const Trip *trip, const char *text, Peer *ret_peer)
{
    return id_home(text) && cluster_find(trip->cluster, id_home(text), ret_peer);
}

Routed route_to(const Trip *trip, const Peer *peer, const char *what, GError **error)
{
    if (peer->is_self)
        return ROUTED_HERE;

    Delivery delivery = forward(peer, trip->call->exchange, &trip->origin, error);
    if (delivery == DELIVERY_DONE || delivery == DELIVERY_FAILED)
        return routed_away_if(delivery == DELIVERY_DONE);

    Peer now = member_look(peer->member);
    g_autofree char *reason = peer_explain_silence(&now);
    error_set(error, ERR_UNAVAILABLE, "%s is out of reach: %s", what, reason);
    return ROUTED_FAILED;
}

bool peek_json(const Trip *trip, size_t size_max, json_t **ret_body, GError **error)
{
    Cursor text = {0};

    if (!http_exchange_hold_body(trip->call->exchange, size_max, &text, error))
        return fail_prefix(error, "the request's body: ");
    *ret_body = json_parse_object(text, NULL);
    return true;
}

Question trip_question(const Trip *trip, const char *target)
{
    return (Question){target, trip->request, trip->api == API_E2B, trip->origin,
                      wait_or_hangup(wait_for(SURVEY_WAIT_MS), trip->call->client.hangup_fd)};
}
