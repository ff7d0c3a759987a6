#include "cli/client.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/table.h"

static const Option OPTIONS[] = {{"--json", NULL, "Print the API's reply"}, {0}};
static const Usage USAGE = {
    "changes",
    "[--json] ID",
    "Lists the files that a microVM has changed, read from its disk outside the guest.",
    {OPTIONS},
    .takes_operands = true};

static const Column COLUMNS[] = {
    {"CHANGE", "change"}, {"TYPE", "type"}, {"MODIFIED", "modified_at"}, {"PATH", "path"}, {0}};

int changes_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    if (!arguments_parse(&arguments, &USAGE, argc, argv, &error))
        return exit_refused(error);
    if (arguments.operands->len != 1) {
        log_line("changes needs one sandbox's id; fumehood ps lists them");
        return EXIT_REFUSED;
    }

    g_autofree char *target =
        client_sandbox_target(arguments.operands->pdata[0], "/changes", &error);
    json_auto_t *reply = target ? client_call("GET", target, NULL, &error) : NULL;
    if (!reply)
        return exit_refused(error);
    if (argument(&arguments, "--json"))
        print_json(reply);
    else
        print_table(COLUMNS, field_get(reply, "changes"));

    const char *incomplete = field_text(reply, "incomplete");
    if (incomplete)
        log_line("the list is not whole: %s", incomplete);
    return incomplete ? EXIT_REFUSED : 0;
}
