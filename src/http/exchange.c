#include "http/exchange.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* Many clients send a whole body before they read, so this must outlast a large upload. */
#define LINGER_MS (30 * SECOND_MS)
#define LINGER_IDLE_MS (2 * SECOND_MS)

typedef enum {
    STATE_READY, /* for a request */
    STATE_REPLY_DUE,
    STATE_REPLYING,
    STATE_OVER,
} State;

struct HttpExchange {
    Stream *stream; /* NULL after an upgrade */
    HttpTimeouts timeouts;
    Wait moving;
    State state;
    HttpHead *request; /* NULL if it was malformed */
    HttpBodyReader body;
    GByteArray *held; /* the body, if it was read ahead */
    bool held_is_read;
    bool continue_due, last, unread_input, announces_detaching;
    HttpHead *response;
    HttpBodyWriter writer;
};

HttpExchange *http_exchange_new(Stream *stream, HttpTimeouts timeouts)
{
    HttpExchange *exchange = g_new0(HttpExchange, 1);

    exchange->stream = stream;
    exchange->timeouts = timeouts;
    return exchange;
}

void http_linger(Stream *stream)
{
    Wait wait = wait_for(LINGER_MS);
    int fd = stream_fd(stream);
    char discarded[16 * KIB];

    wait.idle_ms = LINGER_IDLE_MS;
    if (shutdown(fd, SHUT_WR) < 0)
        return;
    while (now_ms() < wait.deadline && wait_ready(wait, fd, POLLIN, NULL)) {
        ssize_t size = read(fd, discarded, sizeof discarded);
        if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
            return;
    }
}

static void forget_request(HttpExchange *exchange)
{
    g_clear_pointer(&exchange->request, http_head_free);
    g_clear_pointer(&exchange->response, http_head_free);
    g_clear_pointer(&exchange->held, g_byte_array_unref);
    exchange->held_is_read = false;
    exchange->body = (HttpBodyReader){0};
}

void http_exchange_free(HttpExchange *exchange)
{
    if (exchange->stream && exchange->unread_input)
        http_linger(exchange->stream);
    g_clear_pointer(&exchange->stream, stream_free);
    forget_request(exchange);
    g_free(exchange);
}

bool http_exchange_next(HttpExchange *exchange, GError **error)
{
    g_autoptr(GError) fault = NULL;
    bool ready = exchange->state == STATE_READY;

    forget_request(exchange);
    exchange->moving = wait_idle(exchange->timeouts.idle_ms);
    exchange->state = STATE_OVER;
    if (!ready ||
        !stream_fill(exchange->stream, 1, wait_for(exchange->timeouts.keep_alive_ms), NULL))
        return fail(error, ERR_CLOSED, "connection closed");

    HttpHead *request =
        http_read_request(exchange->stream, wait_for(exchange->timeouts.head_ms), &fault);
    exchange->response = http_response_new(0);
    if (!error_is(fault, ERR_CLOSED))
        exchange->state = STATE_REPLY_DUE;
    if (!request) {
        g_propagate_error(error, g_steal_pointer(&fault));
        return false;
    }
    exchange->request = request;
    exchange->body = http_body_reader(exchange->stream, http_request_framing(request));
    exchange->continue_due = request->minor_version == 1 && !exchange->body.done &&
                             http_header_has_token(request, "Expect", "100-continue");
    return true;
}

const HttpHead *http_exchange_request(const HttpExchange *exchange)
{
    return exchange->request;
}

int http_exchange_fd(const HttpExchange *exchange)
{
    return exchange->stream ? stream_fd(exchange->stream) : -1;
}

bool http_exchange_can_respond(const HttpExchange *exchange)
{
    return exchange->state == STATE_REPLY_DUE;
}

void http_exchange_set_idle(HttpExchange *exchange, int64_t idle_ms, int cancel_fd)
{
    exchange->moving = wait_or_hangup(wait_idle(idle_ms), cancel_fd);
}

static Wait while_moving(const HttpExchange *exchange)
{
    return exchange->moving;
}

static bool invite_body(HttpExchange *exchange, GError **error)
{
    bool due = exchange->continue_due && exchange->state == STATE_REPLY_DUE;

    exchange->continue_due = false;
    return !due ||
           stream_write(exchange->stream, cursor_from_string("HTTP/1.1 100 Continue\r\n\r\n"),
                        while_moving(exchange), error);
}

bool http_exchange_read(HttpExchange *exchange, Cursor *ret_bytes, GError **error)
{
    if (exchange->held && !exchange->held_is_read) {
        exchange->held_is_read = true;
        *ret_bytes = cursor_from_array(exchange->held);
        return true;
    }
    return invite_body(exchange, error) &&
           http_body_read(&exchange->body, while_moving(exchange), ret_bytes, error);
}

GByteArray *http_exchange_read_all(HttpExchange *exchange, size_t size_max, GError **error)
{
    if (exchange->held && exchange->held->len > size_max)
        return fail_null(error, ERR_TOO_LARGE, "larger than the limit of %zu bytes", size_max);
    if (exchange->held)
        return g_steal_pointer(&exchange->held);
    /* A body that is announced as too large is refused uninvited. */
    if (exchange->body.left <= size_max && !invite_body(exchange, error))
        return NULL;
    return http_body_read_all(&exchange->body, size_max, while_moving(exchange), error);
}

bool http_exchange_hold_body(HttpExchange *exchange, size_t size_max, Cursor *ret_body,
                             GError **error)
{
    if (!exchange->held && !(exchange->held = http_exchange_read_all(exchange, size_max, error)))
        return false;
    *ret_body = cursor_from_array(exchange->held);
    return true;
}

bool http_exchange_holds_body(const HttpExchange *exchange)
{
    return exchange->held;
}

char *http_exchange_take_header(HttpExchange *exchange, const char *name)
{
    char *value = g_strdup(http_header_get(exchange->request, name));

    http_header_remove(exchange->request, name);
    return value;
}

void http_exchange_add_header(HttpExchange *exchange, const char *name, const char *value)
{
    if (exchange->state == STATE_REPLY_DUE)
        http_header_add(exchange->response, name, value);
}

/* Leaves the connection over, until the reply has been sent whole. */
static bool prepare_response(HttpExchange *exchange, int status, const char *content_type,
                             GError **error)
{
    HttpHead *response = exchange->response;

    if (exchange->state != STATE_REPLY_DUE)
        return fail(error, ERR_FAILED, "no reply is due on this connection");
    exchange->state = STATE_OVER;
    exchange->unread_input = !exchange->body.done;
    exchange->last = exchange->unread_input || !http_keeps_alive(exchange->request);

    response->status = status;
    g_free(response->reason);
    response->reason = g_strdup(http_status_reason(status));
    if (content_type)
        http_header_set(response, "Content-Type", content_type);
    if (exchange->last)
        http_header_set(response, "Connection", "close");
    return true;
}

static bool replied(HttpExchange *exchange)
{
    exchange->state = exchange->last ? STATE_OVER : STATE_READY;
    return true;
}

static const char *request_method(const HttpExchange *exchange)
{
    return exchange->request ? exchange->request->method : "GET";
}

bool http_exchange_respond(HttpExchange *exchange, int status, const char *content_type,
                           Cursor body, GError **error)
{
    Wait wait = while_moving(exchange);

    if (!prepare_response(exchange, status, content_type, error))
        return false;
    if (!g_str_equal(request_method(exchange), "HEAD"))
        return http_message_write(exchange->stream, exchange->response, body, wait, error) &&
               replied(exchange);
    http_set_framing(exchange->response, (HttpFraming){HTTP_BODY_LENGTH, body.size});
    return http_head_write(exchange->stream, exchange->response, wait, error) && replied(exchange);
}

bool http_exchange_begin(HttpExchange *exchange, int status, const char *content_type,
                         GError **error)
{
    bool knows_chunks = exchange->request && exchange->request->minor_version == 1;

    if (!prepare_response(exchange, status, content_type, error))
        return false;
    http_set_framing(exchange->response,
                     (HttpFraming){knows_chunks ? HTTP_BODY_CHUNKED : HTTP_BODY_UNTIL_CLOSE});
    if (!http_head_write(exchange->stream, exchange->response, while_moving(exchange), error))
        return false;
    exchange->writer = http_body_writer(
        exchange->stream, http_response_framing(exchange->response, request_method(exchange)));
    exchange->state = STATE_REPLYING;
    return true;
}

static bool check_replying(const HttpExchange *exchange, GError **error)
{
    return exchange->state == STATE_REPLYING || fail(error, ERR_CLOSED, "no reply is under way");
}

bool http_exchange_write(HttpExchange *exchange, Cursor bytes, GError **error)
{
    if (!check_replying(exchange, error))
        return false;
    if (exchange->writer.kind == HTTP_BODY_NONE ||
        http_body_write(&exchange->writer, bytes, while_moving(exchange), error))
        return true;
    exchange->state = STATE_OVER;
    return false;
}

bool http_exchange_end(HttpExchange *exchange, GError **error)
{
    if (!check_replying(exchange, error))
        return false;
    exchange->state = STATE_OVER;
    return http_body_finish(&exchange->writer, while_moving(exchange), error) && replied(exchange);
}

bool http_exchange_wants_upgrade(const HttpExchange *exchange, const char *protocol)
{
    const HttpHead *request = exchange->request;

    return request && request->minor_version == 1 &&
           http_header_has_token(request, "Connection", "upgrade") &&
           http_header_has_token(request, "Upgrade", protocol);
}

Stream *http_exchange_upgrade(HttpExchange *exchange, const char *protocol, GError **error)
{
    if (!exchange->body.done)
        return fail_null(error, ERR_INVALID, "this request takes no body when it upgrades");
    if (!prepare_response(exchange, 101, NULL, error))
        return NULL;
    http_header_set(exchange->response, "Connection", "Upgrade");
    http_header_set(exchange->response, "Upgrade", protocol);
    if (!http_head_write(exchange->stream, exchange->response, while_moving(exchange), error))
        return NULL;
    return g_steal_pointer(&exchange->stream);
}

void http_exchange_announce_detaching(HttpExchange *exchange)
{
    exchange->announces_detaching = true;
}

Stream *http_exchange_detach(HttpExchange *exchange, GError **error)
{
    Cursor notice = cursor_from_string("HTTP/1.1 " G_STRINGIFY(HTTP_DETACHED) " Detached\r\n\r\n");

    if (!(exchange->announces_detaching
              ? stream_write(exchange->stream, notice, while_moving(exchange), error)
              : invite_body(exchange, error)))
        return NULL;
    exchange->state = STATE_OVER;
    return g_steal_pointer(&exchange->stream);
}

int http_status_for_error(const GError *error)
{
    static const int STATUSES[ERR_CODE_COUNT] = {
        [ERR_INVALID] = 400,   [ERR_PROTOCOL] = 400,  [ERR_UNAUTHENTICATED] = 401,
        [ERR_DENIED] = 403,    [ERR_NOT_FOUND] = 404, [ERR_CONFLICT] = 409,
        [ERR_TOO_LARGE] = 413, [ERR_BUSY] = 429,      [ERR_UNAVAILABLE] = 503,
        [ERR_TIMEOUT] = 504,   [ERR_NO_SPACE] = 507,
    };

    for (ErrorCode code = 0; code < ERR_CODE_COUNT; code++)
        if (error_is(error, code) && STATUSES[code])
            return STATUSES[code];
    return 500;
}
