#include "remote/transfer.h"

#include "base/random.h"
#include "http/target.h"

#define LAST_WORD_MS SECOND_MS
#define RECEIPT_SIZE_MAX (64 * KIB)

static HttpHead *file_request(const Provider *provider, const char *method, const char *path,
                              const char *user, const char *content_type)
{
    g_autoptr(GString) target = g_string_new("/files");

    http_query_append(target, "path", path);
    http_query_append(target, "username", user);
    return provider_request(provider, method, target->str, content_type, NULL);
}

bool download_begin(Call *call, const char *path, const char *user, GError **error)
{
    g_autoptr(HttpHead) request = file_request(call->provider, "GET", path, user, NULL);

    /* Without its length, or chunks, a file that is cut short would pass for a whole one. */
    return call_send(call, request, (Cursor){0}, error) &&
           ((call_status(call) == 200 && call->body.kind != HTTP_BODY_UNTIL_CLOSE &&
             !http_header_get(call->response, "Content-Encoding")) ||
            fail(error, ERR_FAILED, "the provider sends something other than the plain file"));
}

void upload_clear(Upload *upload)
{
    call_clear(&upload->call);
    g_free(upload->boundary);
}

/* A provider that gives up early says why, and then closes. */
static bool explain(Upload *upload, GError **error)
{
    g_autoptr(GError) refusal = NULL;

    upload->call.wait = wait_for(LAST_WORD_MS);
    if (call_hear(&upload->call, &refusal) || !upload->call.response)
        return blame_provider(error);
    g_clear_error(error);
    g_propagate_error(error, g_steal_pointer(&refusal));
    return false;
}

bool upload_write(Upload *upload, Cursor bytes, GError **error)
{
    return http_body_write(&upload->body, bytes, upload->call.wait, error) ||
           explain(upload, error);
}

/* As a form, which every envd takes. */
bool upload_begin(Upload *upload, const char *path, const char *user, GError **error)
{
    Call *call = &upload->call;
    HttpFraming chunked = {HTTP_BODY_CHUNKED};

    upload->boundary = random_id();
    g_autofree char *type = g_strconcat("multipart/form-data; boundary=", upload->boundary, NULL);
    g_autofree char *opening = g_strdup_printf(
        "--%s\r\nContent-Disposition: form-data; name=\"file\"; filename=\"file\"\r\n\r\n",
        upload->boundary);
    g_autoptr(HttpHead) request = file_request(call->provider, "POST", path, user, type);

    http_set_framing(request, chunked);
    if (!call_connect(call, error))
        return false;
    if (!http_head_write(call->stream, request, call->wait, error))
        return blame_provider(error);
    upload->body = http_body_writer(call->stream, chunked);
    return upload_write(upload, cursor_from_string(opening), error);
}

bool upload_finish(Upload *upload, GError **error)
{
    g_autofree char *closing = g_strdup_printf("\r\n--%s--\r\n", upload->boundary);
    g_autoptr(GByteArray) receipt = NULL;
    Call *call = &upload->call;

    return upload_write(upload, cursor_from_string(closing), error) &&
           (http_body_finish(&upload->body, call->wait, error) || explain(upload, error)) &&
           call_hear(call, error) &&
           ((receipt = http_body_read_all(&call->body, RECEIPT_SIZE_MAX, call->wait, error)) ||
            blame_provider(error));
}
