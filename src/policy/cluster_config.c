#include "policy/cluster_config.h"

#include "base/host.h"
#include "policy/record_config.h"

#define DEFAULT_NAME "fumehood"
#define FIRST_UNPRIVILEGED_PORT 1024

const char *cluster_name(const Config *config)
{
    return field_text(config->cluster, "name") ?: DEFAULT_NAME;
}

const char *cluster_node_name(const Config *config)
{
    return field_text(config->cluster, "node");
}

bool cluster_allows_tier(const Config *config, Boundary boundary)
{
    const json_t *tiers = field_get(config->cluster, "tiers");

    for (size_t i = 0; i < json_array_size(tiers); i++)
        if (cursor_equals(json_to_cursor(json_array_get(tiers, i)), BOUNDARY_NAMES[boundary]))
            return true;
    return !tiers;
}

void cluster_list_files(const Config *config, GPtrArray *paths)
{
    static const char *const FILES[][2] = {
        {"tls", "ca"},      {"tls", "cert"},           {"tls", "key"},
        {"nomad", "ca"},    {"nomad", "cert"},         {"nomad", "key"},
        {"nomad", "token"}, {"storage", "access_key"}, {"storage", "secret_key"},
        {"storage", "ca"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(FILES); i++) {
        const json_t *value = field_get(field_get(config->cluster, FILES[i][0]), FILES[i][1]);
        const char *path = json_to_string(field_get(value, "file") ?: value);

        if (path && !g_ptr_array_find_with_equal_func(paths, path, g_str_equal, NULL))
            g_ptr_array_add(paths, g_strdup(path));
    }
}

static bool check_listener(const Node *listen, GError **error)
{
    Host host = {0};
    uint16_t port = 0;

    return (host_parse_with_port(json_to_cursor(listen->value), &host, &port, NULL) &&
            host.is_address && port >= FIRST_UNPRIVILEGED_PORT) ||
           fail_at(listen, error, "must be an address and a port from %d up, as in 10.0.0.5:7381",
                   FIRST_UNPRIVILEGED_PORT);
}

static bool check_url(const Node *section, const char *key, GError **error)
{
    const char *url = node_text(section, key);

    if (!section)
        return true;
    if (!g_uri_is_valid(url, G_URI_FLAGS_ENCODED, NULL))
        return fail_at(node_get(section, key), error, "this is not a URL");
    return g_str_has_prefix(url, "https:") || url_is_loopback(url) ||
           json_is_true(node_value(section, "allow_cleartext")) ||
           fail_at(node_get(section, key), error,
                   "what the nodes share would cross the network unencrypted; use https, or add "
                   "allow_cleartext: true");
}

bool check_cluster(const Node *section, GError **error)
{
    const Node *nomad = node_get(section, "nomad");

    if (!section)
        return true;
    if (!node_get(nomad, "cert") != !node_get(nomad, "key"))
        return fail_at(nomad, error, "\"cert\" and \"key\" go together");
    return check_listener(node_get(section, "listen"), error) &&
           check_url(nomad, "address", error) &&
           check_url(node_get(section, "storage"), "endpoint", error);
}
