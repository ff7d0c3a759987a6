/* Where a build's first image comes from, and how a tree becomes one. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "build/job.h"
#include "build/templates.h"
#include "wire/tar.h"

#define SETTINGS_SIZE_MAX (256 * KIB)
#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static const char *const NAMES_OF_BASE[] = {"e2bdev/base", "e2bdev/base:latest", NULL};

Template *image_pack(Build *build, Spool *tree, json_t *description, GError **error)
{
    g_autoptr(Workshop) packer = workshop_open_builder(build, false, error);
    g_auto(Spool) image = SPOOL_NONE;

    if (!packer)
        return NULL;
    build_log(build, "info", "packing the image");

    g_autofree char *size_max = units_format_count(packer->grant->limits.disk);
    json_t *argv = json_pack("[ssss]", "python3", "pack_image.py", size_max,
                             field_text(field_get(description, "env"), "PATH") ?: USUAL_PATH);
    if (!workshop_run(build, packer, (Work){argv, NULL, &tree->fd, &image}, error))
        return NULL;
    spool_clear(tree);
    return cache_check_room(image.size, error)
               ? catalog_adopt(build->service->catalog, build->name, image.fd, description, error)
               : NULL;
}

/* Presets go where base's own tools do. Which release of Debian the image has, if any, is unknown.
 */
static json_t *describe_foreign(const char *key, GError **error)
{
    g_autoptr(Template) base = template_load(PRIVATE_CACHE, "base", error);
    if (!base)
        return NULL;

    json_t *indexes = json_deep_copy(field_get(base->description, "indexes"));
    json_object_del(field_get(indexes, "apt"), "suite");
    return json_pack("{si ss s{ss} so*}", "format", TEMPLATE_FORMAT, "key", key, "env", "PATH",
                     USUAL_PATH, "indexes", indexes);
}

static bool read_settings(Build *build, const Spool *printed, json_t *description, GError **error)
{
    g_autoptr(GByteArray) text = lseek(printed->fd, 0, SEEK_SET) == 0
                                     ? fd_read_all(printed->fd, SETTINGS_SIZE_MAX, error)
                                     : fail_errno_null(error, "cannot seek");
    json_auto_t *settings = text ? json_parse_object(cursor_from_array(text), error) : NULL;
    const char *user = NULL, *cwd = NULL;
    json_t *env = NULL;

    if (!settings || !field_string_map(settings, "env", SIZE_MAX, &env, error) ||
        !field_string(settings, "user", &user, error) ||
        !field_string(settings, "cwd", &cwd, error))
        return fail_prefix(error, "the image's settings: ");

    g_autofree char *absolute = cwd ? g_canonicalize_filename(cwd, "/") : NULL;
    json_object_update(field_get(description, "env"), env);
    json_object_update_new(description, json_pack("{ss* ss*}", "user", user, "cwd", absolute));
    if (json_is_true(field_get(settings, "has_command")))
        build_log(build, "info", "the image's ENTRYPOINT and CMD are not run; a start command is");
    return true;
}

static int open_login(const json_t *login, GError **error)
{
    auto_fd int fd = memfd_create("login", MFD_CLOEXEC);
    g_autofree char *text = login ? json_to_text(login) : g_strdup("");

    if (fd < 0)
        return fail_errno_fd(error, "cannot make a file in memory");
    return fd_write_all(fd, cursor_from_string(text), error) ? g_steal_fd(&fd) : -1;
}

static bool fetch(Build *build, Spool *tree, json_t *description, GError **error)
{
    const char *archive = field_text(build->recipe, "archive");
    const char *image = field_text_or_empty(build->recipe, "image");
    auto_fd int input_fd = archive ? upload_open(build->grant, archive, error)
                                   : open_login(field_get(build->recipe, "login"), error);
    g_autoptr(Workshop) fetcher =
        input_fd < 0 ? NULL : workshop_open_builder(build, !archive, error);
    g_auto(Spool) settings = SPOOL_NONE;

    if (!fetcher)
        return false;
    build_log(build, "info", "%s %s", archive ? "unpacking" : "pulling",
              *image ? image : "the archive");

    json_t *argv =
        json_pack("[ssss]", "python3", "fetch_image.py", archive ? "archive" : "registry", image);
    return workshop_run(build, fetcher, (Work){argv, NULL, &input_fd, &settings}, error) &&
           read_settings(build, &settings, description, error) &&
           workshop_run(build, fetcher,
                        (Work){json_pack("[ssssss]", "tar", "--create", "--numeric-owner",
                                         "--blocking-factor=256", "--directory=tree", "."),
                               .output = tree},
                        error);
}

static bool make_empty_tree(Spool *tree, GError **error)
{
    static const uint8_t END[2 * TAR_BLOCK_SIZE];
    return spool_open(tree, sizeof END, error) &&
           spool_write(tree, cursor_from(END, sizeof END), error);
}

static Template *import(Build *build, const char *key, GError **error)
{
    json_auto_t *description = describe_foreign(key, error);
    bool is_empty = !field_get(build->recipe, "archive") &&
                    g_str_equal(field_text(build->recipe, "image"), "scratch");
    g_auto(Spool) tree = SPOOL_NONE;

    if (!description ||
        !(is_empty ? make_empty_tree(&tree, error) : fetch(build, &tree, description, error)))
        return NULL;
    return image_pack(build, &tree, description, error);
}

static Template *obtain_image(Build *build, GError **error)
{
    const json_t *recipe = build->recipe;
    Catalog *catalog = build->service->catalog;
    g_autofree char *tools = workshop_tools_key();
    g_autofree char *key = cache_key(json_pack(
        "[s s s? s O? O? O?]", "image", build->grant->agent, build->grant->user, tools,
        field_get(recipe, "image"), field_get(recipe, "archive"), field_get(recipe, "login")));
    g_autoptr(Template) image =
        json_is_true(field_get(recipe, "force")) ? NULL : catalog_recall(catalog, build->name, key);

    if (image)
        build_log(build, "info", "the image is cached");
    return (image || (image = import(build, key, error))) &&
                   catalog_remember(catalog, build->grant->agent, image, error)
               ? g_steal_pointer(&image)
               : NULL;
}

static Template *obtain_template(Build *build, const char *reference, GError **error)
{
    g_autoptr(Template) base =
        catalog_load(build->service->catalog, build->grant->agent, reference, error);
    if (!base)
        return NULL;

    Ask ask = build->ask;
    ask.template = base->name;
    json_auto_t *details = json_pack("{ss}", "from_template", base->name);
    g_autoptr(Grant) grant =
        service_decide(build->service, &build->client, &ask, &(Actor){.session = build->session},
                       "template.build", details, error);
    return grant ? g_steal_pointer(&base) : NULL;
}

Template *base_obtain(Build *build, GError **error)
{
    const char *image = field_text(build->recipe, "image");

    if (field_get(build->recipe, "archive") || (image && !g_strv_contains(NAMES_OF_BASE, image)))
        return obtain_image(build, error);
    return obtain_template(build, field_text(build->recipe, "template") ?: "base", error);
}
