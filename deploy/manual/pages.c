/* A page for fumehood, and one for each command with its actions. */
#include <string.h>

#include "manual.h"

static const char ABOUT_THE_WHOLE[] =
    ".SH FILES\n"
    ".TP\n/etc/fumehood/config.yaml\nThe configuration, unless FUMEHOOD_CONFIG names another\n"
    ".TP\n/var/lib/fumehood\nThe socket, database and record, unless FUMEHOOD_STATE_DIR is set\n"
    ".TP\n/var/cache/fumehood\nTemplates and engines, unless FUMEHOOD_CACHE_DIR is set\n"
    ".SH SEE ALSO\n"
    "The manual, in share/doc/fumehood under the prefix that fumehood was installed to.\n";

/* Lines that roff takes for text, whatever they start with. */
static void add_text(GString *page, const char *before, const char *text)
{
    g_autoptr(GString) plain = g_string_new(text);

    if (g_str_has_suffix(text, "\n"))
        g_string_truncate(plain, plain->len - 1);
    g_string_replace(plain, "\\", "\\e", 0);
    g_string_replace(plain, "-", "\\-", 0);
    g_string_replace(plain, "'", "\\(aq", 0);
    g_string_replace(plain, "\n", "\n\\&", 0);
    g_string_replace(plain, "\\&See also", ".br\nSee also", 0);
    g_string_replace(plain, ".\n\\&", ".\n.br\n\\&", 0);
    g_string_append_printf(page, "%s\\&%s\n", before, plain->str);
}

static void add_forms(GString *page, const Command *command)
{
    for (guint i = 0; i < command->forms->len; i++)
        add_text(page, i ? ".br\n.B " : ".B ", g_ptr_array_index(command->forms, i));
}

static void add_flags(GString *page, const Command *command)
{
    for (guint i = 0; i < command->flags->len; i++) {
        const Flag *flag = FLAG_AT(command->flags, i);
        g_autofree char *form = g_strchomp(g_strjoin(" ", flag->name, flag->value, NULL));

        add_text(page, ".TP\n.B ", form);
        add_text(page, "", flag->help);
    }
}

static void add_subcommand(GString *page, const Command *command, bool has_own_page)
{
    if (has_own_page) {
        g_string_append_printf(page, ".TP\n.BR fumehood\\-%s (1)\n", command->word);
        add_text(page, "", command->summary);
        return;
    }
    add_text(page, ".SS ", command->word);
    add_forms(page, command);
    add_text(page, ".PP\n", command->description->str);
    add_flags(page, command);
}

GString *manual_page(const Command *command)
{
    g_autofree char *name = g_strdelimit(g_strdup(command->path), " ", '-');
    g_autofree char *title = g_ascii_strup(name, -1);
    bool is_top = !strchr(command->path, ' ');
    GString *page = g_string_new(NULL);

    g_string_append_printf(page, ".TH %s 1 \"\" \"fumehood " FUMEHOOD_VERSION "\"\n.nh\n.ad l\n",
                           title);
    g_string_append_printf(page, ".SH NAME\n%s \\- ", name);
    add_text(page, "", command->summary);
    g_string_append(page, ".SH SYNOPSIS\n");
    add_forms(page, command);
    add_text(page, ".SH DESCRIPTION\n", command->description->str);
    if (command->flags->len > 0)
        g_string_append(page, ".SH OPTIONS\n");
    add_flags(page, command);
    if (command->subcommands->len > 0)
        g_string_append(page, is_top ? ".SH COMMANDS\n" : ".SH ACTIONS\n");
    for (guint i = 0; i < command->subcommands->len; i++)
        add_subcommand(page, COMMAND_AT(command->subcommands, i), is_top);
    return g_string_append(page, is_top ? ABOUT_THE_WHOLE : ".SH SEE ALSO\n.BR fumehood (1)\n");
}
