#include "wire/mcp.h"

#define VERSION_KEY "io.modelcontextprotocol/protocolVersion"

bool mcp_is_tool_call(const McpMessage *message)
{
    return g_strcmp0(message->method, "tools/call") == 0;
}

bool mcp_message_read(json_t *object, McpMessage *ret_message, GError **error)
{
    static const char *const MEMBERS[] = {"jsonrpc", "id",    "method", "params",
                                          "result",  "error", NULL};
    McpMessage message = {.id = field_get(object, "id")};

    if (!fields_are_known(object, MEMBERS, error) ||
        !field_string(object, "method", &message.method, error) ||
        !field_object(object, "params", &message.params, error) ||
        !field_string(field_get(message.params, "_meta"), VERSION_KEY, &message.version, error) ||
        (mcp_is_tool_call(&message) && !field_string(message.params, "name", &message.name, error)))
        return false;
    if (g_strcmp0(field_text(object, "jsonrpc"), "2.0") != 0)
        return fail(error, ERR_INVALID, "\"jsonrpc\" must be \"2.0\"");
    if (message.id && !json_is_string(message.id) && !json_is_integer(message.id))
        return fail(error, ERR_INVALID, "\"id\" must be a string or an integer");
    if (!message.method == !(json_object_get(object, "result") || field_get(object, "error")))
        return fail(error, ERR_INVALID, "give either \"method\", or \"result\" or \"error\"");
    if (mcp_is_tool_call(&message) && !(message.id && message.name))
        return fail(error, ERR_INVALID, "tools/call needs an \"id\", and a \"name\" in \"params\"");
    *ret_message = message;
    return true;
}

json_t *mcp_reply(const McpMessage *request, json_t *result)
{
    if (request->version)
        json_object_set_new(result, "resultType", json_string("complete"));
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", request->id, "result", result);
}

json_t *mcp_error(const McpMessage *request, int code, const char *message)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", request->id, "error", "code",
                     code, "message", json_from_text(message));
}

json_t *mcp_tool_result(Cursor text, bool is_error)
{
    return json_pack("{s[{ss so}] sb}", "content", "type", "text", "text", json_from_bytes(text),
                     "isError", is_error);
}

json_t *mcp_tool_refusal(const GError *problem)
{
    g_autofree char *text = g_strconcat(
        error_is(problem, ERR_DENIED) ? "Refused: " : "Failed: ", problem->message, NULL);

    return mcp_tool_result(cursor_from_string(text), true);
}

static bool check_choice(const char *name, const char *value, const json_t *choices, GError **error)
{
    if (!value || !choices)
        return true;
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (g_str_equal(value, json_string_value(json_array_get(choices, i))))
            return true;

    g_autofree char *list = json_to_text(choices);
    return fail(error, ERR_INVALID, "\"%s\" must be one of %s", name, list);
}

bool mcp_arguments_check(const json_t *tool, json_t *arguments, GError **error)
{
    json_t *schema = field_get(tool, "inputSchema"), *member = NULL;
    const char *name = NULL;
    size_t index = 0;

    if (arguments && !json_is_object(arguments))
        return fail(error, ERR_INVALID, "\"arguments\" must be an object");
    json_object_foreach(arguments, name, member) {
        const json_t *property = field_get(field_get(schema, "properties"), name);
        const char *value = NULL;

        if (!property)
            return fail(error, ERR_INVALID,
                        "this tool has no argument \"%.100s\"; network, credentials and limits are "
                        "the operator's to set",
                        name);
        if (!field_string(arguments, name, &value, error) ||
            !check_choice(name, value, field_get(property, "enum"), error))
            return false;
    }
    json_array_foreach(field_get(schema, "required"), index, member)
        if (!field_get(arguments, json_string_value(member)))
            return fail(error, ERR_INVALID, "this tool needs \"%s\"", json_string_value(member));
    return true;
}
