/* The routes that start, use and end sandboxes. */
#include "api/cluster/routing.h"
#include "api/native/channel.h"
#include "api/native/fields.h"
#include "api/native/isolate.h"
#include "api/native/lifecycle.h"
#include "sandbox/registry.h"
#include "sandbox/transfer.h"

static bool run_task(const Call *call, Channel *channel, Sandbox *sandbox, const Actor *actor,
                     const Task *task, GError **error)
{
    TaskIo *io = channel_open(channel, sandbox, error);
    g_auto(Outcome) outcome = {0};

    if (!io && !sandbox->lasting)
        sandbox_end(sandbox, ENDED_BY_KILLED, "the caller disconnected");
    if (!io || !task_run(sandbox, actor, task, io, call->client.hangup_fd, &outcome, error))
        return channel_fail(channel, *error);

    json_auto_t *description = sandbox_describe(sandbox);
    return channel_finish_task(channel, description, &outcome, error);
}

bool serve_run_of(const Call *call, json_t *body, GError **error)
{
    g_autoptr(Channel) channel = NULL;
    g_autofree char *cwd = NULL;
    SandboxRequest request = {0};
    Task task = {0};

    if (asks_for_isolate(body))
        return serve_isolate(call, body, error);
    if (!read_sandbox_request(body, &request, error) || !read_task(body, &task, &cwd, error) ||
        !(channel = channel_new(call, body, error)))
        return false;

    g_autoptr(Sandbox) sandbox = sandbox_start(call->service, &call->client, &request, error);
    return sandbox && run_task(call, channel, sandbox, &sandbox->actor, &task, error);
}

bool serve_run(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    static const char *const FIELDS[] = {SANDBOX_FIELDS, TASK_FIELDS, SHARED_FIELDS, NULL};
    json_auto_t *body = call_read_json(call, FIELDS, error);

    return body && serve_run_of(call, body, error);
}

bool serve_sandbox_run(const Call *call, const char *id, GError **error)
{
    static const char *const FIELDS[] = {TASK_FIELDS, SHARED_FIELDS, NULL};
    json_auto_t *body = call_read_json(call, FIELDS, error);
    g_autoptr(Channel) channel = NULL;
    g_auto(Permit) permit = {0};
    g_autofree char *cwd = NULL;
    Task task = {0};

    if (!body || !read_task(body, &task, &cwd, error) ||
        !(channel = channel_new(call, body, error)))
        return false;

    Ask ask = {.action = ACTION_USE, .limits.timeout_ms = task.timeout_ms, .env = task.env};
    g_autoptr(Sandbox) sandbox =
        sandbox_find(call->service, &call->client, id, ask, "sandbox.run", &permit, error);
    if (!sandbox)
        return false;

    task.timeout_ms = permit.grant->limits.timeout_ms ?: task.timeout_ms;
    return run_task(call, channel, sandbox, &permit.actor, &task, error);
}

static bool copy_files(Channel *channel, Transfer *transfer, const Task *task, GError **error)
{
    g_auto(Outcome) outcome = {.withheld = json_array(), .missing = json_array()};
    TaskIo *io = channel_open(channel, transfer->sandbox, error);

    if (!io || !transfer_in(transfer, task->cwd, io, error) ||
        (json_array_size(task->outputs) > 0 && !transfer_out(transfer, task, io, &outcome, error)))
        return channel_fail(channel, *error);

    json_auto_t *captured = json_object();
    channel_describe_output(channel, captured);
    json_auto_t *result =
        json_pack("{sO sO sO}", "outputs", field_get(captured, "outputs"), "withheld",
                  outcome.withheld, "missing_outputs", outcome.missing);
    return channel_finish(channel, 200, result, error);
}

bool serve_sandbox_copy(const Call *call, const char *id, GError **error)
{
    static const char *const FIELDS[] = {"cwd", "files", "outputs", NULL};
    json_auto_t *body = call_read_json(call, FIELDS, error);
    g_autoptr(Channel) channel = NULL;
    g_auto(Permit) permit = {0};
    g_autofree char *cwd = NULL;
    Ask ask = {.action = ACTION_KEEP}; /* and the transfer asks for each way */
    Task task = {0};

    if (!body || !read_places(body, &task, &cwd, error) || !task_check(&task, error) ||
        !(channel = channel_new(call, body, error)))
        return false;

    g_autoptr(Sandbox) sandbox =
        sandbox_find(call->service, &call->client, id, ask, "sandbox.copy", &permit, error);
    if (!sandbox)
        return false;

    return copy_files(channel, &(Transfer){sandbox, &permit.actor, call->client.hangup_fd}, &task,
                      error);
}

bool serve_sandbox_create(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    static const char *const FIELDS[] = {SANDBOX_FIELDS, SHARED_FIELDS, LIFECYCLE_FIELDS, NULL};
    json_auto_t *body = call_read_json(call, FIELDS, error);
    g_autoptr(Channel) channel = NULL;
    SandboxRequest request = {0};

    if (!body || !read_sandbox_request(body, &request, error) ||
        !(channel = channel_new(call, body, error)))
        return false;

    g_autoptr(Sandbox) sandbox = start_lasting(call, body, request, error);
    if (!sandbox)
        return false;

    json_auto_t *description = sandbox_describe(sandbox);
    Transfer transfer = {sandbox, &sandbox->actor, call->client.hangup_fd};
    TaskIo *io = channel_open(channel, sandbox, error);
    if (io && transfer_in(&transfer, ".", io, error) &&
        channel_finish(channel, 201, description, error))
        return true;
    /* Nobody has its id, so nobody would end it. */
    sandbox_end(sandbox, ENDED_BY_FAILURE, (*error)->message);
    return channel_fail(channel, *error);
}

bool serve_sandbox_list(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    json_auto_t *body = json_pack("{so}", "sandboxes", sandbox_list(call->service, &call->client));

    if (call->origin)
        cluster_list_lost(call, field_get(body, "sandboxes"));
    return call_respond(call, 200, body, error);
}

bool serve_sandbox_get(const Call *call, const char *id, GError **error)
{
    g_auto(Permit) permit = {0};
    g_autoptr(Sandbox) sandbox =
        sandbox_find(call->service, &call->client, id, (Ask){.action = ACTION_SEE}, "sandbox.get",
                     &permit, error);
    json_auto_t *body = sandbox ? sandbox_describe(sandbox) : NULL;

    return body && call_respond(call, 200, body, error);
}

bool serve_sandbox_kill(const Call *call, const char *id, GError **error)
{
    return sandbox_kill(call->service, &call->client, id, error) &&
           http_exchange_respond(call->exchange, 204, NULL, (Cursor){0}, error);
}
