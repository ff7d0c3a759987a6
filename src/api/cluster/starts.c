/* Requests that start a sandbox, or build a template in one. A request that is malformed or not
 * allowed is placed as well as it can be, and the node that serves it says what is wrong. */
#include "api/cluster/routers.h"
#include "api/mcp/mcp.h"
#include "api/native/fields.h"
#include "api/native/isolate.h"
#include "sandbox/code.h"
#include "sandbox/shared.h"
#include "store/sessions.h"

#define NATIVE_BODY_SIZE_MAX (64 * MIB)
#define E2B_BODY_SIZE_MAX (16 * MIB)
#define TRIES_MAX 3
#define MEMORY_MB_MAX (1 << 30)
#define E2B_SECRET_MARK "${e2b.secrets."

/* The boundary is the one that a single machine with all the nodes' tiers would choose. */
bool need_for(const Trip *trip, const GArray *peers, Ask ask, Need *ret_need)
{
    Service *service = trip->call->service;
    const Caller *caller = &trip->call->client.caller;
    const char *name = template_canonical_name(ask.template ?: "base");
    bool is_built_in = !ask.isolate_language && template_is_built_in(name);
    g_autoptr(Template) template =
        is_built_in ? catalog_load(service->catalog, "", name, NULL) : NULL;
    json_auto_t *groups = g_strcmp0(caller->user_source, "oidc") == 0
                              ? store_groups_get(service->store, caller->user, NULL)
                              : NULL;
    g_autofree char *bare = reference_name(name);
    HostFacts facts = placement_facts(peers, &service->host);

    facts.groups = groups;
    ask.action = ACTION_START;
    ask.template = ask.template ? bare : NULL;
    if (template)
        limits_fill_from(&ask.defaults, &template->limits);

    g_autoptr(Grant) grant = policy_decide(service->config, &facts, caller, &ask, NULL);
    Shape shape = {grant ? grant->boundary : 0, .limits = grant ? grant->limits : (Limits){0}};
    if (!grant && !policy_resolve_tier(&facts, ask.tier, &shape.boundary, NULL))
        return false;
    *ret_need =
        (Need){shape.boundary, is_built_in && !boundary_is_bare(shape.boundary) ? name : NULL,
               grant ? cost_of(&shape) : (Cost){0}};
    return true;
}

/* What has closed this node has most likely closed the others, and says more. */
static Routed fail_to_place(const Trip *trip, GError **error)
{
    GError *cause = NULL;

    if (error_is(*error, ERR_UNAVAILABLE) && !shared_is_ready(trip->call->service, &cause)) {
        g_clear_error(error);
        g_propagate_error(error, cause);
    }
    return ROUTED_FAILED;
}

Routed route_by_need(const Trip *trip, const Need *need, GError **error)
{
    for (int tries = 0; tries < TRIES_MAX; tries++) {
        g_autoptr(GArray) peers = cluster_peers(trip->cluster);
        const Peer *peer = placement_choose(peers, need, error);

        if (!peer)
            return fail_to_place(trip, error);
        member_promise(peer->member, need->cost);
        if (peer->is_self)
            return ROUTED_HERE;

        Delivery delivery = forward(peer, trip->call->exchange, &trip->origin, error);
        if (delivery == DELIVERY_DONE || delivery == DELIVERY_FAILED)
            return routed_away_if(delivery == DELIVERY_DONE);
    }
    error_set(error, ERR_UNAVAILABLE, "%d nodes in a row did not answer; try again", TRIES_MAX);
    return ROUTED_FAILED;
}

/* An agent's uploads, builds and cached steps are all on one node. */
static Routed route_to_builder(const Trip *trip, const char *asked_agent, GError **error)
{
    const Call *call = trip->call;
    g_autoptr(GArray) peers = cluster_peers(trip->cluster);
    HostFacts facts = placement_facts(peers, &call->service->host);
    Need need = {.affinity = policy_agent_of(call->service->config, &call->client.caller,
                                             &(Ask){.agent = asked_agent})};

    return policy_resolve_tier(&facts, NULL, &need.boundary, NULL)
               ? route_by_need(trip, &need, error)
               : ROUTED_HERE;
}

Routed route_build(const Trip *trip, GError **error)
{
    json_auto_t *body = NULL;

    if (trip->api == API_NATIVE && g_str_equal(trip->request->method, "POST") &&
        !peek_json(trip, NATIVE_BODY_SIZE_MAX, &body, error))
        return ROUTED_FAILED;
    return route_to_builder(
        trip, field_text(body, "agent") ?: http_target_parameter(trip->call->target, "agent"),
        error);
}

/* With storage, every node has every built template. */
Routed route_template(const Trip *trip, GError **error)
{
    return trip->call->service->facts->storage
               ? ROUTED_HERE
               : route_to_builder(trip, http_target_parameter(trip->call->target, "agent"), error);
}

typedef struct {
    Ask ask;
    const char *affinity;
    Peer holder; /* of something that it needs, if `member` is set */
    const char *held;
} Start;

static Routed place(const Trip *trip, const Start *start, GError **error)
{
    const Service *service = trip->call->service;
    g_autoptr(GArray) peers = cluster_peers(trip->cluster);
    Need need = {0};

    if (!cluster_is_known(trip->cluster, error))
        return ROUTED_FAILED;
    if (!need_for(trip, peers, start->ask, &need))
        return ROUTED_HERE;
    if (start->holder.member && !start->holder.status.runs[need.boundary]) {
        error_set(error, ERR_CONFLICT, "%s is on node %s, which does not run %s; name another tier",
                  start->held, start->holder.name, BOUNDARY_NAMES[need.boundary]);
        return ROUTED_FAILED;
    }
    if (start->holder.member)
        return route_to(trip, &start->holder, start->held, error);
    /* Passing such a call on would cost more than running it. */
    if (need.boundary == BOUNDARY_ISOLATE && !service->host.lacks[BOUNDARY_ISOLATE])
        return ROUTED_HERE;
    if (!need.template && !boundary_is_bare(need.boundary) && !service->facts->storage)
        return route_to_builder(trip, start->ask.agent, error);

    need.affinity = start->affinity;
    Routed routed = route_by_need(trip, &need, error);
    if (error_is(*error, ERR_NOT_FOUND))
        (*error)->code = ERR_INVALID;
    return routed;
}

/* One owner's volumes are made on one node, so the first says where all are. */
static bool follow_volumes(const Trip *trip, const json_t *mounts, Start *start, GError **error)
{
    const char *name = field_text(json_array_get(mounts, 0), "name");

    start->held = "the volume";
    return !name || find_volume(trip, (Wanted){name, start->ask.agent, start->ask.user},
                                &start->holder, error);
}

Routed route_run(const Trip *trip, GError **error)
{
    json_auto_t *body = NULL;
    SandboxRequest request = {0};
    Start start = {0};

    if (!peek_json(trip, NATIVE_BODY_SIZE_MAX, &body, error))
        return ROUTED_FAILED;
    if (!body || !read_sandbox_request(body, &request, NULL))
        return ROUTED_HERE;
    if (field_text(body, "from")) {
        if (!find_checkpoint(trip, (Wanted){field_text(body, "from")}, &start.holder, error))
            return ROUTED_FAILED;
        return start.holder.member ? route_to(trip, &start.holder, "the checkpoint", error)
                                   : ROUTED_HERE;
    }
    start.ask = request.ask;
    if (asks_for_isolate(body))
        start.ask.isolate_language =
            code_isolate_language(field_text(body, "language") ?: "") ?: "js";
    return follow_volumes(trip, request.volumes, &start, error) ? place(trip, &start, error)
                                                                : ROUTED_FAILED;
}

/* A snapshot passes for a template. Nodes are asked for one only if there is no such template. */
static bool find_snapshot(const Trip *trip, const char *reference, Peer *ret_holder, GError **error)
{
    const char *agent = trip->call->client.caller.agent;

    if (template_is_built_in(reference))
        return true;

    json_auto_t *built = catalog_get(trip->call->service->catalog, agent, reference, NULL);
    return built || find_checkpoint(trip, (Wanted){reference, agent}, ret_holder, error);
}

static bool follow_secrets(const Trip *trip, const json_t *network, Start *start, GError **error)
{
    g_autofree char *text = json_is_object(network) ? json_to_text(network) : NULL;

    if (start->holder.member || !text || !strstr(text, E2B_SECRET_MARK))
        return true;
    start->held = "the secret";
    return find_secrets(trip, &start->holder, error);
}

Routed route_e2b_create(const Trip *trip, GError **error)
{
    json_auto_t *body = NULL;
    int64_t memory_mb = 0;

    if (!peek_json(trip, E2B_BODY_SIZE_MAX, &body, error))
        return ROUTED_FAILED;
    if (!body || !field_integer(body, "memoryMB", 1, MEMORY_MB_MAX, &memory_mb, NULL))
        return ROUTED_HERE;

    const json_t *metadata = field_get(body, "metadata");
    Start start = {{.user = field_text(metadata, "user"),
                    .tier = field_text(metadata, "fumehood.tier"),
                    .template = field_text(body, "templateID"),
                    .lasting = true,
                    .limits.memory = memory_mb * (int64_t)MIB},
                   http_header_get(trip->request, "Idempotency-Key")};
    if (!find_snapshot(trip, start.ask.template ?: "base", &start.holder, error))
        return ROUTED_FAILED;
    if (start.holder.member)
        return route_to(trip, &start.holder, "the snapshot", error);
    return follow_volumes(trip, field_get(body, "volumeMounts"), &start, error) &&
                   follow_secrets(trip, field_get(body, "network"), &start, error)
               ? place(trip, &start, error)
               : ROUTED_FAILED;
}

Routed route_mcp(const Trip *trip, GError **error)
{
    g_auto(McpSettings) settings = {0};
    json_auto_t *body = NULL;
    McpMessage message = {0};

    if (!peek_json(trip, MCP_MESSAGE_SIZE_MAX, &body, error))
        return ROUTED_FAILED;
    if (!body || !mcp_message_read(body, &message, NULL) || !message.id ||
        !mcp_is_tool_call(&message) || !mcp_settings_read(trip->call, &settings, NULL))
        return ROUTED_HERE;

    const char *id = field_text(field_get(message.params, "arguments"), "sandbox");
    g_autoptr(GError) problem = NULL;
    Start start = {settings.request.ask};
    if (!id && trip->call->origin)
        return ROUTED_HERE;
    if (g_strcmp0(message.name, "browser") == 0)
        start.ask.template = "browser";

    Routed routed =
        id ? route_to_sandbox(trip, id, false, &problem) : place(trip, &start, &problem);
    if (routed != ROUTED_FAILED)
        return routed;

    /* A failure is a result too, so that the model can read it. */
    json_auto_t *reply = mcp_reply(&message, mcp_tool_refusal(problem));
    return routed_away_if(call_respond(trip->call, 200, reply, error));
}
