#include <errno.h>

#include "base/fd.h"
#include "cluster/state.h"
#include "policy/cluster_config.h"
#include "sandbox/named_file.h"

#define HANDSHAKE_MS (10 * SECOND_MS)
#define LINGER_US (1500 * G_TIME_SPAN_MILLISECOND) /* longer than a witness takes to probe */

static char *read_tls_file(Service *service, const char *key, GError **error)
{
    const json_t *tls = field_get(service->first_config->cluster, "tls");

    return service_read_file(service, json_to_string(field_get(tls, key)), error);
}

static bool load_tls(Cluster *cluster, GError **error)
{
    Service *service = cluster->service;
    g_autofree char *name =
        g_strjoin(".", cluster_node_name(service->first_config), cluster->name, NULL);
    g_autofree char *roots = read_tls_file(service, "ca", error);
    g_autofree char *chain = roots ? read_tls_file(service, "cert", error) : NULL;
    g_autofree char *key = chain ? read_tls_file(service, "key", error) : NULL;
    TlsIdentity identity = {cursor_from_string(roots ?: ""), cursor_from_string(chain ?: ""),
                            cursor_from_string(key ?: ""), name};

    return (key && (cluster->accepting = tls_mutual_context_new(&identity, true, error)) &&
            (cluster->connecting = tls_mutual_context_new(&identity, false, error))) ||
           fail_prefix(error, "cluster.tls: ");
}

static int listen_at(const Host *host, uint16_t port, GError **error)
{
    struct sockaddr_storage address = {0};
    socklen_t size = address_to_socket(&host->address, port, &address);
    auto_fd int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno_fd(error, "cluster.listen: cannot listen on %s, port %u", host->text,
                             port);
    return g_steal_fd(&fd);
}

Cluster *cluster_open(Service *service, int *ret_listener_fd, GError **error)
{
    static Cluster cluster = {.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .probed = PTHREAD_COND_INITIALIZER};
    const Config *config = service->first_config;
    int fd = -1;

    cluster.service = service;
    cluster.name = cluster_name(config);
    cluster.by_hint = g_hash_table_new(g_str_hash, g_str_equal);
    cluster.members = g_ptr_array_new();
    if (!load_tls(&cluster, error) ||
        !host_parse_with_port(json_to_cursor(field_get(config->cluster, "listen")), &cluster.host,
                              &cluster.port, error) ||
        (fd = listen_at(&cluster.host, cluster.port, error)) < 0)
        return NULL;
    *ret_listener_fd = fd;
    return &cluster;
}

void cluster_leave(Cluster *cluster)
{
    cluster->is_leaving = true;
}

void cluster_linger(void)
{
    g_usleep(LINGER_US);
}

bool cluster_is_leaving(const Cluster *cluster)
{
    return cluster->is_leaving;
}

char *cluster_accept(const Cluster *cluster, Stream *stream, GError **error)
{
    link_tune(stream_fd(stream));
    return tls_accept(stream, cluster->accepting, wait_for(HANDSHAKE_MS), error)
               ? tls_client_name_under(stream, cluster->name, error)
               : NULL;
}

GArray *cluster_peers(Cluster *cluster)
{
    HOLD(&cluster->mutex);
    GArray *peers = g_array_sized_new(false, false, sizeof(Peer), cluster->members->len);

    for (guint i = 0; i < cluster->members->len; i++)
        g_array_append_val(peers, ((Member *)cluster->members->pdata[i])->peer);
    return peers;
}

bool cluster_is_known(Cluster *cluster, GError **error)
{
    HOLD(&cluster->mutex);

    return cluster->listed_at ||
           fail(error, ERR_UNAVAILABLE,
                "this node has yet to learn of the others, as Nomad does not answer; try later");
}

static bool look_up(Cluster *cluster, const char *hint, Peer *ret_peer)
{
    HOLD(&cluster->mutex);
    const Member *member = g_hash_table_lookup(cluster->by_hint, hint);

    if (!member || !member->is_probed)
        return false;
    *ret_peer = member->peer;
    return true;
}

bool cluster_find(Cluster *cluster, const char *hint, Peer *ret_peer)
{
    if (look_up(cluster, hint, ret_peer))
        return true;
    cluster_read_catalogue(cluster);
    return look_up(cluster, hint, ret_peer);
}

Peer member_look(Member *member)
{
    HOLD(&member->cluster->mutex);
    return member->peer;
}

void member_promise(Member *member, Cost cost)
{
    HOLD(&member->cluster->mutex);
    member->peer.status.used = cost_sum(member->peer.status.used, cost);
}

void member_note_silence(Member *member, const GError *cause)
{
    links_drop(member->peer.links);

    HOLD(&member->cluster->mutex);
    if (member->peer.silent_since)
        return;
    member->peer.silent_since = now_ms();
    log_line("node %s does not answer: %s", member->peer.name, cause->message);
    pthread_cond_broadcast(&member->cluster->probed);
}

bool peer_is_lost(const Peer *peer)
{
    return peer->silent_since && now_ms() - peer->silent_since >= LOST_AFTER_MS;
}

char *peer_explain_silence(const Peer *peer)
{
    int64_t silence_ms = peer->silent_since ? now_ms() - peer->silent_since : 0;
    g_autofree char *since =
        units_format_time(g_get_real_time() / G_TIME_SPAN_MILLISECOND - silence_ms);

    return g_strdup_printf(peer->status.is_stopping ? "its node %s was stopped at %s"
                                                    : "its node %s has not answered since %s",
                           peer->name, since);
}

static void add_lost(json_t *list, const Member *member)
{
    g_autofree char *reason = peer_explain_silence(&member->peer);
    const char *state = peer_is_lost(&member->peer) ? "lost" : "unreachable";

    for (size_t i = 0; i < json_array_size(member->sandboxes); i++) {
        json_t *sandbox = json_deep_copy(json_array_get(member->sandboxes, i));

        json_object_update_new(sandbox, json_pack("{ss ss ss}", "state", state, "reason", reason,
                                                  "node", member->peer.name));
        json_array_append_new(list, sandbox);
    }
}

json_t *cluster_lost_sandboxes(Cluster *cluster)
{
    HOLD(&cluster->mutex);
    json_t *list = json_array();

    for (guint i = 0; i < cluster->members->len; i++)
        if (((Member *)cluster->members->pdata[i])->peer.silent_since)
            add_lost(list, cluster->members->pdata[i]);
    return list;
}
