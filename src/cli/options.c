#include "cli/options.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

void arguments_clear(Arguments *arguments)
{
    g_clear_pointer(&arguments->values, g_hash_table_unref);
    g_clear_pointer(&arguments->operands, g_ptr_array_unref);
}

static bool is_help(const char *word)
{
    return g_str_equal(word, "--help") || g_str_equal(word, "-h");
}

static void print_help(const Usage *usage)
{
    g_auto(GStrv) forms = g_strsplit(usage->synopsis, "\n", -1);

    if (!*forms)
        printf("Usage: fumehood %s\n", usage->name);
    for (char **form = forms; *form; form++)
        printf("%-6s fumehood %s %s\n", form == forms ? "Usage:" : "", usage->name, *form);
    printf("\n%s\n", usage->summary);
    for (size_t i = 0; i < OPTION_GROUPS_MAX && usage->groups[i]; i++) {
        putchar('\n');
        for (const Option *option = usage->groups[i]; option->name; option++) {
            g_autofree char *form = g_strjoin(" ", option->name, option->value, NULL);
            printf("  %-24s %s\n", form, option->help);
        }
    }
}

G_GNUC_NORETURN static void exit_with_help(const Usage *usage)
{
    print_help(usage);
    exit(0);
}

static const Option *find_option(const Usage *usage, const char *name, bool after_operand,
                                 GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    for (size_t i = 0; i < OPTION_GROUPS_MAX && usage->groups[i]; i++)
        for (const Option *option = usage->groups[i]; option->name; option++) {
            if (g_str_equal(option->name, name))
                return option;
            g_ptr_array_add(names, (char *)option->name);
        }
    g_ptr_array_add(names, "--help");
    g_ptr_array_add(names, NULL);

    if (after_operand && strstr(usage->synopsis, " -- "))
        return fail_null(error, ERR_INVALID,
                         "unknown option %s; if it is the command's own, put -- before the command "
                         "(the nearest of ours is %s)",
                         name, text_nearest(name, (const char **)names->pdata));
    g_autofree char *suggestion = text_suggest(name, (const char **)names->pdata);
    return fail_null(error, ERR_INVALID, "unknown option %s%s", name, suggestion);
}

static void add_value(Arguments *arguments, const Option *option, const char *value)
{
    GPtrArray *values = g_hash_table_lookup(arguments->values, option->name);

    if (!values) {
        values = g_ptr_array_new();
        g_ptr_array_add(values, NULL);
        g_hash_table_insert(arguments->values, (char *)option->name, values);
    }
    g_ptr_array_insert(values, (int)values->len - 1, (char *)value);
    arguments->interleaved = arguments->operands->len;
}

/* Takes the option at argv[*index], with its value. */
static bool take_option(Arguments *arguments, const Usage *usage, char **argv, int *index,
                        GError **error)
{
    const char *word = argv[*index], *equals = strchr(word, '=');
    g_autofree char *name = g_strndup(word, strcspn(word, "="));
    const Option *option = find_option(usage, name, arguments->operands->len > 0, error);

    if (!option)
        return false;
    if (!option->value && equals)
        return fail(error, ERR_INVALID, "%s takes no value", name);

    const char *value = !option->value ? "" : equals ? equals + 1 : argv[++*index];
    if (!value || (!equals && g_str_has_prefix(value, "--")))
        return fail(error, ERR_INVALID, "%s needs a value: %s %s", name, name, option->value);
    add_value(arguments, option, value);
    return true;
}

bool arguments_parse(Arguments *arguments, const Usage *usage, int argc, char **argv,
                     GError **error)
{
    arguments->values =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    arguments->operands = g_ptr_array_new();

    for (int i = 1; i < argc && !arguments->rest; i++) {
        if (is_help(argv[i]))
            exit_with_help(usage);
        if (g_str_equal(argv[i], "--") && strstr(usage->synopsis, " -- "))
            arguments->rest = argv + i + 1;
        else if (argv[i][0] != '-' || argv[i][1] == '\0')
            g_ptr_array_add(arguments->operands, argv[i]);
        else if (!take_option(arguments, usage, argv, &i, error))
            return false;
    }
    if (arguments->operands->len > 0 && !usage->takes_operands)
        return fail(error, ERR_INVALID, "unexpected argument \"%s\"; see fumehood %s --help",
                    (char *)arguments->operands->pdata[0], usage->name);
    return true;
}

bool arguments_parse_action(Arguments *arguments, const Usage *usage, int argc, char **argv,
                            GError **error)
{
    const char *action = strchr(usage->name, ' ') + 1;

    if (argc > 1 && is_help(argv[1]))
        exit_with_help(usage);
    if (argc < 2 || argv[1][0] == '-')
        return fail(error, ERR_INVALID, "%s needs an action, as in: fumehood %s", argv[0],
                    usage->name);
    if (!g_str_equal(argv[1], action))
        return fail(error, ERR_INVALID, "unknown command \"%s %s\"; did you mean \"%s\"?", argv[0],
                    argv[1], usage->name);
    return arguments_parse(arguments, usage, argc - 1, argv + 1, error);
}

const char *argument(const Arguments *arguments, const char *name)
{
    GPtrArray *values = g_hash_table_lookup(arguments->values, name);

    return values ? values->pdata[values->len - 2] : NULL;
}

const char *const *argument_list(const Arguments *arguments, const char *name)
{
    static const char *const none[] = {NULL};
    GPtrArray *values = g_hash_table_lookup(arguments->values, name);

    return values ? (const char *const *)values->pdata : none;
}

json_t *argument_to_json(const char *text, const char *what, GError **error)
{
    return json_string(text) ?: fail_null(error, ERR_INVALID, "%s must be UTF-8 text", what);
}

bool arguments_copy(const Arguments *arguments, const char *const *fields, json_t *object,
                    GError **error)
{
    for (; *fields; fields++) {
        g_autofree char *name = g_strconcat("--", *fields, NULL);
        const char *text = argument(arguments, name);

        if (text && json_object_set_new(object, *fields, argument_to_json(text, name, error)) < 0)
            return false;
    }
    return true;
}
