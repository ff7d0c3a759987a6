/* A step is {"type", "args", "files"?, "force"?, "where"?}. Some change only the description; the
 * others run, unless what they changed is cached. */
#include <sys/stat.h>

#include "build/expand.h"
#include "build/job.h"
#include "wire/guest.h"
#include "wire/tar.h"

#define ARGUMENT_COUNT_MAX 4096
#define VARIABLES_SIZE_MAX (256 * KIB)
#define NO_CHANGES_SIZE (2 * TAR_BLOCK_SIZE)

typedef bool StepAction(Job *job, json_t *step, GError **error);

static const char *argument(const json_t *step, size_t index)
{
    return json_string_value(json_array_get(field_get(step, "args"), index)) ?: "";
}

static json_t *variables_of(const Job *job)
{
    json_t *variables = json_copy(job->arguments);

    json_object_update(variables, field_get(job->description, "env"));
    return variables;
}

static char *expanded(const Job *job, const json_t *step, size_t index, GError **error)
{
    json_auto_t *variables = variables_of(job);
    return expand_variables(argument(step, index), variables, error);
}

/* Unless told otherwise, a Dockerfile's steps are root's and start in /, as they are in Docker. */
static bool is_dockerfile(const Job *job)
{
    return json_is_true(field_get(job->build->recipe, "dockerfile"));
}

static const char *user_of(const Job *job)
{
    return field_text(job->description, "user") ?: is_dockerfile(job) ? "root" : GUEST_USER;
}

static const char *cwd_of(const Job *job)
{
    return field_text(job->description, "cwd") ?: is_dockerfile(job) ? "/" : GUEST_HOME;
}

static bool set_variables(Job *job, json_t *step, json_t *table, GError **error)
{
    json_auto_t *added = json_object();

    for (size_t i = 0; i < json_array_size(field_get(step, "args")); i += 2) {
        g_autofree char *value = expanded(job, step, i + 1, error);

        if (!value)
            return false;
        if (!*argument(step, i) || strchr(argument(step, i), '='))
            return fail(error, ERR_INVALID, "a variable's name cannot be empty or hold \"=\"");
        json_object_set_new(added, argument(step, i), json_from_text(value));
    }
    json_object_update(table, added);
    return json_dumpb(table, NULL, 0, JSON_COMPACT) <= VARIABLES_SIZE_MAX ||
           fail(error, ERR_TOO_LARGE, "the variables come to over %zu bytes", VARIABLES_SIZE_MAX);
}

static bool set_env(Job *job, json_t *step, GError **error)
{
    return set_variables(job, step, field_get(job->description, "env"), error);
}

static bool set_arguments(Job *job, json_t *step, GError **error)
{
    return set_variables(job, step, job->arguments, error);
}

static bool set_user(Job *job, json_t *step, GError **error)
{
    g_autofree char *user = expanded(job, step, 0, error);

    if (user && !*user)
        return fail(error, ERR_INVALID, "the user's name is empty");
    return user && json_object_set_new(job->description, "user", json_from_text(user)) == 0;
}

static bool set_cwd(Job *job, json_t *step, GError **error)
{
    g_autofree char *path = expanded(job, step, 0, error);
    g_autofree char *cwd = path ? g_canonicalize_filename(path, cwd_of(job)) : NULL;

    return cwd && json_object_set_new(job->description, "cwd", json_from_text(cwd)) == 0;
}

static bool run_with_variables(Job *job, json_t *argv, GError **error)
{
    json_auto_t *variables = variables_of(job);
    return workshop_run(job->build, job->workshop, (Work){argv, variables}, error);
}

static bool make_cwd(Job *job, G_GNUC_UNUSED json_t *step, GError **error)
{
    return run_with_variables(job, step_command("directory", user_of(job), cwd_of(job), NULL),
                              error);
}

static bool run_script(Job *job, json_t *step, GError **error)
{
    const char *user = *argument(step, 1) ? argument(step, 1) : user_of(job);
    return run_with_variables(
        job, step_command("shell", user, cwd_of(job), argument(step, 0), NULL), error);
}

static bool run_program(Job *job, json_t *step, GError **error)
{
    json_t *argv = step_command("run", user_of(job), cwd_of(job), NULL);

    json_array_extend(argv, field_get(step, "args"));
    return run_with_variables(job, argv, error);
}

static bool copy_files(Job *job, json_t *step, GError **error)
{
    g_autofree char *given = expanded(job, step, 1, error);
    g_autofree char *owner = given ? expanded(job, step, 2, error) : NULL;
    g_auto(Spool) files = SPOOL_NONE;

    if (!owner || !selections_take(job, &files, error))
        return false;

    bool is_directory = g_str_has_suffix(given, "/") || g_str_has_suffix(given, "/.");
    g_autofree char *path = g_canonicalize_filename(given, cwd_of(job));
    g_autofree char *destination = g_strconcat(path, is_directory && path[1] ? "/" : "", NULL);
    json_t *argv =
        step_command("copy", destination, *owner ? owner : user_of(job), argument(step, 3), NULL);
    return workshop_run(job->build, job->workshop, (Work){argv, NULL, &files.fd}, error);
}

typedef struct {
    const char *type;
    size_t least, most; /* arguments */
    StepAction *describe, *run;
} StepKind;

static const StepKind KINDS[] = {
    {"ENV", 2, ARGUMENT_COUNT_MAX, set_env},
    {"ARG", 2, ARGUMENT_COUNT_MAX, set_arguments},
    {"USER", 1, 1, set_user},
    {"WORKDIR", 1, 1, set_cwd, make_cwd},
    {"RUN", 1, 2, NULL, run_script},
    {"EXEC", 1, ARGUMENT_COUNT_MAX, NULL, run_program},
    {"COPY", 2, 4, NULL, copy_files},
    {"ADD", 2, 4, NULL, copy_files},
};

static const StepKind *kind_of(const json_t *step)
{
    for (size_t i = 0; i < G_N_ELEMENTS(KINDS); i++)
        if (g_strcmp0(field_text(step, "type"), KINDS[i].type) == 0)
            return &KINDS[i];
    return NULL;
}

bool step_check(json_t *step, GError **error)
{
    static const char *const FIELDS[] = {"type", "args", "files", "force", "where", NULL};
    const StepKind *kind = kind_of(step);
    const char *files = NULL, *where = NULL;
    json_t *args = NULL;
    bool force = false;

    if (!kind)
        return fail(error, ERR_INVALID,
                    "its \"type\" must be RUN, EXEC, COPY, ADD, ENV, ARG, WORKDIR or USER");
    if (!fields_are_known(step, FIELDS, error) ||
        !field_strings(step, "args", kind->most, &args, error) ||
        !field_string(step, "files", &files, error) ||
        !field_string(step, "where", &where, error) || !field_bool(step, "force", &force, error))
        return false;
    if (json_array_size(args) < kind->least ||
        (kind->least == 2 && !kind->run && json_array_size(args) % 2))
        return fail(error, ERR_INVALID, "%s lacks an argument", kind->type);
    if ((kind->run == copy_files) != (files != NULL))
        return fail(error, ERR_INVALID, "COPY and ADD, and no other step, name uploaded files");
    return !files || !*argument(step, 3) ||
           g_ascii_string_to_unsigned(argument(step, 3), 8, 0, ALLPERMS, NULL, NULL) ||
           fail(error, ERR_INVALID, "\"%.20s\" is not an octal mode, such as 0755",
                argument(step, 3));
}

static void extend_key(Job *job, json_t *addition)
{
    g_autofree char *before = job->key;
    job->key = cache_key(json_pack("[so]", before, addition));
}

/* Later steps build on this very outcome: running the step again might give another. */
static void take_changes(Job *job, int fd)
{
    struct stat status = {0};

    fstat(fd, &status);
    job->has_changed_files |= status.st_size > NO_CHANGES_SIZE;
    extend_key(job, json_pack("[II]", (json_int_t)status.st_mtim.tv_sec,
                              (json_int_t)status.st_mtim.tv_nsec));
}

bool job_catch_up(Job *job, GError **error)
{
    if (!job->workshop && !(job->workshop = workshop_open(job->build, job->base, true, error)))
        return false;
    for (; job->pending->len > 0; g_array_remove_index(job->pending, 0))
        if (!workshop_run(job->build, job->workshop,
                          (Work){step_command("apply", NULL), NULL, (int *)job->pending->data},
                          error))
            return fail_prefix(error, "cannot use a cached step (build without the cache): ");
    return true;
}

static bool run_and_cache(Job *job, json_t *step, GError **error)
{
    bool is_first = !job->workshop;
    g_auto(Spool) changes = SPOOL_NONE;

    if ((is_first && !selections_prepare(job, error)) || !job_catch_up(job, error) ||
        (is_first &&
         !workshop_run(job->build, job->workshop, (Work){step_command("mark", NULL)}, error)) ||
        !kind_of(step)->run(job, step, error) ||
        !workshop_run(job->build, job->workshop,
                      (Work){step_command("changes", NULL), .output = &changes}, error) ||
        !cache_store(job->build->grant->agent, job->key, &changes, error))
        return false;
    take_changes(job, changes.fd);
    return true;
}

bool step_perform(Job *job, json_t *step, GError **error)
{
    const StepKind *kind = kind_of(step);

    job->force |= json_is_true(field_get(step, "force"));
    extend_key(
        job, json_pack("[s O s?]", kind->type, field_get(step, "args"), field_text(step, "files")));
    if (kind->describe && !kind->describe(job, step, error))
        return false;
    if (!kind->run || (kind->run == make_cwd &&
                       (g_str_equal(cwd_of(job), "/") || g_str_equal(cwd_of(job), GUEST_HOME))))
        return true;

    int fd = job->force || job->workshop ? -1 : cache_open(job->build->grant->agent, job->key);
    if (fd < 0)
        return run_and_cache(job, step, error);
    build_log(job->build, "info", "cached");
    take_changes(job, fd);
    g_array_append_val(job->pending, fd);
    return true;
}
