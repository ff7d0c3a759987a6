#include <stdio.h>

#include "cli/actions.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/table.h"

static const Option OPTIONS[] = {{"--json", NULL, "Print the API's reply"}, {0}};
static const Usage USAGE = {
    "agents",
    "[--json]",
    "Lists every agent that the policy declares, that has a key, or that has asked for a sandbox.",
    {OPTIONS}};

static const Column COLUMNS[] = {
    {"AGENT", "agent"},         {"POLICY", "rule"},           {"TIERS", "tiers"},
    {"REACH", "egress"},        {"SECRETS", "secrets"},       {"RULE OF TWO", "rule_of_two"},
    {"LAST TIER", "last_tier"}, {"LAST USE", "last_used_at"}, {0},
};

static void flatten(json_t *agent)
{
    static const char *const LISTS[] = {"tiers", "egress", "secrets"};
    const char *rule = field_text(agent, "rule");

    if (json_is_true(field_get(agent, "egress_on_request")))
        json_array_append_new(field_get(agent, "egress"), json_string("any public host it names"));
    for (size_t i = 0; i < G_N_ELEMENTS(LISTS); i++)
        json_object_set_new(agent, LISTS[i], join_strings(field_get(agent, LISTS[i]), "none"));
    if (!json_is_true(field_get(agent, "declared")))
        json_object_set_new(agent, "rule", json_sprintf("NO ENTRY (%s)", rule ?: "refused"));
}

int agents_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;
    json_auto_t *reply = NULL;
    json_t *agent = NULL;
    size_t index = 0;

    if (!arguments_parse(&arguments, &USAGE, argc, argv, &error) ||
        !(reply = client_call("GET", "/v1/agents", NULL, &error)))
        return exit_refused(error);
    if (argument(&arguments, "--json")) {
        print_json(reply);
        return 0;
    }
    json_array_foreach(field_get(reply, "agents"), index, agent)
        flatten(agent);
    print_table(COLUMNS, field_get(reply, "agents"));
    puts("\nThis server cannot see agents that run their code elsewhere.");
    return 0;
}
