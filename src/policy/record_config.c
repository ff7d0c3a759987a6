#include "policy/record_config.h"

#include "base/host.h"
#include "base/wait.h"

#define DEFAULT_RETENTION "190d" /* six months are at most 184 days */
#define FOR_EVER "forever"

static const char *const FEEDS[] = {"otlp", "webhook"};
static const char *const OWN_HEADERS[] = {"host",       "content-type",      "content-length",
                                          "connection", "transfer-encoding", NULL};

static bool parse_retention(const char *text, int64_t *ret_ms, GError **error)
{
    *ret_ms = 0;
    if (g_strcmp0(text, FOR_EVER) == 0)
        return true;
    return units_parse_duration(text ?: DEFAULT_RETENTION, ret_ms, error) &&
           (*ret_ms >= SECOND_MS ||
            fail(error, ERR_INVALID, "must be at least 1s; to prune nothing, write " FOR_EVER));
}

int64_t config_retention_ms(const Config *config)
{
    int64_t retention_ms = 0;

    return parse_retention(field_text(config->record, "retention"), &retention_ms, NULL)
               ? retention_ms
               : 0;
}

bool url_is_loopback(const char *url)
{
    g_autoptr(GUri) parts = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    Host host = {0};

    return parts && host_parse(cursor_from_string(g_uri_get_host(parts) ?: ""), &host, NULL) &&
           (g_str_equal(host.text, "localhost") || g_str_equal(host.text, "::1") ||
            (host.is_address && g_str_has_prefix(host.text, "127.")));
}

static bool check_feed(const Node *feed, GError **error)
{
    const char *url = node_text(feed, "url");
    const Node *header = NULL;

    if (!g_uri_is_valid(url, G_URI_FLAGS_ENCODED, NULL))
        return fail_at(node_get(feed, "url"), error, "this is not a URL");
    if (g_str_has_prefix(url, "http:") && !url_is_loopback(url) &&
        !json_is_true(node_value(feed, "allow_cleartext")))
        return fail_at(node_get(feed, "url"), error,
                       "events would cross the network unencrypted; use https, or add "
                       "allow_cleartext: true");
    node_foreach(header, node_get(feed, "headers")) {
        g_autofree char *name = g_ascii_strdown(header->key, -1);

        if (!*name || name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS "-_")] ||
            g_strv_contains(OWN_HEADERS, name))
            return fail_at(header, error, "this is not a header that can be set");
    }
    return true;
}

bool check_record(const Node *section, GError **error)
{
    int64_t retention_ms = 0;

    if (!parse_retention(node_text(section, "retention"), &retention_ms, error))
        return fail_within(node_get(section, "retention"), error);
    for (size_t i = 0; i < G_N_ELEMENTS(FEEDS); i++)
        if (node_get(section, FEEDS[i]) && !check_feed(node_get(section, FEEDS[i]), error))
            return false;
    return true;
}
