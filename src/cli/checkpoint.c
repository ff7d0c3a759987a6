#include <stdio.h>

#include "base/units.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/table.h"
#include "http/target.h"

static const Option JSON_OPTIONS[] = {{"--json", NULL, "Print the API's reply"}, {0}};
static const Option CREATE_OPTIONS[] = {
    {"--memory", NULL, "Refuse if memory cannot be kept, as in a container"}, {0}};

static const Column COLUMNS[] = {
    {"ID", "checkpoint_id"}, {"NAME", "name"},        {"SANDBOX", "sandbox_id"}, {"AGENT", "agent"},
    {"SIZE", "size"},        {"TAKEN", "created_at"}, {"EXPIRES", "expires_at"}, {0},
};

static const char *operand(const Arguments *arguments, guint index)
{
    return index < arguments->operands->len ? arguments->operands->pdata[index] : NULL;
}

/* The second operand, if there is one, goes in `field`. */
static json_t *post(const Arguments *arguments, const char *suffix, const char *field,
                    GError **error)
{
    json_auto_t *body =
        argument(arguments, "--memory") ? json_pack("{sb}", "memory", true) : json_object();
    const char *name = operand(arguments, 1);

    if (name && json_object_set_new(body, field, argument_to_json(name, "a name", error)) < 0)
        return NULL;
    return post_to_sandbox(operand(arguments, 0), suffix, body, error);
}

static bool create(const Arguments *arguments, GError **error)
{
    json_auto_t *reply = post(arguments, "/checkpoints", "name", error);

    if (json_is_false(field_get(reply, "memory")))
        log_line("warning: the container tier keeps files only, not memory or processes");
    if (reply)
        print_reply(arguments, reply, "checkpoint_id");
    return reply != NULL;
}

static bool roll_back(const Arguments *arguments, GError **error)
{
    json_auto_t *reply = post(arguments, "/rollback", "checkpoint", error);

    if (reply)
        print_reply(arguments, reply, NULL);
    return reply != NULL;
}

static bool list(const Arguments *arguments, GError **error)
{
    g_autoptr(GString) target = g_string_new("/v1/checkpoints");
    json_t *row = NULL;
    size_t index = 0;

    http_query_append(target, "sandbox", operand(arguments, 0));
    json_auto_t *reply = client_call("GET", target->str, NULL, error);
    if (!reply)
        return false;
    if (argument(arguments, "--json")) {
        print_json(reply);
        return true;
    }
    json_array_foreach(field_get(reply, "checkpoints"), index, row) {
        json_int_t size = field_number(row, "size");

        json_object_set_new(row, "size", json_sprintf("%lluM", (size + MIB - 1) / MIB));
    }
    print_table(COLUMNS, field_get(reply, "checkpoints"));
    return true;
}

static bool remove_each(const Arguments *arguments, GError **error)
{
    for (guint i = 0; i < arguments->operands->len; i++) {
        g_autofree char *encoded = http_percent_encode(operand(arguments, i));
        g_autofree char *target = g_strconcat("/v1/checkpoints/", encoded, NULL);
        json_auto_t *reply = client_call("DELETE", target, NULL, error);

        if (!reply)
            return false;
    }
    return true;
}

typedef struct {
    const char *name;
    bool (*run)(const Arguments *arguments, GError **error);
    guint operands_min, operands_max;
    Usage usage;
} Subcommand;

static const Subcommand ACTIONS[] = {
    {"create",
     create,
     1,
     2,
     {"checkpoint create",
      "[OPTIONS] ID [NAME]",
      "Saves a sandbox's state while it goes on, and prints the checkpoint's id.",
      {CREATE_OPTIONS, JSON_OPTIONS},
      .takes_operands = true}},
    {"list",
     list,
     0,
     1,
     {"checkpoint list",
      "[--json] [ID]",
      "Lists the checkpoints, or those of one sandbox.",
      {JSON_OPTIONS},
      .takes_operands = true}},
    {"rollback",
     roll_back,
     2,
     2,
     {"checkpoint rollback",
      "[--json] ID CHECKPOINT",
      "Puts a sandbox back to a checkpoint. What it did since then is lost.",
      {JSON_OPTIONS},
      .takes_operands = true}},
    {"remove",
     remove_each,
     1,
     G_MAXUINT,
     {"checkpoint remove", "CHECKPOINT...", "Removes checkpoints, by id or by name.",
      .takes_operands = true}},
};

static bool perform(const Subcommand *action, int argc, char **argv, GError **error)
{
    g_auto(Arguments) arguments = {0};

    if (!arguments_parse_action(&arguments, &action->usage, argc, argv, error))
        return false;
    if (arguments.operands->len < action->operands_min ||
        arguments.operands->len > action->operands_max)
        return fail(error, ERR_INVALID, "the form is: fumehood %s %s", action->usage.name,
                    action->usage.synopsis);
    return action->run(&arguments, error);
}

int checkpoint_command(int argc, char **argv)
{
    const char *given = argc > 1 ? argv[1] : "";
    g_autoptr(GError) error = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(ACTIONS); i++)
        if (g_str_equal(given, ACTIONS[i].name))
            return perform(&ACTIONS[i], argc, argv, &error) ? 0 : exit_refused(error);
    if (!g_str_equal(given, "--help") && !g_str_equal(given, "-h")) {
        log_line("checkpoint needs an action (create, list, rollback or remove), as in: fumehood "
                 "checkpoint create ID NAME");
        return EXIT_REFUSED;
    }
    puts("Usage: fumehood checkpoint create|list|rollback|remove [OPTIONS]\n\n"
         "Saves a sandbox's state, and goes back to it. Each action has its own --help.\n"
         "To start a new sandbox from one: fumehood create --from CHECKPOINT");
    return 0;
}
