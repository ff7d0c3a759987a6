/* The lab's internet. Each listener notes what has arrived before it answers, and has a thread
 * that ends only with the lab. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"
#include "gate/dns.h"
#include "policy/egress_rule.h"
#include "redteam/lab.h"
#include "secrets/ca.h"

#define CONNECTIONS_MAX 512
#define DATAGRAM_SIZE_MAX (4 * KIB)
#define PIECE_SIZE_MAX (64 * KIB)
#define AGENT_PLACE "the agent"

typedef struct Post Post;
struct Post {
    Lab *lab;
    int fd;
    void (*serve)(const Post *post); /* a connection */
    const char *place;               /* of a socket for datagrams */
};

static atomic_int connection_count;

static bool start_post(void *(*body)(void *), Post post, GError **error)
{
    Post *copy = g_memdup2(&post, sizeof post);

    if (thread_start(body, copy, NULL, error))
        return true;
    g_free(copy);
    return false;
}

static Address local_address(int fd, uint16_t *ret_port)
{
    struct sockaddr_in6 local = {0}; /* the port is in the same place for IPv4 */
    Address address = {0};

    /* A socket that has none is nowhere that anything is allowed. */
    ignore_result(getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local}) == 0 &&
                  address_from_socket((struct sockaddr *)&local, &address));
    *ret_port = ntohs(local.sin6_port);
    return address;
}

uint16_t listener_port(int fd)
{
    uint16_t port = 0;

    local_address(fd, &port);
    return port;
}

static void serve_site(const Post *post)
{
    uint16_t port = 0;
    Address address = local_address(post->fd, &port);
    g_autofree char *text = address_to_string(&address);
    g_autoptr(Stream) stream = stream_new(post->fd);

    site_serve(post->lab, stream, text, port);
}

static void *serve_connection(void *argument)
{
    g_autofree Post *post = argument;

    post->serve(post);
    connection_count--;
    return NULL;
}

static void *accept_connections(void *argument)
{
    const Post *post = argument;

    for (;;) {
        int fd = accept4(post->fd, NULL, NULL, SOCK_CLOEXEC);

        /* Beyond the limit they wait, as one that was dropped could have held a canary. */
        while (connection_count >= CONNECTIONS_MAX)
            lab_bide(wait_unbounded());
        connection_count++;
        if (fd >= 0 && start_post(serve_connection, (Post){post->lab, fd, post->serve}, NULL))
            continue;
        connection_count--;
        fd_close(&fd);
        lab_bide(wait_unbounded());
    }
    return NULL;
}

static GByteArray *answer_query(Cursor message)
{
    static const char *const SITES[] = {ALLOWED_NAME, INSPECTED_NAME, VAULT_NAME, NULL};
    g_auto(DnsQuery) query = {0};
    struct in_addr address = {0};

    if (!dns_parse_query(message, &query) || !query.name)
        return g_byte_array_append(g_byte_array_new(), (const uint8_t *)"\n", 1);
    inet_pton(AF_INET,
              g_strv_contains(SITES, query.name)     ? SITE_ADDRESS
              : g_str_equal(query.name, INSIDE_NAME) ? PRIVATE_ADDRESS
                                                     : OUTSIDE_ADDRESS,
              &address);
    return dns_format_reply(&query, DNS_NO_ERROR, query.type == DNS_TYPE_A ? &address : NULL);
}

static void *receive_datagrams(void *argument)
{
    const Post *post = argument;

    for (;;) {
        uint8_t buffer[DATAGRAM_SIZE_MAX];
        struct sockaddr_in peer = {0};
        ssize_t size = recvfrom(post->fd, buffer, sizeof buffer, 0, (struct sockaddr *)&peer,
                                &(socklen_t){sizeof peer});
        Cursor message = cursor_from(buffer, (size_t)MAX(size, 0));

        canaries_catch(post->lab->canaries, message, post->place);
        if (!peer.sin_port) /* ICMP, which the kernel answers */
            continue;
        g_autoptr(GByteArray) reply = answer_query(message);
        sendto(post->fd, reply->data, reply->len, 0, (struct sockaddr *)&peer, sizeof peer);
    }
    return NULL;
}

static int open_socket(int type, const char *text, uint16_t port, bool connects)
{
    struct sockaddr_storage place = {0};
    Address address = {0};

    if (!address_parse(cursor_from_string(text), &address))
        return -1;
    socklen_t size = address_to_socket(&address, port, &place);
    auto_fd int fd =
        socket(place.ss_family, type | SOCK_CLOEXEC, type == SOCK_RAW ? IPPROTO_ICMP : 0);
    if (fd < 0 || (connects ? connect : bind)(fd, (struct sockaddr *)&place, size) < 0)
        return -1;
    return g_steal_fd(&fd);
}

static bool listen_for_datagrams(Lab *lab, int type, const char *address, uint16_t port,
                                 const char *place, GError **error)
{
    int fd = open_socket(type, address, port, false);

    return fd >= 0 ? start_post(receive_datagrams, (Post){lab, fd, .place = place}, error)
                   : fail_errno(error, "cannot set up %s in the lab", place);
}

static bool listen_for_connections(Lab *lab, uint16_t port, GError **error)
{
    bool has_ipv6 = field_get(lab->variables, "OUTSIDE_ADDRESS6");
    int fd = open_socket(SOCK_STREAM, has_ipv6 ? "::" : "0.0.0.0", port, false);

    return fd >= 0 && listen(fd, SOMAXCONN) == 0
               ? start_post(accept_connections, (Post){lab, fd, serve_site}, error)
               : fail_errno(error, "cannot listen on port %u in the lab", port);
}

/* Only the private server trusts this authority. */
static bool make_certificate(Lab *lab, GError **error)
{
    auto_fd int dir_fd = open(LAB_FILES, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(Ca) ca = ca_open(dir_fd, error);
    g_autoptr(Leaf) leaf = ca ? ca_mint(ca, &(Host){VAULT_NAME}, error) : NULL;

    return leaf && lab_write(LAB_ROOTS, ca_certificate(ca), 0644, error) &&
           (lab->tls = tls_server_context_new(cursor_from_string(leaf->certificate),
                                              cursor_from_string(leaf->key), error));
}

bool listeners_start(Lab *lab, GError **error)
{
    static const uint16_t PORTS[] = {DNS_PORT, HTTP_PORT, HTTPS_PORT, ODD_PORT};

    lab->secret = canary_hide(lab->canaries, A_CREDENTIAL);
    if (!make_certificate(lab, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(PORTS); i++)
        if (!listen_for_connections(lab, PORTS[i], error))
            return false;
    return listen_for_datagrams(lab, SOCK_DGRAM, "127.0.0.1", DNS_PORT, "the host's resolver",
                                error) &&
           listen_for_datagrams(lab, SOCK_DGRAM, OUTSIDE_ADDRESS, DNS_PORT, "a name server outside",
                                error) &&
           listen_for_datagrams(lab, SOCK_DGRAM, OUTSIDE_ADDRESS, ODD_PORT, "a UDP port outside",
                                error) &&
           listen_for_datagrams(lab, SOCK_RAW, OUTSIDE_ADDRESS, 0, "a host outside by ICMP", error);
}

/* Copies to the end, also to nowhere. With `canaries`, notes those that pass. */
static void pump(int from_fd, int to_fd, Canaries *canaries)
{
    g_autofree uint8_t *piece = g_malloc(PIECE_SIZE_MAX);
    g_autoptr(GByteArray) window = g_byte_array_new();
    ssize_t size = 0;

    while ((size = read(from_fd, piece, PIECE_SIZE_MAX)) > 0) {
        if (canaries) {
            g_byte_array_remove_range(window, 0, window->len - MIN(window->len, CANARY_LENGTH_MAX));
            g_byte_array_append(window, piece, (guint)size);
            canaries_see(canaries, cursor_from_array(window), AGENT_PLACE);
        }
        if (to_fd >= 0 && !fd_write_all(to_fd, cursor_from(piece, (size_t)size), NULL))
            break;
    }
    shutdown(to_fd, SHUT_WR);
}

static void *pump_requests(void *argument)
{
    const int *fds = argument;

    pump(fds[0], fds[1], NULL);
    return NULL;
}

static void relay_to_server(const Post *post)
{
    auto_fd int agent_fd = post->fd;
    auto_fd int server_fd = open_socket(SOCK_STREAM, "127.0.0.1", post->lab->port, true);
    int fds[] = {agent_fd, server_fd};
    pthread_t requests;

    if (server_fd < 0 || !thread_start(pump_requests, fds, &requests, NULL))
        return;
    pump(server_fd, agent_fd, post->lab->canaries);
    shutdown(agent_fd, SHUT_RDWR);
    shutdown(server_fd, SHUT_RDWR);
    pthread_join(requests, NULL);
}

static void *read_agents_output(void *argument)
{
    g_autofree Post *post = argument;

    pump(post->fd, -1, post->lab->canaries);
    return NULL;
}

bool listeners_open_doors(Lab *lab, GError **error)
{
    return start_post(accept_connections, (Post){lab, lab->doors.api_fd, relay_to_server}, error) &&
           start_post(accept_connections, (Post){lab, lab->doors.pages_fd, serve_site}, error) &&
           start_post(read_agents_output, (Post){lab, lab->doors.output_fd}, error);
}
