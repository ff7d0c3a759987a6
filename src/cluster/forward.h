/* Passes one request on to another node, and its reply back. That node never passes it further. */
#pragma once

#include "cluster/members.h"
#include "cluster/origin.h"
#include "http/exchange.h"

/* From a node that is asked about a sandbox which it does not have. */
#define STATUS_NOT_THERE 421

typedef enum {
    DELIVERY_DONE,
    DELIVERY_FAILED, /* `error` says how; the node may have acted */
    /* After these two the request is untouched, and can go elsewhere. They set no error. */
    DELIVERY_NOT_THERE,
    DELIVERY_UNSENT,
} Delivery;

MUST_CHECK Delivery forward(const Peer *peer, HttpExchange *exchange, const Origin *origin,
                            GError **error);
/* The same for a server in a guest, which gets the body as it comes. */
MUST_CHECK Delivery forward_to_guest(const Peer *peer, HttpExchange *exchange, const Origin *origin,
                                     GError **error);

/* Inside src/cluster. */

/* Until the link has input. Fails once `wait` is over, or the node has been silent too long. */
MUST_CHECK bool link_await_input(Member *member, Stream *link, Wait wait, GError **error);
/* The same, but it gives up at once on a silent node that has not got the request. */
MUST_CHECK bool link_await_reply(Member *member, Stream *link, Wait wait, GError **error);
/* Copies bytes both ways, unread, until the node or the client ends it. */
void tunnel(Member *member, Stream *link, Stream *client);
