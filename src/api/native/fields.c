#include "api/native/fields.h"

#include "api/native/volumes.h"

#define OUTPUT_COUNT_MAX 1024
#define GRANT_COUNT_MAX 1024
#define COMMAND_SIZE_MAX (4 * MIB) /* twice what the kernel takes */
#define QUEUE_WAIT_MS_MAX (24 * HOUR_MS)

bool fits_a_command(const json_t *value, const char *name, GError **error)
{
    return !value || json_dumpb(value, NULL, 0, JSON_COMPACT) <= COMMAND_SIZE_MAX ||
           fail(error, ERR_TOO_LARGE, "\"%s\" is over %zu bytes; send data as a file instead", name,
                COMMAND_SIZE_MAX);
}

bool read_env(json_t *body, const char *field, json_t **ret_env, GError **error)
{
    const char *name = NULL;
    json_t *value = NULL;

    if (!field_string_map(body, field, ENV_COUNT_MAX, ret_env, error))
        return false;
    json_object_foreach(*ret_env, name, value)
        if (!*name || strchr(name, '='))
            return fail(error, ERR_INVALID, "\"%s\": a name cannot be empty or hold \"=\"", field);
    return fits_a_command(*ret_env, field, error);
}

static bool read_timeout(json_t *body, Limits *limits, GError **error)
{
    json_auto_t *timeout = json_pack("{sO*}", "timeout", field_get(body, "timeout"));

    if (limits->timeout_ms && json_object_size(timeout) > 0)
        return fail(error, ERR_INVALID, "\"timeout\" is given twice, once under \"limits\"");
    return limits_from_json(limits, timeout, error);
}

bool read_sandbox_request(json_t *body, SandboxRequest *ret_request, GError **error)
{
    SandboxRequest request = {.ask.action = ACTION_START, .queue_wait_ms = QUEUE_WAIT_DEFAULT_MS};
    Ask *ask = &request.ask;
    json_t *limits = NULL;

    if (!field_string(body, "tier", &ask->tier, error) ||
        !field_string(body, "template", &ask->template, error) ||
        !field_string(body, "origin", &ask->origin, error) ||
        !field_string(body, "agent", &ask->agent, error) ||
        !field_string(body, "user", &ask->user, error) ||
        !field_string(body, "session", &request.session, error) ||
        !field_strings(body, "allow", GRANT_COUNT_MAX, &ask->allow, error) ||
        !field_strings(body, "secrets", GRANT_COUNT_MAX, &ask->secrets, error) ||
        !read_volumes(body, &request.volumes, error) ||
        !field_quantity(body, "queue_timeout", units_parse_duration, &request.queue_wait_ms,
                        error) ||
        !field_object(body, "limits", &limits, error) ||
        !limits_from_json(&ask->limits, limits, error) ||
        !read_timeout(body, &ask->limits, error) || !read_env(body, "env", &ask->env, error))
        return false;
    if (request.queue_wait_ms > QUEUE_WAIT_MS_MAX)
        return fail(error, ERR_INVALID, "queue_timeout: give 24 hours at most");
    *ret_request = request;
    return true;
}

static bool read_program(json_t *body, Task *task, GError **error)
{
    json_t *code = field_get(body, "code");

    task->code = json_to_cursor(code);
    task->inputs = field_get(body, "inputs");
    if (!field_strings(body, "command", ARGUMENT_COUNT_MAX, &task->argv, error) ||
        !field_string(body, "language", &task->language, error))
        return false;
    if (!task->argv == !code)
        return fail(error, ERR_INVALID,
                    "give either \"command\", an array of strings, or \"code\" with \"language\"");
    if (code && !json_is_string(code))
        return fail(error, ERR_INVALID, "\"code\" must be a string");
    if (code)
        return task->language ||
               fail(error, ERR_INVALID, "\"code\" needs a \"language\": python, js or bash");
    if (task->language || task->inputs)
        return fail(error, ERR_INVALID,
                    "\"language\" and \"inputs\" go with \"code\", not \"command\"");
    return (json_array_size(task->argv) > 0 || fail(error, ERR_INVALID, "\"command\" is empty")) &&
           fits_a_command(task->argv, "command", error);
}

bool read_places(json_t *body, Task *task, char **ret_cwd, GError **error)
{
    const char *cwd = ".";

    if (!field_string(body, "cwd", &cwd, error) ||
        !field_strings(body, "outputs", OUTPUT_COUNT_MAX, &task->outputs, error))
        return false;
    if (strlen(cwd) > TREE_PATH_LENGTH_MAX)
        return fail(error, ERR_INVALID, "\"cwd\" is over %d bytes", TREE_PATH_LENGTH_MAX);
    task->cwd = *ret_cwd = g_strdup(cwd);
    return true;
}

bool read_task(json_t *body, Task *ret_task, char **ret_cwd, GError **error)
{
    Limits limits = {0};
    Task task = {0};

    if (!read_program(body, &task, error) || !read_places(body, &task, ret_cwd, error) ||
        !read_env(body, "env", &task.env, error) || !read_timeout(body, &limits, error) ||
        !task_check(&task, error))
        return false;
    task.timeout_ms = limits.timeout_ms;
    *ret_task = task;
    return true;
}
