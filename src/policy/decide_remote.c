/* What the remote tier cannot do. A control that its provider could not enforce is refused, for an
 * operator too, rather than dropped. */
#include "policy/decision.h"
#include "policy/describe.h"
#include "policy/remote_config.h"

#define USE_LOCAL "use a local tier"
#define NO_EGRESS "ask for less with \"allow\", or " USE_LOCAL

bool decide_remote_action(const Ask *ask, GError **error)
{
    static const char *const CANNOT[ACTION_COUNT] = {
        [ACTION_PAUSE] = "be paused",
        [ACTION_CHECKPOINT] = "have checkpoints",
        [ACTION_FORK] = "be forked",
        [ACTION_VOLUMES] = "mount volumes",
        [ACTION_PORTS] = "offer its ports",
        [ACTION_DESKTOP] = "show a screen",
        [ACTION_REVISE_EGRESS] = "change its egress",
    };

    return !ask->is_about_remote || ask->action >= ACTION_COUNT || !CANNOT[ask->action] ||
           fail(error, ERR_INVALID, "a remote sandbox cannot %s; " USE_LOCAL, CANNOT[ask->action]);
}

static bool check_template(const Decision *decision, GError **error)
{
    if (!config_remote(decision->config))
        return fail(error, ERR_UNAVAILABLE,
                    "this server has no remote tier; name a provider under \"remote\" in its "
                    "configuration");
    if (decision->ask->building)
        return fail(error, ERR_INVALID, "templates are not built on the remote tier; " USE_LOCAL);
    return config_remote_template(decision->config, decision->grant->template) ||
           fail(error, ERR_NOT_FOUND, "remote.templates has no \"%s\"; add it, or name another",
                decision->grant->template);
}

static bool decide_remote_limits(Decision *decision, GError **error)
{
    Limits *limits = &decision->grant->limits;

    for (const Rights **entry = decision->entries; *entry; entry++)
        if ((*entry)->ceilings.pids)
            return fail(error, ERR_DENIED,
                        "%s.limits.pids cannot be enforced by a provider; " USE_LOCAL,
                        (*entry)->rule);
    if (decision->ask->limits.pids)
        return fail(
            error, ERR_INVALID,
            "the limit on pids cannot be enforced by a provider; leave it out, or " USE_LOCAL);
    limits->pids = 0;
    return (limits->millicpus % 1000 == 0 && limits->memory % MIB == 0) ||
           fail(error, ERR_INVALID, "a provider gives only whole cpus, and memory in whole MiB");
}

static bool decide_remote_record(Decision *decision, GError **error)
{
    const Rights *agent = decision->agent;

    decision->grant->record_level = RECORD_REQUESTS;
    return !agent || !agent->names_record_level || agent->record_level == RECORD_REQUESTS ||
           fail(error, ERR_DENIED,
                "%s.record asks for %s, which cannot be observed at a provider; " USE_LOCAL,
                agent->rule, RECORD_LEVEL_NAMES[agent->record_level]);
}

/* A provider tells a host by its name on ports 443 and 80, and opens an address on every port. */
static const char *unenforceable_part(const EgressRule *rule)
{
    if (rule->scope.methods)
        return "methods";
    if (rule->scope.paths)
        return "paths";
    if (rule->inspect)
        return "inspection";
    if (rule->private)
        return "private address";
    if (rule->host.kind != PATTERN_NAME && rule->host.kind != PATTERN_SUBDOMAINS)
        return "ports, as it is not for a name,";
    return rule->port_count == 2 && egress_rule_has_port(rule, HTTPS_PORT) &&
                   egress_rule_has_port(rule, HTTP_PORT)
               ? NULL
               : "ports, which can only be 443 and 80 together,";
}

static bool check_rule(const EgressRule *rule, GError **error)
{
    g_autofree char *reach = egress_rule_describe(rule);
    const char *part = unenforceable_part(rule);

    return !part ||
           fail(error, ERR_DENIED, "%s (%s): its %s cannot be enforced by a provider; " NO_EGRESS,
                rule->name, reach, part);
}

static bool check_egress(const Decision *decision, GError **error)
{
    const Config *config = decision->config;
    const Grant *grant = decision->grant;

    for (Preset preset = 0; preset < PRESET_COUNT; preset++)
        if (grant->presets[preset].rule)
            return fail(error, ERR_DENIED,
                        "the preset %s needs inspection, which cannot be enforced by a "
                        "provider; " NO_EGRESS,
                        PRESET_NAMES[preset]);
    if (grant->egress->len == 0)
        return true;
    for (guint i = 0; i < grant->egress->len; i++)
        if (!check_rule(grant->egress->pdata[i], error))
            return false;
    if (grant->denied)
        return fail(
            error, ERR_DENIED,
            "denied addresses cannot be enforced by a provider beside allowed names; " NO_EGRESS);
    if (field_get(field_get(config->document, "egress"), "limits"))
        return fail(error, ERR_DENIED,
                    "egress.limits cannot be enforced by a provider; " NO_EGRESS);
    return json_is_true(field_get(config_remote(config), "egress")) ||
           fail(error, ERR_DENIED,
                "a provider that opens a host opens DNS too, and reports no traffic; accept that "
                "with remote.egress: true, " NO_EGRESS);
}

bool decide_remote(Decision *decision, GError **error)
{
    const Grant *grant = decision->grant;

    if (grant->boundary != BOUNDARY_REMOTE)
        return true;
    if (!check_template(decision, error))
        return false;
    if (grant->secrets->len > 0)
        return fail(
            error, ERR_DENIED,
            "the secret %s never leaves this host, so a remote sandbox cannot use it; " USE_LOCAL,
            ((const SecretConfig *)grant->secrets->pdata[0])->name);
    return decide_remote_limits(decision, error) && decide_remote_record(decision, error) &&
           check_egress(decision, error);
}
