/* MCP on standard input and output: each request goes to the server's /mcp on a thread and a
 * connection of its own, so that a long call holds up no other, and closing that cancels it. */
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "cli/client.h"
#include "cli/mcp.h"

#define REQUESTS_MAX 256                /* in flight */
#define PARTING_WAIT_MS (2 * SECOND_MS) /* for answers, once the input has ended */

typedef struct {
    char *target;
    McpFolders folders;

    pthread_mutex_t mutex; /* for standard output, and for these: */
    pthread_cond_t landed;
    GPtrArray *flights;
} Bridge;

typedef struct {
    Bridge *bridge;
    json_t *body;
    McpMessage request;
    int wanted_fd, cancel_fd; /* a pipe; closing the first cancels */
} Flight;

/* With the mutex held. Takes `message`. */
static void say(json_t *message)
{
    json_auto_t *owned = message;

    print_json(owned);
    fflush(stdout);
}

static json_t *answer(const Flight *flight)
{
    const McpMessage *request = &flight->request;
    const McpFolders *folders = &flight->bridge->folders;
    g_autoptr(GError) problem = NULL;
    json_t *own = mcp_folders_call(folders, request);

    if (own)
        return mcp_reply(request, own);

    json_t *reply = mcp_post(flight->bridge->target, flight->body, flight->cancel_fd, &problem);
    if (!reply)
        return mcp_is_tool_call(request) ? mcp_reply(request, mcp_tool_refusal(problem))
                                         : mcp_error(request, RPC_INTERNAL_ERROR, problem->message);
    if (g_str_equal(request->method, "tools/list")) {
        json_auto_t *more = mcp_folders_list(folders);
        json_array_extend(field_get(field_get(reply, "result"), "tools"), more);
    }
    return reply;
}

static void flight_end(Flight *flight)
{
    g_ptr_array_remove(flight->bridge->flights, flight);
    pthread_cond_broadcast(&flight->bridge->landed);
    fd_close(&flight->wanted_fd);
    fd_close(&flight->cancel_fd);
    json_decref(flight->body);
    g_free(flight);
}

static void *fly(void *argument)
{
    Flight *flight = argument;
    json_auto_t *reply = answer(flight);
    HOLD(&flight->bridge->mutex);

    if (flight->wanted_fd >= 0)
        say(g_steal_pointer(&reply));
    flight_end(flight);
    return NULL;
}

static bool take_off(Bridge *bridge, json_t *body, const McpMessage *request, GError **error)
{
    int ends[2];

    if (bridge->flights->len >= REQUESTS_MAX)
        return fail(error, ERR_BUSY, "%d requests are in flight; wait for one", REQUESTS_MAX);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");

    Flight *flight = g_new(Flight, 1);
    *flight = (Flight){bridge, json_incref(body), *request, ends[1], ends[0]};
    g_ptr_array_add(bridge->flights, flight);
    if (thread_start(fly, flight, NULL, error))
        return true;
    flight_end(flight);
    return false;
}

/* NULL cancels all. */
static void cancel(Bridge *bridge, const json_t *id)
{
    for (guint i = 0; i < bridge->flights->len; i++) {
        Flight *flight = bridge->flights->pdata[i];

        if (!id || json_equal(flight->request.id, id))
            fd_close(&flight->wanted_fd);
    }
}

static void take_line(Bridge *bridge, Cursor line)
{
    g_autoptr(GError) problem = NULL;
    json_auto_t *body = json_parse_object(line, &problem);
    McpMessage message = {0};
    HOLD(&bridge->mutex);

    if (!body || !mcp_message_read(body, &message, &problem))
        say(mcp_error(&message, body ? RPC_INVALID_REQUEST : RPC_PARSE_ERROR, problem->message));
    else if (g_strcmp0(message.method, "notifications/cancelled") == 0)
        cancel(bridge, field_get(message.params, "requestId") ?: json_null());
    else if (message.method && message.id && !take_off(bridge, body, &message, &problem))
        say(mcp_error(&message, RPC_INTERNAL_ERROR, problem->message));
}

/* Standard input is shared with other processes, so it is not ours to make non-blocking. */
static bool take_lines(Bridge *bridge, GError **error)
{
    g_autoptr(GByteArray) line = g_byte_array_new();

    for (int byte = 0; (byte = getchar_unlocked()) != EOF;) {
        if (byte != '\n' && line->len == MCP_MESSAGE_SIZE_MAX)
            return fail(error, ERR_TOO_LARGE, "a message is over %zu MiB",
                        MCP_MESSAGE_SIZE_MAX / MIB);
        if (byte != '\n' && byte != '\r') {
            bytes_append_integer(line, (uint64_t)byte, 1);
        } else if (line->len > 0) {
            take_line(bridge, cursor_from_array(line));
            g_byte_array_set_size(line, 0);
        }
    }
    return !ferror(stdin) || fail_errno(error, "cannot read standard input");
}

static void land_all(Bridge *bridge)
{
    int64_t deadline = now_ms() + PARTING_WAIT_MS;
    HOLD(&bridge->mutex);

    while (bridge->flights->len > 0)
        if (!condition_wait_until(&bridge->landed, &bridge->mutex, deadline)) {
            cancel(bridge, NULL);
            deadline = NO_DEADLINE;
        }
}

/* Best effort: each has a time limit anyway. */
static void close_sandboxes(const char *session)
{
    json_auto_t *list = client_call("GET", "/v1/sandboxes", NULL, NULL);
    json_t *sandbox = NULL;
    size_t index = 0;

    json_array_foreach(field_get(list, "sandboxes"), index, sandbox) {
        g_autofree char *target =
            client_sandbox_target(field_text_or_empty(sandbox, "sandbox_id"), "", NULL);

        if (target && g_strcmp0(field_text(sandbox, "session"), session) == 0)
            json_decref(client_call("DELETE", target, NULL, NULL));
    }
}

bool mcp_bridge(const Arguments *arguments, GError **error)
{
    static Bridge bridge = {.mutex = PTHREAD_MUTEX_INITIALIZER, .landed = PTHREAD_COND_INITIALIZER};
    g_autofree char *session = mcp_new_session(arguments);
    g_autofree char *target = mcp_target(arguments, session);
    g_autoptr(GPtrArray) flights = g_ptr_array_new();
    g_auto(McpFolders) folders = {.session = argument(arguments, "--session") ?: session};

    if (!mcp_folders_read(arguments, &folders, error))
        return false;
    if (isatty(STDIN_FILENO))
        log_line("this speaks MCP, and is for an MCP host to start; see: sudo fumehood mcp setup");
    bridge.target = target;
    bridge.folders = folders;
    bridge.flights = flights;

    bool read_all = take_lines(&bridge, error);
    land_all(&bridge);
    close_sandboxes(session);
    return read_all;
}
