/* The steps of each action's decision, and its limits. The other steps are in decide_*.c. */
#include "policy/decision.h"

#include <string.h>

#include "base/wait.h"
#include "policy/describe.h"
#include "policy/sections.h"

#define NAME_SIZE_MAX 200
#define PLAIN_NAME_LENGTH_MAX 100
#define LASTING_TIMEOUT_MS (5 * MINUTE_MS)

bool policy_name_check(const char *what, const char *name, GError **error)
{
    bool valid = *name && strlen(name) <= NAME_SIZE_MAX && g_utf8_validate(name, -1, NULL);

    for (const char *at = name; valid && *at; at = g_utf8_next_char(at)) {
        GUnicodeType type = g_unichar_type(g_utf8_get_char(at));
        valid = type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
                type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
    }
    return valid || fail(error, ERR_INVALID, "%s must be 1 to %d bytes of printable UTF-8", what,
                         NAME_SIZE_MAX);
}

bool plain_name_check(const char *what, const char *name, GError **error)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-");

    return (g_ascii_isalnum(*name) && !name[length] && length <= PLAIN_NAME_LENGTH_MAX) ||
           fail(error, ERR_INVALID,
                "%s must be up to %d letters, digits, \".\", \"_\" and \"-\", with a letter or a "
                "digit first",
                what, PLAIN_NAME_LENGTH_MAX);
}

void grant_free(Grant *grant)
{
    if (!grant)
        return;
    for (Preset preset = 0; preset < PRESET_COUNT; preset++)
        g_free(grant->presets[preset].rule);
    g_clear_pointer(&grant->warnings, g_ptr_array_unref);
    g_clear_pointer(&grant->egress, g_ptr_array_unref);
    g_clear_pointer(&grant->secrets, g_ptr_array_unref);
    g_clear_pointer(&grant->own_secrets, g_ptr_array_unref);
    g_clear_pointer(&grant->denied, g_array_unref);
    g_clear_pointer(&grant->exempt, g_array_unref);
    json_decref(grant->entries);
    json_decref(grant->holdings);
    g_free(grant->agent);
    g_free(grant->user);
    g_free(grant->rule);
    g_free(grant->template);
    g_free(grant);
}

void decision_warn(Decision *decision, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(decision->grant->warnings, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

bool decision_exceed(Decision *decision, const Rights *entry, const char *key, GError **error,
                     const char *format, ...)
{
    Grant *grant = decision->grant;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *what = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    if (grant->role != ROLE_OPERATOR)
        return fail(error, ERR_DENIED, "%s.%s%s does not allow %s", entry ? entry->rule : "agents",
                    key, entry && entry->built_in ? " (built in)" : "", what);

    /* Whoever tries out an entry as root should learn that its own callers would be refused. */
    if (entry && !g_str_has_suffix(entry->rule, "." DEFAULT_ENTRY))
        decision_warn(decision, "granted only because you are an operator: %s.%s does not allow %s",
                      entry->rule, key, what);
    g_free(grant->rule);
    grant->rule = g_strdup(OPERATOR_RULE);
    return true;
}

/* A default gives way to a ceiling; what is asked for does not. */
static bool decide_limit(Decision *decision, const LimitKind *kind, int64_t fallback,
                         GError **error)
{
    int64_t asked = limits_get(&decision->ask->limits, kind);
    g_autofree char *key = g_strconcat("limits.", kind->name, NULL);

    for (const Rights **entry = decision->entries; *entry; entry++) {
        int64_t ceiling = limits_get(&(*entry)->ceilings, kind) ?: INT64_MAX;
        fallback = MIN(fallback, ceiling);
        if (asked <= ceiling)
            continue;

        g_autofree char *given = kind->format(asked), *most = kind->format(ceiling);
        if (!decision_exceed(decision, *entry, key, error, "%s; ask for at most %s", given, most))
            return false;
    }
    limits_put(&decision->grant->limits, kind, asked ?: fallback);
    return true;
}

/* An operator may have been granted more than the ceiling. */
static int64_t longest_life(const Decision *decision, int64_t longest)
{
    for (const Rights *const *entry = decision->entries; *entry; entry++)
        longest = MIN(longest, (*entry)->ceilings.timeout_ms ?: longest);
    return MAX(longest, decision->grant->limits.timeout_ms);
}

static bool decide_limits(Decision *decision, GError **error)
{
    const Ask *ask = decision->ask;
    bool starting = ask->action == ACTION_START || ask->action == ACTION_PROPOSE;

    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++) {
        bool is_time = kind->offset == offsetof(Limits, timeout_ms);
        int64_t fallback =
            is_time && starting && ask->lasting ? LASTING_TIMEOUT_MS : kind->fallback;

        fallback = limits_get(&ask->defaults, kind) ?: fallback;
        if ((starting || is_time) && !decide_limit(decision, kind, fallback, error))
            return false;
        if (is_time)
            decision->grant->life_max_ms = longest_life(decision, kind->max);
    }
    return true;
}

static void tighten(Quota *quota, int64_t most, const char *rule)
{
    if (most && (!quota->most || most < quota->most))
        *quota = (Quota){most, rule};
}

static void set_quotas(const Decision *decision)
{
    for (const Rights *const *entry = decision->entries; *entry; entry++) {
        CountedBy by = *entry == decision->agent ? COUNTED_BY_AGENT : COUNTED_BY_USER;

        tighten(&decision->grant->concurrency[by], (*entry)->concurrency, (*entry)->rule);
        tighten(&decision->grant->starts_per_minute[by], (*entry)->starts_per_minute,
                (*entry)->rule);
    }
}

static bool check_as_approved(Grant *grant, const Caller *caller, GError **error)
{
    g_autofree char *digest = grant_digest(grant);

    return (grant->approved = g_str_equal(digest, caller->approved)) ||
           fail(error, ERR_DENIED,
                "the policy or the host has changed, and this run would get other rights than "
                "were approved; propose it again");
}

static bool decide_start(Decision *decision, const HostFacts *host, const Caller *caller,
                         GError **error)
{
    Grant *grant = decision->grant;

    if (!decide_entries(decision, host->groups, grant->agent, grant->user, error))
        return false;
    set_quotas(decision);
    grant->building = decision->ask->building;
    return decide_limits(decision, error) && decide_egress(decision, error) &&
           decide_denied(decision, error) && decide_secrets(decision, error) &&
           decide_user_egress(decision, error) && decide_env(decision, error) &&
           decide_boundary(decision, host, error) && decide_remote(decision, error) &&
           decide_labels(decision, error) &&
           (!caller->approved || check_as_approved(grant, caller, error));
}

static bool decide_as_owner(Decision *decision, const HostFacts *host, const Caller *caller,
                            GError **error)
{
    const Ask *ask = decision->ask;

    return decide_ownership(decision, caller, error) &&
           decide_entries(decision, host->groups, ask->owner_agent, ask->owner_user, error);
}

static bool decide_action(Decision *decision, const HostFacts *host, const Caller *caller,
                          GError **error)
{
    const Grant *grant = decision->grant;
    const Ask *ask = decision->ask;

    switch (ask->action) {
    case ACTION_START:
    case ACTION_PROPOSE:
        return decide_start(decision, host, caller, error);
    case ACTION_USE:
    case ACTION_KEEP:
    case ACTION_SHELL:
    case ACTION_FILES_IN:
    case ACTION_FILES_OUT:
    case ACTION_PORTS:
    case ACTION_DESKTOP:
    case ACTION_PAUSE:
    case ACTION_RESUME:
    case ACTION_CHECKPOINT:
    case ACTION_FORK:
        return decide_as_owner(decision, host, caller, error) && decide_limits(decision, error) &&
               decide_env(decision, error);
    case ACTION_REVISE_EGRESS:
        return decide_as_owner(decision, host, caller, error) && decide_egress(decision, error) &&
               decide_denied(decision, error) && decide_user_egress(decision, error) &&
               decide_labels(decision, error);
    case ACTION_SEE:
    case ACTION_KILL:
    case ACTION_EXECUTE:
        return decide_ownership(decision, caller, error);
    case ACTION_SEE_USAGE:
    case ACTION_SEE_APPROVALS:
        return !ask->owner_agent || decide_ownership(decision, caller, error);
    case ACTION_VOLUMES:
        return ask->owner_agent
                   ? decide_as_owner(decision, host, caller, error)
                   : decide_entries(decision, host->groups, grant->agent, grant->user, error);
    case ACTION_KEEP_SECRETS:
    case ACTION_OPEN_SESSION:
        return decide_entries(decision, host->groups, grant->agent, grant->user, error);
    case ACTION_CHANGE_TEMPLATES:
        return grant->role == ROLE_OPERATOR ||
               decide_entries(decision, host->groups, grant->agent, grant->user, error);
    case ACTION_SEE_TEMPLATES:
    case ACTION_READ_RECORD:
    case ACTION_MANAGE_KEYS:
    case ACTION_APPROVE:
    case ACTION_RELOAD:
    case ACTION_RECORD_TEST:
        return true;
    case ACTION_COUNT:
        break;
    }
    return fail(error, ERR_DENIED, "unknown action");
}

Grant *policy_decide(const Config *config, const HostFacts *host, const Caller *caller,
                     const Ask *ask, GError **error)
{
    g_autoptr(Grant) grant = g_new0(Grant, 1);
    /* The agent's, the user's, the groups' and a NULL. */
    g_autofree const Rights **entries = g_new0(const Rights *, config->groups->len + 3);
    Decision decision = {.config = config, .ask = ask, .grant = grant, .entries = entries};

    grant->policy_sha256 = config->sha256;
    grant->record_level = RECORD_STEPS;
    grant->entries = json_array();
    grant->warnings = g_ptr_array_new_with_free_func(g_free);
    grant->egress = egress_rules_new();
    grant->secrets = g_ptr_array_new();
    grant->own_secrets = g_ptr_array_new_with_free_func((GDestroyNotify)secret_config_free);
    if (!decide_identity(&decision, caller, error))
        return NULL;
    grant->rule = g_strdup(grant->role == ROLE_AGENT ? "owner" : ROLE_NAMES[grant->role]);
    return decide_action(&decision, host, caller, error) && decide_remote_action(ask, error)
               ? g_steal_pointer(&grant)
               : NULL;
}
