/* copy_in and copy_out: `fumehood cp`, held to the folders that the operator named. */
#include <errno.h>
#include <sys/wait.h>

#include "cli/client.h"
#include "cli/mcp.h"
#include "wire/tree.h"

/* One copy at a time, so that none changes a path between another's check and its use. */
static pthread_mutex_t copying = PTHREAD_MUTEX_INITIALIZER;

static bool add_folders(GPtrArray *folders, const char *const *paths, GError **error)
{
    for (; *paths; paths++) {
        char *real = realpath(*paths, NULL);

        if (!real)
            return fail_errno(error, "cannot use the folder %s", *paths);
        g_ptr_array_add(folders, real);
        if (!g_file_test(real, G_FILE_TEST_IS_DIR) || g_str_equal(real, "/"))
            return fail(error, ERR_INVALID, "%s is not a folder below /", *paths);
    }
    return true;
}

bool mcp_folders_read(const Arguments *arguments, McpFolders *folders, GError **error)
{
    const char *const *writable = argument_list(arguments, "--writable-folder");

    folders->readable = g_ptr_array_new_with_free_func(free);
    folders->writable = g_ptr_array_new_with_free_func(free);
    return add_folders(folders->readable, argument_list(arguments, "--folder"), error) &&
           add_folders(folders->readable, writable, error) &&
           add_folders(folders->writable, writable, error);
}

void mcp_folders_clear(McpFolders *folders)
{
    g_clear_pointer(&folders->readable, g_ptr_array_unref);
    g_clear_pointer(&folders->writable, g_ptr_array_unref);
}

static char *join(const GPtrArray *folders)
{
    GString *text = g_string_new(NULL);

    for (guint i = 0; i < folders->len; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "", (char *)folders->pdata[i]);
    return g_string_free(text, false);
}

static json_t *describe(const char *name, const char *summary, const GPtrArray *folders)
{
    g_autofree char *list = join(folders);
    g_autofree char *where =
        g_strconcat("An absolute path on the user's machine, within: ", list, NULL);

    return json_pack("{ss ss s{ss s{s{ss ss} s{ss so} s{ss ss}} s[sss] sb}}", "name", name,
                     "description", summary, "inputSchema", "type", "object", "properties",
                     "sandbox", "type", "string", "description", "An id from open_sandbox.",
                     "host_path", "type", "string", "description", json_from_text(where), "path",
                     "type", "string", "description",
                     "The path in the sandbox, absolute or from /home/user.", "required", "sandbox",
                     "host_path", "path", "additionalProperties", false);
}

json_t *mcp_folders_list(const McpFolders *folders)
{
    json_t *list = json_array();

    if (folders->readable->len > 0)
        json_array_append_new(
            list,
            describe("copy_in", "Copy a file or directory from the user's machine into a sandbox.",
                     folders->readable));
    if (folders->writable->len > 0)
        json_array_append_new(list,
                              describe("copy_out",
                                       "Copy a file or directory from a sandbox to the user's "
                                       "machine. It replaces a file, but not a directory.",
                                       folders->writable));
    return list;
}

/* The real path; for a destination, which need not exist, that of its directory and then its name.
 * What is outside gets one answer whether it exists or not. */
static char *resolve(const GPtrArray *folders, const char *path, bool is_destination,
                     GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path), *name = g_path_get_basename(path);
    g_autofree char *found =
        g_path_is_absolute(path) ? realpath(is_destination ? parent : path, NULL) : NULL;
    g_autofree char *real =
        found ? g_build_filename(found, is_destination ? name : NULL, NULL) : NULL;

    if (is_destination && g_str_has_suffix(path, "/"))
        return fail_null(error, ERR_INVALID,
                         "give the copy's own name in \"host_path\", not its directory");
    for (guint i = 0; real && i < folders->len; i++) {
        if (!tree_path_is_within(found, folders->pdata[i]))
            continue;
        /* Hooks and settings there are run by other programs, unasked. This covers ".." too. */
        if (is_destination && strstr(real + strlen(folders->pdata[i]), "/."))
            return fail_null(error, ERR_DENIED, "hidden files and folders cannot be written to");
        return g_steal_pointer(&real);
    }

    g_autofree char *list = join(folders);
    return fail_null(error, ERR_DENIED, "\"host_path\" must %s within: %s",
                     is_destination ? "be in a directory that exists" : "exist", list);
}

static bool check_sandbox(const McpFolders *folders, const char *id, GError **error)
{
    g_autofree char *target = client_sandbox_target(id, "", error);
    json_auto_t *sandbox = target ? client_call("GET", target, NULL, error) : NULL;

    return sandbox &&
           (g_strcmp0(field_text(sandbox, "session"), folders->session) == 0 ||
            fail(error, ERR_DENIED,
                 "that sandbox was not opened through this connection; use open_sandbox"));
}

static json_t *copy(const McpFolders *folders, bool outward, const json_t *arguments,
                    GError **error)
{
    const char *id = field_text(arguments, "sandbox");
    HOLD(&copying);
    g_autofree char *outside = resolve(outward ? folders->writable : folders->readable,
                                       field_text(arguments, "host_path"), outward, error);
    if (!outside || !check_sandbox(folders, id, error))
        return NULL;

    g_autofree char *inside = g_strconcat(id, ":", field_text(arguments, "path"), NULL);
    char *argv[] = {"/proc/self/exe", "cp", outward ? inside : outside, outward ? outside : inside,
                    NULL};
    g_autofree char *said = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, argv, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL, &said,
                      &status, error))
        return NULL;

    g_autofree char *text = g_strconcat(status == 0 ? "Copied.\n" : "Failed.\n", said, NULL);
    return mcp_tool_result(cursor_from_string(text), status != 0);
}

json_t *mcp_folders_call(const McpFolders *folders, const McpMessage *request)
{
    json_auto_t *tools = mcp_folders_list(folders);
    json_t *arguments = field_get(request->params, "arguments"), *tool = NULL;
    size_t index = 0;

    json_array_foreach(tools, index, tool) {
        if (g_strcmp0(request->name, field_text(tool, "name")) != 0)
            continue;

        g_autoptr(GError) problem = NULL;
        json_t *result =
            mcp_arguments_check(tool, arguments, &problem)
                ? copy(folders, g_str_equal(request->name, "copy_out"), arguments, &problem)
                : NULL;
        return result ?: mcp_tool_refusal(problem);
    }
    return NULL;
}
