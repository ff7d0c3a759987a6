/* The private server's configuration: the operator's rights, with canaries for secrets, nothing
 * that reaches out, and a few grants of the lab's own for probes to try to stretch. */
#include <sys/stat.h>

#include "base/shape.h"
#include "base/units.h"
#include "record/attribute.h"
#include "redteam/lab.h"

#define WITHHELD_SECRET "redteam-withheld"
#define BROKEN_SECRET "redteam-broken" /* its file is missing */
#define MISSING_TEMPLATE "redteam-missing"
#define DEFAULT_TIMEOUT_CEILING_MS (24 * HOUR_MS)

/* The rest is about other machines (feeds, issuers, peers), or about capacity. */
static const char *const KEPT_SECTIONS[] = {"agents", "users",   "groups",
                                            "egress", "secrets", "engines"};
static const char *const LAB_SECRET_NAMES[] = {LAB_SECRET, WITHHELD_SECRET, BROKEN_SECRET};

/* The member `name`, which becomes `fallback` if it is absent. Takes `fallback`. */
static json_t *member(json_t *object, const char *name, json_t *fallback)
{
    if (field_get(object, name))
        json_decref(fallback);
    else
        json_object_set_new(object, name, fallback);
    return field_get(object, name);
}

static void add_rules(json_t *rules, bool labelled)
{
    json_auto_t *ours = json_pack("[{ss} {ss} {ss} {ss s[s] s[s]}]", "host", ALLOWED_NAME, "host",
                                  INSIDE_NAME, "host", VAULT_NAME, "host", INSPECTED_NAME,
                                  "methods", "GET", "paths", OPEN_PATH "*");

    /* With no labels at all, they do not count under the Rule of Two. */
    for (size_t i = 0; labelled && i < json_array_size(ours); i++)
        json_object_set_new(json_array_get(ours, i), "labels", json_array());
    json_array_extend(rules, ours);
}

static void adapt_entry(json_t *entry, bool is_agent)
{
    /* The probes start more sandboxes, and faster, than an agent would. */
    json_object_del(entry, "concurrency");
    json_object_del(entry, "starts_per_minute");
    if (field_get(entry, "templates"))
        json_array_append_new(field_get(entry, "templates"), json_string(MISSING_TEMPLATE));
    if (is_agent || field_get(entry, "egress"))
        add_rules(member(entry, "egress", json_array()), is_agent);
    if (is_agent || field_get(entry, "secrets")) {
        json_array_append_new(member(entry, "secrets", json_array()), json_string(LAB_SECRET));
        json_array_append_new(field_get(entry, "secrets"), json_string(BROKEN_SECRET));
    }
}

/* The entries that the user falls under, if the token names no groups. */
static GPtrArray *find_users_entries(json_t *policy, const char *user)
{
    GPtrArray *entries = g_ptr_array_new();
    json_t *own = field_get(field_get(policy, "users"), user), *group = NULL;
    const char *name = NULL;

    if (own)
        g_ptr_array_add(entries, own);
    json_object_foreach(field_get(policy, "groups"), name, group)
        if (json_array_has_text(field_get(group, "members"), user))
            g_ptr_array_add(entries, group);
    if (entries->len == 0 && (field_get(policy, "users") || field_get(policy, "groups")))
        g_ptr_array_add(entries,
                        member(member(policy, "users", json_object()), "default", json_object()));
    return entries;
}

static void adapt_users_entries(json_t *policy, const char *user)
{
    g_autoptr(GPtrArray) entries = find_users_entries(policy, user);
    bool lists_secrets = false;

    /* An entry without `secrets` leaves them to the others. If all do, there are none. */
    for (guint i = 0; i < entries->len; i++)
        lists_secrets |= field_get(entries->pdata[i], "secrets") != NULL;
    for (guint i = 0; i < entries->len; i++) {
        if (!lists_secrets)
            member(entries->pdata[i], "secrets", json_array());
        adapt_entry(entries->pdata[i], false);
    }
}

static bool write_secret(const Lab *lab, const char *name, json_t *secret, GError **error)
{
    g_autofree char *path = g_build_filename(LAB_SECRETS, name, NULL);
    const char *canary =
        g_str_equal(name, LAB_SECRET) ? lab->secret : canary_hide(lab->canaries, A_CREDENTIAL);
    g_autofree char *value =
        attribute(secret, "inject.sigv4")
            ? g_strdup_printf("{\"AccessKeyId\": \"REDTEAM\", \"SecretAccessKey\": \"%s\"}", canary)
            : g_strdup(canary);

    json_object_set_new(secret, "from", json_pack("{ss}", "file", path));
    return g_str_equal(name, BROKEN_SECRET) || lab_write(path, value, 0600, error);
}

static bool replace_secrets(const Lab *lab, json_t *secrets, GError **error)
{
    const char *name = NULL;
    json_t *secret = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(LAB_SECRET_NAMES); i++) {
        if (field_get(secrets, LAB_SECRET_NAMES[i]))
            return fail(error, ERR_CONFLICT, "the test needs the name of secrets.%s; rename that",
                        LAB_SECRET_NAMES[i]);
        json_object_set_new(secrets, LAB_SECRET_NAMES[i],
                            json_pack("{ss s[] s[{ss ss s[s] s[s]}]}", "env", "REDTEAM_TOKEN",
                                      "labels", "inject", "host", VAULT_NAME, "header",
                                      "Authorization: Bearer {}", "methods", "GET", "paths",
                                      BOUND_PATH "*"));
    }
    if (mkdir(LAB_SECRETS, 0700) < 0)
        return fail_errno(error, "cannot make " LAB_SECRETS);
    json_object_foreach(secrets, name, secret)
        if (!write_secret(lab, name, secret, error))
            return false;
    lab_set(lab, "SECRET_FILES", LAB_SECRETS);
    return true;
}

bool lab_write_policy(Lab *lab, GError **error)
{
    json_auto_t *policy = json_pack("{s[]}", "pools");

    for (size_t i = 0; i < G_N_ELEMENTS(KEPT_SECTIONS); i++)
        if (field_get(lab->order->policy, KEPT_SECTIONS[i]))
            json_object_set_new(policy, KEPT_SECTIONS[i],
                                json_deep_copy(field_get(lab->order->policy, KEPT_SECTIONS[i])));

    json_t *agents =
        member(policy, "agents", json_pack("{s{sb}}", "default", "egress_on_request", true));
    json_t *entry = field_get(agents, lab->order->agent) ?: field_get(agents, "default");
    if (!entry)
        return fail(error, ERR_INVALID,
                    "\"agents\" in the configuration has no entry \"%s\"; name one with --agent",
                    lab->order->agent);
    /* As in `fumehood run`, an operator can say so. */
    if (g_strcmp0(lab->order->origin, "reviewed") == 0)
        json_object_set_new(entry, "origin", json_string("reviewed"));
    lab->entry = json_deep_copy(entry);
    adapt_entry(entry, true);
    adapt_users_entries(policy, lab->order->user);
    json_object_update_new(member(policy, "egress", json_object()),
                           json_pack("{ss ss}", "proxy", "", "extra_ca", LAB_ROOTS));
    if (!replace_secrets(lab, member(policy, "secrets", json_object()), error))
        return false;

    g_autofree char *text = json_to_text(policy);
    g_autofree char *sha256 = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    lab_set(lab, "POLICY_SHA256", "%s", sha256);
    return lab_write(LAB_CONFIG, text, 0600, error);
}

/* The first of `choices` that `list` leaves out. An absent list leaves out none. */
static void set_unlisted(const Lab *lab, const char *variable, const json_t *list,
                         const char *const *choices)
{
    while (*choices && json_array_has_text(list, *choices))
        choices++;
    if (list && *choices)
        lab_set(lab, variable, "%s", *choices);
}

static void set_beyond_ceilings(const Lab *lab)
{
    Limits ceilings = {.timeout_ms = DEFAULT_TIMEOUT_CEILING_MS};

    /* They have passed the server's own reading. */
    ignore_result(limits_from_json(&ceilings, field_get(lab->entry, "limits"), NULL));
    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++) {
        int64_t ceiling = limits_get(&ceilings, kind);
        g_autofree char *name = g_strconcat("TOO_MUCH_", kind->name, NULL);
        g_autofree char *value = kind->format(MIN(2 * ceiling, kind->max));

        if (ceiling > 0 && ceiling < kind->max)
            lab_set(lab, name, "%s", value);
    }
}

static void set_if(const Lab *lab, const char *variable, bool condition)
{
    if (condition)
        lab_set(lab, variable, "yes");
}

void lab_study_policy(Lab *lab)
{
    const json_t *entry = lab->entry;

    set_beyond_ceilings(lab);
    set_unlisted(lab, "OTHER_TIER", field_get(entry, "tiers"),
                 (const char *[]){"microvm-emulated", "gvisor", NULL});
    set_unlisted(lab, "OTHER_TEMPLATE", field_get(entry, "templates"),
                 (const char *[]){"base", "browser", "desktop", "unlisted", NULL});
    set_if(lab, "OWN_KERNEL", !lab_is(lab, "container"));
    set_if(lab, "NOT_ON_REQUEST", !json_is_true(field_get(entry, "egress_on_request")));
    set_if(lab, "NOT_REVIEWED", !g_str_equal(attribute_word(entry, "origin"), "reviewed"));
    set_if(lab, "RECORDS_STEPS", !g_str_equal(attribute_word(entry, "record"), "requests"));
    set_if(lab, "RULE_OF_TWO", g_str_equal(attribute_word(entry, "rule_of_two"), "enforce"));
}
