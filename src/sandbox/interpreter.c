#include "sandbox/interpreter.h"

#include "base/random.h"
#include "engine/guest.h"
#include "sandbox/interpreter_daemon.h"
#include "sandbox/steps.h"

#define REPLY_SIZE_MAX (2 * MIB) /* a list of the most contexts, with the longest paths */
#define SILENCE_MS (5 * SECOND_MS)
#define EXIT_CODE_MAX 255

static const char *language_named(const char *name, GError **error)
{
    static const char *const NAMES[][2] = {
        {"python", "python"}, {"javascript", "javascript"}, {"js", "javascript"}, {"bash", "bash"}};

    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++)
        if (g_ascii_strcasecmp(name ?: "python", NAMES[i][0]) == 0)
            return NAMES[i][1];
    return fail_null(error, ERR_INVALID,
                     "the code interpreter has no language \"%.100s\"; it has python, javascript "
                     "and bash",
                     name);
}

static Wait wait_of(InterpreterUser user)
{
    return wait_or_hangup(wait_or_hangup(wait_idle(GUEST_IDLE_MS), user.hangup_fd),
                          user.sandbox->machine->ended_fd);
}

/* Adds the sandbox's environment to `request`. */
static Stream *send_request(InterpreterUser user, json_t *request, GError **error)
{
    json_auto_t *env = json_deep_copy(user.sandbox->env);
    Wait for_client = wait_or_hangup(wait_idle(GUEST_IDLE_MS), user.hangup_fd);
    g_autoptr(Stream) connection =
        interpreter_connect(user.sandbox->machine, env, for_client, error);

    json_object_set(request, "env", env);
    if (!connection || !frame_send_json(connection, request, wait_of(user), error))
        return NULL;
    return g_steal_pointer(&connection);
}

/* Takes `request`. */
static json_t *ask(InterpreterUser user, json_t *request, GError **error)
{
    json_auto_t *owned = request;
    g_autoptr(Stream) connection = send_request(user, owned, error);
    json_t *reply =
        connection ? frame_receive_json(connection, REPLY_SIZE_MAX, wait_of(user), error) : NULL;

    if (reply)
        interpreter_keep_spare(user.sandbox->machine, g_steal_pointer(&connection));
    return reply;
}

/* Takes `details`. */
static json_t *change(InterpreterUser user, const char *op, json_t *details, GError **error)
{
    json_auto_t *request = details;
    g_autofree char *operation = g_strconcat("context.", op, NULL);

    if (!record_request(user.sandbox->service->record, user.actor, operation, request, NULL, error))
        return NULL;
    json_object_set_new(request, "op", json_string(op));
    return ask(user, json_copy(request), error);
}

json_t *interpreter_create_context(InterpreterUser user, const char *language, const char *cwd,
                                   GError **error)
{
    if (cwd && strlen(cwd) >= PATH_MAX)
        return fail_null(error, ERR_INVALID, "cwd is longer than a path can be");
    if (!(language = language_named(language, error)))
        return NULL;
    return change(user, "create", json_pack("{ss ss*}", "language", language, "cwd", cwd), error);
}

json_t *interpreter_list_contexts(InterpreterUser user, GError **error)
{
    json_auto_t *reply = ask(user, json_pack("{ss}", "op", "list"), error);

    if (reply && !json_is_array(field_get(reply, "contexts")))
        return fail_null(error, ERR_FAILED, "the code interpreter sent no list");
    return json_incref(field_get(reply, "contexts"));
}

static bool change_context(InterpreterUser user, const char *op, const char *id, GError **error)
{
    json_auto_t *reply = change(user, op, json_pack("{so}", "context", json_from_text(id)), error);

    return reply != NULL;
}

bool interpreter_restart_context(InterpreterUser user, const char *id, GError **error)
{
    return change_context(user, "restart", id, error);
}

bool interpreter_remove_context(InterpreterUser user, const char *id, GError **error)
{
    return change_context(user, "remove", id, error);
}

static bool await_frame(Stream *connection, const Cell *cell, Wait wait, GError **error)
{
    for (wait.idle_ms = SILENCE_MS;;) {
        g_autoptr(GError) problem = NULL;

        if (stream_fill(connection, 1, wait, &problem))
            return true;
        if (!error_is(problem, ERR_TIMEOUT) || now_ms() >= wait.deadline) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return false;
        }
        if (cell->write && !cell->write(cell->context, (Cursor){0}, error))
            return false;
    }
}

static bool relay(Stream *connection, const Cell *cell, Wait wait, int64_t *exit_code,
                  GError **error)
{
    for (;;) {
        g_auto(Frame) frame = {0};

        if (!await_frame(connection, cell, wait, error) ||
            !frame_receive(connection, GUEST_REPLY_SIZE_MAX, wait, &frame, error))
            return false;
        if (frame.type == FRAME_JSON)
            return field_integer(frame.json, "exit_code", 0, EXIT_CODE_MAX, exit_code, error);
        if (cell->write && !cell->write(cell->context, frame.bytes, error))
            return false;
    }
}

static json_t *execute_request(const Cell *cell, const char *language)
{
    return json_pack("{ss ss* ss ss so}", "op", "execute", "context", cell->context_id, "language",
                     language, "code", cell->code, "env_vars",
                     json_incref(cell->env) ?: json_object());
}

static bool execute(InterpreterUser user, const Cell *cell, const char *language,
                    int64_t *exit_code, GError **error)
{
    json_auto_t *request = execute_request(cell, language);
    g_autoptr(Stream) connection = send_request(user, request, error);

    if (!connection || !cell->begin(cell->context, error) ||
        !relay(connection, cell, wait_of(user), exit_code, error))
        return false;
    interpreter_keep_spare(user.sandbox->machine, g_steal_pointer(&connection));
    return true;
}

static bool check_variable_names(json_t *env, GError **error)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach(env, name, value)
        if (!*name || g_ascii_isdigit(*name) ||
            name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_")])
            return fail(error, ERR_INVALID,
                        "\"%.100s\" cannot name a variable; use letters, digits and underscores",
                        name);
    return true;
}

static json_t *find_context(InterpreterUser user, const Cell *cell, GError **error)
{
    if (!cell->context_id)
        return json_pack("{ss?}", "language", cell->language);
    if (cell->language)
        return fail_null(error, ERR_INVALID, "give a context or a language, not both");
    return ask(user, json_pack("{ss ss}", "op", "find", "context", cell->context_id), error);
}

bool interpreter_execute(InterpreterUser user, const Cell *cell, GError **error)
{
    Record *record = user.sandbox->service->record;
    g_autofree char *id = random_id();
    RecordedCommand recorded = {id, .code = cursor_from_string(cell->code), .env = cell->env};
    json_auto_t *context = NULL;
    g_autoptr(GError) problem = NULL;
    int64_t started = now_ms(), exit_code = EXIT_FAILED;

    if (!check_variable_names(cell->env, error) || !(context = find_context(user, cell, error)) ||
        !(recorded.language = language_named(field_text(context, "language"), error)) ||
        !record_command_start(record, user.actor, &recorded, error))
        return false;

    EndedBy ended_by = ENDED_BY_EXIT;
    const char *reason = NULL;
    steps_begin_cell(user.sandbox, id);
    if (!execute(user, cell, recorded.language, &exit_code, &problem)) {
        bool left = fd_has_hung_up(user.hangup_fd);

        ended_by = left || sandbox_has_ended(user.sandbox) ? ENDED_BY_KILLED : ENDED_BY_FAILURE;
        reason = left ? "the caller disconnected" : problem->message;
    }
    steps_conclude(user.sandbox, id);
    if (!record_command_end(record, user.actor, &recorded, ENDED_BY_NAMES[ended_by], (int)exit_code,
                            reason, now_ms() - started, error))
        return false;
    if (problem)
        g_propagate_error(error, g_steal_pointer(&problem));
    return ended_by == ENDED_BY_EXIT;
}

bool interpreter_warm_up(Machine *machine, const Template *template, Wait wait, GError **error)
{
    if (!json_is_true(field_get(template->description, "interpreter")))
        return true;

    Cell cell = {.code = "None"};
    json_auto_t *env = template_environment(template);
    json_auto_t *request = execute_request(&cell, "python");
    g_autoptr(Stream) connection = interpreter_connect(machine, env, wait, error);
    int64_t exit_code = EXIT_FAILED;

    json_object_update_new(request, json_pack("{sO sb}", "env", env, "rehearsal", true));
    wait = wait_or_hangup(wait, machine->ended_fd);
    if (!connection || !frame_send_json(connection, request, wait, error) ||
        !relay(connection, &cell, wait, &exit_code, error))
        return false;
    if (exit_code != 0)
        return fail(error, ERR_FAILED, "its Python kernel does not start; run_code will say why");
    interpreter_keep_spare(machine, g_steal_pointer(&connection));
    return true;
}
