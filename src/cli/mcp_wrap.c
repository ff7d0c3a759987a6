/* fumehood mcp wrap. The server decides and records each call; here the tools that it would refuse
 * are only taken off the list that the model sees. */
#include <stdio.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/inputs.h"
#include "cli/mcp.h"
#include "cli/request.h"
#include "cli/task.h"
#include "http/target.h"

static const Option OPTIONS[] = {
    {"--tool", "NAME", "A tool that may be called; repeatable. With none, none may."},
    {"--in", "HOST_PATH[:NAME]", "Copy a file or directory in; repeatable"},
    {"--env", "KEY=VALUE", "Set an environment variable; repeatable"},
    {"--cwd", "PATH", "The working directory (/home/user)"},
    {"--timeout", "TIME", "Time limit (24h, or the most that policy allows)"},
    {0},
};

static const Usage USAGE = {
    "mcp wrap",
    "[OPTIONS] -- COMMAND [ARG...]",
    "Runs a stdio MCP server in a sandbox, and records every request to it.",
    {OPTIONS, SANDBOX_OPTIONS},
    .takes_operands = true,
};

typedef struct {
    const char *const *tools;
    GByteArray *line;
} Sieve;

static void pass_line(const Sieve *sieve)
{
    json_auto_t *message = json_parse_object(cursor_from_array(sieve->line), NULL);
    json_t *listed = field_get(field_get(message, "result"), "tools");

    for (size_t i = json_array_size(listed); i-- > 0;)
        if (!g_strv_contains(sieve->tools, field_text(json_array_get(listed, i), "name") ?: ""))
            json_array_remove(listed, i);
    if (listed) {
        print_json(message);
    } else {
        bytes_append(sieve->line, cursor_from_string("\n"));
        fwrite(sieve->line->data, 1, sieve->line->len, stdout);
    }
    g_byte_array_set_size(sieve->line, 0);
}

static bool sift(void *context, Cursor bytes, GError **error)
{
    Sieve *sieve = context;

    while (!cursor_is_empty(&bytes)) {
        bool ends_line = cursor_contains(bytes, '\n');

        bytes_append(sieve->line, cursor_take_field(&bytes, "\n"));
        if (sieve->line->len > MCP_MESSAGE_SIZE_MAX)
            return fail(error, ERR_TOO_LARGE, "the MCP server sent a message of over %zu MiB",
                        MCP_MESSAGE_SIZE_MAX / MIB);
        if (ends_line)
            pass_line(sieve);
    }
    return fflush(stdout) == 0 || fail_errno(error, "cannot write to standard output");
}

static json_t *wrap(const Arguments *arguments, GError **error)
{
    g_autoptr(GByteArray) line = g_byte_array_new();
    Sieve sieve = {argument_list(arguments, "--tool"), line};
    g_autoptr(GString) target = g_string_new("/v1/mcp/wrap");
    g_autofree char *tools = g_strjoinv(",", (char **)sieve.tools);

    if (!arguments->rest || !*arguments->rest)
        return fail_null(error, ERR_INVALID, "give the MCP server's command after --");
    for (const char *const *tool = sieve.tools; *tool; tool++)
        if (!**tool || strchr(*tool, ','))
            return fail_null(error, ERR_INVALID, "--tool takes one name; repeat it for more");

    json_auto_t *request = request_from_options(arguments, error);
    if (!request || !request_add_program(request, arguments, 0, error))
        return NULL;

    g_autoptr(GPtrArray) inputs = inputs_parse(argument_list(arguments, "--in"), error);
    http_query_append(target, "tools", tools);
    return inputs ? converse(&(Conversation){target->str, request, inputs, .passes_input = true,
                                             .take_output = sift, .context = &sieve},
                             error)
                  : NULL;
}

int mcp_wrap_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;
    json_auto_t *result =
        arguments_parse(&arguments, &USAGE, argc, argv, &error) ? wrap(&arguments, &error) : NULL;

    if (!result)
        return exit_refused(error);
    task_show_ending(result);
    return (int)(field_number(result, "exit_code") & UINT8_MAX);
}
