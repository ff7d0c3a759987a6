#include "cli/actions.h"

#include <stdio.h>

#include "base/random.h"
#include "base/text.h"
#include "cli/commands.h"

static const char *name_of(const CliAction *action)
{
    return strchr(action->usage->name, ' ') + 1;
}

static void print_help(const CliAction *actions, const char *command)
{
    printf("Usage: fumehood %s ACTION [OPTIONS]\n\n", command);
    for (const CliAction *action = actions; action->usage; action++)
        printf("  %-8s %.*s\n", name_of(action), (int)strcspn(action->usage->summary, "\n"),
               action->usage->summary);
    puts("\nEach action has its own --help.");
}

int run_action(const CliAction *actions, int argc, char **argv)
{
    return run_action_with_help(actions, NULL, argc, argv);
}

int run_action_with_help(const CliAction *actions, const char *help, int argc, char **argv)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const char *given = argc > 1 ? argv[1] : "";
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    for (const CliAction *action = actions; action->usage; action++) {
        g_ptr_array_add(names, (char *)name_of(action));
        if (!g_str_equal(given, name_of(action)))
            continue;

        int status = arguments_parse_action(&arguments, action->usage, argc, argv, &error)
                         ? action->run(&arguments, &error)
                         : -1;
        return status < 0 ? exit_refused(error) : status;
    }
    if (g_str_equal(given, "--help") || g_str_equal(given, "-h")) {
        if (help)
            puts(help);
        else
            print_help(actions, argv[0]);
        return 0;
    }
    g_ptr_array_add(names, NULL);

    g_autofree char *suggestion = text_suggest(given, (const char *const *)names->pdata);
    log_line("%s needs an action%s", argv[0], suggestion);
    return EXIT_REFUSED;
}

char *target_from_operand(const Arguments *arguments, const char *prefix, const char *suffix,
                          const char *lister, GError **error)
{
    /* The operand is not repeated: it may be a key, given in place of its id. */
    if (arguments->operands->len != 1 || arguments->rest ||
        !id_is_valid(arguments->operands->pdata[0]))
        return fail_null(error, ERR_INVALID, "give one id; to see them: fumehood %s", lister);
    return g_strconcat(prefix, arguments->operands->pdata[0], suffix, NULL);
}

bool print_field(const json_t *reply, const char *name, GError **error)
{
    if (!json_is_string(field_get(reply, name)))
        return fail(error, ERR_PROTOCOL, "the server's reply has no %s", name);

    g_autofree char *text = text_for_terminal(json_to_cursor(field_get(reply, name)));
    puts(text);
    return true;
}

json_t *join_strings(const json_t *strings, const char *none)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(strings); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "",
                               json_to_string(json_array_get(strings, i)) ?: "?");
    return json_string(text->len ? text->str : none);
}
