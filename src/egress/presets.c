/* A preset is read-only access to a package index and its download hosts, and the settings that
 * send the guest's tool there. */
#include "egress/state.h"

static char *READING[] = {"GET", "HEAD", NULL};

typedef struct {
    Preset preset;
    const PresetGrant *grant;
    const PresetConfig *config;
    const json_t *built_in; /* the template's {"index", "download_hosts", "suite"?}; may be NULL */

    bool is_chosen; /* by the operator, not by the template */
    GUri *url;
    HostPattern host;
    uint16_t port;
    bool is_tls;
} Index;

static void index_clear(Index *index)
{
    g_clear_pointer(&index->url, g_uri_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Index, index_clear)

static const char *built_in_text(const Index *index, const char *name)
{
    return field_text(index->built_in, name);
}

/* `fumehood serve` has put the settings of the host's own tools there. */
static const char *host_index(Preset preset)
{
    static const char *const VARIABLES[PRESET_COUNT] = {
        [PRESET_PIP] = "PIP_INDEX_URL", [PRESET_NPM] = "NPM_CONFIG_REGISTRY"};
    const char *value = VARIABLES[preset] ? g_getenv(VARIABLES[preset]) : NULL;

    return value && *value ? value : NULL;
}

/* No message repeats the URL, which may hold a password. */
static bool locate(Index *index, GError **error)
{
    const char *name = PRESET_NAMES[index->preset];
    const char *chosen = index->config->index ?: host_index(index->preset);
    const char *text = chosen ?: built_in_text(index, "index");
    Host host = {0};

    if (!text)
        return fail(error, ERR_UNAVAILABLE,
                    "the template names no %s index; set egress.presets.%s.index", name, name);
    index->is_chosen = chosen != NULL;
    index->url = g_uri_parse(text, G_URI_FLAGS_ENCODED, NULL);

    const char *scheme = index->url ? g_uri_get_scheme(index->url) : "";
    index->is_tls = g_str_equal(scheme, "https");
    if ((!index->is_tls && !g_str_equal(scheme, "http")) ||
        !host_parse(cursor_from_string(g_uri_get_host(index->url) ?: ""), &host, NULL))
        return fail(error, ERR_UNAVAILABLE,
                    "this host's %s index is not an http or https URL; set egress.presets.%s.index",
                    name, name);
    if (g_str_equal(host.text, "localhost") ||
        (host.is_address && g_str_has_prefix(host.text, "127.")))
        return fail(error, ERR_UNAVAILABLE,
                    "the %s index is on loopback, which in a sandbox is the sandbox itself; set "
                    "egress.presets.%s.index to a name for it",
                    name, name);

    index->host = host_pattern_of(&host);
    index->port = g_uri_get_port(index->url) > 0 ? (uint16_t)g_uri_get_port(index->url)
                  : index->is_tls                ? HTTPS_PORT
                                                 : HTTP_PORT;
    return true;
}

static void allow_reading(Egress *egress, const Index *index, const HostPattern *host,
                          uint16_t port)
{
    EgressRule *rule = egress_rule_new(index->grant->rule, host, port);

    rule->scope.methods = g_strdupv(READING);
    rule->private = !index->grant->public_only;
    g_ptr_array_add(egress->rules, rule);
}

static bool allow_downloads(Egress *egress, const Index *index, const char *text, GError **error)
{
    HostPattern host = {0};
    uint16_t port = 0;

    if (!host_pattern_parse(text ?: "", &host, &port, error))
        return fail_prefix(error, "a download host of %s: ", PRESET_NAMES[index->preset]);
    allow_reading(egress, index, &host, port);
    return true;
}

static bool is_the_built_in(const Index *index)
{
    g_autoptr(GUri) url =
        g_uri_parse(built_in_text(index, "index") ?: "", G_URI_FLAGS_ENCODED, NULL);

    return url && g_strcmp0(g_uri_get_host(url), g_uri_get_host(index->url)) == 0;
}

static bool add_rules(Egress *egress, const Index *index, GError **error)
{
    json_t *built_in = is_the_built_in(index) ? field_get(index->built_in, "download_hosts") : NULL;
    json_t *host = NULL;
    size_t place = 0;

    /* A mirror on port 80 may redirect to HTTPS. */
    allow_reading(egress, index, &index->host, index->port == HTTP_PORT ? 0 : index->port);
    for (char **text = index->config->download_hosts; *text; text++)
        if (!allow_downloads(egress, index, *text, error))
            return false;
    json_array_foreach(built_in, place, host)
        if (!allow_downloads(egress, index, json_to_string(host), error))
            return false;
    return true;
}

/* Unless the secret says how it is sent, npm's is a bearer token. The others are Basic: the value
 * is user:password, or else the password of the user __token__. */
static void bind_credential(Egress *egress, const Index *index)
{
    const SecretConfig *secret = index->config->secret;
    const char *in_url = g_uri_get_userinfo(index->url);
    Injection injection = {
        index->host, index->port, {READING}, .kind = INJECT_BASIC, .header = "Authorization"};

    if (secret) {
        for (guint i = 0; i < secret->inject->len; i++)
            bindings_add(egress, secret->name, NULL, secret->inject->pdata[i]);
        if (index->preset == PRESET_NPM) {
            injection.kind = INJECT_HEADER;
            injection.prefix = "Bearer ";
        }
        if (secret->inject->len == 0)
            bindings_add(egress, secret->name, NULL, &injection);
    } else if (in_url) {
        g_autofree char *name = g_strconcat("host-index-", PRESET_NAMES[index->preset], NULL);
        g_autofree char *decoded = g_uri_unescape_string(in_url, NULL);
        g_autofree char *pair =
            g_strconcat(decoded ?: in_url, strchr(in_url, ':') ? "" : ":", NULL);
        bindings_add(egress, name, pair, &injection);
    }
}

static void set_text(json_t *object, const char *name, const char *value)
{
    json_object_set_new(object, name, json_from_text(value));
}

static bool point_guest(Egress *egress, const Index *index, GError **error)
{
    g_autofree char *url = g_uri_to_string_partial(index->url, G_URI_HIDE_USERINFO);
    const char *suite = built_in_text(index, "suite");

    if (index->preset == PRESET_PIP) {
        set_text(egress->environment, "PIP_INDEX_URL", url);
        set_text(egress->environment, "UV_DEFAULT_INDEX", url);
        set_text(egress->environment, "PIP_DISABLE_PIP_VERSION_CHECK", "1");
        if (!index->is_tls)
            set_text(egress->environment, "PIP_TRUSTED_HOST", g_uri_get_host(index->url));
    } else if (index->preset == PRESET_NPM) {
        set_text(egress->environment, "NPM_CONFIG_REGISTRY", url);
        set_text(egress->environment, "NPM_CONFIG_AUDIT", "false"); /* it is a POST */
        set_text(egress->environment, "NPM_CONFIG_UPDATE_NOTIFIER", "false");
    } else if (index->is_chosen) {
        if (!suite)
            return fail(error, ERR_UNAVAILABLE, "the template names no suite for apt");
        g_autofree char *sources = g_strdup_printf("deb %s %s main\n", url, suite);
        set_text(egress->settings, "apt_sources", sources);
    }
    return true;
}

bool presets_expand(Egress *egress, const EgressClaim *claim, GError **error)
{
    for (Preset preset = 0; preset < PRESET_COUNT; preset++) {
        g_auto(Index) index = {preset, &claim->grant->presets[preset],
                               &egress->hub->config->egress.presets[preset],
                               field_get(claim->indexes, PRESET_NAMES[preset])};

        if (!index.grant->rule)
            continue;
        if (!locate(&index, error) || !add_rules(egress, &index, error) ||
            !point_guest(egress, &index, error))
            return false;
        if (!index.grant->public_only)
            bind_credential(egress, &index);
    }
    return true;
}
