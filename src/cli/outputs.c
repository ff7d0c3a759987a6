#include "cli/outputs.h"

#include <string.h>
#include <sys/stat.h>

#include "cli/destination.h"
#include "cli/files.h"
#include "cli/interrupt.h"
#include "cli/patch.h"

#define WITHHELD_COUNT_MAX 1000

/* Entries go: Outputs.sink -> guard -> Output.sink -> writer, and are renamed at each sink. */
typedef struct {
    TreeSink sink;
    char *name;
    Destination *destination;
    Patch *patch;           /* NULL for --out */
    const char *guard_root; /* what the guard knows it as */
    TreeSink *guard, *writer;
    json_t *withheld;
    mode_t umask;
    bool is_current, arrived;
} Output;

struct Outputs {
    TreeSink sink;
    GPtrArray *list;
    bool is_staging, is_whole;
};

static void output_free(Output *output)
{
    g_clear_pointer(&output->guard, tree_sink_free);
    g_clear_pointer(&output->writer, tree_sink_free);
    g_clear_pointer(&output->patch, patch_free);
    g_clear_pointer(&output->destination, destination_free);
    json_decref(output->withheld);
    g_free(output->name);
    g_free(output);
}

void outputs_free(Outputs *outputs)
{
    g_ptr_array_unref(outputs->list);
    g_free(outputs);
}

/* "file:directory/" goes into the directory; "one/:other/" is a directory under another name. */
static char *host_path_for(const char *typed_name, const char *name, const char *given)
{
    g_autoptr(GString) path = g_string_new(given);
    g_autofree char *last = g_path_get_basename(name);

    while (path->len > 1 && g_str_has_suffix(path->str, "/") && g_str_has_suffix(typed_name, "/"))
        g_string_truncate(path, path->len - 1);
    return path_names_directory(path->str) ? g_build_filename(path->str, last, NULL)
                                           : g_strdup(path->str);
}

typedef struct {
    const GPtrArray *inputs;
    GitWatch *git;
    bool overwrite;
} Setting;

/* `parts` are the name and, unless NULL, the host's path. */
static bool parse_output(Output *output, const char *const *parts, bool is_patch,
                         const Setting *setting, GError **error)
{
    if (!parts[0] || (parts[1] ? !*parts[1] : is_patch))
        return fail(error, ERR_INVALID, "give %s",
                    is_patch ? "NAME:FILE" : "NAME or NAME:HOST_PATH");
    if (is_patch && path_names_directory(parts[1]))
        return fail(error, ERR_INVALID, "%s is a directory; name the file for the diff", parts[1]);
    if (g_strcmp0(parts[1], "-") == 0)
        return fail(error, ERR_INVALID, "standard output is the command's; name a file");
    if (!(output->name = name_parse(parts[0], error)))
        return false;
    if (!*output->name)
        return fail(error, ERR_INVALID,
                    "the working directory itself cannot come back; work in one "
                    "under it, as with --in .:work");
    if (!g_utf8_validate(output->name, -1, NULL))
        return fail(error, ERR_INVALID,
                    "the name must be UTF-8 text; ask for the directory that holds it");

    g_autofree char *path = host_path_for(parts[0], output->name, parts[1] ?: output->name);
    if (is_patch && g_file_test(path, G_FILE_TEST_IS_DIR))
        return fail(error, ERR_INVALID, "%s is a directory; name the file for the diff", path);
    output->destination = destination_new(path, !parts[1], setting->overwrite, setting->git, error);
    if (!output->destination ||
        (is_patch && !(output->patch = patch_new(output->name, setting->inputs, error))))
        return false;
    output->guard_root = is_patch ? PATCH_ROOT : output->destination->path + 1;
    return true;
}

static bool check_apart(const GPtrArray *earlier, const Destination *new, GError **error)
{
    for (guint i = 0; i + 1 < earlier->len; i++) {
        const Destination *old = ((Output *)earlier->pdata[i])->destination;

        if (tree_path_is_within(old->path, new->path) || tree_path_is_within(new->path, old->path))
            return fail(error, ERR_INVALID, "it overlaps another output, at %s", old->shown);
    }
    return true;
}

Outputs *outputs_parse(const Arguments *arguments, const GPtrArray *inputs, GError **error)
{
    g_autoptr(Outputs) outputs = g_new0(Outputs, 1);
    g_autoptr(GitWatch) git = git_watch_new();
    Setting setting = {inputs, git, argument(arguments, "--overwrite") != NULL};

    outputs->list = g_ptr_array_new_with_free_func((GDestroyNotify)output_free);
    for (int is_patch = 0; is_patch <= 1; is_patch++) {
        const char *option = is_patch ? "--out-patch" : "--out";

        for (const char *const *spec = argument_list(arguments, option); *spec; spec++) {
            g_auto(GStrv) parts = g_strsplit(*spec, ":", 2);
            Output *output = g_new0(Output, 1);

            g_ptr_array_add(outputs->list, output);
            if (!parse_output(output, (const char **)parts, is_patch, &setting, error) ||
                !check_apart(outputs->list, output->destination, error)) {
                g_prefix_error(error, "%s %s: ", option, *spec);
                return NULL;
            }
        }
    }
    return g_steal_pointer(&outputs);
}

Outputs *outputs_from_path(const char *name, const char *path, bool overwrite, GError **error)
{
    g_autoptr(Outputs) outputs = g_new0(Outputs, 1);
    g_autoptr(GitWatch) git = git_watch_new();
    Output *output = g_new0(Output, 1);

    outputs->list = g_ptr_array_new_with_free_func((GDestroyNotify)output_free);
    g_ptr_array_add(outputs->list, output);
    return parse_output(output, (const char *[]){name, path}, false,
                        &(Setting){NULL, git, overwrite}, error)
               ? g_steal_pointer(&outputs)
               : NULL;
}

void outputs_add_to_request(const Outputs *outputs, json_t *request)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    json_auto_t *names = json_array();

    for (guint i = 0; i < outputs->list->len; i++) {
        const Output *output = outputs->list->pdata[i];
        if (g_hash_table_add(seen, output->name))
            json_array_append_new(names, json_string(output->name));
    }
    if (outputs->list->len > 0)
        json_object_set(request, "outputs", names);
}

static char *rebase(const char *path, const char *old_root, const char *new_root)
{
    return g_strconcat(new_root, path + strlen(old_root), NULL);
}

static bool stage_entry(TreeSink *sink, const TreeEntry *entry, GError **error)
{
    Output *output = (Output *)sink;
    g_autofree char *path =
        rebase(entry->path, output->guard_root, output->patch ? PATCH_ROOT : STAGED_NAME);
    TreeEntry staged = *entry;

    staged.path = path;
    staged.mode &= ~output->umask;
    /* Only a writable directory can be renamed. */
    if (entry->kind == ENTRY_DIRECTORY && !strchr(path, '/'))
        staged.mode |= S_IRWXU;
    output->arrived = true;
    return output->writer->entry(output->writer, &staged, error);
}

static bool stage_data(TreeSink *sink, Cursor bytes, GError **error)
{
    return ((Output *)sink)->writer->data(((Output *)sink)->writer, bytes, error);
}

static bool stage_finish(TreeSink *sink, GError **error)
{
    return ((Output *)sink)->writer->finish(((Output *)sink)->writer, error);
}

static void note_withheld(void *context, const char *path, const char *reason)
{
    Output *output = context;
    g_autofree char *name = rebase(path, output->guard_root, output->name);

    if (json_array_size(output->withheld) < WITHHELD_COUNT_MAX)
        json_array_append_new(output->withheld,
                              json_pack("{soss}", "path", json_from_text(name), "reason", reason));
}

static bool start_staging(Output *output, GError **error)
{
    if (!destination_stage(output->destination, error))
        return false;

    int fd = output->destination->staging_fd;
    output->umask = umask(0);
    umask(output->umask);
    output->withheld = json_array();
    output->sink = (TreeSink){stage_entry, stage_data, stage_finish};
    output->guard = tree_sink_guard(&output->sink, (const char *[]){output->guard_root, NULL},
                                    note_withheld, output);
    output->writer =
        output->patch ? patch_sink(output->patch, fd, error) : tree_sink_to_directory(fd);
    return output->writer != NULL;
}

static bool route_entry(TreeSink *sink, const TreeEntry *entry, GError **error)
{
    const GPtrArray *list = ((Outputs *)sink)->list;
    bool is_declared = false;

    for (guint i = 0; i < list->len; i++) {
        Output *output = list->pdata[i];

        output->is_current = tree_path_is_within(entry->path, output->name);
        if (!output->is_current)
            continue;

        g_autofree char *path = rebase(entry->path, output->name, output->guard_root);
        TreeEntry renamed = *entry;
        renamed.path = path;
        if (!tree_path_check(path, error) || !output->guard->entry(output->guard, &renamed, error))
            return fail_prefix(error, "%s: ", output->destination->shown);
        is_declared = true;
    }
    return is_declared ||
           fail(error, ERR_PROTOCOL, "%s is not among the declared outputs", entry->path);
}

static bool route_data(TreeSink *sink, Cursor bytes, GError **error)
{
    const GPtrArray *list = ((Outputs *)sink)->list;

    for (guint i = 0; i < list->len; i++) {
        Output *output = list->pdata[i];
        if (output->is_current && !output->guard->data(output->guard, bytes, error))
            return fail_prefix(error, "%s: ", output->destination->shown);
    }
    return true;
}

static bool route_finish(TreeSink *sink, GError **error)
{
    const GPtrArray *list = ((Outputs *)sink)->list;

    for (guint i = 0; i < list->len; i++) {
        Output *output = list->pdata[i];
        if (!output->guard->finish(output->guard, error))
            return false;
    }
    return true;
}

bool outputs_receive(Outputs *outputs, Stream *stream, GError **error)
{
    if (outputs->is_staging)
        return fail(error, ERR_PROTOCOL, "the server sent the outputs twice");
    outputs->is_staging = true;
    outputs->sink = (TreeSink){route_entry, route_data, route_finish};
    for (guint i = 0; i < outputs->list->len; i++)
        if (!start_staging(outputs->list->pdata[i], error))
            return false;
    /* The server holds the sandbox to its disk limit. */
    outputs->is_whole =
        tree_receive_until_json(stream, UINT64_MAX, wait_unbounded(), &outputs->sink, error);
    if (!outputs->is_whole && !tree_was_abandoned(stream, *error))
        return false;
    g_clear_error(error); /* the server's next frame says why */
    return true;
}

static bool is_withheld(const Output *output, const json_t *result)
{
    const json_t *list = field_get(result, "withheld");

    for (size_t i = 0; i < json_array_size(list); i++)
        if (g_strcmp0(field_text(json_array_get(list, i), "path"), output->name) == 0)
            return true;
    return false;
}

static bool deliver(Output *output, const json_t *result, bool succeeded, GError **error)
{
    Destination *destination = output->destination;

    if (!output->arrived)
        return fail(error, ERR_NOT_FOUND, "the output %s %s; %s is untouched", output->name,
                    is_withheld(output, result)
                        ? "was withheld"
                        : "is missing: the command left no such file or directory",
                    destination->shown);
    if (output->patch && !patch_write(output->patch, destination->staging_fd, STAGED_NAME, error))
        return fail_prefix(error, "%s: ", destination->shown);
    return interrupt_is_pending() || destination_commit(destination, succeeded, error);
}

bool outputs_deliver(Outputs *outputs, json_t *result)
{
    bool succeeded = field_number(result, "exit_code") == 0, complete = true;

    for (guint i = 0; i < outputs->list->len && !interrupt_is_pending(); i++) {
        Output *output = outputs->list->pdata[i];
        g_autoptr(GError) error = NULL;

        json_array_extend(field_get(result, "withheld"), output->withheld);
        if (!outputs->is_whole) {
            log_line("the output %s did not come back; %s is untouched", output->name,
                     output->destination->shown);
            complete = false;
        } else if (!deliver(output, result, succeeded, &error)) {
            log_line("%s", error->message);
            complete = false;
        }
    }
    return complete;
}
