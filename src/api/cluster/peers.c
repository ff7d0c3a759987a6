/* The listener for other nodes, and what is told about them. */
#include "api/cluster/routers.h"
#include "api/native/native.h"
#include "sandbox/audit.h"

static bool serve_status(const Call *call, GError **error)
{
    g_autoptr(HttpTarget) target =
        http_target_parse(http_exchange_request(call->exchange)->target, error);
    json_auto_t *status =
        target ? status_describe(call->service, cluster_is_leaving(call->entrance->cluster),
                                 http_target_parameter(target, STATUS_SEEN))
               : NULL;

    return status && call_respond(call, 200, status, error);
}

/* A uid counts here as it does on the first node's socket. */
static void serve_as(Call call, const Origin *origin, const char *node)
{
    g_autofree char *address =
        g_strconcat(origin->address, origin->uid < 0 ? NULL : "@", node, NULL);

    call.origin = origin;
    call.over_tls = origin->over_tls;
    call.on_socket = origin->uid >= 0;
    call.uid = call.client.caller.uid = origin->uid;
    call.client.address = address;
    api_serve_request(call);
}

static void serve_request(const Call *call, const char *node)
{
    g_autofree char *word = http_exchange_take_header(call->exchange, ORIGIN_HEADER);
    const char *target = http_exchange_request(call->exchange)->target;
    g_autoptr(GError) error = NULL;
    Origin origin = {0};

    if (!word && g_str_has_prefix(target, STATUS_PATH))
        ignore_result(serve_status(call, NULL)); /* the other node takes that for silence */
    else if (origin_parse(word, &origin, &error))
        serve_as(*call, &origin, node);
    else
        native_report_error(call->exchange, error);
}

void cluster_serve_connection(Service *service, const Entrance *entrance, int fd)
{
    Stream *stream = stream_new(fd);
    g_autoptr(HttpExchange) exchange = http_exchange_new(stream, HTTP_TIMEOUTS_DEFAULT);
    Call call = {service, exchange, .client = {.caller = {.uid = -1}, .hangup_fd = fd},
                 .entrance = entrance};
    g_autofree char *node = cluster_accept(entrance->cluster, stream, NULL);

    http_exchange_announce_detaching(exchange);
    while (node && http_exchange_next(exchange, NULL))
        serve_request(&call, node);
}

void cluster_list_lost(const Call *call, json_t *sandboxes)
{
    json_auto_t *lost = cluster_lost_sandboxes(call->entrance->cluster);
    const Service *service = call->service;

    for (size_t i = 0; i < json_array_size(lost); i++) {
        json_t *sandbox = json_array_get(lost, i);
        Ask ask = {ACTION_SEE, .owner_agent = json_to_string(field_get(sandbox, "agent")) ?: "",
                   .owner_user = json_to_string(field_get(sandbox, "user"))};
        g_autoptr(Grant) grant =
            policy_decide(service->config, &service->host, &call->client.caller, &ask, NULL);

        if (grant)
            json_array_append(sandboxes, sandbox);
    }
}

static const char *state_of(const Peer *peer)
{
    if (peer->status.is_stopping)
        return "stopped";
    if (peer->silent_since || !peer->has_answered)
        return peer_is_lost(peer) ? "lost" : "unreachable";
    return peer->status.takes_new ? "ready" : "closed";
}

static json_t *describe_node(const Peer *peer)
{
    json_t *node = status_to_json(&peer->status);

    json_object_update_new(node, json_pack("{so ss ss}", "node", json_from_text(peer->name),
                                           "state", state_of(peer), "id_suffix", peer->hint.text));
    return node;
}

bool serve_nodes(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    Cluster *cluster = call->entrance->cluster;

    if (!audit_may_read(call->service, &call->client, "nodes.list", error))
        return false;

    g_autoptr(GArray) peers = cluster ? cluster_peers(cluster) : NULL;
    json_auto_t *body = json_pack("{s[]}", "nodes");
    for (guint i = 0; peers && i < peers->len; i++)
        json_array_append_new(field_get(body, "nodes"),
                              describe_node(&g_array_index(peers, Peer, i)));
    return call_respond(call, 200, body, error);
}
