/* fumehood pause, resume and fork. */
#include "cli/lifecycle.h"

#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/commands.h"

static const Option PAUSE_OPTIONS[] = {
    {"--memory", NULL, "Refuse if memory cannot be kept, as in a container"},
    {"--json", NULL, "Print the API's reply"},
    {0},
};
static const Usage PAUSE_USAGE = {
    "pause",
    "[OPTIONS] ID...",
    "Stores sandboxes on disk, with their memory, processes and files, and frees the rest.",
    {PAUSE_OPTIONS},
    .takes_operands = true};

static const Option RESUME_OPTIONS[] = {
    {"--timeout", "TIME", "How long it then lives (as long as at first)"},
    {"--json", NULL, "Print the API's reply"},
    {0},
};
static const Usage RESUME_USAGE = {"resume",
                                   "[OPTIONS] ID...",
                                   "Lets paused sandboxes go on, if the policy still allows them.",
                                   {RESUME_OPTIONS},
                                   .takes_operands = true};

static const Option FORK_OPTIONS[] = {
    {"--count", "NUMBER", "How many copies (1)"},
    {"--timeout", "TIME", "How long each lives (as long as the original at first)"},
    {"--json", NULL, "Print the API's reply"},
    {0},
};
static const Usage FORK_USAGE = {"fork",
                                 "[OPTIONS] ID",
                                 "Starts live copies of a sandbox, and prints their ids.",
                                 {FORK_OPTIONS},
                                 .takes_operands = true};

static void show_warnings(const json_t *sandbox)
{
    const json_t *warnings = field_get(sandbox, "warnings");

    for (size_t i = 0; i < json_array_size(warnings); i++)
        log_line("warning: %s", json_to_string(json_array_get(warnings, i)) ?: "");
}

json_t *post_to_sandbox(const char *id, const char *suffix, const json_t *body, GError **error)
{
    g_autofree char *target = client_sandbox_target(id, suffix, error);
    json_t *reply = target ? client_call("POST", target, body, error) : NULL;

    show_warnings(reply);
    return reply;
}

void print_reply(const Arguments *arguments, const json_t *reply, const char *field)
{
    if (argument(arguments, "--json")) {
        print_json(reply);
    } else if (field) {
        g_autofree char *text = text_for_terminal(json_to_cursor(field_get(reply, field)));
        puts(text);
    }
}

static json_t *read_body(Arguments *arguments, const Usage *usage, int argc, char **argv,
                         GError **error)
{
    json_auto_t *body = json_object();

    if (!arguments_parse(arguments, usage, argc, argv, error) ||
        !arguments_copy(arguments, (const char *[]){"timeout", NULL}, body, error))
        return NULL;
    if (arguments->operands->len == 0)
        return fail_null(error, ERR_INVALID, "%s needs a sandbox's id; fumehood ps lists them",
                         usage->name);
    if (argument(arguments, "--memory"))
        json_object_set_new(body, "memory", json_true());
    return g_steal_pointer(&body);
}

static int post_to_each(const Usage *usage, const char *suffix, int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;
    json_auto_t *body = read_body(&arguments, usage, argc, argv, &error);
    int status = 0;

    if (!body)
        return exit_refused(error);
    for (guint i = 0; i < arguments.operands->len; i++) {
        json_auto_t *reply = post_to_sandbox(arguments.operands->pdata[i], suffix, body, &error);

        if (reply)
            print_reply(&arguments, reply, NULL);
        else
            status = exit_refused(error);
        g_clear_error(&error);
    }
    return status;
}

int pause_command(int argc, char **argv)
{
    return post_to_each(&PAUSE_USAGE, "/pause", argc, argv);
}

int resume_command(int argc, char **argv)
{
    return post_to_each(&RESUME_USAGE, "/resume", argc, argv);
}

static json_t *ask_for_forks(const Arguments *arguments, json_t *body, GError **error)
{
    int64_t count = 0;

    if (arguments->operands->len > 1)
        return fail_null(error, ERR_INVALID, "fork takes one id; for more copies, give --count");
    if (!units_parse_count(argument(arguments, "--count") ?: "1", &count, error)) {
        g_prefix_error(error, "--count: ");
        return NULL;
    }
    json_object_set_new(body, "count", json_integer(count));
    return post_to_sandbox(arguments->operands->pdata[0], "/fork", body, error);
}

int fork_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;
    json_auto_t *body = read_body(&arguments, &FORK_USAGE, argc, argv, &error);
    json_auto_t *reply = body ? ask_for_forks(&arguments, body, &error) : NULL;
    const json_t *copies = field_get(reply, "sandboxes"), *errors = field_get(reply, "errors");

    if (!reply)
        return exit_refused(error);
    show_warnings(json_array_get(copies, 0));
    if (argument(&arguments, "--json"))
        print_json(reply);
    else
        for (size_t i = 0; i < json_array_size(copies); i++)
            print_reply(&arguments, json_array_get(copies, i), "sandbox_id");
    for (size_t i = 0; i < json_array_size(errors); i++)
        log_line("a copy did not start: %s",
                 field_text(json_array_get(errors, i), "message") ?: "");
    return json_array_size(errors) > 0 ? EXIT_REFUSED : 0;
}
