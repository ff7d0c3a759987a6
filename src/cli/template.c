#include "cli/template.h"

#include "base/units.h"
#include "cli/actions.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "http/target.h"

static const Option LIST_OPTIONS[] = {
    {"--agent", "NAME", "Only this agent's"},
    {"--json", NULL, "Print the API's reply"},
    {0},
};
static const Usage LIST_USAGE = {
    "template list", "[OPTIONS]", "Lists the templates that have been built.", {LIST_OPTIONS}};

static const Option REMOVE_OPTIONS[] = {{"--agent", "NAME", "The agent that owns them"}, {0}};
static const Usage REMOVE_USAGE = {
    "template remove",
    "[OPTIONS] NAME[:TAG]...",
    "Removes templates, or single tags. Sandboxes that are running go on.",
    {REMOVE_OPTIONS},
    .takes_operands = true,
};

static const Column COLUMNS[] = {
    {"NAME", "name"}, {"TAG", "tag"},          {"AGENT", "agent"},
    {"SIZE", "size"}, {"BUILT", "created_at"}, {0},
};

char *template_target(const Arguments *arguments, const char *path, const char *name)
{
    g_autofree char *encoded = http_percent_encode(name ?: "");
    GString *target = g_string_new(path);

    if (name)
        g_string_append_printf(target, "/%s", encoded);
    http_query_append(target, "agent", argument(arguments, "--agent"));
    http_query_append(target, "user", argument(arguments, "--user"));
    return g_string_free(target, false);
}

static void add_rows(json_t *rows, const json_t *template)
{
    const char *tag = NULL;
    json_t *build = NULL;

    json_object_foreach(field_get(template, "tags"), tag, build) {
        json_int_t size = field_number(build, "size");

        json_array_append_new(
            rows, json_pack("{sO? ss sO? so? sO?}", "name", field_get(template, "name"), "tag", tag,
                            "agent", field_get(template, "agent"), "size",
                            size > 0 ? json_sprintf("%lluM", (size - 1) / MIB + 1) : NULL,
                            "created_at", field_get(build, "created_at")));
    }
}

static int list(const Arguments *arguments, GError **error)
{
    g_autofree char *target = template_target(arguments, "/v1/templates", NULL);
    json_auto_t *reply = client_call("GET", target, NULL, error), *rows = json_array();
    const json_t *templates = field_get(reply, "templates");

    if (!reply)
        return -1;
    for (size_t i = 0; i < json_array_size(templates); i++)
        add_rows(rows, json_array_get(templates, i));
    if (argument(arguments, "--json"))
        print_json(reply);
    else
        print_table(COLUMNS, rows);
    return 0;
}

static int remove_each(const Arguments *arguments, GError **error)
{
    if (arguments->operands->len == 0 || arguments->rest)
        return fail_fd(error, ERR_INVALID,
                       "template remove needs a NAME; template list shows them");
    for (guint i = 0; i < arguments->operands->len; i++) {
        g_autofree char *target =
            template_target(arguments, "/v1/templates", arguments->operands->pdata[i]);
        json_auto_t *reply = client_call("DELETE", target, NULL, error);

        if (!reply)
            return -1;
    }
    return 0;
}

int template_command(int argc, char **argv)
{
    static const CliAction ACTIONS[] = {{&TEMPLATE_BUILD_USAGE, template_build},
                                        {&LIST_USAGE, list},
                                        {&REMOVE_USAGE, remove_each},
                                        {0}};

    return run_action_with_help(
        ACTIONS,
        "Usage: fumehood template build|list|remove [OPTIONS]\n\n"
        "Builds, lists and removes templates. Each action has its own --help.",
        argc, argv);
}
