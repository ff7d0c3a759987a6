/* fumehood mcp: its options, and how they reach the server. */
#include "cli/mcp.h"

#include "base/random.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "http/target.h"

const Option MCP_OPTIONS[] = {
    {"--allow", "HOST[:PORT]", "Allow connections to a host, or to pip, npm or apt; repeatable"},
    {"--secret", "NAME", "Use a configured credential, which stays outside; repeatable"},
    {"--tier", "TIER", "auto (default), microvm, gvisor, container or remote"},
    {"--template", "NAME", "The image to start from (base)"},
    {"--origin", "ORIGIN", "generated (default), or reviewed"},
    {"--timeout", "TIME", "Time limit of each call (2m)"},
    {"--life", "TIME", "Time limit of a sandbox that the model keeps (30m)"},
    {"--memory", "SIZE", "Memory limit"},
    {"--cpus", "NUMBER", "CPU limit"},
    {"--disk", "SIZE", "Limit on what is written"},
    {"--pids", "NUMBER", "Limit on processes and threads"},
    {"--agent", "NAME", "The agent, for policy and the record"},
    {"--user", "NAME", "The person it acts for"},
    {"--session", "NAME", "The session (a new one each time this starts)"},
    {0},
};

const Option MCP_FOLDER_OPTIONS[] = {
    {"--folder", "PATH", "A host folder that the model may copy from; repeatable"},
    {"--writable-folder", "PATH", "One that it may also copy to; repeatable"},
    {0},
};

static const Usage USAGE = {
    "mcp",
    "[OPTIONS]\nsetup [OPTIONS]\nwrap [OPTIONS] -- COMMAND [ARG...]",
    "Serves sandboxes to an MCP host on standard input and output. The model can change none of\n"
    "these options. Begin with: sudo fumehood mcp setup",
    {MCP_OPTIONS, MCP_FOLDER_OPTIONS},
};

static const Usage SETUP_USAGE = {
    "mcp setup",
    "[OPTIONS]",
    "Starts the server if need be, makes a key, and prints the lines to paste into an MCP host's\n"
    "configuration, with these options.",
    {MCP_OPTIONS, MCP_FOLDER_OPTIONS,
     (const Option[]){{"--listen", "ADDRESS:PORT",
                       "Where a server listens, if one must be started (127.0.0.1:7380)"},
                      {0}}},
};

char *mcp_target(const Arguments *arguments, const char *session)
{
    GString *target = g_string_new("/mcp");

    for (const Option *option = MCP_OPTIONS; option->name; option++) {
        bool is_secret = g_str_equal(option->name, "--secret");
        const char *value = argument(arguments, option->name);
        g_autofree char *list = NULL;

        if (value && (is_secret || g_str_equal(option->name, "--allow")))
            value = list = g_strjoinv(",", (char **)argument_list(arguments, option->name));
        if (g_str_equal(option->name, "--session"))
            value = value ?: session;
        http_query_append(target, is_secret ? "secrets" : option->name + strlen("--"), value);
    }
    return g_string_free(target, false);
}

char *mcp_new_session(const Arguments *arguments)
{
    json_auto_t *request = json_object(), *issued = NULL;
    g_autofree char *id = random_id();

    if (!argument(arguments, "--session") &&
        arguments_copy(arguments, (const char *[]){"agent", "user", NULL}, request, NULL))
        issued = client_call("POST", "/v1/sessions", request, NULL);
    /* Whatever kept the server from issuing one, the first tool call will report. */
    return g_strdup(field_text(issued, "session") ?: id);
}

static bool add_routing_header(HttpHead *head, const char *name, const char *value, GError **error)
{
    for (const char *letter = value; letter && *letter; letter++)
        if (!g_ascii_isgraph(*letter))
            return fail(error, ERR_INVALID, "no such method, tool or version: \"%.100s\"", value);
    if (value)
        http_header_add(head, name, value);
    return true;
}

static HttpHead *new_request(const char *target, json_t *body, GError **error)
{
    g_autoptr(HttpHead) head = http_request_new("POST", target);
    McpMessage message = {0};

    http_header_add(head, "Content-Type", "application/json");
    http_header_add(head, "Connection", "close");
    if (!mcp_message_read(body, &message, error) ||
        !add_routing_header(head, "MCP-Protocol-Version", message.version, error) ||
        !add_routing_header(head, "Mcp-Method", message.method, error) ||
        !add_routing_header(head, "Mcp-Name", message.name, error))
        return NULL;
    return g_steal_pointer(&head);
}

json_t *mcp_post(const char *target, json_t *body, int cancel_fd, GError **error)
{
    /* The server ends every call by its time limit. */
    Wait wait = wait_or_hangup(wait_unbounded(), cancel_fd);
    g_autofree char *text = json_to_text(body);
    HttpBodyReader content = {0};

    g_autoptr(HttpHead) request = new_request(target, body, error);
    g_autoptr(Stream) stream = request ? cli_connect(request, error) : NULL;
    g_autoptr(HttpHead) reply =
        stream ? http_call(stream, request, cursor_from_string(text), wait, &content, error) : NULL;
    g_autoptr(GByteArray) bytes =
        reply ? http_body_read_all(&content, REPLY_SIZE_MAX, wait, error) : NULL;
    json_auto_t *answer = bytes ? json_parse_object(cursor_from_array(bytes), error) : NULL;

    if (!answer || field_get(answer, "jsonrpc"))
        return g_steal_pointer(&answer);
    fail_from_json(error, field_get(answer, "error"));
    return NULL;
}

int mcp_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    if (g_strcmp0(argv[1], "wrap") == 0)
        return mcp_wrap_command(argc - 1, argv + 1);
    if (g_strcmp0(argv[1], "setup") == 0
            ? arguments_parse(&arguments, &SETUP_USAGE, argc - 1, argv + 1, &error) &&
                  mcp_setup(&arguments, &error)
            : arguments_parse(&arguments, &USAGE, argc, argv, &error) &&
                  mcp_bridge(&arguments, &error))
        return EXIT_SUCCESS;
    return exit_refused(error);
}
