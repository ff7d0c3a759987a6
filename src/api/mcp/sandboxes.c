/* Which sandbox a tool acts on. */
#include "api/mcp/mcp.h"

#define CALL_TIMEOUT_DEFAULT_MS (2 * MINUTE_MS)
#define LIFE_DEFAULT_MS (30 * MINUTE_MS)
#define KEPT_COUNT_MAX 8 /* a model that never closes any would else fill the host */

static bool was_opened_here(const ToolCall *tool, const Sandbox *sandbox)
{
    return json_equal(sandbox->notes, tool->settings->notes);
}

static size_t count_kept(const ToolCall *tool)
{
    g_autoptr(GPtrArray) all = registry_all(tool->call->service->registry);
    size_t count = 0;

    for (guint i = 0; i < all->len; i++)
        count += was_opened_here(tool, all->pdata[i]) && !sandbox_has_ended(all->pdata[i]);
    return count;
}

Sandbox *mcp_sandbox_open(const ToolCall *tool, const char *template, GError **error)
{
    SandboxRequest request = tool->settings->request;

    if (count_kept(tool) >= KEPT_COUNT_MAX)
        return fail_null(error, ERR_BUSY, "%d sandboxes are open; use one, or close one first",
                         KEPT_COUNT_MAX);
    request.notes = tool->settings->notes;
    request.ask.template = template ?: request.ask.template;
    request.ask.lasting = true;
    request.ask.limits.timeout_ms = tool->settings->life_ms;
    request.ask.defaults.timeout_ms = LIFE_DEFAULT_MS;
    return sandbox_start(tool->call->service, &tool->call->client, &request, error);
}

bool mcp_sandbox_use(const ToolCall *tool, const char *id, Action action, const char *operation,
                     McpUse *use, GError **error)
{
    const Call *call = tool->call;
    SandboxRequest request = tool->settings->request;

    request.ask.defaults.timeout_ms = CALL_TIMEOUT_DEFAULT_MS;
    if (!id) {
        if ((use->sandbox = sandbox_start(call->service, &call->client, &request, error)))
            use->permit.actor = use->sandbox->actor;
        return use->sandbox != NULL;
    }

    Ask ask = {.action = action,
               .limits.timeout_ms = request.ask.limits.timeout_ms,
               .defaults = request.ask.defaults};
    use->sandbox =
        sandbox_find(call->service, &call->client, id, ask, operation, &use->permit, error);
    if (!use->sandbox)
        return false;
    /* The same agent's other sandboxes may have rights that these settings do not give. */
    if (was_opened_here(tool, use->sandbox))
        return true;

    g_autoptr(GError) refusal = g_error_new_literal(
        ERR_DOMAIN, ERR_DENIED,
        "that sandbox was not opened through this connection; use open_sandbox");
    return service_refuse(call->service, &use->permit.actor, operation, NULL, refusal, error);
}

void mcp_use_clear(McpUse *use)
{
    permit_clear(&use->permit);
    g_clear_pointer(&use->sandbox, sandbox_unref);
}

json_t *tool_open_sandbox(const ToolCall *tool, GError **error)
{
    g_autoptr(Sandbox) sandbox = mcp_sandbox_open(tool, NULL, error);
    if (!sandbox)
        return NULL;

    g_autofree char *life = units_format_duration(sandbox->grant->limits.timeout_ms);
    g_autofree char *text = g_strdup_printf("sandbox: %s\nIt ends in %s.", sandbox->id, life);
    return mcp_tool_result(cursor_from_string(text), false);
}

json_t *tool_close_sandbox(const ToolCall *tool, GError **error)
{
    const char *id = tool_argument(tool, "sandbox");
    g_auto(McpUse) use = {0};

    if (!mcp_sandbox_use(tool, id, ACTION_KILL, "sandbox.kill", &use, error) ||
        !sandbox_kill(tool->call->service, &tool->call->client, id, error))
        return NULL;
    return mcp_tool_result(cursor_from_string("Closed."), false);
}
