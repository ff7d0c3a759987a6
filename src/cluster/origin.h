/* What a node tells another of the request that it passes on. It counts only on a connection
 * whose other end has a node's certificate. Keys and tokens are not part of it: they travel as the
 * client sent them, and the node that serves checks them itself. */
#pragma once

#include "base/fields.h"

#define ORIGIN_HEADER "Fumehood-Origin"
#define ORIGIN_ADDRESS_SIZE 256

typedef struct {
    char address[ORIGIN_ADDRESS_SIZE]; /* the client's, for the record */
    int64_t uid;                       /* on the first node's socket; -1 over TCP */
    bool over_tls;
    bool is_survey; /* all nodes are asked, each for its own part */
} Origin;

char *origin_format(const Origin *origin);
/* `text` may be NULL. */
MUST_CHECK bool origin_parse(const char *text, Origin *ret_origin, GError **error);
