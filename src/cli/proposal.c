#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/actions.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/request.h"

#define FILE_SIZE_MAX (6 * MIB) /* in base64, as much as a proposal holds */

static const Option OPTIONS[] = {
    {"--lang", "LANGUAGE", "Run code, from -c or FILE: python, js or bash"},
    {"-c", "CODE", "The code"},
    {"--inputs", "JSON", "An object that the code sees as the variable `inputs`"},
    {"--timeout", "TIME", "Time limit, from the command's start (30s)"},
    {"--cwd", "PATH", "The working directory (/home/user)"},
    {"--in", "HOST_PATH[:NAME]", "Put a file into the proposal, as it is now; repeatable"},
    {"--env", "KEY=VALUE", "Set an environment variable; repeatable"},
    {0},
};
static const Option RUN_OPTIONS[] = {{"--json", NULL, "Print the outcome as one JSON object"}, {0}};

static const Usage CREATE = {
    "proposal create",
    "[OPTIONS] -- COMMAND [ARG...]\n[OPTIONS] --lang LANGUAGE (-c CODE | FILE)",
    "Proposes an exact run for a person to approve, and prints its id.",
    {OPTIONS, SANDBOX_OPTIONS},
    .takes_operands = true};
static const Usage RUN = {"proposal run",
                          "[--json] ID",
                          "Runs an approved proposal, once, and exits as its command does.",
                          {RUN_OPTIONS},
                          .takes_operands = true};

static bool add_file(json_t *files, const char *option, GError **error)
{
    const char *colon = strrchr(option, ':');
    g_autofree char *path = colon ? g_strndup(option, (size_t)(colon - option)) : g_strdup(option);
    g_autofree char *name = colon ? g_strdup(colon + 1) : g_path_get_basename(path);
    auto_fd int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

    if (fd < 0)
        return fail_errno(error, "cannot read %s", path);

    g_autoptr(GByteArray) bytes = fd_read_all(fd, FILE_SIZE_MAX, error);
    if (!bytes)
        return fail_prefix(error, "a proposal takes single, small files; %s: ", path);

    g_autofree char *encoded = text_to_base64(cursor_from_array(bytes));
    return (!json_object_get(files, name) &&
            json_object_set_new(files, name, json_string(encoded)) == 0) ||
           fail(error, ERR_INVALID, "--in %s: give each file a name of its own, in UTF-8", option);
}

static int create_proposal(const Arguments *arguments, GError **error)
{
    json_auto_t *request = request_from_options(arguments, error);
    json_auto_t *files = json_object();

    if (!request || !request_add_program(request, arguments, 0, error))
        return -1;
    for (const char *const *option = argument_list(arguments, "--in"); *option; option++)
        if (!add_file(files, *option, error))
            return -1;
    if (json_object_size(files) > 0)
        json_object_set(request, "files", files);

    json_auto_t *reply = client_call("POST", "/v1/proposals", request, error);
    return reply && print_field(reply, "id", error) ? 0 : -1;
}

static void pass_on(const json_t *result, const char *name, FILE *to)
{
    g_autofree char *exact = g_strconcat(name, "_base64", NULL);
    g_autoptr(GByteArray) bytes = text_from_base64(json_to_cursor(field_get(result, exact)), NULL);
    Cursor output =
        bytes && bytes->len ? cursor_from_array(bytes) : json_to_cursor(field_get(result, name));

    if (output.size > 0)
        fwrite(output.data, 1, output.size, to);
}

static int run_proposal(const Arguments *arguments, GError **error)
{
    g_autofree char *target =
        target_from_operand(arguments, "/v1/proposals/", "/run", "approve --all", error);
    json_auto_t *result = target ? client_call_patiently("POST", target, error) : NULL;
    int64_t status = EXIT_REFUSED;

    if (!result || !field_integer(result, "exit_code", 0, 255, &status, error))
        return -1;
    if (argument(arguments, "--json")) {
        print_json(result);
        return (int)status;
    }
    pass_on(result, "stdout", stdout);
    pass_on(result, "stderr", stderr);
    if (json_is_true(field_get(result, "truncated")))
        log_line("the middle of its output was dropped");
    if (json_array_size(field_get(result, "blocked")) > 0) {
        json_auto_t *blocked = join_strings(field_get(result, "blocked"), "");
        log_line("refused %s", json_string_value(blocked));
    }
    if (field_text(result, "reason"))
        log_line("%s", field_text(result, "reason"));
    return (int)status;
}

int proposal_command(int argc, char **argv)
{
    return run_action((const CliAction[]){{&CREATE, create_proposal}, {&RUN, run_proposal}, {0}},
                      argc, argv);
}
