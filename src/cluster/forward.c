/* The link carries a node's authority, so a client never writes to it while it still speaks HTTP:
 * the request is written out from what was parsed, and its body is framed anew. Only when the other
 * node says that it has left HTTP for good, by 101 or HTTP_DETACHED, does the link become a tunnel.
 * A guest's reply always comes that way, so this server parses none of it.
 *
 * A small body is held, and goes with the head. Any other waits for "100 Continue". So whenever a
 * node turns out not to have the sandbox, the request is still whole. */
#include "cluster/forward.h"

#define SMALL_BODY_SIZE (64 * KIB)
#define SILENCE_CHECK_MS (SECOND_MS / 2)
#define DOUBT_MS (10 * SECOND_MS) /* a node that has missed one probe may only be busy */
#define LINK_IDLE_MS (CUT_PATIENCE_MS + MINUTE_MS)

typedef struct {
    const Peer *peer;
    HttpExchange *exchange;
    const HttpHead *request;
    Stream *link;
    Wait wanted; /* ends when the client hangs up */
    Cursor body;
    bool body_waits; /* for the node to ask for it */
    bool is_touched; /* some of the body has gone */
} Hop;

static void hop_clear(Hop *hop)
{
    g_clear_pointer(&hop->link, stream_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Hop, hop_clear)

static bool await_input(Member *member, Stream *link, Wait wait, bool is_first, GError **error)
{
    wait.idle_ms = SILENCE_CHECK_MS;
    for (;;) {
        g_autoptr(GError) problem = NULL;

        if (stream_fill(link, 1, wait, &problem))
            return true;
        if (!error_is(problem, ERR_TIMEOUT) || now_ms() >= wait.deadline)
            return fail(error, problem->code, "%s", problem->message);

        /* A request that has not even arrived has nothing to lose. */
        int64_t silent_since = member_look(member).silent_since;
        if (silent_since &&
            (now_ms() - silent_since >= CUT_PATIENCE_MS || (is_first && !link_is_delivered(link))))
            return fail(error, ERR_TIMEOUT, "it has gone silent");
    }
}

bool link_await_input(Member *member, Stream *link, Wait wait, GError **error)
{
    return await_input(member, link, wait, false, error);
}

bool link_await_reply(Member *member, Stream *link, Wait wait, GError **error)
{
    return await_input(member, link, wait, true, error);
}

static Wait while_moving(const Hop *hop)
{
    Wait wait = hop->wanted;

    wait.idle_ms = LINK_IDLE_MS;
    return wait;
}

/* What Connection names is kept. Both nodes must read the same request, or a caller could have it
 * routed by one header, or admitted by one key, and served without. */
static void copy_headers(const HttpHead *from, HttpHead *to)
{
    for (guint i = 0; i < from->headers->len; i++)
        http_header_add(to, http_header_at(from, i)->name, http_header_at(from, i)->value);
    http_header_remove(to, "Connection");
    http_remove_hop_headers(to);
}

static bool send_request(const Hop *hop, const Origin *origin, bool to_guest, GError **error)
{
    g_autoptr(HttpHead) head = http_request_new(hop->request->method, hop->request->target);
    g_autofree char *word = origin_format(origin);
    const char *upgrade = http_header_get(hop->request, "Upgrade");

    copy_headers(hop->request, head);
    http_header_remove(head, "Expect");
    http_header_set(head, ORIGIN_HEADER, word);
    if (to_guest) /* it writes its reply for this client */
        head->minor_version = hop->request->minor_version;
    if (!http_header_get(head, "Host"))
        http_header_set(head, "Host", "localhost");
    if (upgrade && http_header_has_token(hop->request, "Connection", "upgrade")) {
        http_header_set(head, "Connection", "Upgrade");
        http_header_set(head, "Upgrade", upgrade);
    }
    if (hop->body_waits)
        http_header_set(head, "Expect", "100-continue");
    if (hop->body_waits || http_request_framing(head).kind == HTTP_BODY_NONE)
        return http_head_write(hop->link, head, while_moving(hop), error);
    return http_message_write(hop->link, head, hop->body, while_moving(hop), error);
}

static bool has_input(const Stream *link)
{
    return stream_buffered(link).size > 0 ||
           poll(&(struct pollfd){stream_fd(link), POLLIN}, 1, 0) > 0;
}

/* A node that stops reading has its reason in its reply, so only the client's faults count here. */
static bool send_body(Hop *hop, GError **error)
{
    HttpBodyWriter writer = http_body_writer(hop->link, http_request_framing(hop->request));
    Cursor bytes = {0};

    hop->is_touched = true;
    do {
        if (!http_exchange_read(hop->exchange, &bytes, error))
            return false;
    } while (bytes.size > 0 && http_body_write(&writer, bytes, while_moving(hop), NULL) &&
             !has_input(hop->link));
    hop->body_waits = bytes.size > 0 || !http_body_finish(&writer, while_moving(hop), NULL);
    return true;
}

static HttpHead *read_reply(Hop *hop, GError **error)
{
    return await_input(hop->peer->member, hop->link, hop->wanted, !hop->is_touched, error)
               ? http_read_response(hop->link, while_moving(hop), error)
               : NULL;
}

static void pass_headers(const Hop *hop, const HttpHead *reply)
{
    g_autoptr(HttpHead) passed = http_response_new(reply->status);

    copy_headers(reply, passed);
    http_set_framing(passed, (HttpFraming){HTTP_BODY_NONE});
    for (guint i = 0; i < passed->headers->len; i++)
        http_exchange_add_header(hop->exchange, http_header_at(passed, i)->name,
                                 http_header_at(passed, i)->value);
}

static bool stream_content(const Hop *hop, int status, HttpBodyReader *content, GError **error)
{
    /* The other node decides how long a client may stall, and hangs up then. What it has sent by
     * that time is still delivered to a client that reads. */
    http_exchange_set_idle(hop->exchange, HOUR_MS, -1);
    if (!http_exchange_begin(hop->exchange, status, NULL, error))
        return false;
    for (Cursor bytes = {0}; !content->done;) {
        /* A stream may rightly be quiet for hours; keep-alives tell if the node has died. */
        if (!http_body_read(content, hop->wanted, &bytes, error) ||
            !http_exchange_write(hop->exchange, bytes, error))
            return false;
    }
    return http_exchange_end(hop->exchange, error);
}

static bool pass_reply(Hop *hop, const HttpHead *reply, GError **error)
{
    HttpFraming framing = http_response_framing(reply, hop->request->method);
    HttpBodyReader content = http_body_reader(hop->link, framing);
    bool is_small =
        content.done || (framing.kind == HTTP_BODY_LENGTH && framing.length <= SMALL_BODY_SIZE);
    g_autoptr(GByteArray) whole =
        is_small ? http_body_read_all(&content, SMALL_BODY_SIZE, while_moving(hop), error) : NULL;

    if (is_small && !whole)
        return false;
    pass_headers(hop, reply);
    if (!(whole ? http_exchange_respond(hop->exchange, reply->status, NULL,
                                        cursor_from_array(whole), error)
                : stream_content(hop, reply->status, &content, error)))
        return false;
    if (!hop->body_waits && http_keeps_alive(reply))
        links_keep(hop->peer->links, g_steal_pointer(&hop->link));
    return true;
}

static bool become_tunnel(const Hop *hop, const HttpHead *reply, GError **error)
{
    g_autoptr(Stream) client = NULL;

    pass_headers(hop, reply);
    if (reply->status == HTTP_DETACHED)
        client = http_exchange_detach(hop->exchange, error);
    else
        client =
            http_exchange_upgrade(hop->exchange, http_header_get(reply, "Upgrade") ?: "", error);
    if (client)
        tunnel(hop->peer->member, hop->link, client);
    return client != NULL;
}

static Delivery fail_midway(const Hop *hop, const GError *problem, GError **error)
{
    link_abandon(hop->link);
    if (!hop->is_touched && !error_is(problem, ERR_CANCELLED) &&
        (hop->body_waits || g_str_equal(hop->request->method, "GET")))
        return DELIVERY_UNSENT;
    error_set(error, ERR_UNAVAILABLE,
              "contact with node %s was lost, and the request may or may not have taken effect: %s",
              hop->peer->name, problem->message);
    return DELIVERY_FAILED;
}

static Delivery converse(Hop *hop, const Origin *origin, bool to_guest, GError **error)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(HttpHead) reply = NULL;

    /* A node that refuses a large request early may close before all of it is written. */
    if (!send_request(hop, origin, to_guest, &problem) && !error_is(problem, ERR_CLOSED))
        return fail_midway(hop, problem, error);
    g_clear_error(&problem);
    if ((reply = read_reply(hop, &problem)) && reply->status == 100 && hop->body_waits) {
        if (!send_body(hop, error))
            return DELIVERY_FAILED;
        http_head_free(reply);
        reply = read_reply(hop, &problem);
    }
    if (!reply)
        return fail_midway(hop, problem, error);
    if (reply->status == STATUS_NOT_THERE && !hop->is_touched) {
        if (!hop->body_waits && http_keeps_alive(reply))
            links_keep(hop->peer->links, g_steal_pointer(&hop->link));
        return DELIVERY_NOT_THERE;
    }

    bool leaves_http = reply->status == 101 || reply->status == HTTP_DETACHED;
    hop->is_touched = true;
    if (leaves_http ? become_tunnel(hop, reply, &problem) : pass_reply(hop, reply, &problem))
        return DELIVERY_DONE;
    return fail_midway(hop, problem, error);
}

static Delivery deliver(const Peer *peer, HttpExchange *exchange, const Origin *origin,
                        bool to_guest, GError **error)
{
    g_auto(Hop) hop = {peer, exchange, http_exchange_request(exchange),
                       .wanted = wait_or_hangup(wait_unbounded(), http_exchange_fd(exchange))};
    HttpFraming framing = http_request_framing(hop.request);
    bool is_small =
        framing.kind != HTTP_BODY_CHUNKED && framing.length <= (to_guest ? 0 : SMALL_BODY_SIZE);
    g_autoptr(GError) problem = NULL;

    hop.body_waits = !is_small && !http_exchange_holds_body(exchange);
    if (!hop.body_waits && !http_exchange_hold_body(exchange, SIZE_MAX, &hop.body, error))
        return DELIVERY_FAILED;
    if (peer->silent_since && now_ms() - peer->silent_since > DOUBT_MS)
        return DELIVERY_UNSENT;
    if ((hop.link = links_take(peer->links, &problem)))
        return converse(&hop, origin, to_guest, error);
    member_note_silence(peer->member, problem);
    return DELIVERY_UNSENT;
}

Delivery forward(const Peer *peer, HttpExchange *exchange, const Origin *origin, GError **error)
{
    return deliver(peer, exchange, origin, false, error);
}

Delivery forward_to_guest(const Peer *peer, HttpExchange *exchange, const Origin *origin,
                          GError **error)
{
    return deliver(peer, exchange, origin, true, error);
}
