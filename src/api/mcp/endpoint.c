/* POST /mcp: Streamable HTTP, where every reply is one JSON object and nothing is kept between
 * requests. Revision 2026-07-28 names itself in each request; earlier ones begin by `initialize`.
 */
#include "api/mcp/mcp.h"

#define CAPABILITIES_KEY "io.modelcontextprotocol/clientCapabilities"
#define SERVER_INFO_KEY "io.modelcontextprotocol/serverInfo"
#define INSTRUCTIONS                                                                            \
    "Runs code in isolated Linux sandboxes. Each call gets a fresh one unless you pass the id " \
    "from open_sandbox. Network, credentials and limits are set by the operator: if something " \
    "is refused, tell the user rather than working around it."

/* Newest first. */
static const char *const HANDSHAKE_VERSIONS[] = {"2025-11-25", "2025-06-18", NULL};

static json_t *server_info(void)
{
    return json_pack("{ss ss}", "name", "fumehood", "version", FUMEHOOD_VERSION);
}

static json_t *initialize(const McpMessage *request)
{
    const char *asked = field_text_or_empty(request->params, "protocolVersion");

    return json_pack("{ss s{s{}} so ss}", "protocolVersion",
                     g_strv_contains(HANDSHAKE_VERSIONS, asked) ? asked : HANDSHAKE_VERSIONS[0],
                     "capabilities", "tools", "serverInfo", server_info(), "instructions",
                     INSTRUCTIONS);
}

/* Nothing is cached, as installing a template changes the list of tools. */
static json_t *uncached(json_t *result)
{
    json_object_update_new(result, json_pack("{si ss}", "ttlMs", 0, "cacheScope", "private"));
    return result;
}

static json_t *discover(void)
{
    return uncached(json_pack("{s[s] s{s{}} ss s{so}}", "supportedVersions", MCP_STATELESS_VERSION,
                              "capabilities", "tools", "instructions", INSTRUCTIONS, "_meta",
                              SERVER_INFO_KEY, server_info()));
}

static json_t *answer(const Call *call, const McpSettings *settings, const McpMessage *request,
                      int *status)
{
    if (request->version && g_str_equal(request->method, "server/discover"))
        return mcp_reply(request, discover());
    if (!request->version && g_str_equal(request->method, "initialize"))
        return mcp_reply(request, initialize(request));
    if (!request->version && g_str_equal(request->method, "ping"))
        return mcp_reply(request, json_object());
    if (g_str_equal(request->method, "tools/list")) {
        json_t *list = json_pack("{so}", "tools", mcp_tools_list());
        return mcp_reply(request, request->version ? uncached(list) : list);
    }
    if (mcp_is_tool_call(request)) {
        ToolCall tool = {call, settings, field_get(request->params, "arguments")};
        json_t *result = mcp_tools_call(&tool, request->name);

        return result ? mcp_reply(request, result)
                      : mcp_error(request, RPC_INVALID_PARAMS, "no such tool; see tools/list");
    }
    /* To a client of an earlier revision, 404 would mean that its session has ended. */
    if (request->version)
        *status = 404;
    return mcp_error(request, RPC_METHOD_NOT_FOUND, "no such method; this server has only tools");
}

static json_t *refuse_version(const McpMessage *request, const char *asked)
{
    json_t *reply = mcp_error(request, RPC_UNSUPPORTED_VERSION, "unsupported protocol version");

    json_object_set_new(json_object_get(reply, "error"), "data",
                        json_pack("{s[s] so}", "supported", MCP_STATELESS_VERSION, "requested",
                                  json_from_text(asked)));
    return reply;
}

/* NULL if all is well. A proxy may have acted on the headers, so they must tell the truth. */
static json_t *check_revision(const HttpHead *head, const McpMessage *request)
{
    const char *version = http_header_get(head, "MCP-Protocol-Version");

    if (!request->version && g_strcmp0(version, MCP_STATELESS_VERSION) != 0)
        return !version || g_strv_contains(HANDSHAKE_VERSIONS, version) ||
                       g_str_equal(request->method, "initialize")
                   ? NULL
                   : refuse_version(request, version);
    if (!request->version || !field_get(field_get(request->params, "_meta"), CAPABILITIES_KEY))
        return mcp_error(request, RPC_INVALID_PARAMS,
                         "params._meta needs the protocol version and the client's capabilities");
    if (g_strcmp0(version, request->version) != 0 ||
        g_strcmp0(http_header_get(head, "Mcp-Method"), request->method) != 0 ||
        (request->name && g_strcmp0(http_header_get(head, "Mcp-Name"), request->name) != 0))
        return mcp_error(request, RPC_HEADER_MISMATCH,
                         "MCP-Protocol-Version, Mcp-Method and Mcp-Name must match the body");
    return g_str_equal(version, MCP_STATELESS_VERSION) ? NULL : refuse_version(request, version);
}

static bool respond(const Call *call, int status, json_t *reply, GError **error)
{
    json_auto_t *owned = reply;
    return call_respond(call, status, owned, error);
}

bool serve_mcp(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    const HttpHead *head = http_exchange_request(call->exchange);
    g_auto(McpSettings) settings = {0};
    g_autoptr(GByteArray) text = NULL;
    g_autoptr(GError) problem = NULL;
    McpMessage request = {0};

    if (http_header_get(head, "Origin"))
        return fail(error, ERR_DENIED, "/mcp does not serve web pages; call it from a program");
    if (!mcp_settings_read(call, &settings, error) ||
        !(text = http_exchange_read_all(call->exchange, MCP_MESSAGE_SIZE_MAX, error)))
        return false;

    json_auto_t *body = json_parse_object(cursor_from_array(text), &problem);
    if (!body || !mcp_message_read(body, &request, &problem))
        return respond(
            call, 400,
            mcp_error(&request, body ? RPC_INVALID_REQUEST : RPC_PARSE_ERROR, problem->message),
            error);
    if (!request.id || !request.method)
        return http_exchange_respond(call->exchange, 202, NULL, (Cursor){0}, error);

    json_t *refusal = check_revision(head, &request);
    int status = refusal ? 400 : 200;
    json_t *reply = refusal ?: answer(call, &settings, &request, &status);
    return respond(call, status, reply, error);
}
