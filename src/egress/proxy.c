#include "egress/proxy.h"

#include <errno.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "egress/dial.h"
#include "http/head.h"

#define REPLY_SIZE_MAX (16 * KIB)

struct Proxy {
    bool is_set;
    const char *fault; /* of the URL, which no message repeats: it may hold a password */
    Host host;
    uint16_t port;
    char *authorization;
    char **exceptions;
};

static const char *read_url(Proxy *proxy, const char *text)
{
    g_autofree char *whole = g_strconcat(strstr(text, "://") ? "" : "http://", text, NULL);
    g_autoptr(GUri) url = g_uri_parse(whole, G_URI_FLAGS_HAS_PASSWORD, NULL);

    if (!url || !host_parse(cursor_from_string(g_uri_get_host(url) ?: ""), &proxy->host, NULL))
        return "is not a URL";
    if (!g_str_equal(g_uri_get_scheme(url), "http"))
        return "must start with http://";
    proxy->port = g_uri_get_port(url) > 0 ? (uint16_t)g_uri_get_port(url) : HTTP_PORT;
    if (g_uri_get_user(url)) {
        g_autofree char *pair =
            g_strconcat(g_uri_get_user(url), ":", g_uri_get_password(url), NULL);
        g_autofree char *token = text_to_base64(cursor_from_string(pair));
        proxy->authorization = g_strconcat("Basic ", token, NULL);
    }
    return NULL;
}

Proxy *proxy_new(const char *url, const char *exceptions)
{
    Proxy *proxy = g_new0(Proxy, 1);

    proxy->is_set = url && *url;
    proxy->fault = proxy->is_set ? read_url(proxy, url) : NULL;
    proxy->exceptions = g_strsplit_set(exceptions ?: "", ", \t", -1);
    return proxy;
}

void proxy_free(Proxy *proxy)
{
    g_free(proxy->authorization);
    g_strfreev(proxy->exceptions);
    g_free(proxy);
}

bool proxy_check(const Proxy *proxy, GError **error)
{
    return !proxy->fault ||
           fail(error, ERR_INVALID, "the proxy (egress.proxy, or HTTPS_PROXY) %s", proxy->fault);
}

/* As curl reads them: a name covers its subdomains, with or without a leading dot. */
static bool is_excepted(const char *exception, const Host *host, uint16_t port)
{
    Cursor text = cursor_from_string(exception), hosts = {0};
    uint16_t only_port = 0;
    Host domain = {0};
    Cidr range = {0};

    if (cursor_equals(text, "*"))
        return true;
    if (!host_split_port(text, &hosts, &only_port, NULL) || (only_port && only_port != port))
        return false;
    if (host->is_address)
        return cidr_parse(hosts, &range, NULL) && cidr_contains(&range, &host->address);

    if (!cursor_take_literal(&hosts, "*."))
        cursor_take_literal(&hosts, ".");
    if (!host_parse(hosts, &domain, NULL))
        return false;
    g_autofree char *suffix = g_strconcat(".", domain.text, NULL);
    return host_equals(host, &domain) || g_str_has_suffix(host->text, suffix);
}

bool proxy_covers(const Proxy *proxy, const Host *host, uint16_t port)
{
    for (char **exception = proxy->exceptions; *exception; exception++)
        if (is_excepted(*exception, host, port))
            return false;
    return proxy->is_set;
}

/* Byte by byte: what follows the head is the server's greeting, and belongs to the guest. */
static HttpHead *read_reply(int fd, Wait wait, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);

    while (text->len < REPLY_SIZE_MAX && !g_str_has_suffix(text->str, "\r\n\r\n")) {
        char byte = 0;
        ssize_t size = read(fd, &byte, 1);

        if (size > 0)
            g_string_append_c(text, byte);
        else if (size == 0 || errno != EAGAIN)
            return fail_null(error, ERR_CLOSED, "it closed the connection");
        else if (!wait_ready(wait, fd, POLLIN, error))
            return NULL;
    }
    return http_parse_response(cursor_from(text->str, text->len), error);
}

static bool open_tunnel(const Proxy *proxy, int fd, const char *target, Wait wait, GError **error)
{
    g_autoptr(HttpHead) request = http_request_new("CONNECT", target);
    g_autoptr(HttpHead) reply = NULL;

    http_header_add(request, "Host", target);
    if (proxy->authorization)
        http_header_add(request, "Proxy-Authorization", proxy->authorization);

    /* It fits the buffer of a new socket, so the write cannot block. */
    g_autoptr(GByteArray) text = http_head_format(request, error);
    if (!text || !fd_write_all(fd, cursor_from_array(text), error) ||
        !(reply = read_reply(fd, wait, error)))
        return false;
    return reply->status / 100 == 2 || fail(error, ERR_FAILED, "it answered %d %s", reply->status,
                                            http_status_reason(reply->status));
}

int proxy_dial(const Proxy *proxy, Resolver *resolver, const Host *host, uint16_t port, Wait wait,
               GError **error)
{
    g_autofree char *target = host_with_port(host, port);
    Addresses addresses = {0};
    Address reached = {0};
    auto_fd int fd = -1;

    if (!proxy_check(proxy, error))
        return -1;
    if (resolver_find(resolver, &proxy->host, wait, &addresses, error) &&
        (fd = dial(&addresses, proxy->port, wait, &reached, error)) >= 0 &&
        open_tunnel(proxy, fd, target, wait, error))
        return g_steal_fd(&fd);
    g_prefix_error(error, "through the proxy: ");
    return -1;
}
