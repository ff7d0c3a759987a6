/* Just enough of RFC 1035 to answer a stub resolver. */
#pragma once

#include <netinet/in.h>

#include "base/host.h"

#define DNS_TYPE_A 1
#define DNS_TYPE_SRV 33

typedef enum {
    DNS_NO_ERROR = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
} DnsOutcome;

typedef struct {
    uint16_t id, flags, type;
    Cursor question; /* as sent; empty if it is malformed */
    char *name;      /* in lower case, odd bytes as \DDD; NULL if the question is malformed */
} DnsQuery;

void dns_query_clear(DnsQuery *query);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DnsQuery, dns_query_clear)

/* False if `message` is no query at all, and so gets no reply. */
MUST_CHECK bool dns_parse_query(Cursor message, DnsQuery *ret_query);
/* `address` is the one answer; NULL for none. */
GByteArray *dns_format_reply(const DnsQuery *query, DnsOutcome outcome,
                             const struct in_addr *address);
