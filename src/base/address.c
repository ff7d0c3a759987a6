#include "base/host.h"

#include <arpa/inet.h>
#include <string.h>

#define ADDRESS_BITS 128u
#define MAPPED_BITS 96u
#define IPV4_OFFSET 12
#define SIX_TO_FOUR_OFFSET 2

/* clang-format off */
#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, MAPPED_BITS + (bits)}
#define V6(bits, ...) {{{__VA_ARGS__}}, bits}
/* clang-format on */

static const Cidr ALL_IPV4 = V4(0, 0, 0, 0, 0);
static const Cidr NAT64 = V6(96, 0x00, 0x64, 0xff, 0x9b);
static const Cidr SIX_TO_FOUR = V6(16, 0x20, 0x02);

/* After IANA's special-purpose address registries (RFC 6890). */
static const Cidr NON_PUBLIC[] = {
    V4(0, 0, 0, 0, 8),        /* this network */
    V4(10, 0, 0, 0, 8),       /* private */
    V4(100, 64, 0, 0, 10),    /* carrier-grade NAT */
    V4(127, 0, 0, 0, 8),      /* loopback */
    V4(168, 63, 129, 16, 32), /* in no registry, but Azure's platform services answer here */
    V4(169, 254, 0, 0, 16),   /* link-local */
    V4(172, 16, 0, 0, 12),    /* private */
    V4(192, 0, 0, 0, 24),     /* protocol assignments */
    V4(192, 88, 99, 0, 24),   /* 6to4 relays */
    V4(192, 168, 0, 0, 16),   /* private */
    V4(198, 18, 0, 0, 15),    /* benchmarking */
    V4(224, 0, 0, 0, 3),      /* multicast, reserved, broadcast */
    V6(3, 0x00),              /* this and the next two: all but global unicast, 2000::/3 */
    V6(2, 0x40),
    V6(1, 0x80),
    V6(23, 0x20, 0x01),             /* protocol assignments, Teredo among them */
    V6(32, 0x20, 0x01, 0x0d, 0xb8), /* documentation */
    V6(20, 0x3f, 0xff),             /* documentation */
};

static Address from_ipv4(const void *four_bytes)
{
    Address address = ALL_IPV4.first;

    memcpy(address.bytes + IPV4_OFFSET, four_bytes, sizeof(struct in_addr));
    return address;
}

static Address first_bits(Address address, unsigned bits)
{
    for (unsigned i = 0; i < sizeof address.bytes; i++) {
        unsigned kept = bits > 8 * i ? MIN(bits - 8 * i, 8) : 0;
        address.bytes[i] &= (uint8_t)(0xff00u >> kept);
    }
    return address;
}

static bool starts_with(const Address *address, const Cidr *prefix)
{
    Address start = first_bits(*address, prefix->bits);
    return memcmp(&start, &prefix->first, sizeof start) == 0;
}

bool address_parse(Cursor text, Address *ret_address)
{
    g_autofree char *string = text.size < INET6_ADDRSTRLEN ? cursor_to_string(text) : NULL;
    struct in_addr ipv4 = {0};
    Address address = {0};

    if (string && inet_pton(AF_INET, string, &ipv4) == 1)
        address = from_ipv4(&ipv4);
    else if (!string || inet_pton(AF_INET6, string, address.bytes) != 1)
        return false;
    *ret_address = address;
    return true;
}

static bool address_is_ipv4(const Address *address)
{
    return starts_with(address, &ALL_IPV4);
}

char *address_to_string(const Address *address)
{
    char text[INET6_ADDRSTRLEN] = "";

    if (address_is_ipv4(address))
        return g_strdup(inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, text, sizeof text));
    return g_strdup(inet_ntop(AF_INET6, address->bytes, text, sizeof text));
}

bool address_from_socket(const struct sockaddr *socket_address, Address *ret_address)
{
    if (socket_address->sa_family == AF_INET)
        *ret_address = from_ipv4(&((const struct sockaddr_in *)socket_address)->sin_addr);
    else if (socket_address->sa_family == AF_INET6)
        memcpy(ret_address, &((const struct sockaddr_in6 *)socket_address)->sin6_addr,
               sizeof *ret_address);
    else
        return false;
    return true;
}

socklen_t address_to_socket(const Address *address, uint16_t port,
                            struct sockaddr_storage *ret_socket_address)
{
    memset(ret_socket_address, 0, sizeof *ret_socket_address);
    if (address_is_ipv4(address)) {
        struct sockaddr_in *ipv4 = (struct sockaddr_in *)ret_socket_address;
        ipv4->sin_family = AF_INET;
        ipv4->sin_port = htons(port);
        memcpy(&ipv4->sin_addr, address->bytes + IPV4_OFFSET, sizeof ipv4->sin_addr);
        return sizeof *ipv4;
    }

    struct sockaddr_in6 *ipv6 = (struct sockaddr_in6 *)ret_socket_address;
    ipv6->sin6_family = AF_INET6;
    ipv6->sin6_port = htons(port);
    memcpy(&ipv6->sin6_addr, address->bytes, sizeof ipv6->sin6_addr);
    return sizeof *ipv6;
}

bool address_is_public(const Address *address)
{
    Cidr reached = {*address, ADDRESS_BITS};

    /* A translator or relay delivers these to the IPv4 address inside. */
    if (starts_with(address, &NAT64))
        reached.first = from_ipv4(address->bytes + IPV4_OFFSET);
    else if (starts_with(address, &SIX_TO_FOUR))
        reached.first = from_ipv4(address->bytes + SIX_TO_FOUR_OFFSET);
    return !cidr_is_non_public(&reached);
}

bool cidr_parse(Cursor text, Cidr *ret_range, GError **error)
{
    bool has_prefix = cursor_contains(text, '/');
    Cursor first = cursor_take_field(&text, "/");
    unsigned implied = cursor_contains(first, ':') ? 0 : MAPPED_BITS;
    uint64_t bits = ADDRESS_BITS - implied;
    Address address = {0};

    if (!address_parse(first, &address))
        return fail(error, ERR_INVALID, "not an address range, such as 10.0.0.0/8 or fd00::/8");
    if (has_prefix && (!cursor_take_decimal(&text, &bits) || !cursor_is_empty(&text) ||
                       bits > ADDRESS_BITS - implied))
        return fail(error, ERR_INVALID, "the prefix length must be from 0 to %u",
                    ADDRESS_BITS - implied);

    Cidr range = {first_bits(address, implied + (unsigned)bits), implied + (unsigned)bits};
    if (memcmp(&range.first, &address, sizeof address) != 0) {
        g_autofree char *meant = cidr_to_string(&range);
        return fail(error, ERR_INVALID,
                    "the address has bits set beyond its prefix; write %s, or the address alone",
                    meant);
    }
    *ret_range = range;
    return true;
}

char *cidr_to_string(const Cidr *range)
{
    g_autofree char *first = address_to_string(&range->first);

    if (range->bits == ADDRESS_BITS)
        return g_steal_pointer(&first);
    return g_strdup_printf("%s/%u", first,
                           range->bits - (address_is_ipv4(&range->first) ? MAPPED_BITS : 0));
}

bool cidr_contains(const Cidr *range, const Address *address)
{
    return address_is_ipv4(&range->first) == address_is_ipv4(address) &&
           starts_with(address, range);
}

bool cidr_covers(const Cidr *outer, const Cidr *inner)
{
    return outer->bits <= inner->bits && cidr_contains(outer, &inner->first);
}

bool cidr_is_non_public(const Cidr *range)
{
    for (size_t i = 0; i < G_N_ELEMENTS(NON_PUBLIC); i++)
        if (cidr_covers(&NON_PUBLIC[i], range))
            return true;
    return false;
}
