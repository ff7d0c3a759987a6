#include "isolate/fetch.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/host.h"
#include "http/client.h"
#include "http/tls.h"
#include "isolate/server.h"

#define BODY_SIZE_MAX (64 * MIB)
#define ROOTS_SIZE_MAX (32 * MIB)

/* Kept, as reading the roots takes long. A worker that has connected serves no other call. */
static TlsContext *trust;

static bool load_trust(Message *connection, GError **error)
{
    const char *ca = field_text_or_empty(connection->body, "ca");
    auto_fd int roots_fd = message_take_fd(connection, 1);
    int64_t size = 0;

    if (!field_integer(connection->body, "roots_size", 0, ROOTS_SIZE_MAX, &size, error))
        return false;

    g_autofree char *roots = g_malloc0((size_t)size + 1);
    if (pread(roots_fd, roots, (size_t)size, 0) != size)
        return fail_errno(error, "cannot read the trusted certificates");
    g_autofree char *all = g_strconcat(ca, "\n", roots, NULL);
    return (trust = tls_client_context_new(false, cursor_from_string(g_strstrip(all)), error));
}

static Stream *connect_to(const char *authority, bool tls, Wait wait, GError **error)
{
    g_auto(Message) connection = {0};
    Host host = {0};
    uint16_t port = 0;

    if (!host_parse_with_port(cursor_from_string(authority), &host, &port, error) ||
        !server_connect(host.text,
                        port
                            ?: tls ? 443
                                   : 80,
                        &connection, error))
        return NULL;

    g_autoptr(Stream) stream = stream_new(message_take_fd(&connection, 0));
    if (tls && (!(trust || load_trust(&connection, error)) ||
                !tls_connect(stream, trust, host.text, wait, error)))
        return NULL;
    return g_steal_pointer(&stream);
}

static HttpHead *make_head(json_t *request, const char *authority, GError **error)
{
    const char *method = "GET", *target = "/";
    json_t *pair = NULL;
    size_t index = 0;

    if (!field_string(request, "method", &method, error) ||
        !field_string(request, "target", &target, error))
        return NULL;

    g_autoptr(HttpHead) head = http_request_new(method, target);
    http_header_add(head, "Host", authority);
    json_array_foreach(field_get(request, "headers"), index, pair) {
        const char *name = json_to_string(json_array_get(pair, 0));
        const char *value = json_to_string(json_array_get(pair, 1));

        if (!name || !value)
            return fail_null(error, ERR_INVALID, "a header is not text");
        http_header_add(head, name, value);
    }
    http_header_set(head, "Connection", "close");
    return g_steal_pointer(&head);
}

static json_t *describe(const HttpHead *response)
{
    json_t *headers = json_array();

    for (guint i = 0; i < response->headers->len; i++)
        json_array_append_new(headers,
                              json_pack("[oo]", json_from_text(http_header_at(response, i)->name),
                                        json_from_text(http_header_at(response, i)->value)));
    return json_pack("{si so so}", "status", response->status, "statusText",
                     json_from_text(response->reason ?: ""), "headers", headers);
}

json_t *fetch(Cursor text, Cursor body, GByteArray **ret_body, GError **error)
{
    json_auto_t *request = json_parse_object(text, error);
    g_autoptr(HttpHead) head = NULL, response = NULL;
    g_autoptr(Stream) stream = NULL;
    const char *authority = "";
    HttpBodyReader reader = {0};
    int64_t timeout_ms = -1;
    bool tls = false;

    if (!request || !field_string(request, "host", &authority, error) ||
        !field_bool(request, "tls", &tls, error) ||
        !field_integer(request, "timeout_ms", 0, INT32_MAX, &timeout_ms, error) ||
        !(head = make_head(request, authority, error)))
        return NULL;

    Wait wait = timeout_ms < 0 ? wait_unbounded() : wait_for(timeout_ms);
    if (!(stream = connect_to(authority, tls, wait, error)) ||
        !(response = http_call(stream, head, body, wait, &reader, error)) ||
        !(*ret_body = http_body_read_all(&reader, BODY_SIZE_MAX, wait, error)))
        return NULL;
    return describe(response);
}
