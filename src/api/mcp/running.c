/* The tools that run something, and their outcomes in words. */
#include "api/mcp/mcp.h"
#include "base/capture.h"
#include "base/text.h"

/* All of it goes into a model's context. */
#define STREAM_SIZE_MAX (32 * KIB)
#define REFUSALS_SHOWN_MAX 10
#define PICTURE_COUNT_MAX 16
#define FIGURES_KEY "fumehood_figures" /* see runners/runner.py */

typedef struct {
    TaskIo io;
    int hangup_fd;
    Capture *output, *errors;
    GByteArray *whole_output; /* NULL once it is too large for a picture */
} Listener;

static bool send_no_files(G_GNUC_UNUSED TaskIo *io, TreeSink *sink, GError **error)
{
    return sink->finish(sink, error);
}

static bool keep_output(void *io, FrameType type, Cursor bytes, GError **error)
{
    Listener *listener = io;

    capture_add(type == FRAME_STDOUT ? listener->output : listener->errors, bytes);
    if (type == FRAME_STDOUT && listener->whole_output) {
        bytes_append(listener->whole_output, bytes);
        if (listener->whole_output->len > MCP_PICTURE_SIZE_MAX)
            g_clear_pointer(&listener->whole_output, g_byte_array_unref);
    }
    return !fd_has_hung_up(listener->hangup_fd) || fail(error, ERR_CANCELLED, "cancelled");
}

static void listener_clear(Listener *listener)
{
    capture_free(listener->output);
    capture_free(listener->errors);
    g_clear_pointer(&listener->whole_output, g_byte_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Listener, listener_clear)

static const char *picture_type(Cursor bytes)
{
    if (cursor_take_literal(&bytes, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (cursor_take_literal(&bytes, "\xff\xd8\xff"))
        return "image/jpeg";
    return cursor_take_literal(&bytes, "GIF87a") || cursor_take_literal(&bytes, "GIF89a")
               ? "image/gif"
               : NULL;
}

bool mcp_add_picture(json_t *result, Cursor bytes)
{
    if (!picture_type(bytes) || bytes.size > MCP_PICTURE_SIZE_MAX)
        return false;

    g_autofree char *data = text_to_base64(bytes);
    json_array_append_new(
        json_object_get(result, "content"),
        json_pack("{ss ss ss}", "type", "image", "mimeType", picture_type(bytes), "data", data));
    return true;
}

static void add_section(GString *text, const char *title, const Capture *capture)
{
    uint64_t dropped = 0;
    g_autoptr(GByteArray) kept = capture_finish(capture, &dropped);

    if (kept->len == 0)
        return;
    g_string_append_printf(text, "\n--- %s ---\n", title);
    g_string_append_len(text, (const char *)kept->data, kept->len);
}

static void add_value(GString *text, const json_t *value)
{
    g_autoptr(Capture) capture = capture_new(STREAM_SIZE_MAX);
    g_autofree char *written = value ? json_to_text(value) : g_strdup("");

    capture_add(capture, cursor_from_string(written));
    add_section(text, "result", capture);
}

/* The host's own words come first, where nothing that the guest prints can pass for them. */
static GString *describe_ending(const Outcome *outcome)
{
    GString *text = g_string_new(NULL);

    g_string_printf(text, "exit code %d", outcome->exit_code);
    if (outcome->reason)
        g_string_append_printf(text, ": %s", outcome->reason);
    for (size_t i = 0; i < MIN(json_array_size(outcome->refusals), REFUSALS_SHOWN_MAX); i++) {
        const json_t *refusal = json_array_get(outcome->refusals, i);

        g_string_append_printf(
            text, "\nRefused: a connection to %s (%s). Only the operator can allow it.",
            field_text(refusal, "destination") ?: "?",
            field_text(refusal, "reason") ?: "not allowed");
    }
    return text;
}

static void add_figures(json_t *result, const json_t *figures)
{
    for (size_t i = 0; i < MIN(json_array_size(figures), PICTURE_COUNT_MAX); i++) {
        g_autoptr(GByteArray) bytes =
            text_from_base64(json_to_cursor(json_array_get(figures, i)), NULL);

        if (bytes)
            mcp_add_picture(result, cursor_from_array(bytes));
    }
}

json_t *mcp_task_run(const ToolCall *tool, const McpUse *use, Task task, GError **error)
{
    int hangup_fd = tool->call->client.hangup_fd;
    g_auto(Listener) listener = {{send_no_files, NULL, keep_output},
                                 hangup_fd,
                                 capture_new(STREAM_SIZE_MAX),
                                 capture_new(STREAM_SIZE_MAX),
                                 g_byte_array_new()};
    g_auto(Outcome) outcome = {0};

    task.cwd = ".";
    task.timeout_ms = use->permit.grant ? use->permit.grant->limits.timeout_ms : 0;
    if (!task_run(use->sandbox, &use->permit.actor, &task, &listener.io, hangup_fd, &outcome,
                  error))
        return NULL;

    g_autoptr(GString) text = describe_ending(&outcome);
    const json_t *figures = field_get(outcome.result, FIGURES_KEY);
    Cursor output = listener.whole_output ? cursor_from_array(listener.whole_output) : (Cursor){0};
    if (!picture_type(output))
        add_section(text, "stdout", listener.output);
    add_section(text, "stderr", listener.errors);
    add_value(text, figures ? field_get(outcome.result, "value") : outcome.result);

    json_t *result = mcp_tool_result(cursor_from(text->str, text->len), outcome.exit_code != 0);
    mcp_add_picture(result, output);
    add_figures(result, figures);
    return result;
}

static json_t *run(const ToolCall *tool, const char *language, const char *code, GError **error)
{
    json_auto_t *env =
        g_str_equal(language, "python") ? json_pack("{ss}", "FUMEHOOD_FIGURES", "1") : NULL;
    Task task = {.language = language, .code = cursor_from_string(code), .env = env};
    g_auto(McpUse) use = {0};

    if (!task_check(&task, error) || !mcp_sandbox_use(tool, tool_argument(tool, "sandbox"),
                                                      ACTION_USE, "sandbox.run", &use, error))
        return NULL;
    return mcp_task_run(tool, &use, task, error);
}

json_t *tool_run_code(const ToolCall *tool, GError **error)
{
    return run(tool, tool_argument(tool, "language") ?: "python", tool_argument(tool, "code"),
               error);
}

json_t *tool_run_command(const ToolCall *tool, GError **error)
{
    return run(tool, "bash", tool_argument(tool, "command"), error);
}
