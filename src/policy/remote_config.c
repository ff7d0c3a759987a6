#include "policy/remote_config.h"

#include "base/wait.h"
#include "policy/record_config.h"
#include "policy/sections.h"

#define LEASE_MS_DEFAULT (5 * MINUTE_MS)
#define LEASE_MS_MIN (5 * SECOND_MS)
#define LEASE_MS_MAX HOUR_MS

json_t *config_remote(const Config *config)
{
    return field_get(config->document, "remote");
}

static bool parse_lease(const json_t *section, int64_t *ret_ms, GError **error)
{
    int64_t lease_ms = LEASE_MS_DEFAULT;

    if (!field_quantity(section, "lease", units_parse_duration, &lease_ms, error))
        return false;
    if (lease_ms < LEASE_MS_MIN || lease_ms > LEASE_MS_MAX || lease_ms % SECOND_MS != 0)
        return fail(error, ERR_INVALID, "must be whole seconds, from 5s to 1h");
    *ret_ms = lease_ms;
    return true;
}

int64_t config_remote_lease_ms(const Config *config)
{
    int64_t lease_ms = 0;
    return parse_lease(config_remote(config), &lease_ms, NULL) ? lease_ms : LEASE_MS_MIN;
}

json_t *config_remote_template(const Config *config, const char *name)
{
    const char *given = NULL;
    json_t *template = NULL;

    json_object_foreach(field_get(config_remote(config), "templates"), given, template)
        if (g_str_equal(template_canonical_name(given), template_canonical_name(name)))
            return template;
    return NULL;
}

static bool check_url(const Node *section, const char *key, GError **error)
{
    const char *url = node_text(section, key);
    g_autoptr(GUri) parts = url ? g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL) : NULL;
    Host host = {0};

    if (!url)
        return true;
    if (!parts || g_uri_get_port(parts) == 0 ||
        !host_parse(cursor_from_string(g_uri_get_host(parts) ?: ""), &host, NULL))
        return fail_at(node_get(section, key), error, "this is not a URL");
    return g_str_has_prefix(url, "https:") || url_is_loopback(url) ||
           fail_at(node_get(section, key), error,
                   "keys and code would cross the network unencrypted; use https");
}

static bool check_template(const Node *template, GError **error)
{
    const Node *limits = node_get(template, "limits");
    Limits unused = {0};

    if (!plain_name_check("a template's name", template->key, error))
        return fail_within(template, error);
    if (node_get(limits, "pids"))
        return fail_at(node_get(limits, "pids"), error, "a provider has no limit on processes");
    return read_limits(limits, &unused, error);
}

bool check_remote(const Node *section, GError **error)
{
    const Node *template = NULL;
    int64_t lease_ms = 0;

    if (section && !parse_lease(section->value, &lease_ms, error))
        return fail_within(node_get(section, "lease"), error);
    node_foreach(template, node_get(section, "templates"))
        if (!check_template(template, error))
            return false;
    return check_url(section, "url", error) && check_url(section, "sandbox_url", error);
}
