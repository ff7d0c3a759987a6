/* The table of tools. tools.json describes them to the model, and is what arguments are held to. */
#include "api/mcp/mcp.h"

static const uint8_t DESCRIPTIONS[] = {
#include "tools.json.inc"
};

static const struct {
    const char *name;
    Tool *serve;
    const char *template; /* without which it is not offered */
} TOOLS[] = {
    {"run_code", tool_run_code},          {"run_command", tool_run_command},
    {"open_sandbox", tool_open_sandbox},  {"close_sandbox", tool_close_sandbox},
    {"read_file", tool_read_file},        {"write_file", tool_write_file},
    {"browser", tool_browser, "browser"},
};

static json_t *describe(const char *name)
{
    json_auto_t *all = json_loadb((const char *)DESCRIPTIONS, sizeof DESCRIPTIONS, 0, NULL);
    json_t *description = NULL;
    size_t index = 0;

    json_array_foreach(all, index, description)
        if (g_str_equal(field_text(description, "name"), name))
            return json_incref(description);
    return NULL;
}

static bool is_installed(const char *template)
{
    g_autofree char *path = g_build_filename(PRIVATE_CACHE, "templates", template, NULL);
    return g_file_test(path, G_FILE_TEST_IS_DIR);
}

json_t *mcp_tools_list(void)
{
    json_t *list = json_array();

    for (size_t i = 0; i < G_N_ELEMENTS(TOOLS); i++)
        if (!TOOLS[i].template || is_installed(TOOLS[i].template))
            json_array_append_new(list, describe(TOOLS[i].name));
    return list;
}

json_t *mcp_tools_call(const ToolCall *tool, const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(TOOLS); i++) {
        if (!g_str_equal(TOOLS[i].name, name))
            continue;

        json_auto_t *description = describe(name);
        g_autoptr(GError) problem = NULL;
        json_t *result = mcp_arguments_check(description, tool->arguments, &problem)
                             ? TOOLS[i].serve(tool, &problem)
                             : NULL;
        return result ?: mcp_tool_refusal(problem);
    }
    return NULL;
}

const char *tool_argument(const ToolCall *tool, const char *name)
{
    return field_text(tool->arguments, name);
}
