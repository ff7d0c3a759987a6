#include "template/template.h"

#include "base/fd.h"
#include "base/units.h"
#include "wire/guest.h"

#define DESCRIPTION_SIZE_MAX MIB
#define TEMPLATE_ENV_COUNT_MAX 1024

void template_free(Template *template)
{
    if (template->release)
        template->release(template->holder, template);
    g_free(template->name);
    g_free(template->id);
    json_decref(template->description);
    g_free(template);
}

json_t *template_environment(const Template *template)
{
    json_t *env = json_pack("{ss}", "SHELL", "/bin/bash");

    /* For a template's own user, init fills these in. */
    if (!template->user)
        json_object_update_new(env, json_pack("{ss ss ss}", "HOME", GUEST_HOME, "USER", GUEST_USER,
                                              "LOGNAME", GUEST_USER));
    json_object_update_new(env, json_deep_copy(template->env));
    return env;
}

const char *template_screen(const Template *template)
{
    return field_text(template->description, "screen");
}

static bool read_description(Template *template, GError **error)
{
    if (field_number(template->description, "format") != TEMPLATE_FORMAT)
        return fail(error, ERR_UNAVAILABLE, "its format is not one that this release knows");

    json_t *limits = field_get(template->description, "limits");
    return (!limits || limits_from_json(&template->limits, limits, error)) &&
           field_string(template->description, "digest", &template->digest, error) &&
           field_string(template->description, "user", &template->user, error) &&
           field_string(template->description, "cwd", &template->cwd, error) &&
           field_string_map(template->description, "env", TEMPLATE_ENV_COUNT_MAX, &template->env,
                            error) &&
           (template->digest || fail(error, ERR_UNAVAILABLE, "it has no digest"));
}

Template *template_from_description(const char *name, const char *id, const json_t *description,
                                    GError **error)
{
    g_autoptr(Template) template = g_new(Template, 1);

    *template =
        (Template){g_strdup(name), g_strdup(id), .description = json_deep_copy(description)};
    return read_description(template, error) ? g_steal_pointer(&template) : NULL;
}

Template *template_load(const char *cache_dir, const char *name, GError **error)
{
    g_autofree char *link = g_build_filename(cache_dir, "templates", name, NULL);
    g_autoptr(Template) template = g_new0(Template, 1);

    template->name = g_strdup(name);
    if (strchr(name, '/') || !(template->id = g_file_read_link(link, NULL))) {
        if (g_str_equal(name, "base"))
            return fail_null(error, ERR_UNAVAILABLE,
                             "the base template is not built yet; run: sudo fumehood setup");
        if (g_str_equal(name, INTERPRETER_TEMPLATE))
            return fail_null(error, ERR_UNAVAILABLE,
                             "the template " INTERPRETER_TEMPLATE " is not built yet; run: sudo "
                             "fumehood setup code-interpreter");
        if (g_str_equal(name, BROWSER_TEMPLATE) || g_str_equal(name, DESKTOP_TEMPLATE))
            return fail_null(error, ERR_UNAVAILABLE,
                             "the template %s is not built yet; run: sudo fumehood setup %s", name,
                             name);
        return fail_null(
            error, ERR_NOT_FOUND,
            "there is no template \"%.100s\"; the built-in ones are base, " INTERPRETER_TEMPLATE
            ", " BROWSER_TEMPLATE " and " DESKTOP_TEMPLATE,
            name);
    }

    g_autofree char *path =
        g_build_filename(cache_dir, "templates", template->id, "template.json", NULL);
    g_autofree char *text = file_read_text(AT_FDCWD, path, DESCRIPTION_SIZE_MAX, error);
    if (!text || !(template->description = json_parse_object(cursor_from_string(text), error)) ||
        !read_description(template, error)) {
        g_prefix_error(error, "template %s: ", name);
        return NULL;
    }
    return g_steal_pointer(&template);
}

Limits template_limits(const char *cache_dir, const char *name)
{
    g_autoptr(Template) template = template_load(cache_dir, template_canonical_name(name), NULL);

    return template ? template->limits : (Limits){0};
}
