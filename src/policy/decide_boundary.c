/* Origin, tier and template: what the code runs in. */
#include "policy/decision.h"

#include <string.h>

#include "base/text.h"

/* Strongest first. `auto` never picks a weaker boundary than these. */
static const Boundary AUTOMATIC[] = {BOUNDARY_MICROVM, BOUNDARY_GVISOR};
static const char *const ORIGINS[] = {"generated", "reviewed", NULL};

static bool is_auto(const char *tier)
{
    return !tier || strcmp(tier, "auto") == 0;
}

/* The boundary that a tier's name stands for here, whether or not the host can run it. */
static bool name_boundary(const HostFacts *host, const char *tier, Boundary *ret_boundary,
                          GError **error)
{
    if (!boundary_parse(tier, ret_boundary, NULL)) {
        g_autofree char *suggestion =
            text_suggest(tier, (const char *[]){"auto", "microvm", "microvm-emulated", "gvisor",
                                                "isolate", "container", "remote", NULL});
        return fail(error, ERR_INVALID, "unknown tier \"%.100s\"%s", tier, suggestion);
    }
    if (*ret_boundary == BOUNDARY_MICROVM && host->lacks[BOUNDARY_MICROVM])
        *ret_boundary = BOUNDARY_MICROVM_EMULATED;
    return true;
}

static bool check_available(const HostFacts *host, Boundary boundary, GError **error)
{
    return !host->lacks[boundary] || fail(error, ERR_UNAVAILABLE, "this host cannot run %s: %s",
                                          BOUNDARY_NAMES[boundary], host->lacks[boundary]);
}

bool policy_resolve_tier(const HostFacts *host, const char *tier, Boundary *ret_boundary,
                         GError **error)
{
    if (!is_auto(tier))
        return name_boundary(host, tier, ret_boundary, error) &&
               check_available(host, *ret_boundary, error);

    for (size_t i = 0; i < G_N_ELEMENTS(AUTOMATIC); i++)
        if (!host->lacks[AUTOMATIC[i]]) {
            *ret_boundary = AUTOMATIC[i];
            return true;
        }
    return fail(error, ERR_UNAVAILABLE,
                "this host has no boundary fit for generated code. microvm: %s. gvisor: %s",
                host->lacks[BOUNDARY_MICROVM], host->lacks[BOUNDARY_GVISOR]);
}

static bool all_allow(const Decision *decision, Boundary boundary)
{
    for (const Rights *const *entry = decision->entries; *entry; entry++)
        if (!(*entry)->tiers[boundary])
            return false;
    return true;
}

static bool choose_boundary(Decision *decision, const HostFacts *host, GError **error)
{
    Boundary *chosen = &decision->grant->boundary;

    if (!is_auto(decision->ask->tier))
        return name_boundary(host, decision->ask->tier, chosen, error);
    for (size_t i = 0; i < G_N_ELEMENTS(AUTOMATIC); i++)
        if (!host->lacks[AUTOMATIC[i]] && all_allow(decision, AUTOMATIC[i])) {
            *chosen = AUTOMATIC[i];
            return true;
        }
    return policy_resolve_tier(host, NULL, chosen, error);
}

static char *list_tiers(const Rights *entry)
{
    GString *list = g_string_new(NULL);

    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        if (entry->tiers[boundary])
            g_string_append_printf(list, "%s%s", list->len ? ", " : "", BOUNDARY_NAMES[boundary]);
    return g_string_free(list, false);
}

static bool check_tier(Decision *decision, const Rights *entry, GError **error)
{
    const char *tier = decision->ask->tier ?: "auto";
    const char *name = BOUNDARY_NAMES[decision->grant->boundary];

    if (entry->tiers[decision->grant->boundary])
        return true;

    g_autofree char *allowed = list_tiers(entry);
    if (strcmp(tier, name) == 0)
        return decision_exceed(decision, entry, "tiers", error, "%s; it allows [%s]", name,
                               allowed);
    /* The caller did not choose this boundary, so even an operator has not granted it. */
    return fail(error, ERR_DENIED,
                "%s.tiers does not allow %s, which is what the tier \"%s\" means on this host; it "
                "allows [%s]",
                entry->rule, name, tier, allowed);
}

static bool decide_origin(Decision *decision, GError **error)
{
    const char *asked = decision->ask->origin;
    bool by_policy = decision->agent && decision->agent->reviewed;
    bool in_container = decision->grant->boundary == BOUNDARY_CONTAINER;

    if (asked && !g_strv_contains(ORIGINS, asked)) {
        g_autofree char *suggestion = text_suggest(asked, ORIGINS);
        return fail(error, ERR_INVALID, "unknown origin \"%.100s\"%s", asked, suggestion);
    }

    const Rights *objector = NULL;
    for (const Rights **user = decision->users; *user; user++)
        if ((*user)->caps_origin)
            objector = *user;
    if (objector && (asked ? g_str_equal(asked, "reviewed") : by_policy && in_container) &&
        !decision_exceed(decision, objector, "origin", error, "calling code reviewed"))
        return false;

    bool reviewed =
        asked ? strcmp(asked, "reviewed") == 0 : by_policy && (!objector || in_container);
    decision->grant->origin = ORIGINS[reviewed];
    if (in_container && !reviewed)
        return fail(error, ERR_DENIED,
                    "a container shares the host's kernel, so one kernel bug would let generated "
                    "code out; use --tier auto or, for code that a person has reviewed, "
                    "--origin reviewed");
    return !reviewed || by_policy ||
           decision_exceed(decision, decision->agent, "origin", error,
                           "calling code reviewed; only an operator or the agent's policy can");
}

static bool check_template(Decision *decision, const Rights *entry, GError **error)
{
    const char *template = decision->grant->template;

    if (!entry->templates || decision->grant->boundary == BOUNDARY_ISOLATE)
        return true;
    for (char **name = entry->templates; *name; name++)
        if (g_str_equal(template_canonical_name(*name), template))
            return true;

    g_autofree char *allowed = g_strjoinv(", ", entry->templates);
    return decision_exceed(decision, entry, "templates", error, "%s; it allows [%s]", template,
                           allowed);
}

bool decide_boundary(Decision *decision, const HostFacts *host, GError **error)
{
    Grant *grant = decision->grant;

    grant->template = g_strdup(decision->ask->isolate_language
                                   ?: template_canonical_name(decision->ask->template ?: "base"));
    if (!plain_name_check("a template's name", grant->template, error) ||
        !choose_boundary(decision, host, error) || !decide_origin(decision, error))
        return false;
    if ((grant->boundary == BOUNDARY_ISOLATE) != (decision->ask->isolate_language != NULL))
        return fail(error, ERR_INVALID,
                    "an isolate is one piece of code, from fumehood run or POST /v1/run; for a "
                    "sandbox that lasts, or anything else, " USE_LINUX);
    for (const Rights **entry = decision->entries; *entry; entry++)
        if (!check_tier(decision, *entry, error) || !check_template(decision, *entry, error))
            return false;

    if (grant->boundary == BOUNDARY_MICROVM_EMULATED && !host->has_warned_of_emulation)
        decision_warn(decision,
                      "this microVM is emulated, without KVM: it has its own kernel and a jail, "
                      "but QEMU does not count emulation as a security boundary");
    return check_available(host, grant->boundary, error);
}
