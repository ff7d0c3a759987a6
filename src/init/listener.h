/* The socket on which init takes the server's connections. */
#pragma once

#include "base/error.h"

MUST_CHECK bool listener_open(GError **error);

/* Waits for the next connection from the gateway's address. */
int listener_accept(void);

/* Ends the connections that have not been accepted. gVisor cannot save one in mid-handshake, and an
 * attempt that the server gave up can stay there for a second. */
void listener_drop_pending(void);
