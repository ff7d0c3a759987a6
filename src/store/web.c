#include "store/web.h"

#include <curl/curl.h>

#include "base/text.h"

#define CONNECTIONS_MAX 32 /* Nomad takes 100 from one address */
#define CONNECT_WAIT_MS (5 * SECOND_MS)
#define QUOTE_SIZE_MAX 300

typedef struct curl_slist CurlList;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CurlList, curl_slist_free_all)

struct Web {
    char *origin, *host, *ca, *certificate, *key;
    pthread_mutex_t mutex;
    pthread_cond_t returned;
    GPtrArray *idle; /* of CURL *, each with its connection */
    int lent;
};

typedef struct {
    GByteArray *bytes;
    size_t size_max;
} Reply;

static void start_libcurl(void)
{
    /* If this fails, so does curl_easy_init. */
    ignore_result(curl_global_init(CURL_GLOBAL_DEFAULT));
}

Web *web_new(const WebSettings *settings, GError **error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Cursor rest = cursor_from_string(settings->url);
    bool is_tls = cursor_take_literal(&rest, "https://");
    bool known = is_tls || cursor_take_literal(&rest, "http://");
    Cursor authority = cursor_take_field(&rest, "/");

    if (!known || cursor_is_empty(&authority) || cursor_contains(authority, '@') ||
        !cursor_is_empty(&rest))
        return fail_null(error, ERR_INVALID, "give https://HOST[:PORT] or http://HOST[:PORT]");
    pthread_once(&once, start_libcurl);

    Web *web = g_new(Web, 1);
    *web = (Web){.host = cursor_to_string(authority),
                 .ca = g_strdup(settings->ca),
                 .certificate = g_strdup(settings->certificate),
                 .key = g_strdup(settings->key),
                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                 .returned = PTHREAD_COND_INITIALIZER,
                 .idle = g_ptr_array_new()};
    web->origin = g_strconcat(is_tls ? "https://" : "http://", web->host, NULL);
    return web;
}

HttpHead *web_request_new(const Web *web, const char *method, const char *target)
{
    HttpHead *request = http_request_new(method, target);

    http_header_add(request, "Host", web->host);
    http_header_add(request, "User-Agent", "fumehood/" FUMEHOOD_VERSION);
    return request;
}

static CURL *borrow(Web *web, int64_t deadline)
{
    HOLD(&web->mutex);

    while (web->lent >= CONNECTIONS_MAX)
        if (!condition_wait_until(&web->returned, &web->mutex, deadline))
            return NULL;

    CURL *curl =
        web->idle->len ? g_ptr_array_steal_index(web->idle, web->idle->len - 1) : curl_easy_init();
    web->lent += curl != NULL;
    return curl;
}

static void give_back(Web *web, CURL *curl)
{
    curl_easy_reset(curl);
    HOLD(&web->mutex);
    g_ptr_array_add(web->idle, curl);
    web->lent--;
    pthread_cond_signal(&web->returned);
}

static size_t keep_body(char *bytes, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    Reply *reply = context;

    if (size > reply->size_max - reply->bytes->len)
        return 0;
    bytes_append(reply->bytes, cursor_from(bytes, size));
    return size;
}

static CURLcode set_pem(CURL *curl, CURLoption option, char *text)
{
    struct curl_blob blob = {text, text ? strlen(text) : 0, CURL_BLOB_NOCOPY};

    return text ? curl_easy_setopt(curl, option, &blob) : CURLE_OK;
}

static bool set_route(CURL *curl, const Web *web, int64_t deadline)
{
    return !(curl_easy_setopt(curl, CURLOPT_PROXY, "") ||
             curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) ||
             curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
             curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) ||
             curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_WAIT_MS) ||
             curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(deadline - now_ms(), 1)) ||
             (web->ca && curl_easy_setopt(curl, CURLOPT_CAPATH, NULL)) ||
             set_pem(curl, CURLOPT_CAINFO_BLOB, web->ca) ||
             set_pem(curl, CURLOPT_SSLCERT_BLOB, web->certificate) ||
             set_pem(curl, CURLOPT_SSLKEY_BLOB, web->key));
}

static CurlList *list_headers(const HttpHead *request)
{
    /* These two take away what libcurl would add. */
    CurlList *headers = curl_slist_append(curl_slist_append(NULL, "Expect:"), "Content-Type:");

    for (size_t i = 0; i < request->headers->len; i++) {
        const HttpHeader *header = http_header_at(request, i);
        g_autofree char *line = g_strconcat(header->name, ": ", header->value, NULL);

        headers = curl_slist_append(headers, line);
    }
    return headers;
}

static CURLcode perform(CURL *curl, const Web *web, const HttpHead *request, Cursor body,
                        Reply *reply)
{
    g_autofree char *url = g_strconcat(web->origin, request->target, NULL);
    g_autoptr(CurlList) headers = list_headers(request);

    if (curl_easy_setopt(curl, CURLOPT_URL, url) ||
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method) ||
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers) ||
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_body) ||
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply) ||
        (body.size > 0 &&
         (curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size) ||
          curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data))))
        return CURLE_NOT_BUILT_IN;
    return curl_easy_perform(curl);
}

GByteArray *web_call(Web *web, const HttpHead *request, Cursor body, size_t reply_max,
                     int64_t timeout_ms, int *ret_status, GError **error)
{
    /* libcurl sends headers unchecked. */
    g_autoptr(GByteArray) checked = http_head_format(request, error);
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    int64_t deadline = now_ms() + timeout_ms;
    long status = 0;

    if (!checked)
        return NULL;

    CURL *curl = borrow(web, deadline);
    if (!curl)
        return fail_null(error, ERR_UNAVAILABLE, "too many calls are waiting for %s", web->host);

    CURLcode code = set_route(curl, web, deadline)
                        ? perform(curl, web, request, body, &(Reply){bytes, reply_max})
                        : CURLE_NOT_BUILT_IN;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    give_back(web, curl);
    if (code == CURLE_WRITE_ERROR)
        return fail_null(error, ERR_TOO_LARGE, "%s sent more than %zu bytes", web->host, reply_max);
    if (code != CURLE_OK)
        return fail_null(error, ERR_UNAVAILABLE, "no answer from %s: %s", web->host,
                         curl_easy_strerror(code));
    *ret_status = (int)status;
    return g_steal_pointer(&bytes);
}

bool web_fail(const Web *web, int status, Cursor words, GError **error)
{
    g_autofree char *shown = text_for_terminal(cursor_take_at_most(&words, QUOTE_SIZE_MAX));

    return fail(error, ERR_UNAVAILABLE, "%s answered %d%s%s", web->host, status, *shown ? ": " : "",
                shown);
}
