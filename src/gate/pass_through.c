/* A connection that is not inspected. The guest's first bytes must not name another server; after
 * that check the kernel moves the bytes through a pipe each way, and we never see them. */
#include <errno.h>
#include <unistd.h>

#include "base/fd.h"
#include "gate/ask.h"
#include "gate/connection.h"
#include "gate/refuse.h"
#include "http/head.h"

#define SSL2_LENGTH_FLAG 0x80
#define BULK_PIPE_SIZE (256 * KIB)
#define BULK_FROM_SIZE (32 * KIB)
#define HEAD_WAIT_MS MINUTE_MS
#define HALF_CLOSED_IDLE_MS HOUR_MS

typedef struct {
    int from_fd, to_fd;
    bool outward;
    int pipe_fds[2];
    size_t held; /* in the pipe */
    bool is_bulk, has_ended;
} Flow;

static void flow_clear(Flow *flow)
{
    fd_close(&flow->pipe_fds[0]);
    fd_close(&flow->pipe_fds[1]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Flow, flow_clear)

static bool check_hello(const Connection *connection, GError **error)
{
    g_autofree char *name = NULL;

    if (!connection_read_hello(connection, &name, error))
        return false;
    /* Database clients often send none. On the web that would leave the choice to the Host. */
    if (!name)
        return connection->port != HTTPS_PORT ||
               fail(error, ERR_DENIED, "its TLS hello names no server (SNI)");
    return connection_check_name(connection, "TLS hello (SNI)", name, error);
}

static bool check_first_request(const Connection *connection, GError **error)
{
    Stream *guest = connection->guest;
    Cursor bytes = stream_buffered(guest), text = {0};
    Wait wait = wait_for(HEAD_WAIT_MS);

    while (!cursor_take_until(&bytes, "\n\r\n", &text)) {
        if (bytes.size > HTTP_HEAD_SIZE_MAX || cursor_take_until(&bytes, "\n\n", &text) ||
            !stream_fill(guest, bytes.size + 1, wait, NULL))
            return fail(error, ERR_PROTOCOL, "its HTTP request has no proper end");
        bytes = stream_buffered(guest);
    }
    Cursor all = stream_buffered(guest);
    g_autoptr(HttpHead) request =
        http_parse_request(cursor_take_at_most(&all, all.size - bytes.size), error);
    if (!request)
        return false;

    const char *host = http_header_get(request, "Host");
    if (request->target[0] != '/' && !g_str_equal(request->target, "*"))
        return fail(error, ERR_DENIED, "its HTTP request is one for a proxy");
    return !host || connection_check_name(connection, "Host header", host, error);
}

/* Some servers take a hello whatever version its record claims, or in SSL 2's form, which names no
 * server. Elsewhere such a first byte may be another protocol's. */
static bool could_be_web_hello(const Connection *connection)
{
    Cursor bytes = stream_buffered(connection->guest);
    uint8_t first = 0;

    return connection->port == HTTPS_PORT && cursor_take_u8(&bytes, &first) &&
           (opening_classify(cursor_from(&first, 1)) == OPENING_TLS || first & SSL2_LENGTH_FLAG);
}

/* Checks the guest's first bytes and sends them. If there are none, the flow finds the end. */
static bool open_outward(const Connection *connection, Stream *upstream, GError **error)
{
    Stream *guest = connection->guest;
    Opening opening = OPENING_OTHER;

    if (!connection_await_opening(connection, &opening, NULL))
        return true;
    if (could_be_web_hello(connection))
        opening = OPENING_TLS;
    if ((opening == OPENING_TLS && !check_hello(connection, error)) ||
        (opening == OPENING_HTTP && !check_first_request(connection, error)) ||
        !connections_spend(stream_buffered(guest).size, error)) {
        connection_refuse(connection, error);
        refuse_connection(guest, connection->port, *error);
        return false;
    }
    return stream_write(upstream, stream_buffered(guest), wait_idle(HALF_CLOSED_IDLE_MS), error);
}

static bool fill_pipe(const Connection *connection, Flow *flow, GError **error)
{
    if (flow->pipe_fds[0] < 0 && pipe2(flow->pipe_fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot make a pipe");

    ssize_t size =
        splice(flow->from_fd, NULL, flow->pipe_fds[1], NULL, BULK_PIPE_SIZE, SPLICE_F_NONBLOCK);
    if (size < 0)
        return errno == EAGAIN || fail_errno(error, "connection lost");
    if (size == 0) {
        flow->has_ended = true;
        shutdown(flow->to_fd, SHUT_WR);
    }
    if (!flow->is_bulk && (size_t)size >= BULK_FROM_SIZE) {
        flow->is_bulk = true;
        fcntl(flow->pipe_fds[1], F_SETPIPE_SZ, BULK_PIPE_SIZE); /* only for speed */
    }
    flow->held = (size_t)size;
    return !flow->outward || size == 0 || connections_spend(flow->held, error) ||
           connection_refuse(connection, error);
}

static bool advance(const Connection *connection, Flow *flow, GError **error)
{
    if (flow->held == 0 && !fill_pipe(connection, flow, error))
        return false;
    if (flow->held == 0)
        return true;

    ssize_t size =
        splice(flow->pipe_fds[0], NULL, flow->to_fd, NULL, flow->held, SPLICE_F_NONBLOCK);
    /* A server may answer and stop reading. The answer still has to arrive, by the other flow. */
    if (size < 0 && errno != EAGAIN && flow->outward) {
        flow->held = 0;
        flow->has_ended = true;
        return true;
    }
    if (size < 0)
        return errno == EAGAIN || fail_errno(error, "connection lost");
    flow->held -= (size_t)size;
    return true;
}

static struct pollfd awaited_by(const Flow *flow)
{
    if (flow->held > 0)
        return (struct pollfd){flow->to_fd, POLLOUT};
    return (struct pollfd){flow->has_ended ? -1 : flow->from_fd, POLLIN};
}

/* The server may speak first, so the inward flow runs while the guest's opening is awaited. */
static bool relay(const Connection *connection, Stream *upstream, GError **error)
{
    int guest_fd = stream_fd(connection->guest), upstream_fd = stream_fd(upstream);
    g_auto(Flow) in = {upstream_fd, guest_fd, false, {-1, -1}};
    g_auto(Flow) out = {guest_fd, upstream_fd, true, {-1, -1}};
    /* A rule for an address allows whatever is served there. */
    bool is_checked = connection->host.is_address;

    while (!in.has_ended || !out.has_ended) {
        struct pollfd fds[] = {awaited_by(&in), awaited_by(&out)};
        Wait wait = wait_idle(in.has_ended || out.has_ended ? HALF_CLOSED_IDLE_MS : 0);

        if (!wait_poll(wait, fds, G_N_ELEMENTS(fds), error) ||
            (fds[0].revents && !advance(connection, &in, error)))
            return false;
        if (fds[1].revents && !(is_checked ? advance(connection, &out, error)
                                           : open_outward(connection, upstream, error)))
            return false;
        is_checked = is_checked || fds[1].revents;
    }
    return true;
}

void connection_pass_through(Connection *connection)
{
    g_auto(Message) dialled = {0};
    g_autoptr(GError) error = NULL;

    if (!message_receive(connection->channel_fd, wait_unbounded(), &dialled, &error)) {
        refuse_connection(connection->guest, connection->port, error);
        return;
    }
    g_autoptr(Stream) upstream = stream_new(message_take_fd(&dialled, 0));
    if (!relay(connection, upstream, &error)) {
        reset_on_close(stream_fd(upstream));
        reset_on_close(stream_fd(connection->guest));
    }
}
