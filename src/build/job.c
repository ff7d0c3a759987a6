/* A recipe, from its base to the catalog. */
#include "build/job.h"

#include "base/fd.h"
#include "sandbox/start_command.h"
#include "wire/guest.h"

#define STEP_COUNT_MAX 1000
#define RECIPE_SIZE_MAX (4 * MIB)
#define IMAGE_NAME_LENGTH_MAX 512
#define SHOWN_STEP_LENGTH_MAX 120

static const char *const INHERITED[] = {"format", "digest",  "size",  "env",         "user",  "cwd",
                                        "limits", "indexes", "start", "interpreter", "screen"};

static bool check_source(const json_t *recipe, GError **error)
{
    static const char *const LOGIN_FIELDS[] = {"username", "password", NULL};
    const char *image = NULL, *archive = NULL, *template = NULL;
    json_t *login = NULL;

    if (!field_string(recipe, "image", &image, error) ||
        !field_string(recipe, "archive", &archive, error) ||
        !field_string(recipe, "template", &template, error) ||
        !field_string_map(recipe, "login", 2, &login, error) ||
        !fields_are_known(login, LOGIN_FIELDS, error))
        return false;
    if (template && (image || archive))
        return fail(error, ERR_INVALID, "start from either a template or an image");
    if (login && (!image || archive || json_object_size(login) != 2))
        return fail(error, ERR_INVALID,
                    "a login has a username and a password, and goes with an image in a registry");

    size_t length = strspn(image ?: "", G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-/:@");
    return !image || (length > 0 && length <= IMAGE_NAME_LENGTH_MAX && !image[length]) ||
           fail(error, ERR_INVALID, "\"%.100s\" is not the name of an image, such as python:3.13",
                image);
}

static char *name_step(const json_t *step, size_t index)
{
    return g_strdup(field_text(step, "where")) ?: g_strdup_printf("step %zu", index + 1);
}

bool recipe_check(json_t *recipe, GError **error)
{
    json_t *steps = field_get(recipe, "steps"), *step = NULL;
    const char *text = NULL;
    bool flag = false;
    size_t index = 0;

    if (json_dumpb(recipe, NULL, 0, JSON_COMPACT) > RECIPE_SIZE_MAX)
        return fail(error, ERR_TOO_LARGE, "the steps are over %zu bytes", RECIPE_SIZE_MAX);
    if (steps && (!json_is_array(steps) || json_array_size(steps) > STEP_COUNT_MAX))
        return fail(error, ERR_INVALID, "\"steps\" must be an array of at most %d", STEP_COUNT_MAX);
    json_array_foreach(steps, index, step) {
        g_autofree char *name = name_step(step, index);

        if (!step_check(step, error))
            return fail_prefix(error, "%s: ", name);
    }
    return check_source(recipe, error) && field_string(recipe, "start", &text, error) &&
           field_string(recipe, "ready", &text, error) &&
           field_bool(recipe, "force", &flag, error) &&
           field_bool(recipe, "dockerfile", &flag, error);
}

static void job_clear(Job *job)
{
    g_clear_pointer(&job->workshop, workshop_close);
    g_clear_pointer(&job->base, template_free);
    g_array_unref(job->pending);
    selections_clear(job);
    json_decref(job->description);
    json_decref(job->arguments);
    g_free(job->key);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

static bool begin(Job *job, GError **error)
{
    Build *build = job->build;
    g_autofree char *tools = workshop_tools_key();

    for (guint i = 0; i < build->grant->warnings->len; i++)
        build_log(build, "warn", "%s", (char *)build->grant->warnings->pdata[i]);
    if (!(job->base = base_obtain(build, error)))
        return false;

    json_t *description = job->description =
        json_pack("{ss s{} s{}}", "image", job->base->id, "env", "limits");
    for (size_t i = 0; i < G_N_ELEMENTS(INHERITED); i++)
        if (field_get(job->base->description, INHERITED[i]))
            json_object_set_new(description, INHERITED[i],
                                json_deep_copy(field_get(job->base->description, INHERITED[i])));
    job->key =
        cache_key(json_pack("[s s? s O O O? O? O?]", build->grant->agent, build->grant->user, tools,
                            field_get(description, "digest"), field_get(description, "env"),
                            field_get(description, "user"), field_get(description, "cwd"),
                            field_get(build->recipe, "dockerfile")));
    return true;
}

static char *show_step(const json_t *step)
{
    const char *type = field_text(step, "type");
    GString *shown = g_string_new(g_str_equal(type, "EXEC") ? "RUN" : type);
    json_t *word = NULL;
    size_t index = 0;

    /* A variable's value may be something that was not meant for logs. */
    bool names_only = g_str_equal(type, "ENV") || g_str_equal(type, "ARG");
    json_array_foreach(field_get(step, "args"), index, word)
        if (json_string_length(word) > 0 && !(names_only && index % 2))
            g_string_append_printf(shown, " %s", json_string_value(word));
    if (g_utf8_strlen(shown->str, -1) > SHOWN_STEP_LENGTH_MAX) {
        g_string_truncate(shown,
                          g_utf8_offset_to_pointer(shown->str, SHOWN_STEP_LENGTH_MAX) - shown->str);
        g_string_append(shown, "...");
    }
    return g_string_free(shown, false);
}

static bool perform_steps(Job *job, char **place, GError **error)
{
    json_t *steps = field_get(job->build->recipe, "steps"), *step = NULL;
    size_t index = 0;

    json_array_foreach(steps, index, step) {
        g_autofree char *name = name_step(step, index), *shown = show_step(step);

        job->step_index = index;
        g_free(*place);
        *place = g_strdup_printf("%zu", index + 1);
        build_log(job->build, "info", "[%zu/%zu] %s", index + 1, json_array_size(steps), shown);
        if (!step_perform(job, step, error))
            return fail_prefix(error, "%s: %s: ", name, shown);
    }
    return true;
}

static void describe_result(const Job *job)
{
    const Build *build = job->build;
    g_autofree char *now = units_format_time(wall_ms());
    Limits limits = build->ask.limits;

    limits.timeout_ms = 0;
    json_object_update_new(field_get(job->description, "limits"), limits_to_json(&limits));
    json_object_update_new(job->description, json_pack("{ss ss ss}", "key", job->key, "build_id",
                                                       build->id, "created_at", now));
    if (field_get(build->recipe, "start") || field_get(build->recipe, "ready"))
        json_object_set_new(job->description, "start",
                            json_pack("{ss* ss* ss*}", "command",
                                      field_text(build->recipe, "start"), "ready",
                                      field_text(build->recipe, "ready"), "cwd",
                                      field_text(job->description, "cwd")));
}

/* Login shells get PATH from a file in the image. */
static bool needs_own_image(const Job *job)
{
    return job->has_changed_files ||
           g_strcmp0(field_text(field_get(job->description, "env"), "PATH"),
                     field_text(job->base->env, "PATH")) != 0;
}

static Template *make_result(Job *job, GError **error)
{
    Build *build = job->build;
    Catalog *catalog = build->service->catalog;
    g_autoptr(Template) earlier = catalog_recall(catalog, build->name, job->key);
    g_auto(Spool) tree = SPOOL_NONE;

    for (const char *const *name = (const char *[]){"image", "digest", "size", NULL};
         earlier && *name; name++)
        json_object_set_new(job->description, *name,
                            json_deep_copy(field_get(earlier->description, *name)));
    if (earlier || !needs_own_image(job))
        return catalog_describe(catalog, build->name, job->description, error);

    build_log(build, "info", "collecting the files");
    if (!job_catch_up(job, error) ||
        !workshop_run(build, job->workshop, (Work){step_command("export", NULL), .output = &tree},
                      error))
        return NULL;
    g_clear_pointer(&job->workshop, workshop_close);
    return image_pack(build, &tree, job->description, error);
}

/* It must start, become ready, and have its user. */
static bool try_out(Build *build, const Template *result, json_t *description, GError **error)
{
    if (field_get(result->description, "start"))
        build_log(build, "info", "trying the start and ready commands");

    g_autoptr(Workshop) sandbox = workshop_open_exactly(build, result, true, error);
    return sandbox &&
           workshop_run(build, sandbox,
                        (Work){step_command("directory", result->user ?: GUEST_USER, "/", NULL)},
                        error) &&
           start_snapshot_take(sandbox, description, error);
}

static bool finish(Job *job, GError **error)
{
    Build *build = job->build;

    describe_result(job);
    g_autoptr(Template) result = make_result(job, error);
    g_clear_pointer(&job->workshop, workshop_close);
    if (!result || !try_out(build, result, job->description, error))
        return false;

    Actor actor = service_actor(build->service, &build->client, &build->ask, build->grant);
    json_auto_t *details = json_pack("{ss sO ss ss}", "template", build->name, "tags", build->tags,
                                     "build_id", build->id, "template_digest", result->digest);
    actor.session = build->session;
    return record_request(build->service->record, &actor, "template.store", details, NULL, error) &&
           catalog_commit(build->service->catalog, build->grant->agent, build->name,
                          job->description, build->tags, error);
}

bool job_perform(Build *build, char **ret_step, GError **error)
{
    g_auto(Job) job = {.build = build,
                       .arguments = json_object(),
                       .force = json_is_true(field_get(build->recipe, "force")),
                       .pending = g_array_new(false, false, sizeof(int))};

    g_array_set_clear_func(job.pending, (GDestroyNotify)fd_close);
    *ret_step = g_strdup("base");
    if (!begin(&job, error))
        return fail_prefix(error, "the base image: ");
    if (!perform_steps(&job, ret_step, error))
        return false;
    g_free(*ret_step);
    *ret_step = g_strdup("finalize");
    return finish(&job, error);
}
