/* What the policy lets go to a provider. */
#include "policy/remote_config.h"
#include "policy_sample.h"

#define PROVIDER                                                                             \
    "remote: {url: 'https://p.example', key: {env: K}, templates: {base: {id: b}}, egress: " \
    "true}\n"
#define TRIAGE_WITH(more) PROVIDER "agents: {triage: {tiers: [remote], " more "}}\n"
#define RULE(rule) TRIAGE_WITH("egress: [" rule "]")

/* NULL for `part` expects a grant. */
static void expect(const char *text, const Caller *caller, Ask ask, const char *part)
{
    g_autoptr(Config) config = config_of(text);
    g_autoptr(GError) error = NULL;

    ask.tier = ask.tier ?: "remote";
    g_autoptr(Grant) grant = policy_decide(config, &WITH_KVM, caller, &ask, &error);
    if (!part)
        g_assert_no_error(error);
    else if (!error || !strstr(error->message, part))
        g_error("expected a refusal with \"%s\", got: %s", part,
                error ? error->message : "a grant");
}

static void test_an_agent_must_name_the_tier(void)
{
    expect(TRIAGE_WITH(""), &TRIAGE, (Ask){0}, NULL);
    expect(TRIAGE_WITH(""), &TRIAGE, (Ask){.tier = "auto"}, "tiers does not allow microvm");
    expect(PROVIDER, &TRIAGE, (Ask){0}, "tiers (built in) does not allow remote");
    expect(PROVIDER, &ROOT, (Ask){0}, NULL);
    expect(PROVIDER "agents: {triage: {}}", &TRIAGE, (Ask){0}, "tiers does not allow remote");
    expect(TRIAGE_WITH("") "users: {default: {}}", &TRIAGE, (Ask){0}, NULL);
    expect(TRIAGE_WITH("") "users: {default: {tiers: [gvisor]}}", &TRIAGE, (Ask){0},
           "users.default.tiers");
    expect(TRIAGE_WITH(""), &TRIAGE, (Ask){.template = "other"}, "remote.templates has no");
    expect(PROVIDER, &ROOT, (Ask){.building = true}, "not built on the remote tier");
}

static void test_egress_that_cannot_be_enforced_is_refused(void)
{
    static const char *const CASES[][2] = {
        {RULE("{host: a.example}, {host: '*.b.example'}"), NULL},
        {RULE("{host: a.example, methods: [GET]}"), "its methods cannot"},
        {RULE("{host: a.example, paths: [/x]}"), "its paths cannot"},
        {RULE("{host: a.example, inspect: true}"), "its inspection cannot"},
        {RULE("{host: a.example, private: true}"), "its private address cannot"},
        {RULE("{host: 'a.example:443'}"), "its ports"},
        {RULE("{host: 203.0.113.7}"), "its ports"},
        {RULE("{host: '*'}"), "its ports"},
        {RULE("{preset: pip}"), "the preset pip"},
        {RULE("{host: a.example}") "egress: {limits: {connections: 5}}", "egress.limits cannot"},
        {"remote: {url: 'https://p.example', key: {env: K}, templates: {base: {id: b}}}\n"
         "agents: {triage: {tiers: [remote], egress: [{host: a.example}]}}",
         "remote.egress: true"},
    };
    json_auto_t *none = json_array(), *range = words("203.0.113.0/24");

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        expect(CASES[i][0], &TRIAGE, (Ask){0}, CASES[i][1]);
        expect(CASES[i][0], &ROOT, (Ask){.agent = "triage"}, CASES[i][1]);
        expect(CASES[i][0], &TRIAGE, (Ask){.allow = none}, NULL);
    }
    expect(CASES[0][0], &TRIAGE, (Ask){.deny = range}, "denied addresses");
}

static void test_secrets_never_leave(void)
{
    static const char CONFIG[] =
        TRIAGE_WITH("secrets: [s]") "secrets: {s: {from: {env: S}, "
                                    "inject: [{host: a.example, basic: u}]}}";
    json_auto_t *secrets = words("s"), *none = json_array();
    json_auto_t *headers = json_pack("[{ss ss ss ss ss}]", "host", "a.example", "name", "X-Key",
                                     "prefix", "", "suffix", "", "value", "v");

    expect(CONFIG, &TRIAGE, (Ask){0}, NULL);
    expect(CONFIG, &TRIAGE, (Ask){.secrets = secrets}, "the secret s never leaves");
    expect(CONFIG, &ROOT, (Ask){.agent = "triage", .secrets = secrets, .allow = none},
           "never leaves");
    expect(CONFIG, &TRIAGE, (Ask){.headers = headers}, "never leaves");
}

static void test_other_controls_are_refused_by_name(void)
{
    expect(TRIAGE_WITH("limits: {pids: 64}"), &TRIAGE, (Ask){0}, "agents.triage.limits.pids");
    expect(TRIAGE_WITH(""), &TRIAGE, (Ask){.limits.pids = 64}, "limit on pids");
    expect(TRIAGE_WITH(""), &TRIAGE, (Ask){.limits.millicpus = 500}, "whole cpus");
    expect(TRIAGE_WITH("record: steps"), &TRIAGE, (Ask){0}, "agents.triage.record");
    expect(TRIAGE_WITH("record: requests"), &TRIAGE, (Ask){.limits.millicpus = 2000}, NULL);
}

static void test_the_provider_counts_under_the_rule_of_two(void)
{
    g_autoptr(Config) stranger = config_of(TRIAGE_WITH(""));
    g_autoptr(Config) own = config_of("remote: {url: 'https://p.example', key: {env: K}, "
                                      "templates: {base: {id: b}}, labels: []}");
    g_autoptr(Grant) all =
        policy_decide(stranger, &WITH_KVM, &TRIAGE, &(Ask){.tier = "remote"}, NULL);
    g_autoptr(Grant) two = policy_decide(own, &WITH_KVM, &ROOT, &(Ask){.tier = "remote"}, NULL);

    g_assert_cmpuint(all->labels, ==, LABELS_ALL);
    g_assert_cmpuint(two->labels, ==, LABEL_UNTRUSTED | LABEL_SENSITIVE);
}

static void test_a_wrong_section_is_refused(void)
{
    static const char *const CASES[][2] = {
        {"key: {env: K}, templates: {base: {id: b}}", "url"},
        {"url: 'http://p.example', key: {env: K}, templates: {base: {id: b}}", "use https"},
        {"url: 'https://p', sandbox_url: 'http://p', key: {env: K}, templates: {a: {id: b}}",
         "use https"},
        {"url: 'https://p:99999', key: {env: K}, templates: {base: {id: b}}", "not a URL"},
        {"url: 'https://p', key: {env: K}, templates: {a: {id: b}}, lease: 1s", "from 5s to 1h"},
        {"url: 'https://p', key: {env: K}, templates: {a: {id: b}}, lease: 4", "from 5s to 1h"},
        {"url: 'https://p', key: {env: K}, templates: {a: {id: b, limits: {pids: 9}}}", "pids"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *text = g_strdup_printf("remote: {%s}", CASES[i][0]);
        g_autoptr(GError) error = NULL;

        g_assert_null(config_parse(cursor_from_string(text), "f.yaml", &error));
        assert_message(error, ERR_INVALID, CASES[i][1]);
    }
}

static void test_a_bare_lease_is_seconds(void)
{
    g_autoptr(Config) usual = config_of(PROVIDER);
    g_autoptr(Config) bare =
        config_of("remote: {url: 'https://p', key: {env: K}, templates: {a: {id: b}}, lease: 90}");

    g_assert_cmpint(config_remote_lease_ms(usual), ==, 300000);
    g_assert_cmpint(config_remote_lease_ms(bare), ==, 90000);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/remote/tier", test_an_agent_must_name_the_tier);
    g_test_add_func("/remote/lease", test_a_bare_lease_is_seconds);
    g_test_add_func("/remote/egress", test_egress_that_cannot_be_enforced_is_refused);
    g_test_add_func("/remote/secrets", test_secrets_never_leave);
    g_test_add_func("/remote/controls", test_other_controls_are_refused_by_name);
    g_test_add_func("/remote/labels", test_the_provider_counts_under_the_rule_of_two);
    g_test_add_func("/remote/config", test_a_wrong_section_is_refused);
    return g_test_run();
}
