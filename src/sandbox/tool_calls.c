#include "sandbox/tool_calls.h"

static bool decide_tool(const char *const *tools, const McpMessage *request, GError **error)
{
    /* Of "name" and "Name", some parsers would take the second. */
    static const char *const MEMBERS[] = {"name",           "arguments",    "_meta", "task",
                                          "inputResponses", "requestState", NULL};

    return fields_are_known(request->params, MEMBERS, error) &&
           (g_strv_contains(tools, request->name) ||
            fail(error, ERR_DENIED, "the operator has not allowed the tool \"%.100s\"",
                 request->name));
}

bool sandbox_admit_mcp_request(const Sandbox *sandbox, const char *const *tools,
                               const McpMessage *request, GError **error)
{
    bool is_call = mcp_is_tool_call(request);
    json_auto_t *details =
        json_pack("{ss ss* sO*}", "method", request->method, "tool", request->name, "arguments",
                  is_call ? field_get(request->params, "arguments") : request->params);
    g_autoptr(GError) refusal = NULL;
    bool allowed = !is_call || decide_tool(tools, request, &refusal);

    return record_request(sandbox->service->record, &sandbox->actor,
                          is_call ? "mcp.call" : "mcp.request", details, refusal, error) &&
           (allowed || fail(error, refusal->code, "%s", refusal->message));
}
