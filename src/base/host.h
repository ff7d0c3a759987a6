/* Host names and addresses. A host is parsed once, and that one value is decided on, resolved and
 * recorded. All of this is pure, and the types are plain values. */
#pragma once

#include <sys/socket.h>

#include "base/cursor.h"

#define HOST_LENGTH_MAX 253
#define DNS_PORT 53
#define HTTP_PORT 80
#define HTTPS_PORT 443

/* IPv4 is held in its IPv4-mapped form, so that the two spellings are one value. */
typedef struct {
    uint8_t bytes[16];
} Address;

/* Four plain decimal numbers, or IPv6 without brackets or a zone. */
MUST_CHECK bool address_parse(Cursor text, Address *ret_address);
char *address_to_string(const Address *address);
/* False unless the family is AF_INET or AF_INET6. */
MUST_CHECK bool address_from_socket(const struct sockaddr *socket_address, Address *ret_address);
socklen_t address_to_socket(const Address *address, uint16_t port,
                            struct sockaddr_storage *ret_socket_address);
/* False for loopback, link-local, private and other special-purpose addresses, also inside NAT64
 * and 6to4 forms. The IPv4 documentation ranges are public. The host's own addresses are
 * non-public too, but only the caller can know them. */
bool address_is_public(const Address *address);

typedef struct {
    Address first;
    unsigned bits; /* of the 128; IPv4's /8 is 104 */
} Cidr;

/* "10.0.0.0/8", "fd00::/8", or one address. Refuses bits set beyond the prefix. */
MUST_CHECK bool cidr_parse(Cursor text, Cidr *ret_range, GError **error);
char *cidr_to_string(const Cidr *range);
/* An IPv6 range, even ::/0, holds no IPv4 address. */
bool cidr_contains(const Cidr *range, const Address *address);
bool cidr_covers(const Cidr *outer, const Cidr *inner);
/* Whether the range lies within one of the special-purpose blocks. */
bool cidr_is_non_public(const Cidr *range);

typedef struct {
    char text[HOST_LENGTH_MAX + 1]; /* lower-case ASCII; no final dot, no brackets */
    bool is_address;
    Address address;
} Host;

/* A name or an address (IPv6 with or without brackets) as protocols carry it: ASCII only. Folds
 * case and drops one final dot. Refuses, as ERR_INVALID, NUL and the numbers that some resolvers
 * read as addresses (2130706433, 0x7f.1, 127.1, 010.0.0.1). */
MUST_CHECK bool host_parse(Cursor text, Host *ret_host, GError **error);
/* The same for what a person typed: an international name becomes its xn-- form. */
MUST_CHECK bool host_parse_typed(Cursor text, Host *ret_host, GError **error);
Host host_from_address(const Address *address);
bool host_equals(const Host *one, const Host *other);

/* Splits HOST[:PORT] or [IPV6][:PORT], leaving the host unparsed. An absent port is 0. */
MUST_CHECK bool host_split_port(Cursor text, Cursor *ret_host, uint16_t *ret_port, GError **error);
/* host_split_port and host_parse together. */
MUST_CHECK bool host_parse_with_port(Cursor text, Host *ret_host, uint16_t *ret_port,
                                     GError **error);
/* "name:443" or "[::1]:443"; without the port if it is 0. */
char *host_with_port(const Host *host, uint16_t port);
