/* Reads help texts: the forms, an empty line, then prose and indented lists of options or commands.
 */
#include <string.h>

#include "manual.h"

#define PROGRAM "fumehood"

/* Returns the groups of the first match, or NULL. */
static char **match(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, 0, 0, NULL);
    g_autoptr(GMatchInfo) found = NULL;

    return g_regex_match(regex, text, 0, &found) ? g_match_info_fetch_all(found) : NULL;
}

static char **ask_for_help(const char *program, const char *path)
{
    g_autofree char *line = g_strconcat(path, " --help", NULL), *output = NULL;
    g_auto(GStrv) argv = g_strsplit(line, " ", -1);
    int status = 0;

    g_free(argv[0]);
    argv[0] = g_canonicalize_filename(program, NULL);
    if (!g_spawn_sync(NULL, argv, NULL, 0, NULL, NULL, &output, NULL, &status, NULL) || status != 0)
        g_error("%s failed", line);
    return g_strsplit(g_strchomp(output), "\n", -1);
}

static void add_subcommand(Command *parent, const char *word, const char *summary)
{
    for (guint i = 0; i < parent->subcommands->len; i++)
        if (g_str_equal(COMMAND_AT(parent->subcommands, i)->word, word))
            return;

    Command *command = g_new0(Command, 1);
    command->path = g_strjoin(" ", parent->path, word, NULL);
    command->word = strrchr(command->path, ' ') + 1;
    command->summary = g_strdup(summary);
    g_ptr_array_add(parent->subcommands, command);
}

/* A form may name actions, as in "fumehood volume create|list". */
static void read_form(Command *command, const char *line)
{
    const char *form = strstr(line, command->path);
    if (!form)
        g_error("the help of %s is about something else: %s", command->path, line);

    g_auto(GStrv) actions = match("^ ([a-z][a-z|-]*)( |$)", form + strlen(command->path));
    g_auto(GStrv) words = g_strsplit(actions ? actions[1] : "", "|", -1);

    g_ptr_array_add(command->forms, g_strdup(form));
    for (char **word = words; *word; word++)
        add_subcommand(command, *word, NULL);
}

static void read_line(Command *command, const char *line)
{
    g_autofree char *listing =
        g_strdup_printf("^  (?:%s )?([a-z][a-z-]*) +([A-Z].*)", command->word);
    g_auto(GStrv) flag = match("^  (-\\S+)(?: (\\S+))? +(.*)", line), entry = match(listing, line);

    if (flag) {
        Flag copy = {g_strdup(flag[1]), g_strdup(flag[2]), g_strdup(flag[3])};
        g_ptr_array_add(command->flags, g_memdup2(&copy, sizeof copy));
    } else if (entry && command->flags->len == 0) {
        add_subcommand(command, entry[1], entry[2]);
    } else if (*line) {
        g_string_append_printf(command->description, "%s\n", line);
    }
}

static char *first_sentence(const char *text)
{
    g_autofree char *line = g_strdelimit(g_strdup(text), "\n", ' ');
    g_auto(GStrv) sentence = match("^(.*?)(\\. |\\.?$)", line);

    return g_strdup(sentence[1]);
}

static void read_command(const char *program, Command *command, GPtrArray *all)
{
    g_auto(GStrv) lines = ask_for_help(program, command->path);
    g_autofree char *listed = command->summary;
    char **line = lines;

    command->forms = g_ptr_array_new();
    command->description = g_string_new(NULL);
    command->flags = g_ptr_array_new();
    command->subcommands = g_ptr_array_new();
    for (; *line && **line; line++)
        read_form(command, *line);
    for (; *line; line++)
        read_line(command, *line);
    command->summary = first_sentence(listed ?: command->description->str);

    g_ptr_array_add(all, command);
    for (guint i = 0; i < command->subcommands->len; i++)
        read_command(program, g_ptr_array_index(command->subcommands, i), all);
}

GPtrArray *read_commands(const char *program)
{
    static Command top = {PROGRAM, PROGRAM};
    GPtrArray *all = g_ptr_array_new();

    read_command(program, &top, all);
    return all;
}
