/* The link between a guest and its dead end. Every sandbox has the same addresses, in a network
 * namespace of its own, so that snapshots clone freely. */
#pragma once

#include "base/error.h"

#define GUEST_ADDRESS "10.0.2.15"
#define GUEST_ADDRESS_NUMBER 0x0a00020f
#define GATEWAY_ADDRESS "10.0.2.2"
#define LINK_NAME "guest" /* of its end in the dead end */
#define LINK_PREFIX_LENGTH 24
#define GUEST_MAC "02:66:68:00:00:0f"
#define GATEWAY_MAC "02:66:68:00:00:02"

#define INIT_PORT 49982     /* fumehood-init listens here, for the gateway's address only */
#define GATE_TCP_PORT 15001 /* nftables sends every new TCP connection here, */
#define GATE_DNS_PORT 15053 /* and UDP for port 53 of any address here; it refuses the rest */

/* What fumehood-gate starts with. It has no arguments, and no way to make such sockets itself. */
enum {
    GATE_FD_SERVER = 3, /* a message channel to the server */
    GATE_FD_TCP,        /* listening on GATE_TCP_PORT; SO_ORIGINAL_DST tells the destination */
    GATE_FD_DNS,        /* UDP, bound to GATE_DNS_PORT */
    GATE_FD_REFUSED,    /* AF_PACKET, SOCK_DGRAM: the start of each IP packet that is refused */
    GATE_FD_END,
};

/* Each brings an interface of the current namespace up as one end of the link. The other end gets
 * a permanent neighbour entry, so that packets flow straight after a restore. */
MUST_CHECK bool network_configure_gateway(const char *interface, GError **error);
MUST_CHECK bool network_configure_guest(const char *interface, GError **error);
