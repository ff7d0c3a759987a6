/* The connections to one node, each kept for the next call. Any thread may call any of this. */
#pragma once

#include "base/host.h"
#include "http/tls.h"

/* How long a call that is under way waits for a silent node. */
#define CUT_PATIENCE_MS (2 * MINUTE_MS)

typedef struct Links Links;

/* `tls` is borrowed for good. The node's certificate must be for `certified_name`. Never freed. */
Links *links_new(const TlsContext *tls, const char *certified_name);
void links_set_address(Links *links, const Address *address, uint16_t port);
/* An idle connection, or else a new one. */
MUST_CHECK Stream *links_take(Links *links, GError **error);
/* Takes one that is between two requests. */
void links_keep(Links *links, Stream *link);
/* Closes the idle ones, which a node that has gone silent may have forgotten. */
void links_drop(Links *links);

/* For both ends of a connection between nodes. */
void link_tune(int fd);
/* Whether the other machine has acknowledged all that was written. */
bool link_is_delivered(const Stream *link);
/* Makes closing it discard what is still unsent, so that it cannot arrive late. */
void link_abandon(const Stream *link);
