/* A command with several actions, as in "fumehood key list". */
#pragma once

#include "cli/options.h"

typedef struct {
    const Usage *usage; /* whose name is the command and the action */
    /* The exit status, or -1 with `error` set. */
    int (*run)(const Arguments *arguments, GError **error);
} CliAction;

/* `actions` ends with an empty one. Returns the exit status. */
int run_action(const CliAction *actions, int argc, char **argv);
/* The same, where --help prints `help` in place of the list of actions. */
int run_action_with_help(const CliAction *actions, const char *help, int argc, char **argv);

/* The one operand, which is an id, between `prefix` and `suffix`. `lister` is the command that
 * shows such ids. */
MUST_CHECK char *target_from_operand(const Arguments *arguments, const char *prefix,
                                     const char *suffix, const char *lister, GError **error);
/* A string from the server, on a line of its own. */
MUST_CHECK bool print_field(const json_t *reply, const char *name, GError **error);
/* An array of strings, with commas between them; `none` if it is empty. */
json_t *join_strings(const json_t *strings, const char *none);
