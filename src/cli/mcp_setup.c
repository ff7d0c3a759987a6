/* fumehood mcp setup: all that needs root, so that what the MCP host starts needs none. */
#include <stdio.h>

#include "cli/client.h"
#include "cli/mcp.h"
#include "cli/on_demand.h"

static void add_options(json_t *words, const Arguments *arguments)
{
    for (const Option *option = MCP_OPTIONS; option->name; option++)
        for (const char *const *value = argument_list(arguments, option->name); *value; value++) {
            json_array_append_new(words, json_string(option->name));
            json_array_append_new(words, json_from_text(*value));
        }
}

/* As real paths: the host starts the program somewhere else. */
static bool add_folders(json_t *words, const Arguments *arguments, GError **error)
{
    g_auto(McpFolders) folders = {0};

    if (!mcp_folders_read(arguments, &folders, error))
        return false;
    for (guint i = 0; i < folders.readable->len; i++) {
        bool is_writable = i >= folders.readable->len - folders.writable->len;

        json_array_append_new(words, json_string(is_writable ? "--writable-folder" : "--folder"));
        json_array_append_new(words, json_from_text(folders.readable->pdata[i]));
    }
    return true;
}

/* A mistake is easier to mend here than from inside an MCP host. */
static bool try_once(const char *target, GError **error)
{
    json_auto_t *request =
        json_pack("{ss si ss s{ss s{ss}}}", "jsonrpc", "2.0", "id", 1, "method", "tools/call",
                  "params", "name", "run_command", "arguments", "command", "true");
    json_auto_t *reply = mcp_post(target, request, -1, error);
    const json_t *result = field_get(reply, "result");
    const json_t *said = field_get(json_array_get(field_get(result, "content"), 0), "text");

    return reply && (json_is_false(field_get(result, "isError")) ||
                     fail(error, ERR_INVALID, "a trial run with these options did not work. %s",
                          json_to_string(said) ?: ""));
}

static bool print_lines(const Arguments *arguments, json_t *words, const char *key, GError **error)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", error);
    g_autofree char *session = mcp_new_session(arguments);
    g_autofree char *trial = mcp_target(arguments, session), *target = mcp_target(arguments, NULL);
    json_auto_t *self =
        program && try_once(trial, error) ? client_call("GET", "/v1/self", NULL, error) : NULL;

    if (!self)
        return false;

    const char *url = cli_server_url() ?: field_text(self, "url");
    json_auto_t *lines = json_pack("{s{s{so sO s{so ss}}}}", "mcpServers", "fumehood", "command",
                                   json_from_text(program), "args", words, "env", "FUMEHOOD_URL",
                                   json_from_text(url), "FUMEHOOD_API_KEY", key);
    json_t *env = field_get(field_get(field_get(lines, "mcpServers"), "fumehood"), "env");

    /* An MCP host passes on next to none of its own variables. */
    if (cli_setting("SSL_CERT_FILE") && g_str_has_prefix(url ?: "", "https:")) {
        g_autofree char *roots = g_canonicalize_filename(cli_setting("SSL_CERT_FILE"), NULL);
        json_object_set_new(env, "SSL_CERT_FILE", json_from_text(roots));
    }
    log_line("paste this into your MCP host's configuration:");
    json_dumpf(lines, stdout, JSON_INDENT(2));
    putchar('\n');
    fflush(stdout);
    log_line("a host that speaks HTTP can use %s%s instead, with the header \"Authorization: "
             "Bearer KEY\"",
             url, target);
    if (!argument(arguments, "--template"))
        log_line("for pandas and plots, run: sudo fumehood setup code-interpreter; then add "
                 "--template code-interpreter");
    return true;
}

/* Only an operator can make keys, so anybody else's own is the one to use. */
static bool uses_own_key(const Arguments *arguments)
{
    json_auto_t *self = cli_setting("FUMEHOOD_API_KEY") && !argument(arguments, "--agent") &&
                                !argument(arguments, "--user")
                            ? client_call("GET", "/v1/self", NULL, NULL)
                            : NULL;

    return self && g_strcmp0(field_text(self, "role"), "operator") != 0;
}

bool mcp_setup(const Arguments *arguments, GError **error)
{
    json_auto_t *words = json_pack("[s]", "mcp"), *request = json_pack("{ss}", "agent", "mcp");
    g_autofree char *own_key = g_strdup(cli_setting("FUMEHOOD_API_KEY") ?: "");

    add_options(words, arguments);
    if (!add_folders(words, arguments, error) ||
        !arguments_copy(arguments, (const char *[]){"agent", "user", NULL}, request, error) ||
        (!cli_server_url() && !serve_in_background(argument(arguments, "--listen"), error)))
        return false;
    if (uses_own_key(arguments))
        return print_lines(arguments, words, g_strstrip(own_key), error);

    json_auto_t *made = client_call("POST", "/v1/keys", request, error);
    if (!made)
        return fail_prefix(error, "cannot make a key: ");

    const char *key = field_text_or_empty(made, "key");
    g_setenv("FUMEHOOD_API_KEY", key, true);
    if (print_lines(arguments, words, key, error))
        return true;

    /* Nobody has seen the key, so it does no harm if this fails. */
    g_autofree char *target = g_strconcat("/v1/keys/", field_text(made, "id"), NULL);
    g_setenv("FUMEHOOD_API_KEY", own_key, true);
    json_decref(client_call("DELETE", target, NULL, NULL));
    return false;
}
