#include "gate/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>

#include <linux/netfilter_ipv4.h>

#include "base/fd.h"
#include "gate/ask.h"
#include "gate/connection.h"
#include "gate/dns.h"
#include "gate/names.h"
#include "gate/refuse.h"
#include "wire/network.h"

/* Threads that the server's cap does not count: those that explain a refusal or answer DNS.
 * Beyond it, such connections are just reset. */
#define LOCAL_THREADS_MAX 128
#define OUT_OF_FILES_PAUSE_US 10000

static atomic_int local_threads;

static void connection_free(Connection *connection)
{
    if (connection->channel_fd < 0)
        local_threads--;
    stream_free(connection->guest);
    fd_close(&connection->channel_fd);
    g_clear_error(&connection->refusal);
    g_free(connection);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Connection, connection_free)

static void *serve(void *argument)
{
    g_autoptr(Connection) connection = argument;

    if (connection->refusal)
        refuse_connection(connection->guest, connection->port, connection->refusal);
    else if (connection->port == DNS_PORT && connection->channel_fd < 0)
        names_serve_stream(connection->guest);
    else if (connection->inspect)
        connection_inspect(connection);
    else
        connection_pass_through(connection);
    return NULL;
}

static void decide(Connection *connection)
{
    g_auto(Message) reply = {0};

    if (!ask_server(json_pack("{ss ss si sI}", "op", "connect", "host", connection->host.text,
                              "port", connection->port, "dialled", (json_int_t)connection->dialled),
                    &reply, &connection->refusal))
        return;
    connection->channel_fd = message_take_fd(&reply, 0);
    connection->inspect = !json_is_false(field_get(reply.body, "inspect"));
}

static Connection *connection_new(int fd)
{
    Connection *connection = g_new0(Connection, 1);

    connection->guest = stream_new(fd);
    connection->channel_fd = -1;
    return connection;
}

json_t *listener_take_offer(Message *offer)
{
    Connection *connection = connection_new(message_take_fd(offer, 0));

    connection->port = (int)field_number(offer->body, "port");
    if (host_parse(json_to_cursor(field_get(offer->body, "host")), &connection->host,
                   &connection->refusal))
        decide(connection);
    if (!connection->refusal && thread_start(serve, connection, NULL, &connection->refusal))
        return json_object();

    json_t *reply = json_pack("{so}", "refusal", error_to_json(connection->refusal));
    local_threads += connection->channel_fd < 0; /* which connection_free takes off again */
    connection_free(connection);
    return reply;
}

static Connection *connection_accepted(int fd)
{
    Connection *connection = connection_new(fd);
    struct sockaddr_in goal = {0};

    /* On a failure the goal stays 0.0.0.0:0, which is refused and recorded like any other. */
    getsockopt(fd, SOL_IP, SO_ORIGINAL_DST, &goal, &(socklen_t){sizeof goal});
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    connection->host = names_host_of(goal.sin_addr);
    connection->port = ntohs(goal.sin_port);
    connection->dialled = ntohl(goal.sin_addr.s_addr);
    return connection;
}

bool listener_accept(void)
{
    int fd = accept4(GATE_FD_TCP, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            g_usleep(OUT_OF_FILES_PAUSE_US);
        return false;
    }

    Connection *connection = connection_accepted(fd);
    if (connection->port != DNS_PORT)
        decide(connection);

    bool has_room = connection->channel_fd >= 0 || ++local_threads <= LOCAL_THREADS_MAX;
    if (has_room && thread_start(serve, connection, NULL, NULL))
        return true;
    if (connection->port == DNS_PORT)
        report_packets(IPPROTO_TCP, connection->host.text, DNS_PORT, 1);
    reset_on_close(fd);
    connection_free(connection);
    return true;
}
