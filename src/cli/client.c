#include "cli/client.h"

#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/on_demand.h"
#include "wire/frame.h"

#define ATTEMPTS_MAX 4
#define REPLY_WAIT wait_idle(2 * MINUTE_MS)

typedef struct {
    const char *method, *target;
    const json_t *body;
    bool upgrade, patient;
} Call;

static json_t *read_object(HttpBodyReader *content, GError **error)
{
    g_autoptr(GByteArray) bytes = http_body_read_all(content, REPLY_SIZE_MAX, REPLY_WAIT, error);

    if (!bytes)
        return NULL;
    return bytes->len ? json_parse_object(cursor_from_array(bytes), error) : json_object();
}

static bool check_reply(const Call *call, const HttpHead *reply, HttpBodyReader *content,
                        GError **error)
{
    const char *unreachable = http_header_get(reply, "Fumehood-Unreachable");

    if (unreachable)
        log_line("this is incomplete; these nodes did not answer: %s", unreachable);
    if (call->upgrade ? reply->status == 101 : reply->status / 100 == 2)
        return true;

    json_auto_t *refusal = read_object(content, NULL);
    if (!json_is_object(field_get(refusal, "error")))
        return fail(
            error, ERR_PROTOCOL,
            "unexpected reply \"%d %s\"; is that a fumehood server, and does any proxy before "
            "it pass on Upgrade?",
            reply->status, reply->reason);
    fail_from_json(error, field_get(refusal, "error"));
    return reply->status == 401 ? fail_prefix(error, "FUMEHOOD_API_KEY: ") : false;
}

static HttpHead *new_request(const Call *call)
{
    HttpHead *request = http_request_new(call->method, call->target);

    if (call->body)
        http_header_add(request, "Content-Type", "application/json");
    http_header_add(request, "Connection", call->upgrade ? "Upgrade" : "close");
    if (call->upgrade)
        http_header_add(request, "Upgrade", STREAM_PROTOCOL);
    return request;
}

/* Like http_call, and tells whether the server went without having read the request: only then does
 * the kernel refuse the write or reset a Unix socket. */
static HttpHead *call_on_socket(Stream *stream, HttpHead *request, Cursor body, Wait wait,
                                HttpBodyReader *ret_content, bool *ret_is_unread, GError **error)
{
    g_autoptr(GError) unsent = NULL;
    struct pollfd answer = {stream_fd(stream), POLLIN};

    if (!http_message_write(stream, request, body, wait, &unsent) && !error_is(unsent, ERR_CLOSED))
        return fail_null(error, unsent->code, "%s", unsent->message);
    if (!wait_poll(wait, &answer, 1, error))
        return NULL;
    *ret_is_unread = unsent || (answer.revents & POLLERR);

    HttpHead *reply = http_read_response(stream, wait, error);
    if (reply)
        *ret_content = http_body_reader(stream, http_response_framing(reply, request->method));
    return reply;
}

static Stream *send_call(const Call *call, HttpBodyReader *ret_content, GError **error)
{
    g_autofree char *text = call->body ? json_to_text(call->body) : g_strdup("");
    /* A start may be queued for as long as the request itself says. */
    Wait wait = call->upgrade || call->patient ? wait_unbounded() : REPLY_WAIT;

    for (int attempt = 1;; attempt++) {
        g_autoptr(GError) problem = NULL;
        g_autoptr(HttpHead) request = new_request(call);
        g_autoptr(Stream) stream = cli_connect(request, error);
        if (!stream)
            return NULL;

        Cursor body = cursor_from_string(text);
        bool is_unread = false;
        g_autoptr(HttpHead) reply =
            cli_server_url()
                ? http_call(stream, request, body, wait, ret_content, &problem)
                : call_on_socket(stream, request, body, wait, ret_content, &is_unread, &problem);
        if (reply)
            return check_reply(call, reply, ret_content, error) ? g_steal_pointer(&stream) : NULL;

        if (attempt == ATTEMPTS_MAX && is_unread && !on_demand_explain_silence(error))
            return NULL;

        /* An idle server may have been on its way out as we connected. One that has read the
         * request may have acted on it. */
        bool may_repeat = is_unread || g_str_equal(call->method, "GET");
        if (attempt == ATTEMPTS_MAX || cli_server_url() || !may_repeat ||
            !error_is(problem, ERR_CLOSED) || stream_buffered(stream).size > 0)
            return fail_null(error, problem->code, "no reply from the server: %s%s",
                             problem->message,
                             may_repeat ? "" : "; it may have carried the request out");
    }
}

json_t *client_call(const char *method, const char *target, const json_t *body, GError **error)
{
    HttpBodyReader content = {0};
    g_autoptr(Stream) stream = send_call(&(Call){method, target, body}, &content, error);

    return stream ? read_object(&content, error) : NULL;
}

json_t *client_call_patiently(const char *method, const char *target, GError **error)
{
    HttpBodyReader content = {0};
    g_autoptr(Stream) stream = send_call(&(Call){method, target, .patient = true}, &content, error);

    return stream ? read_object(&content, error) : NULL;
}

Stream *client_get(const char *target, HttpBodyReader *ret_content, GError **error)
{
    return send_call(&(Call){"GET", target}, ret_content, error);
}

Stream *client_upgrade(const char *target, const json_t *body, GError **error)
{
    return send_call(&(Call){"POST", target, body, .upgrade = true}, &(HttpBodyReader){0}, error);
}

static bool send_file(Stream *stream, HttpHead *request, int fd, GError **error)
{
    g_autofree uint8_t *chunk = g_malloc(MIB);
    HttpFraming framing = {HTTP_BODY_CHUNKED};
    HttpBodyWriter writer = http_body_writer(stream, framing);
    ssize_t size = 0;

    http_set_framing(request, framing);
    if (!http_head_write(stream, request, REPLY_WAIT, error))
        return false;
    for (off_t offset = 0; (size = pread(fd, chunk, MIB, offset)) > 0; offset += size)
        if (!http_body_write(&writer, cursor_from(chunk, (size_t)size), REPLY_WAIT, error))
            return false;
    return size == 0 ? http_body_finish(&writer, REPLY_WAIT, error)
                     : fail_errno(error, "cannot read");
}

bool client_put_file(const char *target, int fd, GError **error)
{
    Call call = {"PUT", target};
    g_autoptr(HttpHead) request = new_request(&call);
    g_autoptr(Stream) stream = cli_connect(request, error);
    g_autoptr(GError) problem = NULL;

    if (!stream)
        return false;
    /* A server that closes early has said why. */
    if (!send_file(stream, request, fd, &problem) && !error_is(problem, ERR_CLOSED))
        return fail(error, problem->code, "%s", problem->message);

    g_autoptr(HttpHead) reply = http_read_response(stream, REPLY_WAIT, error);
    if (!reply)
        return false;
    HttpBodyReader content = http_body_reader(stream, http_response_framing(reply, call.method));
    return check_reply(&call, reply, &content, error);
}

char *client_sandbox_target(const char *id, const char *suffix, GError **error)
{
    if (!id_is_valid(id))
        return fail_null(error, ERR_INVALID, "\"%s\" is not a sandbox id; fumehood ps lists them",
                         id);
    return g_strconcat("/v1/sandboxes/", id, suffix, NULL);
}

void print_json(const json_t *value)
{
    /* JSON need not escape C1 controls or direction overrides, which a terminal would obey. */
    json_dumpf(value, stdout, JSON_COMPACT | (isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0));
    putchar('\n');
}
