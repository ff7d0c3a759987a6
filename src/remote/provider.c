#include "remote/provider.h"

#include "base/text.h"
#include "http/client.h"

#define ENVD_PORT "49983"
#define REPLY_SIZE_MAX (8 * MIB)
#define COMPLAINT_SIZE_MAX (64 * KIB)
#define QUOTE_SIZE_MAX 600
/* Well within any server's own limit: a request that crosses a close cannot be sent again. */
#define IDLE_MS_MAX (2 * SECOND_MS)

static Stream *take_idle(Provider *provider)
{
    HOLD(&provider->mutex);

    for (size_t i = 0; i < IDLE_CONNECTIONS_MAX; i++) {
        g_autoptr(Stream) stream = g_steal_pointer(&provider->idle[i].stream);

        if (stream && now_ms() - provider->idle[i].since < IDLE_MS_MAX &&
            !wait_ready(wait_for(0), stream_fd(stream), POLLIN, NULL))
            return g_steal_pointer(&stream);
    }
    return NULL;
}

static void keep_idle(Provider *provider, Stream **stream)
{
    HOLD(&provider->mutex);

    for (size_t i = 0; *stream && i < IDLE_CONNECTIONS_MAX; i++)
        if (!provider->idle[i].stream) {
            provider->idle[i].stream = g_steal_pointer(stream);
            provider->idle[i].since = now_ms();
        }
}

void call_clear(Call *call)
{
    if (call_status(call) / 100 == 2 && call->body.done && http_keeps_alive(call->response) &&
        stream_buffered(call->stream).size == 0)
        keep_idle(call->provider, &call->stream);
    g_clear_pointer(&call->stream, stream_free);
    g_clear_pointer(&call->response, http_head_free);
}

int call_status(const Call *call)
{
    return call->response ? call->response->status : 0;
}

char *provider_quote(const Provider *provider, Cursor words)
{
    g_autoptr(GString) text = text_repair_utf8(cursor_take_at_most(&words, COMPLAINT_SIZE_MAX));

    g_string_replace(text, provider->credential, "[redacted]", 0);
    words = cursor_from_string(g_strstrip(text->str));
    return text_for_terminal(cursor_take_at_most(&words, QUOTE_SIZE_MAX));
}

bool blame_provider(GError **error)
{
    if (error && *error)
        (*error)->code = ERR_FAILED;
    return fail_prefix(error, "the provider: ");
}

/* Only these codes are about the caller's request. The others, such as a refused token, would
 * mislead whoever hears them from this server. */
bool fail_from_provider(const Provider *provider, const json_t *description, GError **error)
{
    static const struct {
        const char *name;
        int status;
        ErrorCode code;
    } CODES[] = {{"invalid_argument", 400, ERR_INVALID},
                 {"not_found", 404, ERR_NOT_FOUND},
                 {"already_exists", 409, ERR_CONFLICT},
                 {"resource_exhausted", 429, ERR_BUSY},
                 {"no_space", 507, ERR_NO_SPACE}};
    const json_t *given = field_get(description, "code");
    g_autofree char *words =
        provider_quote(provider, json_to_cursor(field_get(description, "message")));
    ErrorCode code = ERR_FAILED;

    for (size_t i = 0; i < G_N_ELEMENTS(CODES); i++)
        if (g_strcmp0(json_to_string(given), CODES[i].name) == 0 ||
            json_integer_value(given) == CODES[i].status)
            code = CODES[i].code;
    return fail(error, code, "the provider says: %s", *words ? words : "that it failed");
}

static bool check_status(Call *call, GError **error)
{
    int status = call_status(call);

    if (status / 100 == 2)
        return true;

    g_autoptr(GByteArray) body =
        http_body_read_all(&call->body, COMPLAINT_SIZE_MAX, call->wait, NULL);
    Cursor text = body ? cursor_from_array(body) : (Cursor){0};
    json_auto_t *description = json_parse_object(text, NULL);

    if (json_is_string(field_get(description, "message")))
        return fail_from_provider(call->provider, description, error);

    g_autofree char *words = provider_quote(call->provider, text);
    return fail(error, ERR_FAILED, "the provider answers with status %d%s%s", status,
                *words ? ": " : "", words);
}

HttpHead *provider_request(const Provider *provider, const char *method, const char *target,
                           const char *content_type, const char *user)
{
    g_autofree char *whole = g_strconcat(provider->prefix, target, NULL);
    HttpHead *request = http_request_new(method, whole);

    http_header_add(request, "Host", provider->authority);
    http_header_add(request, provider->sandbox_id ? "X-Access-Token" : "X-API-Key",
                    provider->credential);
    if (provider->sandbox_id) {
        http_header_add(request, "E2b-Sandbox-Id", provider->sandbox_id);
        http_header_add(request, "E2b-Sandbox-Port", ENVD_PORT);
        http_header_add(request, "Connect-Protocol-Version", "1");
    }
    if (content_type)
        http_header_add(request, "Content-Type", content_type);
    if (user) {
        g_autofree char *pair = g_strconcat(user, ":", NULL);
        g_autofree char *encoded = text_to_base64(cursor_from_string(pair));
        g_autofree char *value = g_strconcat("Basic ", encoded, NULL);

        http_header_add(request, "Authorization", value);
    }
    return request;
}

bool call_connect(Call *call, GError **error)
{
    Provider *provider = call->provider;

    if ((call->stream = take_idle(provider)))
        return true;

    int fd = provider->dial(error);
    g_autoptr(Stream) stream = fd < 0 ? NULL : stream_new(fd);
    if (!stream || (provider->tls && !tls_connect(stream, provider->tls, provider->host,
                                                  wait_for(REMOTE_CALL_MS), error)))
        return blame_provider(error);
    call->stream = g_steal_pointer(&stream);
    return true;
}

bool call_hear(Call *call, GError **error)
{
    if (!(call->response = http_read_response(call->stream, call->wait, error)))
        return blame_provider(error);
    call->body = http_body_reader(call->stream, http_response_framing(call->response, "POST"));
    return check_status(call, error);
}

bool call_send(Call *call, HttpHead *request, Cursor body, GError **error)
{
    if (!call_connect(call, error))
        return false;
    call->response = http_call(call->stream, request, body, call->wait, &call->body, error);
    return call->response ? check_status(call, error) : blame_provider(error);
}

json_t *call_json(Call *call, const char *method, const char *target, const char *user,
                  const json_t *message, GError **error)
{
    g_autoptr(HttpHead) request =
        provider_request(call->provider, method, target, message ? "application/json" : NULL, user);
    g_autofree char *text = message ? json_to_text(message) : NULL;

    if (!call_send(call, request, cursor_from_string(text ?: ""), error))
        return NULL;

    g_autoptr(GByteArray) body = http_body_read_all(&call->body, REPLY_SIZE_MAX, call->wait, error);
    if (!body) {
        blame_provider(error);
        return NULL;
    }
    if (body->len == 0)
        return json_null();
    return json_loadb((const char *)body->data, body->len, JSON_REJECT_DUPLICATES, NULL)
               ?: fail_null(error, ERR_FAILED, "the provider's reply is not JSON");
}
