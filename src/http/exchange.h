/* The server's side of one connection: a request, its reply, then the next request.
 *
 *     g_autoptr(HttpExchange) exchange = http_exchange_new(stream, HTTP_TIMEOUTS_DEFAULT);
 *     while (http_exchange_next(exchange, &error))
 *         serve(exchange);
 *     if (http_exchange_can_respond(exchange))
 *         respond with what `error` says of the malformed request;
 */
#pragma once

#include "http/body.h"

typedef struct HttpExchange HttpExchange;

typedef struct {
    int64_t keep_alive_ms; /* for a request's first byte */
    int64_t head_ms;       /* from then until its head is whole */
    int64_t idle_ms;       /* the longest stall while a body moves, either way */
} HttpTimeouts;

#define HTTP_TIMEOUTS_DEFAULT ((HttpTimeouts){10 * MINUTE_MS, 30 * SECOND_MS, 2 * MINUTE_MS})

/* Takes ownership of `stream`. */
HttpExchange *http_exchange_new(Stream *stream, HttpTimeouts timeouts);
/* If the client may still be sending, first discards its bytes for a bounded time: closing on
 * unread input resets the connection, and the reply would be lost with it. */
void http_exchange_free(HttpExchange *exchange);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpExchange, http_exchange_free)

/* Reads the next request's head. ERR_CLOSED when the connection is simply over. After
 * ERR_PROTOCOL, ERR_TOO_LARGE or ERR_TIMEOUT, one last reply can be sent. */
MUST_CHECK bool http_exchange_next(HttpExchange *exchange, GError **error);
/* Valid until the next request. */
const HttpHead *http_exchange_request(const HttpExchange *exchange);
/* For wait_or_hangup and the peer's credentials. */
int http_exchange_fd(const HttpExchange *exchange);
/* Whether a reply is due and none has begun. */
bool http_exchange_can_respond(const HttpExchange *exchange);
/* For this request only: another limit on stalls (0 for none), and a descriptor whose hang-up ends
 * them. */
void http_exchange_set_idle(HttpExchange *exchange, int64_t idle_ms, int cancel_fd);

/* As in body.h. The first read answers "Expect: 100-continue", so refuse before reading. */
MUST_CHECK bool http_exchange_read(HttpExchange *exchange, Cursor *ret_bytes, GError **error);
MUST_CHECK GByteArray *http_exchange_read_all(HttpExchange *exchange, size_t size_max,
                                              GError **error);

/* Reads the whole body and keeps it, so that it can still be read as above. The bytes are valid
 * until then, or until the next request. */
MUST_CHECK bool http_exchange_hold_body(HttpExchange *exchange, size_t size_max, Cursor *ret_body,
                                        GError **error);
bool http_exchange_holds_body(const HttpExchange *exchange);
/* Removes a header from the request, and returns its value or NULL. */
char *http_exchange_take_header(HttpExchange *exchange, const char *name);

/* An extra header for the coming reply. */
void http_exchange_add_header(HttpExchange *exchange, const char *name, const char *value);
/* A whole reply; `content_type` may be NULL. If the request's body was not read to its end, this
 * is the connection's last reply. */
MUST_CHECK bool http_exchange_respond(HttpExchange *exchange, int status, const char *content_type,
                                      Cursor body, GError **error);

/* A reply in pieces. Without http_exchange_end the connection closes, and the client can tell
 * that the reply was cut short. */
MUST_CHECK bool http_exchange_begin(HttpExchange *exchange, int status, const char *content_type,
                                    GError **error);
MUST_CHECK bool http_exchange_write(HttpExchange *exchange, Cursor bytes, GError **error);
MUST_CHECK bool http_exchange_end(HttpExchange *exchange, GError **error);

bool http_exchange_wants_upgrade(const HttpExchange *exchange, const char *protocol);
/* Once the body is read: answers 101 and hands over the stream, which the caller then owns. */
MUST_CHECK Stream *http_exchange_upgrade(HttpExchange *exchange, const char *protocol,
                                         GError **error);

/* Hands over the stream at the start of the request's body, having invited that if it was asked
 * to. The reply is the caller's to write, and the connection's last. */
MUST_CHECK Stream *http_exchange_detach(HttpExchange *exchange, GError **error);

/* For a client of our own that relays: from now on, detaching sends this interim status, in place
 * of any invitation. It learns that what follows is not for it to parse. */
#define HTTP_DETACHED 199
void http_exchange_announce_detaching(HttpExchange *exchange);

/* The discarding that http_exchange_free does, for a stream that is about to be closed. */
void http_linger(Stream *stream);
/* The status that reports this error. */
int http_status_for_error(const GError *error);
