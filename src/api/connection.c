#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "api/cluster/routing.h"
#include "api/e2b/routes.h"

/* Describes the peer for the record. On the Unix socket, the kernel vouches for its uid. */
static char *identify(int fd, Call *call)
{
    struct sockaddr_storage address = {0};
    struct ucred credentials = {0};
    socklen_t address_size = sizeof address, credentials_size = sizeof credentials;
    char host[NI_MAXHOST] = "unknown";
    int yes = 1;

    if (getpeername(fd, (struct sockaddr *)&address, &address_size) == 0 &&
        address.ss_family == AF_UNIX &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &credentials_size) == 0) {
        call->on_socket = true;
        call->uid = call->client.caller.uid = credentials.uid;
        return g_strdup_printf("uid:%u", credentials.uid);
    }

    /* Keep-alives notice a caller that vanished, whose run would else go on to its time limit. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &yes, sizeof yes);
    getnameinfo((struct sockaddr *)&address, address_size, host, sizeof host, NULL, 0,
                NI_NUMERICHOST);
    return g_strdup(host);
}

static bool is_native(const HttpHead *request, const HttpTarget *target)
{
    const char *first = target->segments[0];

    return !http_header_get(request, "E2b-Sandbox-Id") &&
           g_strv_contains((const char *[]){"v1", "console", "health", "mcp", "metrics", NULL},
                           first);
}

static Routed route(const Call *call, Api api, GError **error)
{
    if (!call->entrance->cluster)
        return ROUTED_HERE;
    if (!http_header_get(http_exchange_request(call->exchange), ORIGIN_HEADER))
        return cluster_route_by_id(call, api, error);
    error_set(error, ERR_DENIED, "only the cluster's nodes may send " ORIGIN_HEADER);
    return ROUTED_FAILED;
}

/* The host name comes first: whatever else a guest's page sends, it never reaches the API. */
void api_serve_request(Call call)
{
    const HttpHead *request = http_exchange_request(call.exchange);
    g_autoptr(GError) error = NULL;
    g_autoptr(HttpTarget) target = http_target_parse(request->target, &error);
    GuestPlace place = {0};
    bool by_host = target && guest_place_from_host(http_header_get(request, "Host"), &place);
    bool native = !target || (!by_host && is_native(request, target)), served = false;

    call.target = target;
    Routed routed = target ? route(&call, native ? API_NATIVE : API_E2B, &error) : ROUTED_FAILED;
    if (routed != ROUTED_HERE)
        served = routed == ROUTED_AWAY;
    else if (by_host)
        served = e2b_serve_host(&call, &place, &error);
    else if (native)
        served = native_serve(&call, &error);
    else
        served = e2b_serve(&call, &error);

    if (!served && http_exchange_can_respond(call.exchange))
        (native ? native_report_error : e2b_report_error)(call.exchange, error);
}

void api_serve_connection(Service *service, const Entrance *entrance, int fd)
{
    Stream *stream = stream_new(fd);
    g_autoptr(HttpExchange) exchange = http_exchange_new(stream, HTTP_TIMEOUTS_DEFAULT);
    Call call = {service, exchange, .client = {.caller = {.uid = -1}, .hangup_fd = fd},
                 .entrance = entrance, .uid = -1};
    g_autofree char *address = identify(fd, &call);

    call.client.address = address;
    call.over_tls = entrance->tls && !call.on_socket;
    if (call.over_tls &&
        !tls_accept(stream, entrance->tls, wait_for(HTTP_TIMEOUTS_DEFAULT.head_ms), NULL))
        return;

    g_autoptr(GError) error = NULL;
    while (http_exchange_next(exchange, &error))
        api_serve_request(call);
    if (http_exchange_can_respond(exchange))
        native_report_error(exchange, error);
}
