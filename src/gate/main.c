/* fumehood-gate: the far end of all that one guest sends.
 *
 * It parses hostile bytes, so it decides nothing and can reach nothing: it tells the server what
 * the guest wants, and gets back a refusal or a connected socket. This thread takes datagrams and
 * new connections and has each decided before it takes the next, so when it answers "flush" the
 * server knows of them all. Each connection then gets a thread of its own. */
#include <linux/sock_diag.h>
#include <malloc.h>
#include <netinet/in.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "base/confine.h"
#include "gate/ask.h"
#include "gate/connection.h"
#include "gate/dns.h"
#include "gate/listener.h"
#include "gate/names.h"
#include "gate/packet.h"
#include "wire/network.h"

#define PACKET_START_SIZE 128
#define TURN_SIZE 64    /* taken from one socket before the others get their turn */
#define FLUSH_SIZE 8192 /* more than a socket queues; a flood must not hold a flush up for ever */

/* Reports a run of packets with one goal as one; false if none was waiting. */
static bool serve_refused_packets(void)
{
    PacketGoal run = {0};
    uint64_t count = 0;
    uint8_t packet[PACKET_START_SIZE];
    ssize_t size = 0;

    for (int i = 0;
         i < TURN_SIZE && (size = recv(GATE_FD_REFUSED, packet, sizeof packet, MSG_DONTWAIT)) >= 0;
         i++) {
        PacketGoal goal = packet_goal(cursor_from(packet, (size_t)size));

        if (count > 0 && (goal.protocol != run.protocol || goal.port != run.port ||
                          !g_str_equal(goal.host, run.host))) {
            report_packets(run.protocol, run.host, run.port, count);
            count = 0;
        }
        run = goal;
        count++;
    }
    if (count > 0)
        report_packets(run.protocol, run.host, run.port, count);
    return count > 0;
}

/* The kernel counts what overflows a socket's queue. */
static void report_overflow(int fd, uint32_t *reported, int protocol, int port)
{
    uint32_t facts[SK_MEMINFO_VARS] = {0};

    if (getsockopt(fd, SOL_SOCKET, SO_MEMINFO, facts, &(socklen_t){sizeof facts}) < 0 ||
        facts[SK_MEMINFO_DROPS] == *reported)
        return;
    report_packets(protocol, GATE_HOST_UNKNOWN, port, facts[SK_MEMINFO_DROPS] - *reported);
    *reported = facts[SK_MEMINFO_DROPS];
}

static void repeat(bool (*serve_one)(void), int count_max)
{
    for (int i = 0; i < count_max && serve_one(); i++)
        continue;
}

static void serve_datagrams(int count_max)
{
    static uint32_t lost_queries, lost_packets;

    repeat(names_serve_datagram, count_max);
    repeat(serve_refused_packets, count_max / TURN_SIZE);
    report_overflow(GATE_FD_DNS, &lost_queries, IPPROTO_UDP, DNS_PORT);
    report_overflow(GATE_FD_REFUSED, &lost_packets, PACKET_PROTOCOL_UNKNOWN, 0);
}

static bool serve_server(GError **error)
{
    g_auto(Message) request = {0};

    if (!message_receive(GATE_FD_SERVER, wait_unbounded(), &request, error))
        return false;
    if (cursor_equals(json_to_cursor(field_get(request.body, "op")), "offer")) {
        json_auto_t *reply = listener_take_offer(&request);
        return message_send(GATE_FD_SERVER, reply, NULL, 0, wait_unbounded(), error);
    }
    serve_datagrams(FLUSH_SIZE);
    repeat(listener_accept, FLUSH_SIZE);
    return message_send(GATE_FD_SERVER, request.body, NULL, 0, wait_unbounded(), error);
}

static bool serve(GError **error)
{
    struct pollfd fds[] = {{GATE_FD_SERVER, POLLIN},
                           {GATE_FD_TCP, POLLIN},
                           {GATE_FD_DNS, POLLIN},
                           {GATE_FD_REFUSED, POLLIN}};

    while (wait_poll(wait_unbounded(), fds, G_N_ELEMENTS(fds), error)) {
        if (fds[0].revents && !serve_server(error))
            return false;
        if (fds[1].revents)
            repeat(listener_accept, TURN_SIZE);
        if (fds[2].revents || fds[3].revents)
            serve_datagrams(TURN_SIZE);
    }
    return false;
}

static bool await_claim(GError **error)
{
    json_auto_t *ready = json_pack("{sb}", "ready", true);
    g_auto(Message) start = {0};

    if (!message_send(GATE_FD_SERVER, ready, NULL, 0, wait_unbounded(), error) ||
        !message_receive(GATE_FD_SERVER, wait_unbounded(), &start, error))
        return false;
    ask_start(message_take_fd(&start, 0));
    connections_allow_bytes(field_number(start.body, "bytes_out"));
    return true;
}

/* All that needs a system call which the filter forbids. */
static void prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
    mallopt(M_ARENA_MAX, 1);
    json_object_seed(0);
    tzset();
}

int main(void)
{
    g_autoptr(GError) error = NULL;

    prepare();
    if (!(confine_to_given_sockets(&error) && await_claim(&error) && serve(&error)) &&
        !error_is(error, ERR_CLOSED))
        log_line("gate: %s", error->message);
    /* Not exit: its handlers would pull the libraries from under the other threads. */
    _exit(error_is(error, ERR_CLOSED) ? EXIT_SUCCESS : EXIT_FAILURE);
}
