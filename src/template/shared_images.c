/* An image's fact is {"parcel", "used_on", "damaged"?}. */
#include "template/shared_images.h"

#include <unistd.h>

#include "base/fd.h"
#include "store/parcel.h"
#include "template/images.h"
#include "wire/launch.h"

#define IMAGES "images/"
#define BUILT_IN                                                                    \
    "built-in/" /* and then hashes of a template's name and of a digest that it has \
                 */
#define DAY_MS (24 * HOUR_MS)
#define UNUSED_DAYS_KEPT 2
#define SHORT_HASH_LENGTH 24

static char *short_hash(const char *prefix, const char *text, const char *suffix)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    return g_strdup_printf("%s%.*s%s", prefix, SHORT_HASH_LENGTH, hash, suffix);
}

static bool is_stored(const json_t *description)
{
    return g_str_has_prefix(field_text_or_empty(description, "image"), STORED_IMAGE_PREFIX);
}

static char *path_of(const json_t *description)
{
    const char *id = field_text_or_empty(description, "image");

    return is_stored(description)
               ? g_build_filename(PRIVATE_STORED_IMAGES, id, NULL)
               : g_build_filename(PRIVATE_CACHE, "templates", id, "rootfs.erofs", NULL);
}

/* A folder is named for its inputs, from which two machines build different bytes. */
static bool is_built_in_here(const json_t *description)
{
    g_autofree char *path =
        g_build_filename(PRIVATE_CACHE, "templates", field_text_or_empty(description, "image"),
                         "template.json", NULL);
    json_auto_t *own = json_load_file(path, 0, NULL);

    return json_equal(field_get(own, "digest"), field_get(description, "digest"));
}

bool image_is_here(const json_t *description)
{
    g_autofree char *path = path_of(description);

    return is_stored(description) ? access(path, F_OK) == 0 : is_built_in_here(description);
}

static json_int_t today(void)
{
    return wall_ms() / DAY_MS;
}

static json_t *send_image(Facts *facts, const json_t *description, GError **error)
{
    g_autofree char *path = path_of(description);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd >= 0 ? parcel_send(facts->storage, fd, error)
                   : fail_errno_null(error, "cannot open the template's image");
}

static bool share_once(Facts *facts, const json_t *description, GError **error)
{
    g_autofree char *name = fact_name_for(IMAGES, field_text_or_empty(description, "digest"));
    g_auto(Fact) fact = {0};

    if (!fact_read(facts, name, &fact, error))
        return false;

    json_t *older = field_get(fact.value, "parcel");
    bool is_sound = older && !field_get(fact.value, "damaged");
    if (older && !is_sound && !image_is_here(description))
        return true;

    json_auto_t *parcel = is_sound ? json_incref(older) : send_image(facts, description, error);
    json_auto_t *value = json_pack("{sO sI}", "parcel", parcel, "used_on", today());
    if (!parcel)
        return false;

    bool shared = json_equal(value, fact.value) || fact_replace(facts, &fact, value, error);
    if (!is_sound && (shared || error_is(*error, ERR_CONFLICT)))
        parcel_discard(facts->storage, shared ? older : parcel);
    return shared;
}

static GPtrArray *list_built_in(void)
{
    g_autoptr(GDir) listing = g_dir_open(PRIVATE_CACHE "/templates", 0, NULL);
    GPtrArray *all = g_ptr_array_new_with_free_func((GDestroyNotify)template_free);

    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        Template *template = template_load(PRIVATE_CACHE, name, NULL);

        if (template)
            g_ptr_array_add(all, template);
    }
    return all;
}

/* Borrowed; NULL if none has that image. */
static const Template *find_built_in(const GPtrArray *all, const json_t *description)
{
    for (guint i = 0; i < all->len; i++)
        if (g_str_equal(((Template *)all->pdata[i])->digest,
                        field_text_or_empty(description, "digest")))
            return all->pdata[i];
    return NULL;
}

bool image_share(Facts *facts, const json_t *description, GError **error)
{
    g_autoptr(GPtrArray) all = is_stored(description) ? NULL : list_built_in();
    const Template *built_in = all ? find_built_in(all, description) : NULL;
    g_autoptr(GError) problem = NULL;

    if (built_in) {
        g_autofree char *folder = short_hash(BUILT_IN, built_in->name, "/");
        g_autofree char *own = short_hash("", built_in->digest, "");
        json_auto_t *digests = facts_list(facts, folder, error);

        if (!digests || (json_object_size(digests) == 1 && field_get(digests, own)))
            return digests != NULL;
    }
    for (int tries = 0; !share_once(facts, description, &problem);)
        if (!fact_race_goes_on(&tries, &problem))
            return fail(error, problem->code, "cannot share the template's image: %s",
                        problem->message);
    return true;
}

static bool receive(Facts *facts, const Fact *fact, const char *digest, int fd, GError **error)
{
    int64_t size = 0;

    if (!fact->value)
        return fail(error, ERR_UNAVAILABLE,
                    "this node lacks it, and so does the storage; if it is built in, run here: "
                    "sudo fumehood setup NAME");
    if (!parcel_fetch(facts->storage, field_get(fact->value, "parcel"), fd, error))
        return false;

    g_autofree char *found = image_digest(fd, &size, error);
    return found &&
           (g_str_equal(found, digest) ||
            fail(error, ERR_FAILED, "its copy in storage is damaged: it has another digest"));
}

/* A node that has the image then sends it again. */
static void report_damage(Facts *facts, const Fact *fact)
{
    json_auto_t *value = json_copy(fact->value);

    json_object_set_new(value, "damaged", json_true());
    ignore_result(fact_replace(facts, fact, value, NULL)); /* the next to fetch it tries again */
}

bool image_fetch(Facts *facts, int launcher_fd, const Template *template, GError **error)
{
    static pthread_mutex_t fetching = PTHREAD_MUTEX_INITIALIZER;

    if (image_is_here(template->description))
        return true;

    HOLD(&fetching);
    g_autofree char *name = fact_name_for(IMAGES, template->digest);
    auto_fd int fd = open(PRIVATE_DATA, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    g_autoptr(GError) problem = NULL;
    g_auto(Fact) fact = {0};

    if (fd < 0)
        return fail_errno(error, "cannot make a file in the state directory");
    if (image_is_here(template->description))
        return true;
    if (fact_read(facts, name, &fact, &problem) &&
        receive(facts, &fact, template->digest, fd, &problem))
        return image_store(launcher_fd, template->id, fd, error);
    if (fact.value && error_is(problem, ERR_FAILED))
        report_damage(facts, &fact);
    return fail(error, problem->code, "the image of the template %s: %s", template->name,
                problem->message);
}

void image_localize(json_t *description)
{
    if (is_stored(description) || is_built_in_here(description))
        return;

    g_autoptr(GPtrArray) all = list_built_in();
    const Template *own = find_built_in(all, description);
    g_autofree char *id =
        own ? g_strdup(own->id)
            : short_hash(STORED_IMAGE_PREFIX, field_text_or_empty(description, "digest"), "");

    json_object_set_new(description, "image", json_string(id));
}

bool images_announce(Facts *facts, GError **error)
{
    g_autoptr(GPtrArray) all = list_built_in();
    json_auto_t *nothing = json_object();

    for (guint i = 0; i < all->len; i++) {
        const Template *template = all->pdata[i];
        g_autofree char *folder = short_hash(BUILT_IN, template->name, "/");
        g_autofree char *name = short_hash(folder, template->digest, "");

        if (!fact_add(facts, name, nothing, error))
            return false;
    }
    return true;
}

static bool prune(Facts *facts, const char *name, GError **error)
{
    g_auto(Fact) fact = {0};

    if (!fact_read(facts, name, &fact, error))
        return false;
    if (today() - field_number(fact.value, "used_on") <= UNUSED_DAYS_KEPT)
        return true;
    if (!fact_replace(facts, &fact, NULL, error))
        return false;
    parcel_discard(facts->storage, field_get(fact.value, "parcel"));
    return true;
}

bool images_prune(Facts *facts, const json_t *in_use, GError **error)
{
    json_auto_t *unused = facts_list(facts, IMAGES, error);
    const char *key = NULL;
    json_t *entry = NULL;

    json_object_foreach((json_t *)in_use, key, entry) {
        g_autofree char *hash = fact_name_for("", key);

        json_object_del(unused, hash);
    }
    json_object_foreach(unused, key, entry) {
        g_autofree char *name = g_strconcat(IMAGES, key, NULL);

        if (!prune(facts, name, error))
            return false;
    }
    return unused != NULL;
}
