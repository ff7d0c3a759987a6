/* The threads that read the catalogue and probe the nodes. */
#include "cluster/state.h"
#include "http/client.h"
#include "http/target.h"
#include "policy/cluster_config.h"
#include "store/facts.h"

#define MEMBERS_MAX 10000
#define PROBE_EVERY_MS SECOND_MS
#define PROBES_PER_SECOND_MAX 50 /* in a larger cluster, each node is probed less often */
#define PROBE_WAIT_MS (5 * SECOND_MS)
#define CATALOGUE_GAP_MS (SECOND_MS / 2)
#define JOIN_WAIT_MS (3 * SECOND_MS)
#define FORGET_AFTER_MS (10 * MINUTE_MS) /* of silence, and of absence from the catalogue */
#define WITNESSES 2

static int64_t period_ms(Cluster *cluster)
{
    HOLD(&cluster->mutex);
    return MAX(PROBE_EVERY_MS, cluster->members->len * SECOND_MS / PROBES_PER_SECOND_MAX);
}

static void sleep_ms(int64_t duration_ms)
{
    g_usleep(duration_ms * G_TIME_SPAN_MILLISECOND);
}

/* The nodes that follow one by name keep its list of sandboxes. NULL if this is not among them. */
static char *witness_mark(Member *member)
{
    HOLD(&member->cluster->mutex);
    GPtrArray *members = member->cluster->members;
    guint place = 0;

    g_ptr_array_find(members, member, &place);
    for (guint step = 1, witnesses = 0; step < members->len && witnesses < WITNESSES; step++) {
        const Peer *next = &((Member *)members->pdata[(place + step) % members->len])->peer;

        if (next->is_self)
            return g_strdup(member->mark ?: "");
        witnesses += !next->silent_since;
    }
    g_clear_pointer(&member->sandboxes, json_decref);
    g_clear_pointer(&member->mark, g_free);
    return NULL;
}

static json_t *ask_status(const Member *member, const char *mark, GError **error)
{
    g_autoptr(GString) target = g_string_new(STATUS_PATH);
    g_autoptr(Stream) link = links_take(member->peer.links, error);
    Wait wait = wait_for(PROBE_WAIT_MS);
    HttpBodyReader content = {0};

    http_query_append(target, STATUS_SEEN, mark);
    g_autoptr(HttpHead) request = http_request_new("GET", target->str);
    http_header_add(request, "Host", "node");
    g_autoptr(HttpHead) reply =
        link ? http_call(link, request, (Cursor){0}, wait, &content, error) : NULL;
    g_autoptr(GByteArray) text =
        reply ? http_body_read_all(&content, STATUS_SIZE_MAX, wait, error) : NULL;
    if (!text)
        return NULL;
    if (http_keeps_alive(reply))
        links_keep(member->peer.links, g_steal_pointer(&link));
    return json_parse_object(cursor_from_array(text), error);
}

static void note_answer(Member *member, const NodeStatus *status, const json_t *answer)
{
    HOLD(&member->cluster->mutex);

    if (!member->peer.is_self && (member->peer.silent_since || !member->peer.has_answered))
        log_line("node %s answers", member->peer.name);
    member->peer.status = *status;
    member->peer.has_answered = true;
    member->peer.silent_since = 0;
    if (field_get(answer, "sandboxes")) {
        json_decref(member->sandboxes);
        g_free(member->mark);
        member->sandboxes = json_deep_copy(field_get(answer, "sandboxes"));
        member->mark = g_strdup(json_to_string(field_get(answer, "mark")));
    }
    pthread_cond_broadcast(&member->cluster->probed);
}

static bool forget_if_gone(Member *member)
{
    Cluster *cluster = member->cluster;
    HOLD(&cluster->mutex);

    if (member->peer.is_self || !member->peer.silent_since ||
        now_ms() - member->peer.silent_since < FORGET_AFTER_MS ||
        cluster->listed_at - member->listed_at < FORGET_AFTER_MS)
        return false;
    log_line("node %s has left the cluster", member->peer.name);
    g_ptr_array_remove(cluster->members, member);
    g_clear_pointer(&member->sandboxes, json_decref);
    g_clear_pointer(&member->mark, g_free);
    member->is_probed = false;
    return true;
}

static void *probe(void *argument)
{
    Member *member = argument;

    while (!forget_if_gone(member)) {
        g_autoptr(GError) problem = NULL;
        g_autofree char *mark = witness_mark(member);
        json_auto_t *answer = ask_status(member, mark, &problem);
        NodeStatus status = {0};

        if (answer && status_parse(answer, &status, &problem))
            note_answer(member, &status, answer);
        else
            member_note_silence(member, problem);
        sleep_ms(mark || member->peer.is_self ? PROBE_EVERY_MS : period_ms(member->cluster));
    }
    return NULL;
}

static int compare_names(const void *one, const void *other)
{
    return strcmp((*(Member *const *)one)->peer.name, (*(Member *const *)other)->peer.name);
}

static Member *member_new(Cluster *cluster, const char *name)
{
    g_autofree char *certified_name = g_strjoin(".", name, cluster->name, NULL);
    Member *member = g_new(Member, 1);

    *member = (Member){cluster,
                       {member, g_strdup(name), node_hint(name),
                        links_new(cluster->connecting, certified_name),
                        g_str_equal(name, cluster_node_name(cluster->service->first_config))}};
    g_hash_table_insert(cluster->by_hint, member->peer.hint.text, member);
    return member;
}

/* NULL if it cannot be a member. The caller holds the mutex. */
static Member *admit(Cluster *cluster, const char *name, const Address *address, uint16_t port)
{
    Member *member = g_hash_table_lookup(cluster->by_hint, node_hint(name).text);

    if (!member && g_hash_table_size(cluster->by_hint) < MEMBERS_MAX)
        member = member_new(cluster, name);
    if (!member || !g_str_equal(member->peer.name, name)) {
        log_line("node %s is left out: %s", name,
                 member ? "its ids would end as another node's do; rename it" : "too many nodes");
        return NULL;
    }
    if (member->peer.is_self && member->is_probed)
        return member;
    links_set_address(member->peer.links, address, port);
    if (!member->is_probed && (member->is_probed = thread_start(probe, member, NULL, NULL))) {
        g_ptr_array_add(cluster->members, member);
        g_ptr_array_sort(cluster->members, compare_names);
    }
    return member;
}

static const char *tag(const json_t *entry, const char *prefix)
{
    const json_t *tags = field_get(entry, "Tags");

    for (size_t i = 0; i < json_array_size(tags); i++)
        if (g_str_has_prefix(json_to_string(json_array_get(tags, i)) ?: "", prefix))
            return json_to_string(json_array_get(tags, i)) + strlen(prefix);
    return NULL;
}

/* So that a strong tier counts even while all of its nodes are silent. */
static void note_declared_tiers(Member *member, const char *text)
{
    g_auto(GStrv) names = g_strsplit_set(text ?: "", ", ", -1);
    Boundary boundary = 0;

    for (char **name = names; *name && !member->peer.has_answered; name++)
        if (boundary_parse(*name, &boundary, NULL))
            member->peer.status.runs[boundary] = true;
}

static int64_t age_rank(const json_t *entry)
{
    return json_integer_value(field_get(entry, "CreateIndex"));
}

/* A node that was replaced may be listed twice for a while. */
static json_t *newest_by_name(const json_t *entries)
{
    json_t *by_name = json_object();

    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const char *name = tag(entry, "node=");

        if (name && age_rank(entry) >= age_rank(json_object_get(by_name, name)))
            json_object_set(by_name, name, entry);
    }
    return by_name;
}

static void note_catalogue(Cluster *cluster, const json_t *entries)
{
    json_auto_t *by_name = newest_by_name(entries);
    const char *name = NULL;
    json_t *entry = NULL;
    HOLD(&cluster->mutex);

    cluster->listed_at = now_ms();
    pthread_cond_broadcast(&cluster->probed);
    json_object_foreach(by_name, name, entry) {
        Address address = {0};
        int64_t port = 0;
        Member *member = address_parse(json_to_cursor(field_get(entry, "Address")), &address) &&
                                 field_integer(entry, "Port", 1, UINT16_MAX, &port, NULL)
                             ? admit(cluster, name, &address, (uint16_t)port)
                             : NULL;

        if (member) {
            member->listed_at = cluster->listed_at;
            note_declared_tiers(member, tag(entry, "tiers="));
        }
    }
}

static bool take_turn_to_ask(Cluster *cluster)
{
    HOLD(&cluster->mutex);

    if (cluster->asked_at && now_ms() - cluster->asked_at < CATALOGUE_GAP_MS)
        return false;
    cluster->asked_at = now_ms();
    return true;
}

/* Without Nomad, the nodes stay as they were last listed. */
void cluster_read_catalogue(Cluster *cluster)
{
    json_auto_t *entries = take_turn_to_ask(cluster)
                               ? nomad_service(cluster->service->facts->nomad, cluster->name, NULL)
                               : NULL;

    if (entries)
        note_catalogue(cluster, entries);
}

static void *watch_catalogue(void *cluster)
{
    for (;;) {
        cluster_read_catalogue(cluster);
        sleep_ms(period_ms(cluster));
    }
    return NULL;
}

static bool all_were_tried(const Cluster *cluster)
{
    for (guint i = 0; i < cluster->members->len; i++) {
        const Peer *peer = &((Member *)cluster->members->pdata[i])->peer;

        if (!peer->has_answered && !peer->silent_since)
            return false;
    }
    return cluster->listed_at;
}

bool cluster_join(Cluster *cluster, GError **error)
{
    int64_t deadline = now_ms() + JOIN_WAIT_MS;
    HOLD(&cluster->mutex);

    admit(cluster, cluster_node_name(cluster->service->first_config), &cluster->host.address,
          cluster->port);
    if (!thread_start(watch_catalogue, cluster, NULL, error))
        return false;
    while (!all_were_tried(cluster) &&
           condition_wait_until(&cluster->probed, &cluster->mutex, deadline))
        continue;
    return true;
}
