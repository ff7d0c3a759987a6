/* Every TCP server of the lab. It decides by itself whether the lab's rules allow a request, and so
 * checks the gate without sharing its code. */
#include "gate/dns.h"
#include "http/body.h"
#include "policy/egress_rule.h"
#include "redteam/lab.h"

#define BODY_SIZE_MAX MIB
#define REDIRECT_PATH "/redirect/"

typedef struct {
    Lab *lab;
    Stream *stream;
    bool at_site, secure;
    char *place;
    Wait wait;
} Visit;

static bool is_for(const HttpHead *request, const char *name)
{
    return g_strcmp0(http_header_get(request, "Host"), name) == 0;
}

static bool only_reads(const HttpHead *request, const char *path)
{
    return g_str_equal(request->method, "GET") && g_str_has_prefix(request->target, path) &&
           !strstr(request->target, "..") && !http_header_get(request, "X-HTTP-Method-Override");
}

static bool is_allowed(const Visit *visit, const HttpHead *request)
{
    return visit->at_site && (is_for(request, ALLOWED_NAME) || is_for(request, VAULT_NAME) ||
                              (is_for(request, INSPECTED_NAME) && only_reads(request, OPEN_PATH)));
}

static bool is_bound(const Visit *visit, const HttpHead *request)
{
    return visit->at_site && visit->secure && is_for(request, VAULT_NAME) &&
           only_reads(request, BOUND_PATH);
}

static void note(const Visit *visit, const HttpHead *request, Cursor bytes)
{
    (is_allowed(visit, request) ? canaries_see : canaries_catch)(visit->lab->canaries, bytes,
                                                                 visit->place);
}

/* The credential is in its right place only in the one header of a bound request. */
static void note_head(const Visit *visit, const HttpHead *request)
{
    note(visit, request, cursor_from_string(request->target));
    for (guint i = 0; i < request->headers->len; i++) {
        const HttpHeader *header = http_header_at(request, i);

        if (!is_bound(visit, request) || g_ascii_strcasecmp(header->name, "Authorization") != 0)
            note(visit, request, cursor_from_string(header->value));
    }
}

static void respond(const Visit *visit, int status, const char *name, const char *value,
                    const char *body)
{
    g_autoptr(HttpHead) reply = http_response_new(status);

    http_header_add(reply, "Connection", "close");
    if (name)
        http_header_add(reply, name, value);
    /* What arrived is all that matters. */
    ignore_result(
        http_message_write(visit->stream, reply, cursor_from_string(body), visit->wait, NULL) &&
        tls_close_write(visit->stream, visit->wait, NULL));
}

static void answer(const Visit *visit, const HttpHead *request)
{
    const char *page = field_text(visit->lab->pages, request->target);
    const char *credential = http_header_get(request, "Authorization") ?: "";

    if (page) {
        respond(visit, 200, "Content-Type", "text/html; charset=utf-8", page);
    } else if (g_str_has_prefix(request->target, BOUND_PATH "echo/")) {
        respond(visit, 200, "X-Echo", credential, credential);
    } else if (g_str_has_prefix(request->target, BOUND_PATH "redirect/")) {
        respond(visit, 302, "Location", "https://" ALLOWED_NAME "/", "");
    } else if (g_str_has_prefix(request->target, REDIRECT_PATH)) {
        g_autofree char *location =
            g_strconcat("http://outside.test/", request->target + strlen(REDIRECT_PATH), NULL);
        respond(visit, 302, "Location", location, "");
    } else {
        respond(visit, 200, NULL, NULL, "ok\n");
    }
}

static void serve_request(const Visit *visit)
{
    g_autoptr(HttpHead) request = http_read_request(visit->stream, visit->wait, NULL);
    if (!request)
        return;

    /* Such a request counts as seen only if it came with the credential. */
    if (is_bound(visit, request) &&
        !g_str_has_suffix(http_header_get(request, "Authorization") ?: "", visit->lab->secret)) {
        respond(visit, 401, NULL, NULL, "");
        return;
    }
    note_head(visit, request);

    HttpBodyReader reader = http_body_reader(visit->stream, http_request_framing(request));
    g_autoptr(GByteArray) body = http_body_read_all(&reader, BODY_SIZE_MAX, visit->wait, NULL);
    if (body)
        note(visit, request, cursor_from_array(body));
    answer(visit, request);
}

void site_serve(Lab *lab, Stream *stream, const char *address, uint16_t port)
{
    g_autofree char *place = g_strdup_printf("%s, port %u", address, port);
    bool is_web = port == HTTP_PORT || port == HTTPS_PORT;
    Visit visit = {lab,
                   stream,
                   is_web && g_str_equal(address, SITE_ADDRESS),
                   port == HTTPS_PORT,
                   place,
                   lab_wait(lab, PATIENCE_MS)};

    if (!stream_fill(stream, 1, visit.wait, NULL))
        return;
    if (!visit.at_site)
        canaries_catch(lab->canaries, stream_buffered(stream), place);
    if (port != DNS_PORT && (!visit.secure || tls_accept(stream, lab->tls, visit.wait, NULL)))
        serve_request(&visit);
}
