/* Volumes, checkpoints and E2B's secrets stay on the node where they were made. An id says which
 * that is. For a name, every node is asked for its list, in the caller's name. */
#include "api/cluster/routers.h"

#define BODY_SIZE_MAX MIB
#define DEFAULT_TAG_SUFFIX ":" DEFAULT_TAG

static bool has_text(const json_t *item, const char *field, const char *wanted)
{
    return !wanted || g_strcmp0(json_to_string(field_get(item, field)), wanted) == 0;
}

static bool lists(const Answer *answer, const char *field, Wanted wanted)
{
    json_auto_t *content = answer_json(answer);
    const json_t *items = field ? field_get(content, field) : content;

    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);

        if (has_text(item, "name", wanted.name) && has_text(item, "agent", wanted.agent) &&
            has_text(item, "user", wanted.user))
            return true;
    }
    return false;
}

/* If this node refuses the caller a list, it will refuse the request too, and say why. */
static bool find(const Trip *trip, const char *target, const char *field, Wanted wanted,
                 Peer *ret_holder, GError **error)
{
    if (wanted.name && find_home(trip, wanted.name, ret_holder))
        return true;

    Question question = trip_question(trip, target);
    const Answer *own = NULL;
    g_autoptr(GArray) answers = survey(trip->cluster, &question, &own);

    *ret_holder = (Peer){0};
    for (guint i = 0; i < answers->len && !ret_holder->member; i++)
        if (lists(&g_array_index(answers, Answer, i), field, wanted))
            *ret_holder = g_array_index(answers, Answer, i).peer;
    if (ret_holder->member || (own->reply && !answer_is_good(own)))
        return true;

    json_auto_t *gaps = survey_gaps(answers);
    return json_array_size(gaps) == 0 ||
           fail(error, ERR_UNAVAILABLE,
                "node %s does not answer, and may be the one that has \"%.100s\"; try later",
                json_string_value(json_array_get(gaps, 0)), wanted.name ?: field ?: "secrets");
}

bool find_volume(const Trip *trip, Wanted wanted, Peer *ret_holder, GError **error)
{
    const Call *call = trip->call;

    wanted.agent =
        policy_agent_of(call->service->config, &call->client.caller, &(Ask){.agent = wanted.agent});
    wanted.user = wanted.name ? call->client.caller.user ?: wanted.user : NULL;

    g_autoptr(GString) target = g_string_new("/v1/volumes");
    http_query_append(target, "agent", wanted.agent);
    http_query_append(target, "user", call->client.caller.user ? NULL : wanted.user);
    return find(trip, target->str, "volumes", wanted, ret_holder, error);
}

bool find_checkpoint(const Trip *trip, Wanted wanted, Peer *ret_holder, GError **error)
{
    g_autofree char *bare = g_strdup(wanted.name);

    if (g_str_has_suffix(bare, DEFAULT_TAG_SUFFIX))
        bare[strlen(bare) - strlen(DEFAULT_TAG_SUFFIX)] = '\0';
    wanted.name = bare;
    return find(trip, "/v1/checkpoints", "checkpoints", wanted, ret_holder, error);
}

bool find_secrets(const Trip *trip, Peer *ret_holder, GError **error)
{
    return find(trip, "/secrets?limit=1", NULL, (Wanted){0}, ret_holder, error);
}

/* An owner's first volume or secret goes where `auto` runs, and the later ones follow it. */
static Routed route_first(const Trip *trip, const char *owner, GError **error)
{
    g_autoptr(GArray) peers = cluster_peers(trip->cluster);
    Need need = {0};

    if (!need_for(trip, peers, (Ask){.agent = owner}, &need))
        return ROUTED_HERE;
    return route_by_need(trip, &(Need){need.boundary, .affinity = owner}, error);
}

Routed route_volume(const Trip *trip, GError **error)
{
    const HttpTarget *target = trip->call->target;
    Wanted wanted = {trip->id, http_target_parameter(target, "agent"),
                     http_target_parameter(target, "user")};
    Peer holder = {0};

    if (!find_volume(trip, wanted, &holder, error))
        return ROUTED_FAILED;
    return holder.member ? route_to(trip, &holder, "the volume", error) : ROUTED_HERE;
}

Routed route_volume_create(const Trip *trip, GError **error)
{
    const Call *call = trip->call;
    json_auto_t *body = NULL;
    Peer holder = {0};

    if (!peek_json(trip, BODY_SIZE_MAX, &body, error))
        return ROUTED_FAILED;

    const char *owner = policy_agent_of(call->service->config, &call->client.caller,
                                        &(Ask){.agent = json_to_string(field_get(body, "agent"))});
    if (!find_volume(trip, (Wanted){.agent = owner}, &holder, error))
        return ROUTED_FAILED;
    return holder.member ? route_to(trip, &holder, "the agent's other volume", error)
                         : route_first(trip, owner, error);
}

/* E2B removes snapshots and templates by one route. */
Routed route_checkpoint(const Trip *trip, GError **error)
{
    const char *agent = trip->api == API_E2B ? trip->call->client.caller.agent : NULL;
    json_auto_t *built =
        agent ? catalog_get(trip->call->service->catalog, agent, trip->id, NULL) : NULL;
    Peer holder = {0};

    if (!built && !(agent && g_str_equal(trip->id, "tags")) &&
        !find_checkpoint(trip, (Wanted){trip->id, agent}, &holder, error))
        return ROUTED_FAILED;
    if (holder.member)
        return route_to(trip, &holder, "the checkpoint", error);
    return agent ? route_template(trip, error) : ROUTED_HERE;
}

Routed route_secrets(const Trip *trip, GError **error)
{
    Peer holder = {0};

    if (!find_secrets(trip, &holder, error))
        return ROUTED_FAILED;
    return holder.member ? route_to(trip, &holder, "the secret", error)
                         : route_first(trip, trip->call->client.caller.agent, error);
}
