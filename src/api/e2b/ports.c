/* Requests for a server in the guest, at PORT-ID.DOMAIN. */
#include "api/e2b/lifecycle.h"
#include "api/relay.h"
#include "sandbox/port.h"
#include "sandbox/screen.h"

#define TRAFFIC_TOKEN "E2B-Traffic-Access-Token"

static void mask_host(HttpHead *head, const Sandbox *sandbox, uint16_t port)
{
    const char *mask = field_text(field_get(sandbox->notes, "network"), "maskRequestHost");

    if (!mask || !*mask)
        return;

    g_autoptr(GString) host = g_string_new(mask);
    g_autofree char *number = units_format_count(port);
    g_autofree char *original = g_strdup(http_header_get(head, "Host"));
    g_string_replace(host, "${PORT}", number, 0);
    if (original) /* it is dropped if it looks like a credential */
        http_header_set(head, "X-Forwarded-Host", original);
    http_header_set(head, "Host", host->str);
}

static bool relay_call(const E2bCall *call, Stream *guest, uint16_t port, GError **error)
{
    g_autoptr(HttpHead) head =
        relay_head(call->exchange, call->sandbox, http_exchange_request(call->exchange)->target);

    http_header_remove(head, TRAFFIC_TOKEN);
    mask_host(head, call->sandbox, port);
    return relay_to_guest(call->exchange, call->sandbox, head, guest, RELAY_ANY_REPLY, error);
}

/* A page cannot send a header, so the token is the first segment of the path. */
static bool serve_live_view(const E2bCall *call, uint16_t port, GError **error)
{
    const char *rest = strchr(http_exchange_request(call->exchange)->target + 1, '/');
    ScreenVisit visit = {port - SCREEN_FIRST_PORT, call->target->segments[0],
                         relay_is_websocket(call->exchange)};

    if (visit.way != SCREEN_WATCH && visit.way != SCREEN_CONTROL)
        return fail(error, ERR_DENIED, "port %u is the browser's; see: fumehood cdp --help", port);

    g_autoptr(HttpHead) head = relay_head(call->exchange, call->sandbox, rest ?: "/");
    g_auto(ScreenLink) link = {0};

    /* By this the guest's server tells us from the pages in its own browser. */
    http_header_set(head, "Origin", "fumehood");
    return screen_connect(call->sandbox, &call->client, visit, &link, error) &&
           relay_to_guest(call->exchange, link.sandbox, head, link.guest, RELAY_ANY_REPLY, error);
}

bool serve_guest_port(const E2bCall *call, uint16_t port, GError **error)
{
    const char *token = http_header_get(http_exchange_request(call->exchange), TRAFFIC_TOKEN);
    Wait wait = wait_or_hangup(wait_idle(GUEST_IDLE_MS), call->client.hangup_fd);
    g_autoptr(GError) problem = NULL;
    Actor actor = {0};

    if (screen_owns_port(call->sandbox, port))
        return serve_live_view(call, port, error);
    if (!sandbox_admit_traffic(call->sandbox, token, call->client.address, &actor))
        return fail(
            error, ERR_DENIED,
            "this sandbox's ports need its traffic access token in the header " TRAFFIC_TOKEN
            "; to do without, create it with network.allowPublicTraffic");

    E2bCall woken = *call;
    g_autoptr(Sandbox) sandbox = woken.sandbox = e2b_wake(call, error);
    if (!sandbox)
        return !*error;

    g_autoptr(Stream) guest = sandbox_connect_port(sandbox, &actor, port, wait, &problem);
    if (guest)
        return relay_call(&woken, guest, port, error);
    if (error_is(problem, ERR_DENIED))
        return fail(error, ERR_DENIED, "%s", problem->message);

    g_autofree char *message = g_strdup_printf(
        "port %u: %s", port,
        error_is(problem, ERR_NOT_FOUND) ? "the sandbox is running, but the port is not open"
                                         : problem->message);
    e2b_respond_error(call->exchange, 502, message);
    return true;
}
