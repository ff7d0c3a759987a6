#include "cli/volume.h"

#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/actions.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "cli/template.h"

static const Option OPTIONS[] = {
    {"--agent", "NAME", "The agent that owns it"},
    {"--user", "NAME", "The person it acts for"},
    {"--json", NULL, "Print the API's reply"},
    {0},
};
static const Option CREATE_OPTIONS[] = {
    {"--size", "SIZE", "Its quota, which is reserved on the host at once (1G)"},
    {"--inodes", "NUMBER", "How many files and folders it can hold (one for every 8K)"},
    {0},
};
static const Option REMOVE_OPTIONS[] = {
    {"--agent", "NAME", "The agent that owns it"},
    {"--user", "NAME", "The person it acts for"},
    {0},
};

static const Usage CREATE = {"volume create",
                             "[OPTIONS] NAME",
                             "Makes an empty volume, and prints its id.",
                             {CREATE_OPTIONS, OPTIONS},
                             true};
static const Usage LIST = {"volume list", "[OPTIONS]", "Lists volumes.", {OPTIONS}};
static const Usage SHOW = {"volume show",
                           "[OPTIONS] NAME|ID",
                           "Shows a volume, with the room left in it.",
                           {OPTIONS},
                           true};
static const Usage REMOVE = {"volume remove",
                             "[OPTIONS] NAME|ID",
                             "Removes a volume and all its files.",
                             {REMOVE_OPTIONS},
                             true};

static bool add_volume(json_t *volumes, const char *text, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", -1);
    guint count = g_strv_length(parts);
    const char *access = count == 3 ? parts[2] : "rw";

    if (*text == '/' || *text == '.' || *text == '~')
        return fail(
            error, ERR_INVALID,
            "--volume takes a volume's name, not a folder of the host; copy that with --in");
    if (count < 2 || count > 3 || (!g_str_equal(access, "ro") && !g_str_equal(access, "rw")))
        return fail(error, ERR_INVALID,
                    "--volume %s: give NAME:PATH or NAME:PATH:ro, as in data:/data", text);
    return json_array_append_new(volumes,
                                 json_pack("{ss ss sb}", "name", parts[0], "path", parts[1],
                                           "read_only", g_str_equal(access, "ro"))) == 0 ||
           fail(error, ERR_INVALID, "--volume must be UTF-8 text");
}

bool request_add_volumes(json_t *request, const Arguments *arguments, GError **error)
{
    const char *const *texts = argument_list(arguments, "--volume");

    if (*texts)
        json_object_set_new(request, "volumes", json_array());
    for (; *texts; texts++)
        if (!add_volume(json_object_get(request, "volumes"), *texts, error))
            return false;
    return true;
}

static const char *only_operand(const Arguments *arguments, GError **error)
{
    return arguments->operands->len == 1
               ? arguments->operands->pdata[0]
               : fail_null(error, ERR_INVALID, "give one NAME; fumehood volume list shows them");
}

static json_t *row_of(const json_t *volume)
{
    static const char *const COUNTS[] = {"inodes", "free_inodes"};
    json_t *row = json_deep_copy(volume);
    g_autofree char *size = units_format_size(field_number(volume, "size"));
    double free_bytes = (double)field_number(volume, "free_bytes");

    for (size_t i = 0; i < G_N_ELEMENTS(COUNTS); i++)
        json_object_set_new(row, COUNTS[i], json_sprintf("%lld", field_number(volume, COUNTS[i])));
    json_object_update_new(
        row,
        json_pack("{ss so so}", "size", size, "free", json_sprintf("%.1fM", free_bytes / MIB),
                  "mounts", json_sprintf("%zu", json_array_size(field_get(volume, "sandboxes")))));
    return row;
}

#define COMMON_COLUMNS                                                                             \
    {"NAME", "name"}, {"ID", "volume_id"}, {"AGENT", "agent"}, {"USER", "user"}, {"SIZE", "size"}, \
        {"INODES", "inodes"},                                                                      \
    {                                                                                              \
        "SANDBOXES", "mounts"                                                                      \
    }

static int create(const Arguments *arguments, GError **error)
{
    const char *name = only_operand(arguments, error);
    json_auto_t *request = json_object(), *volume = NULL;

    if (!name || json_object_set_new(request, "name", argument_to_json(name, "NAME", error)) < 0 ||
        !arguments_copy(arguments, (const char *[]){"size", "inodes", "agent", "user", NULL},
                        request, error) ||
        !(volume = client_call("POST", "/v1/volumes", request, error)))
        return -1;

    g_autofree char *id = text_for_terminal(json_to_cursor(field_get(volume, "volume_id")));
    if (argument(arguments, "--json"))
        print_json(volume);
    else
        puts(id);
    return 0;
}

static int list(const Arguments *arguments, GError **error)
{
    static const Column COLUMNS[] = {COMMON_COLUMNS, {"CREATED", "created_at"}, {0}};
    g_autofree char *target = template_target(arguments, "/v1/volumes", NULL);
    json_auto_t *reply = client_call("GET", target, NULL, error), *rows = json_array();
    const json_t *volumes = field_get(reply, "volumes");

    if (!reply)
        return -1;
    for (size_t i = 0; i < json_array_size(volumes); i++)
        json_array_append_new(rows, row_of(json_array_get(volumes, i)));
    if (argument(arguments, "--json"))
        print_json(reply);
    else
        print_table(COLUMNS, rows);
    return 0;
}

static json_t *call_about(const char *method, const Arguments *arguments, GError **error)
{
    const char *name = only_operand(arguments, error);
    g_autofree char *target = name ? template_target(arguments, "/v1/volumes", name) : NULL;

    return target ? client_call(method, target, NULL, error) : NULL;
}

static int show(const Arguments *arguments, GError **error)
{
    static const Column COLUMNS[] = {
        COMMON_COLUMNS, {"FREE", "free"}, {"FREE INODES", "free_inodes"}, {0}};
    json_auto_t *volume = call_about("GET", arguments, error);
    json_auto_t *rows = volume ? json_pack("[o]", row_of(volume)) : NULL;

    if (volume && argument(arguments, "--json"))
        print_json(volume);
    else if (volume)
        print_table(COLUMNS, rows);
    return volume ? 0 : -1;
}

static int remove_one(const Arguments *arguments, GError **error)
{
    json_auto_t *reply = call_about("DELETE", arguments, error);
    return reply ? 0 : -1;
}

int volume_command(int argc, char **argv)
{
    static const CliAction ACTIONS[] = {
        {&CREATE, create}, {&LIST, list}, {&SHOW, show}, {&REMOVE, remove_one}, {0}};

    return run_action_with_help(
        ACTIONS,
        "Usage: fumehood volume create|list|show|remove [OPTIONS]\n\n"
        "Volumes keep files beyond a sandbox's end. Each action has its own --help.",
        argc, argv);
}
