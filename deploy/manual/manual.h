/* Part of the build. Man pages and completions are made from what `fumehood ... --help` prints,
 * which comes from the tables that parse the command line, so they cannot drift from it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *name, *value, *help; /* `value` is empty for a flag */
} Flag;

typedef struct {
    char *path;             /* "fumehood key create" */
    const char *word;       /* "create" */
    char *summary;          /* one line */
    GPtrArray *forms;       /* of char *, each a way to call it */
    GString *description;   /* lines */
    GPtrArray *flags;       /* of Flag * */
    GPtrArray *subcommands; /* of Command * */
} Command;

#define COMMAND_AT(array, index) ((const Command *)g_ptr_array_index(array, index))
#define FLAG_AT(array, index) ((const Flag *)g_ptr_array_index(array, index))

/* Every command, each before its subcommands. They last until the program ends. */
GPtrArray *read_commands(const char *program);

GString *manual_page(const Command *command);
GString *bash_completions(const GPtrArray *commands);
GString *zsh_completions(const GPtrArray *commands);
GString *fish_completions(const GPtrArray *commands);
