#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/actions.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/on_demand.h"
#include "cli/request.h"
#include "cli/settings.h"
#include "policy/describe.h"
#include "policy/remote_config.h"

#define EXIT_WOULD_REFUSE 1

static const Option EXPLAIN_OPTIONS[] = {
    {"--agent", "NAME", "The agent whose key it is (default)"},
    {"--user", "NAME", "The person it acts for"},
    {"--action", "ACTION", "run (default), create, shell, files_in, files_out, ports and so on"},
    {"--role", "ROLE", "The key's: agent (default), planner, executor or operator"},
    {"--verified", NULL, "The user comes from a key or a token, not from the caller's word"},
    {"--group", "NAME", "A group that the user's token names; repeatable"},
    {"--json", NULL, "Print the answer as one JSON object"},
    {0},
};

static const Option ASK_OPTIONS[] = {
    {"--tier", "TIER", "The tier that it asks for"},
    {"--template", "NAME", "The template"},
    {"--origin", "ORIGIN", "generated or reviewed"},
    {"--timeout", "TIME", "Time limit"},
    {"--memory", "SIZE", "Memory limit"},
    {"--cpus", "NUMBER", "CPU limit"},
    {"--disk", "SIZE", "Limit on what is written"},
    {"--pids", "NUMBER", "Limit on processes and threads"},
    {"--allow", "HOST[:PORT]", "A host or a preset that it asks for; repeatable"},
    {"--secret", "NAME", "A secret that it asks for; repeatable"},
    {0},
};

static const Usage CHECK = {"policy check", "[FILE]",
                            "Checks a configuration: FILE, or the one that a server would read.",
                            .takes_operands = true};
static const Usage EXPLAIN = {
    "policy explain",
    "[FILE] [OPTIONS]",
    "Says whether a request would be allowed, and by which rule.\n"
    "It reads the file and asks no server, so it knows nothing of what is running or of what a\n"
    "session holds. Exits with 0 if the request would be allowed, and 1 if not.",
    {EXPLAIN_OPTIONS, ASK_OPTIONS},
    .takes_operands = true};
static const Usage RELOAD = {
    "policy reload", "",
    "Has the server read its configuration again.\nIf anything is wrong, the old policy stays."};

static bool load(const Arguments *arguments, Settings *settings, GError **error)
{
    if (arguments->operands->len > 1 || arguments->rest)
        return fail(error, ERR_INVALID, "give one file at most");

    const char *named =
        arguments->operands->len ? arguments->operands->pdata[0] : cli_setting("FUMEHOOD_CONFIG");
    if (!settings_load_from(settings, named, error))
        return false;
    if (json_object_size(settings->config->document) == 0)
        log_line("warning: %s is empty or absent, so the defaults apply", settings->config_name);
    return true;
}

static void warn_of(const json_t *sentences)
{
    for (size_t i = 0; i < json_array_size(sentences); i++)
        log_line("warning: %s", json_to_string(json_array_get(sentences, i)) ?: "");
}

static int check(const Arguments *arguments, GError **error)
{
    static const char *const SECTIONS[] = {"agents", "users", "groups", "secrets"};
    g_auto(Settings) settings = {0};

    if (!load(arguments, &settings, error))
        return -1;

    json_auto_t *advice = policy_advise(settings.config);
    warn_of(advice);
    puts("valid");
    for (size_t i = 0; i < G_N_ELEMENTS(SECTIONS); i++)
        printf("%-8s %zu\n", SECTIONS[i],
               json_object_size(field_get(settings.config->document, SECTIONS[i])));
    printf("%-8s %s\n", "sha256", settings.config->sha256);
    return 0;
}

static bool read_ask(const Arguments *arguments, json_t *request, Ask *ask, GError **error)
{
    json_auto_t *timeout = json_pack("{sO*}", "timeout", field_get(request, "timeout"));

    *ask = (Ask){.user = argument(arguments, "--user"),
                 .owner_agent = argument(arguments, "--agent") ?: "default",
                 .owner_user = argument(arguments, "--user"),
                 .owner_key_id = "",
                 .tier = argument(arguments, "--tier"),
                 .template = argument(arguments, "--template"),
                 .origin = argument(arguments, "--origin"),
                 .allow = field_get(request, "allow"),
                 .secrets = field_get(request, "secrets")};
    if (g_strcmp0(ask->tier, BOUNDARY_NAMES[BOUNDARY_ISOLATE]) == 0)
        ask->isolate_language = "none";
    if (!ask->user && (argument(arguments, "--verified") || argument(arguments, "--group")))
        return fail(error, ERR_INVALID, "--verified and --group need --user");
    return action_parse(argument(arguments, "--action") ?: "run", ask, error) &&
           limits_from_json(&ask->limits, field_get(request, "limits"), error) &&
           limits_from_json(&ask->limits, timeout, error);
}

/* Of all templates, only the provider's have their limits in the file. */
static bool add_remote_defaults(const Config *config, Ask *ask, GError **error)
{
    json_t *limits = field_get(config_remote_template(config, ask->template ?: "base"), "limits");

    return !limits || g_strcmp0(ask->tier, BOUNDARY_NAMES[BOUNDARY_REMOTE]) != 0 ||
           limits_from_json(&ask->defaults, limits, error);
}

static Grant *decide(const Arguments *arguments, const Settings *settings, const Ask *ask,
                     GError **error)
{
    bool has_token = argument(arguments, "--verified") || argument(arguments, "--group");
    Caller caller = {"", ROLE_AGENT, ask->owner_agent, has_token ? ask->user : NULL, -1, "oidc"};
    g_autoptr(HostProbe) probe = host_probe(settings->config, settings->cache_dir);
    g_autoptr(GPtrArray) lacks = g_ptr_array_new_with_free_func(g_free);
    json_auto_t *groups = json_array();
    HostFacts host = {.groups = groups};

    for (const char *const *group = argument_list(arguments, "--group"); *group; group++)
        json_array_append_new(groups, json_from_text(*group));
    /* Only root can tell what the host lacks; anybody else is answered for one with everything. */
    for (Boundary boundary = 0; geteuid() == 0 && boundary < BOUNDARY_COUNT; boundary++) {
        g_ptr_array_add(lacks, host_lacks(probe, boundary));
        host.lacks[boundary] = lacks->pdata[boundary];
    }
    return policy_name_check("the agent's name", caller.agent, error) &&
                   role_parse(argument(arguments, "--role") ?: "agent", &caller.role, error)
               ? policy_decide(settings->config, &host, &caller, ask, error)
               : NULL;
}

static json_t *describe_answer(const Grant *grant, const Ask *ask)
{
    json_t *warnings = json_array();
    json_t *answer = json_pack("{sb ss sO so}", "allowed", true, "rule", grant->rule, "entries",
                               grant->entries, "warnings", warnings);

    for (guint i = 0; i < grant->warnings->len; i++)
        json_array_append_new(warnings, json_from_text(grant->warnings->pdata[i]));
    if (ask->action != ACTION_START)
        return answer;
    json_object_update_new(answer, grant_describe(grant));
    if (grant->enforces_rule_of_two && grant->labels == LABELS_ALL)
        json_array_append_new(warnings, json_string("it has all three properties of the Rule of "
                                                    "Two, so a person must approve it first"));
    return answer;
}

/* Takes `text`. */
static void print_line(const char *title, json_t *text)
{
    json_auto_t *owned = text;
    g_autofree char *shown = text_for_terminal(json_to_cursor(owned));

    printf("%-9s %s\n", title, shown);
}

static void print_grant(const json_t *answer)
{
    static const char *const WORDS[] = {"boundary", "template", "origin"};
    const json_t *egress = field_get(answer, "egress");

    warn_of(field_get(answer, "warnings"));
    puts("allowed");
    print_line("by", join_strings(field_get(answer, "entries"), "the key's role"));
    if (!egress)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(WORDS); i++)
        print_line(WORDS[i], json_incref(field_get(answer, WORDS[i])));

    g_autofree char *limits = json_to_text(field_get(answer, "limits"));
    print_line("limits", json_string(limits));
    for (size_t i = 0; i < json_array_size(egress); i++)
        print_line("egress",
                   json_sprintf("%s, by %s", field_text(json_array_get(egress, i), "reach"),
                                field_text(json_array_get(egress, i), "rule")));
    if (json_array_size(egress) == 0)
        print_line("egress", json_string("none"));
    print_line("secrets", join_strings(field_get(answer, "secrets"), "none"));
    print_line("labels", join_strings(field_get(answer, "labels"), "none"));
}

static int explain(const Arguments *arguments, GError **error)
{
    json_auto_t *request = request_from_options(arguments, error);
    g_autoptr(GError) refusal = NULL;
    g_auto(Settings) settings = {0};
    Ask ask = {0};

    if (!request || !read_ask(arguments, request, &ask, error) ||
        !load(arguments, &settings, error) || !add_remote_defaults(settings.config, &ask, error))
        return -1;

    g_autoptr(Grant) grant = decide(arguments, &settings, &ask, &refusal);
    if (error_is(refusal, ERR_INVALID))
        return fail_fd(error, ERR_INVALID, "%s", refusal->message);

    json_auto_t *answer =
        grant ? describe_answer(grant, &ask)
              : json_pack("{sb so}", "allowed", false, "reason", json_from_text(refusal->message));
    json_object_set_new(answer, "policy_sha256", json_string(settings.config->sha256));
    if (argument(arguments, "--json")) {
        print_json(answer);
    } else if (grant) {
        print_grant(answer);
    } else {
        puts("refused");
        print_line("because", json_incref(field_get(answer, "reason")));
    }
    return grant ? 0 : EXIT_WOULD_REFUSE;
}

static int reload(G_GNUC_UNUSED const Arguments *arguments, GError **error)
{
    json_auto_t *reply = client_call("POST", "/v1/policy/reload", NULL, error);

    if (!reply)
        return -1;
    warn_of(field_get(reply, "advice"));
    if (!cli_server_url())
        on_demand_note_policy(field_text_or_empty(reply, "policy_sha256"));
    fputs(json_is_true(field_get(reply, "changed")) ? "reloaded " : "unchanged ", stdout);
    return print_field(reply, "policy_sha256", error) ? 0 : -1;
}

int policy_command(int argc, char **argv)
{
    static const CliAction ACTIONS[] = {
        {&CHECK, check}, {&EXPLAIN, explain}, {&RELOAD, reload}, {0}};

    return run_action(ACTIONS, argc, argv);
}
