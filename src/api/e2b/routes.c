#include "api/e2b/routes.h"

#include "api/cluster/routing.h"
#include "api/e2b/lifecycle.h"
#include "api/e2b/signature.h"
#include "api/e2b/volumes.h"
#include "sandbox/keys.h"

/* clang-format off */
/* Each plane's tables, one a line. The first route that matches serves. */
static const E2bRoute *const CONTROL_PLANE[] = {
    SANDBOX_ROUTES,
    TEMPLATE_ROUTES,
    TEMPLATE_BUILD_ROUTES,
    SECRET_ROUTES,
    VOLUME_ROUTES,
    UNSUPPORTED_ROUTES,
    NULL,
};

static const E2bRoute *const ENVD_PLANE[] = {
    ENVD_ROUTES,
    NULL,
};

static const E2bRoute *const INTERPRETER_PLANE[] = {
    INTERPRETER_ROUTES,
    NULL,
};
/* clang-format on */

bool guest_place_from_host(const char *host, GuestPlace *ret_place)
{
    Cursor rest = cursor_from_string(host ?: ""), label = {0};
    uint64_t port = 0;

    if (!cursor_take_decimal(&rest, &port) || port == 0 || port > UINT16_MAX ||
        !cursor_take_literal(&rest, "-") || !cursor_take_until(&rest, ".", &label) ||
        label.size < ID_LENGTH)
        return false;

    g_autofree char *id = g_ascii_strdown((const char *)label.data, (gssize)label.size);
    if (!id_is_valid(id))
        return false;
    g_strlcpy(ret_place->id, id, sizeof ret_place->id);
    ret_place->port = (uint16_t)port;
    return true;
}

static bool route_matches(const E2bRoute *route, E2bCall *call)
{
    Cursor pattern = cursor_from_string(route->path);
    char **segment = call->target->segments;
    size_t count = 0;

    /* A base URL with a slash at its end makes "//execute". */
    if (segment[0] && !*segment[0])
        segment++;
    for (; *segment && !cursor_is_empty(&pattern); segment++) {
        Cursor part = cursor_take_field(&pattern, "/");

        if (cursor_equals(part, "*"))
            call->ids[count++] = *segment;
        else if (!cursor_equals(part, *segment))
            return false;
    }
    return !*segment && cursor_is_empty(&pattern);
}

static const E2bRoute *find_route(const E2bRoute *const *plane, E2bCall *call, GError **error)
{
    const char *method = http_exchange_request(call->exchange)->method;

    for (; *plane; plane++)
        for (const E2bRoute *route = *plane; route->method; route++)
            if ((g_str_equal(route->method, method) || g_str_equal(route->method, "*")) &&
                route_matches(route, call))
                return route;
    return fail_null(error, ERR_NOT_FOUND,
                     "no route %.20s %.200s; docs/e2b.md says what fumehood supports of E2B, and "
                     "docs/api.md has its own API",
                     method, call->target->path);
}

static const char *header(const E2bCall *call, const char *name)
{
    return http_header_get(http_exchange_request(call->exchange), name);
}

static bool serve_route(const E2bCall *call, const E2bRoute *route, GError **error)
{
    /* Some replies hold a guest's bytes, which must never become a page of this origin. */
    http_exchange_add_header(call->exchange, "X-Content-Type-Options", "nosniff");
    http_exchange_add_header(call->exchange, "Content-Security-Policy",
                             "sandbox; default-src 'none'");
    return (g_str_equal(route->method, "*") ||
            http_target_check_parameters(call->target, route->parameters, error)) &&
           route->serve(call, error);
}

static Routed route_in_cluster(Call plain, const E2bCall *call, GError **error)
{
    plain.client = call->client;
    return cluster_route(&plain, API_E2B, error);
}

static bool serve_control(const Call *plain, E2bCall call, GError **error)
{
    const E2bRoute *route = find_route(CONTROL_PLANE, &call, error);
    const char *secret = header(&call, "X-API-Key");
    g_autoptr(ApiKey) key = NULL;
    g_autofree char *user = NULL;

    if (!route)
        return false;
    if (route->auth != E2B_AUTH_NONE) {
        key = service_authenticate(call.service, secret, call.client.address, error);
        if (!key && !secret) {
            g_clear_error(error);
            return fail(error, ERR_UNAUTHENTICATED,
                        "no key in X-API-Key; set E2B_API_KEY, as \"fumehood env\" does");
        }
        if (!key || !caller_from_key(key, &call.client.caller, error) ||
            !client_take_token(call.service, &call.client, header(&call, USER_TOKEN_HEADER), &user,
                               error))
            return false;
    }

    Routed routed = key ? route_in_cluster(*plain, &call, error) : ROUTED_HERE;
    return routed == ROUTED_HERE ? serve_route(&call, route, error) : routed == ROUTED_AWAY;
}

static bool check_token(const E2bCall *call, const E2bRoute *route, GError **error)
{
    bool traffic = route->auth == E2B_AUTH_TRAFFIC_TOKEN;
    const char *name = traffic ? "E2B-Traffic-Access-Token" : "X-Access-Token";
    const Sandbox *sandbox = call->sandbox;

    if (token_matches(traffic ? sandbox->traffic_token : sandbox->access_token, header(call, name)))
        return true;
    if (route->auth == E2B_AUTH_SIGNATURE && signature_is_given(call))
        return signature_check(call, sandbox, error);
    return fail(error, ERR_UNAUTHENTICATED, "%s is missing, or is not this sandbox's token", name);
}

/* `call.sandbox` is NULL if there is none of that id. */
static bool serve_sandbox(E2bCall call, const GuestPlace *place, GError **error)
{
    if (!call.sandbox) {
        e2b_report_gone(call.exchange, place->id);
        return true;
    }

    const E2bRoute *route =
        find_route(place->port == ENVD_PORT ? ENVD_PLANE : INTERPRETER_PLANE, &call, error);
    if (!route)
        return false;
    /* Only a token wakes it. */
    if (route->auth == E2B_AUTH_NONE && call.sandbox->state == SANDBOX_PAUSED) {
        e2b_report_gone(call.exchange, call.sandbox->id);
        return true;
    }
    if (route->auth == E2B_AUTH_NONE)
        return serve_route(&call, route, error);
    if (!check_token(&call, route, error))
        return sandbox_refuse_token(call.sandbox, call.client.address);

    g_autoptr(Sandbox) awake = e2b_wake(&call, error);
    if (!awake)
        return !*error;
    call.sandbox = awake;
    call.client.caller = sandbox_token_caller(awake);
    call.actor = sandbox_token_actor(awake, call.client.address);
    return serve_route(&call, route, error);
}

static E2bCall call_from(const Call *call)
{
    E2bCall made = {call->service, call->exchange, call->target, call->entrance->domain,
                    call->client};

    made.client.caller = (Caller){.uid = -1}; /* a uid on the socket counts for nothing here */
    made.over_tls = call->over_tls;
    made.is_survey = call->origin && call->origin->is_survey;
    return made;
}

bool e2b_serve_host(const Call *plain, const GuestPlace *place, GError **error)
{
    E2bCall call = call_from(plain);
    g_autoptr(Sandbox) sandbox = call.sandbox = sandbox_for_token(call.service, place->id);

    if (sandbox && place->port != ENVD_PORT && place->port != INTERPRETER_PORT)
        return serve_guest_port(&call, place->port, error);
    return serve_sandbox(call, place, error);
}

static bool serve_by_headers(const Call *plain, const char *id, const char *port, GError **error)
{
    GuestPlace place = {0};

    if (g_str_equal(port, G_STRINGIFY(ENVD_PORT)))
        place.port = ENVD_PORT;
    else if (g_str_equal(port, G_STRINGIFY(INTERPRETER_PORT)))
        place.port = INTERPRETER_PORT;
    else
        return fail(error, ERR_INVALID,
                    "a guest's own ports are not served at the API's address, whose origin their "
                    "pages would share; use the host name that getHost() gives");
    g_strlcpy(place.id, id, sizeof place.id);
    return e2b_serve_host(plain, &place, error);
}

/* With E2B_SANDBOX_URL, a signed URL names no sandbox. */
static bool serve_signed(E2bCall call, GError **error)
{
    g_autoptr(Sandbox) sandbox = call.sandbox = signature_find_sandbox(&call, error);

    return sandbox && serve_sandbox(call, &(GuestPlace){.port = ENVD_PORT}, error);
}

bool e2b_serve(const Call *plain, GError **error)
{
    E2bCall call = call_from(plain);
    const char *id = header(&call, "E2b-Sandbox-Id");

    if (id)
        return serve_by_headers(plain, id, header(&call, "E2b-Sandbox-Port") ?: "", error);
    if (route_matches(&(E2bRoute){.path = "files"}, &call))
        return serve_signed(call, error);
    return serve_control(plain, call, error);
}
