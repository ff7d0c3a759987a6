#include "base/units.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/table.h"

static const Option OPTIONS[] = {
    {"--nodes", NULL, "List a cluster's nodes instead"},
    {"--json", NULL, "Print the API's reply"},
    {0},
};
static const Usage USAGE = {
    "ps", "[--nodes] [--json]", "Lists the sandboxes: running, on standby and paused.", {OPTIONS}};

/* clang-format off */
#define SANDBOX_COLUMNS                                                                        \
    {"ID", "sandbox_id"}, {"BOUNDARY", "boundary"}, {"TEMPLATE", "template"},                  \
    {"AGENT", "agent"}, {"USER", "user"}, {"SESSION", "session"}, {"STATE", "state"},          \
    {"STARTED", "started_at"}, {"ENDS", "ends_at"}
/* clang-format on */

static const Column COLUMNS[] = {SANDBOX_COLUMNS, {0}};
static const Column CLUSTER_COLUMNS[] = {SANDBOX_COLUMNS, {"NODE", "node"}, {0}};
static const Column NODE_COLUMNS[] = {
    {"NODE", "node"},
    {"STATE", "state"},
    {"SANDBOXES", "sandboxes"},
    {"MEMORY", "memory"},
    {"IDS END IN", "id_suffix"},
    {"TIERS", "tiers"},
    {"TEMPLATES", "templates"},
    {0},
};

static json_t *join_words(const json_t *words)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(words); i++)
        g_string_append_printf(text, "%s%s", i ? "," : "",
                               json_to_string(json_array_get(words, i)) ?: "");
    return json_from_text(text->len ? text->str : NULL);
}

static json_t *share(const json_t *node, const char *field, char *(*format)(int64_t))
{
    g_autofree char *used = format(field_number(field_get(node, "used"), field));
    g_autofree char *total = format(field_number(field_get(node, "total"), field));

    return json_sprintf("%s/%s", used, total);
}

static void print_nodes(const json_t *nodes)
{
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *node = json_array_get(nodes, i);

        json_object_update_new(node,
                               json_pack("{so so so so}", "sandboxes",
                                         share(node, "sandboxes", units_format_count), "memory",
                                         share(node, "memory", units_format_size), "tiers",
                                         join_words(field_get(node, "tiers")), "templates",
                                         join_words(field_get(node, "templates"))));
    }
    print_table(NODE_COLUMNS, nodes);
}

int ps_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;
    json_auto_t *reply = NULL;

    if (!arguments_parse(&arguments, &USAGE, argc, argv, &error) ||
        !(reply =
              client_call("GET", argument(&arguments, "--nodes") ? "/v1/nodes" : "/v1/sandboxes",
                          NULL, &error)))
        return exit_refused(error);
    if (argument(&arguments, "--json"))
        print_json(reply);
    else if (argument(&arguments, "--nodes"))
        print_nodes(field_get(reply, "nodes"));
    else
        print_table(field_get(reply, "unreachable") ? CLUSTER_COLUMNS : COLUMNS,
                    field_get(reply, "sandboxes"));
    return 0;
}
