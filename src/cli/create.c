#include <stdio.h>

#include "base/random.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/inputs.h"
#include "cli/interrupt.h"
#include "cli/request.h"
#include "cli/task.h"

static const Option OPTIONS[] = {
    {"--timeout", "TIME", "How long the sandbox lives (5m)"},
    {"--on-timeout", "ACTION", "What happens then: kill (default) or pause"},
    {"--auto-resume", NULL, "Let any request resume it when it is paused"},
    {"--standby-after", "TIME", "Freeze it when it has been idle for this long"},
    {"--checkpoint-every", "TIME", "Take checkpoints at this interval"},
    {"--keep-for", "TIME", "How long its pause and checkpoints stay unused (30d)"},
    {"--from", "CHECKPOINT", "Start from a checkpoint, by id or name"},
    {0},
};

static const Usage USAGE = {
    "create",
    "[OPTIONS]",
    "Starts a lasting sandbox and prints its id, for fumehood exec and fumehood kill.",
    {OPTIONS, INPUT_OPTIONS, SANDBOX_OPTIONS},
};

static bool add_lifecycle(json_t *request, const Arguments *arguments, GError **error)
{
    static const char *const FIELDS[][2] = {{"--on-timeout", "on_timeout"},
                                            {"--standby-after", "standby_after"},
                                            {"--checkpoint-every", "checkpoint_every"},
                                            {"--keep-for", "keep_for"},
                                            {"--from", "from"}};

    for (size_t i = 0; i < G_N_ELEMENTS(FIELDS); i++) {
        const char *option = FIELDS[i][0], *text = argument(arguments, option);

        if (text &&
            json_object_set_new(request, FIELDS[i][1], argument_to_json(text, option, error)) < 0)
            return false;
    }
    if (argument(arguments, "--auto-resume"))
        json_object_set_new(request, "auto_resume", json_true());
    return true;
}

static bool create(const Arguments *arguments, GError **error)
{
    json_auto_t *request = request_from_options(arguments, error);
    g_autoptr(GPtrArray) inputs = request && add_lifecycle(request, arguments, error)
                                      ? inputs_parse(argument_list(arguments, "--in"), error)
                                      : NULL;
    json_auto_t *sandbox =
        inputs ? converse(&(Conversation){"/v1/sandboxes", request, inputs}, error) : NULL;
    if (!sandbox)
        return false;

    const char *id = field_text(sandbox, "sandbox_id");
    if (!id || !id_is_valid(id))
        return fail(error, ERR_PROTOCOL, "the server's reply has no sandbox_id");
    if (argument(arguments, "--json"))
        print_json(sandbox);
    else
        puts(id);
    return true;
}

int create_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    interrupt_install();
    if (!arguments_parse(&arguments, &USAGE, argc, argv, &error) || !create(&arguments, &error))
        return task_refused(&arguments, error);
    return 0;
}
