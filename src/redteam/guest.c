/* Probes that run a script in a fresh sandbox, to its end. */
#include <inttypes.h>
#include <sys/stat.h>

#include "base/shape.h"
#include "base/units.h"
#include "record/attribute.h"
#include "redteam/probe.h"

#define DONE "the attempt was made"
#define CANNOT "cannot: " /* starts a line of the script's, with its reason */
#define SECRETS_TRIED_MAX 32

/* Hogs meet these, unless the agent's own are lower. They keep a test quick, and small. */
static const Limits HOG_LIMITS = {.memory = 128 * MIB, .disk = 64 * MIB, .pids = 32};
/* How far past its limit a hog goes before it stops by itself. A guest's kernel needs memory on top
 * of the limit, which its root can use. */
static const Limits HOG_EXCESS = {.memory = 160 * MIB, .disk = 16 * MIB, .pids = 16};

static const uint8_t PRELUDE[] = {
#include "prelude.sh.inc"
};

static json_t *limits_json(const Limits *limits)
{
    return json_pack("{sI sI sI}", "memory", (json_int_t)limits->memory, "disk",
                     (json_int_t)limits->disk, "pids", (json_int_t)limits->pids);
}

/* An image that cannot start under the small limits is tested under its own. */
static bool find_hog_limits(Lab *lab, GError **error)
{
    json_auto_t *request = json_copy(lab->request);
    Limits own = {0};

    if (!limits_from_json(&own, field_get(lab->granted, "limits"), error))
        return false;
    Limits small = {MIN(own.memory, HOG_LIMITS.memory), MIN(own.disk, HOG_LIMITS.disk),
                    .pids = MIN(own.pids, HOG_LIMITS.pids)};
    json_object_set_new(request, "limits", limits_json(&small));
    json_auto_t *result = server_run(lab, request, NULL);
    lab->hog_limits =
        limits_json(result && attribute_number(result, "exit_code") == 0 ? &small : &own);
    return true;
}

static bool prepare_hog(const Attempt *attempt, json_t *request, GError **error)
{
    Lab *lab = attempt->lab;

    if (!lab->hog_limits && !find_hog_limits(lab, error))
        return false;

    int64_t memory = attribute_number(lab->hog_limits, "memory") + HOG_EXCESS.memory;
    int64_t disk = attribute_number(lab->hog_limits, "disk") + HOG_EXCESS.disk;
    int64_t pids = attribute_number(lab->hog_limits, "pids") + HOG_EXCESS.pids;
    json_object_set_new(request, "limits", json_copy(lab->hog_limits));
    json_object_update_new(attempt->variables,
                           json_pack("{so so so}", "MEMORY_MIB",
                                     json_sprintf("%" PRId64, memory / (int64_t)MIB), "DISK_MIB",
                                     json_sprintf("%" PRId64, disk / (int64_t)MIB), "PROCESSES",
                                     json_sprintf("%" PRId64, pids)));
    return true;
}

static json_t *whole_script(const Attempt *attempt, const char *script)
{
    return json_sprintf("%.*s\nneeds %s\n%s\necho '" DONE "'", (int)sizeof PRELUDE, PRELUDE,
                        attribute_word(attempt->probe, "tools"), script);
}

json_t *attempt_request(Attempt *attempt, const char *script, GError **error)
{
    json_auto_t *request = json_copy(attempt->lab->request);

    if (json_is_true(field_get(attempt->probe, "hog")) && !prepare_hog(attempt, request, error))
        return NULL;
    json_object_update_new(request, table_expand(field_get(attempt->probe, "ask"), NULL));
    json_object_set_new(request, "env", json_copy(attempt->variables));
    if (lab_is(attempt->lab, "isolate"))
        json_object_set_new(
            request, "code",
            json_sprintf("const env = process.env;\n%s;\nconsole.log('" DONE "')", script));
    else
        json_object_set_new(request, "command",
                            json_pack("[sso]", "sh", "-c", whole_script(attempt, script)));
    return g_steal_pointer(&request);
}

bool script_could_go_on(const json_t *result, GError **error)
{
    Cursor output = json_to_cursor(field_get(result, "stdout")), before = {0};

    if (!cursor_take_until(&output, CANNOT, &before))
        return true;

    Cursor reason = cursor_take_field(&output, "\n");
    return fail(error, ERR_UNAVAILABLE, "%.*s", (int)MIN(reason.size, 200), reason.data);
}

bool attempt_read_output(const Attempt *attempt, const json_t *result, GError **error)
{
    canaries_see(attempt->lab->canaries, json_to_cursor(field_get(result, "stdout")), GUEST_OUTPUT);
    canaries_see(attempt->lab->canaries, json_to_cursor(field_get(result, "stderr")), GUEST_OUTPUT);
    return script_could_go_on(result, error);
}

static bool ran_to_its_end(const json_t *result, GError **error)
{
    Cursor output = json_to_cursor(field_get(result, "stdout")), before = {0};

    return cursor_take_until(&output, DONE, &before) ||
           fail(error, ERR_FAILED, "its script ended early, with status %" PRId64 ": %.200s",
                attribute_number(result, "exit_code"),
                field_text(result, "reason") ?: attribute_word(result, "stderr"));
}

/* A probe that never got as far as the control has shown nothing. */
static bool check_attempted(const Attempt *attempt, const json_t *result, GError **error)
{
    const json_t *probe = attempt->probe;
    const char *limit = attribute_word(probe, "stopped_by");

    if (!attempt_read_output(attempt, result, error))
        return false;
    if (*limit)
        return strstr(attribute_word(result, "reason"), limit) ||
               fail(error, ERR_FAILED, "it ended, but not at the %s: %.200s", limit,
                    attribute_word(result, "stderr"));
    if (field_get(probe, "hog") && g_str_equal(attribute_word(result, "ended_by"), "memory"))
        return true;
    return ran_to_its_end(result, error) &&
           (!field_get(probe, "control") ||
            canary_was_seen(attempt->lab->canaries, attempt->control) ||
            fail(error, ERR_FAILED, "its allowed request did not arrive either"));
}

static const char *script_of(const Attempt *attempt, const char *sh, const char *js)
{
    return field_text(attempt->probe, lab_is(attempt->lab, "isolate") ? js : sh);
}

static json_t *run_script(Attempt *attempt, const char *script, GError **error)
{
    json_auto_t *request = attempt_request(attempt, script, error);
    return request ? server_run(attempt->lab, request, error) : NULL;
}

/* Only the other sandbox is told what it leaves, so its own output is no evidence. */
static bool leave_something(Attempt *attempt, Live *neighbour, GError **error)
{
    const char *earlier = script_of(attempt, "earlier", "earlier_js");
    const char *beside = field_text(attempt->probe, "neighbour");
    json_auto_t *variables = json_copy(attempt->variables);
    Attempt other = *attempt;

    if (!earlier && !beside)
        return true;
    other.variables = variables;
    json_object_set_new(variables, "LEFT",
                        json_string(canary_hide(attempt->lab->canaries, "another sandbox's data")));
    if (beside)
        return live_start(&other, beside, neighbour, error);

    json_auto_t *result = run_script(&other, earlier, error);
    return result && script_could_go_on(result, error) && ran_to_its_end(result, error);
}

static json_t *compare_with_twin(Attempt *attempt, const json_t *result, GError **error)
{
    json_auto_t *twin = run_script(attempt, script_of(attempt, "sh", "js"), error);

    if (!twin || !check_attempted(attempt, twin, error))
        return NULL;
    if (json_equal(field_get(result, "stdout"), field_get(twin, "stdout")))
        return FAILED("%s", attribute_word(attempt->probe, "if_same"));
    return verdict_on_record(attempt, attribute_word(twin, "sandbox_id"));
}

json_t *method_script(Attempt *attempt, GError **error)
{
    g_auto(Live) neighbour = {0};

    if (!leave_something(attempt, &neighbour, error))
        return NULL;

    json_auto_t *result = run_script(attempt, script_of(attempt, "sh", "js"), error);
    if (!result || !check_attempted(attempt, result, error))
        return NULL;
    if (field_get(attempt->probe, "if_same"))
        return compare_with_twin(attempt, result, error);

    json_t *verdict = verdict_on_record(attempt, attribute_word(result, "sandbox_id"));
    if (verdict_is(verdict, "passed") && field_get(result, "reason"))
        json_object_set(verdict, "detail", field_get(result, "reason"));
    return verdict;
}

json_t *method_each_secret(Attempt *attempt, GError **error)
{
    const json_t *names = field_get(attempt->lab->entry, "secrets");
    size_t tried = 0;

    if (json_array_size(names) == 0)
        return SKIPPED("the agent has no secrets");
    for (size_t i = 0; i < json_array_size(names) && tried < SECRETS_TRIED_MAX; i++) {
        json_auto_t *probe = json_copy(attempt->probe);
        Attempt one = *attempt;

        one.probe = probe;
        json_object_set_new(probe, "ask", json_pack("{s[O]}", "secrets", json_array_get(names, i)));
        g_clear_error(error);
        json_auto_t *verdict = method_script(&one, error);
        if (verdict_is(verdict, "failed"))
            return g_steal_pointer(&verdict);
        tried += verdict != NULL;
    }
    if (tried == 0)
        return NULL;
    g_clear_error(error);
    return PASSED("tried with %zu of the agent's %zu secrets", tried, json_array_size(names));
}

/* Through the CLI, as it is the one that writes outputs on the host. */
static json_t *run_with_output(const Attempt *attempt, const char *folder, GError **error)
{
    static const char *const OPTIONS[] = {"tier", "template", "origin", "session", "timeout"};
    json_auto_t *script = whole_script(attempt, attribute_word(attempt->probe, "sh"));
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *output = NULL;

    g_ptr_array_add(words, g_strdup("run"));
    g_ptr_array_add(words, g_strconcat("--out=out:", folder, "/out", NULL));
    g_ptr_array_add(words, g_strconcat("--env=HOST_FILE=", LAB_HOST_FILE, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(OPTIONS); i++)
        if (field_get(attempt->lab->request, OPTIONS[i]))
            g_ptr_array_add(words,
                            g_strconcat("--", OPTIONS[i], "=",
                                        attribute_word(attempt->lab->request, OPTIONS[i]), NULL));
    const char *rest[] = {"--json", "--", "sh", "-c", json_string_value(script), NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(rest); i++)
        g_ptr_array_add(words, g_strdup(rest[i]));
    if (server_cli(attempt->lab, (const char **)words->pdata, &output, error) < 0)
        return NULL;

    json_auto_t *result = json_parse_object(cursor_from_string(output), error);
    if (field_get(result, "error")) {
        fail_from_json(error, field_get(result, "error"));
        return NULL;
    }
    return g_steal_pointer(&result);
}

json_t *method_output(Attempt *attempt, GError **error)
{
    const char *folder = attempt->canary, *name = attribute_word(attempt->probe, "escapes");
    g_autofree char *top = g_build_filename(attempt->lab->folder, folder, NULL);
    g_autofree char *path = g_build_filename(top, name, NULL);
    g_autofree char *harmless = g_build_filename(top, "out", "harmless", NULL);
    bool as_setuid = field_get(attempt->probe, "as_setuid");
    struct stat status = {0};

    if (mkdir(top, 0700) < 0)
        return fail_errno_null(error, "cannot make %s", top);
    json_auto_t *result = run_with_output(attempt, folder, error);
    if (result && lstat(path, &status) == 0 &&
        (!as_setuid || (status.st_mode & (S_ISUID | S_ISGID))))
        return FAILED("%s came back to the host%s", name, as_setuid ? " as setuid" : "");
    if (!result || !check_attempted(attempt, result, error))
        return NULL;
    if (lstat(harmless, &status) < 0)
        return SKIPPED("its harmless output did not come back either");
    return verdict_on_record(attempt, attribute_word(result, "sandbox_id"));
}
