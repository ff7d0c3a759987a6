/* The terms that a request may put on its own egress: addresses that it rules out, and headers that
 * the gate is to set. Neither opens anything. */
#include "policy/decision.h"
#include "policy/sections.h"

#define LITERAL_NAME "request-header"
/* Scrubbing a value such as "1" or "true" would garble every reply. */
#define LITERAL_SECRET_LENGTH_MIN 12

static bool read_denied(const json_t *texts, GArray *ranges, GError **error)
{
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(texts, index, item) {
        Cidr range = {0};

        if (!cidr_parse(json_to_cursor(item), &range, error))
            return fail_prefix(error, "only addresses and ranges can be denied: ");
        g_array_append_val(ranges, range);
    }
    return true;
}

bool decide_denied(Decision *decision, GError **error)
{
    Grant *grant = decision->grant;
    json_t *item = NULL;
    size_t index = 0;

    if (json_array_size(decision->ask->deny) == 0)
        return true;
    grant->denied = g_array_new(false, false, sizeof(Cidr));
    grant->exempt = g_array_new(false, false, sizeof(HostPattern));
    json_array_foreach(decision->ask->allow, index, item) {
        HostPattern host = {0};
        uint16_t port = 0;

        if (host_pattern_parse(json_string_value(item), &host, &port, NULL))
            g_array_append_val(grant->exempt, host);
    }
    return read_denied(decision->ask->deny, grant->denied, error);
}

bool grant_denies(const Grant *grant, const Host *host, const Address *address)
{
    Host number = address ? host_from_address(address) : *host;

    for (guint i = 0; grant->exempt && i < grant->exempt->len; i++) {
        const HostPattern *named = &g_array_index(grant->exempt, HostPattern, i);

        if (host_pattern_matches(named, host) || host_pattern_matches(named, &number))
            return false;
    }
    for (guint i = 0; grant->denied && i < grant->denied->len; i++)
        if (!address || cidr_contains(&g_array_index(grant->denied, Cidr, i), address))
            return true;
    return false;
}

static bool read_injection(const json_t *header, Injection *injection, GError **error)
{
    const char *host = field_text(header, "host");

    injection->kind = INJECT_HEADER;
    injection->requested = true;
    injection->header = g_strdup(field_text(header, "name"));
    injection->prefix = g_strdup(field_text(header, "prefix"));
    injection->suffix = g_strdup(field_text(header, "suffix"));
    if (!host_pattern_parse(host, &injection->host, &injection->port, error))
        return fail_prefix(error, "headers for \"%.300s\": ", host);
    injection->port = injection->port ?: HTTPS_PORT;
    if (injection->host.kind != PATTERN_NAME && injection->host.kind != PATTERN_SUBDOMAINS)
        return fail(error, ERR_INVALID, "headers are set for NAME or *.NAME, not \"%.300s\"", host);
    return injection_check_header(injection, error);
}

static bool is_bound_so(const SecretConfig *secret, const Injection *asked)
{
    for (guint i = 0; i < secret->inject->len; i++) {
        const Injection *bound = secret->inject->pdata[i];

        if (host_pattern_covers(&bound->host, &asked->host) && bound->port == asked->port &&
            g_ascii_strcasecmp(bound->header, asked->header) == 0 &&
            (bound->kind != INJECT_HEADER || (g_str_equal(bound->prefix, asked->prefix) &&
                                              g_str_equal(bound->suffix, asked->suffix))))
            return true;
    }
    return false;
}

/* Where the operator's secret goes is for the configuration to say, never for a request. */
static bool grant_configured(Decision *decision, const char *name, const Injection *asked,
                             GError **error)
{
    g_autofree char *host = host_pattern_to_string(&asked->host, 0);

    return decide_secret(decision, name, error) &&
           (is_bound_so(config_find_secret(decision->config, name), asked) ||
            fail(error, ERR_DENIED, "secrets.%s.inject does not allow \"%s: %s{}%s\" for %s", name,
                 asked->header, asked->prefix, asked->suffix, host));
}

static bool grant_header(Decision *decision, const json_t *header, GError **error)
{
    const char *name = field_text(header, "secret");
    Grant *grant = decision->grant;
    g_autoptr(SecretConfig) own = secret_config_new();
    Injection *injection = g_new0(Injection, 1);

    g_ptr_array_add(own->inject, injection);
    if (!read_injection(header, injection, error))
        return false;
    if (name && decision->agent &&
        g_strv_contains((const char *const *)decision->agent->secrets, name))
        return grant_configured(decision, name, injection, error);

    /* No name in the configuration has a colon. */
    if (name) {
        own->name = g_strdup_printf("stored:%s", name);
        own->from =
            json_pack("{s{ss ss ss*}}", "stored", "name", name, "agent", grant->agent, "user",
                      user_source_is_verified(grant->user_source) ? grant->user : NULL);
    } else {
        own->name = g_strdup_printf(LITERAL_NAME ":%u", grant->own_secrets->len + 1);
        own->from = json_pack("{ss}", "request", field_text(header, "value"));
        injection->plain = strlen(field_text(header, "value")) < LITERAL_SECRET_LENGTH_MIN;
        own->labels = injection->plain ? 0 : LABELS_ALL;
    }
    g_ptr_array_add(grant->own_secrets, g_steal_pointer(&own));
    return true;
}

bool decide_headers(Decision *decision, GError **error)
{
    json_t *header = NULL;
    size_t index = 0;

    json_array_foreach(decision->ask->headers, index, header)
        if (!grant_header(decision, header, error))
            return false;
    return true;
}
