/* Each shell completes commands, actions and options, and leaves the rest to file names. A command
 * is known by the words that start the line, so a value that spells one is not taken for it. */
#include <string.h>

#include "manual.h"

/* Calls `add` for each word that may come next. */
typedef void AddWord(GString *script, const char *word, const char *help);

static void add_words(GString *script, const Command *command, AddWord *add)
{
    for (guint i = 0; i < command->subcommands->len; i++)
        add(script, COMMAND_AT(command->subcommands, i)->word,
            COMMAND_AT(command->subcommands, i)->summary);
}

static void add_flags(GString *script, const Command *command, AddWord *add)
{
    for (guint i = 0; i < command->flags->len; i++)
        add(script, FLAG_AT(command->flags, i)->name, FLAG_AT(command->flags, i)->help);
    add(script, "--help", "Show the help");
    if (!strchr(command->path, ' '))
        add(script, "--version", "Show the version");
}

/* The arms of a `case` on the words so far, the longest first. bash and zsh write them alike. */
static void add_cases(GString *script, const GPtrArray *commands, AddWord *add)
{
    for (guint i = commands->len; i-- > 0;) {
        const Command *command = COMMAND_AT(commands, i);

        g_string_append_printf(script, "    '%s '*)\n        flags=(", command->path);
        add_flags(script, command, add);
        if (command->subcommands->len > 0) {
            g_string_append_printf(script, " )\n        [[ $line == '%s ' ]] && next=(",
                                   command->path);
            add_words(script, command, add);
        }
        g_string_append(script, " ) ;;\n");
    }
}

static void add_for_bash(GString *script, const char *word, G_GNUC_UNUSED const char *help)
{
    g_string_append_printf(script, " %s", word);
}

GString *bash_completions(const GPtrArray *commands)
{
    GString *script = g_string_new(
        "_fumehood() {\n"
        "    local line=\"fumehood ${COMP_WORDS[*]:1:COMP_CWORD-1}\" flags=() next=()\n"
        "    line=\"${line% } \"\n"
        "    COMPREPLY=()\n"
        "    case $line in\n"
        "    *' -- '*) ;;\n");

    add_cases(script, commands, add_for_bash);
    return g_string_append(script,
                           "    esac\n"
                           "    [[ $2 == -* ]] && next=(\"${flags[@]}\")\n"
                           "    mapfile -t COMPREPLY < <(compgen -W \"${next[*]}\" -- \"$2\")\n"
                           "}\n"
                           "complete -o default -F _fumehood fumehood\n");
}

static void add_for_zsh(GString *script, const char *word, const char *help)
{
    g_autofree char *entry = g_strjoin(":", word, help, NULL), *quoted = g_shell_quote(entry);

    g_string_append_printf(script, "\n            %s", quoted);
}

GString *zsh_completions(const GPtrArray *commands)
{
    GString *script = g_string_new("#compdef fumehood\n"
                                   "local line=\"fumehood ${words[2,CURRENT-1]}\"\n"
                                   "local -a flags next\n"
                                   "line=\"${line% } \"\n"
                                   "case $line in\n"
                                   "    *' -- '*) ;;\n");

    add_cases(script, commands, add_for_zsh);
    return g_string_append(script, "esac\n"
                                   "[[ $PREFIX == -* ]] && next=(\"${flags[@]}\")\n"
                                   "_describe fumehood next || _files\n");
}

static void add_for_fish(GString *script, const char *word, const char *help)
{
    g_autoptr(GString) quoted = g_string_new(help);

    g_string_replace(quoted, "\\", "\\\\", 0);
    g_string_replace(quoted, "'", "\\'", 0);
    if (word[0] == '-')
        g_string_append_printf(script, "complete -c fumehood -n $within -%c %s -d '%s'\n",
                               word[1] == '-' ? 'l' : 's', word + strspn(word, "-"), quoted->str);
    else
        g_string_append_printf(script, "complete -c fumehood -n $after -f -a %s -d '%s'\n", word,
                               quoted->str);
}

GString *fish_completions(const GPtrArray *commands)
{
    GString *script = g_string_new(
        "function __fumehood_line_is\n"
        "    set -l words (commandline -opc)\n"
        "    not contains -- -- $words\n"
        "    and string match -q -- $argv (string join -- ' ' fumehood $words[2..] '')\n"
        "end\n");

    for (guint i = 0; i < commands->len; i++) {
        const Command *command = COMMAND_AT(commands, i);

        g_string_append_printf(script,
                               "set -l after \"__fumehood_line_is '%s '\"\n"
                               "set -l within \"__fumehood_line_is '%s %s'\"\n",
                               command->path, command->path, i > 0 ? "*" : "");
        add_words(script, command, add_for_fish);
        add_flags(script, command, add_for_fish);
    }
    return script;
}
