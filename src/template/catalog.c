/* The catalog is one file, replaced whole: {"format", "templates": {ID: ...}, "pulled": {KEY:
 * ...}}. An image is stored before the catalog names it, and removed after it no longer does. */
#include "base/fd.h"
#include "base/random.h"
#include "template/catalog_state.h"
#include "template/images.h"
#include "template/shared_images.h"
#include "wire/launch.h"

#define CATALOG_PATH PRIVATE_DATA "/templates.json"
#define CATALOG_FORMAT 1
#define CATALOG_SIZE_MAX (256 * MIB)
#define TAGS_PER_OWNER_MAX 512
#define PULLS_PER_OWNER_MAX 8

/* Borrowed: every build, and every pulled image. */
static GPtrArray *list_descriptions(const json_t *state)
{
    GPtrArray *all = g_ptr_array_new();
    const char *name = NULL, *tag = NULL;
    json_t *entry = NULL, *build = NULL;

    json_object_foreach(field_get(state, "templates"), name, entry)
        json_object_foreach(field_get(entry, "tags"), tag, build)
            g_ptr_array_add(all, build);
    json_object_foreach(field_get(state, "pulled"), name, entry)
        g_ptr_array_add(all, field_get(entry, "description"));
    return all;
}

static GHashTable *images_in_use(const Catalog *catalog)
{
    g_autoptr(GPtrArray) descriptions = list_descriptions(catalog->state);
    GHashTable *ids = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter loaded;

    for (guint i = 0; i < descriptions->len; i++)
        g_hash_table_add(ids, (char *)field_text_or_empty(descriptions->pdata[i], "image"));
    g_hash_table_iter_init(&loaded, catalog->loaded);
    for (void *template = NULL; g_hash_table_iter_next(&loaded, &template, NULL);)
        g_hash_table_add(ids, ((Template *)template)->id);
    return ids;
}

static void sweep(const Catalog *catalog)
{
    g_autoptr(GHashTable) kept = images_in_use(catalog);
    images_sweep(catalog->launcher_fd, kept);
}

static void forget_old_pulls(json_t *state)
{
    json_t *pulled = field_get(state, "pulled"), *entry = NULL;
    const char *key = NULL;
    void *next = NULL;

    json_object_foreach_safe(pulled, next, key, entry)
    {
        if (field_number(entry, "used_at_ms") + CACHE_KEEPS_MS < wall_ms())
            json_object_del(pulled, key);
    }
}

bool catalog_save(Catalog *catalog, json_t *state, GError **error)
{
    forget_old_pulls(state);
    g_autofree char *text = json_to_text(state);

    if (strlen(text) > CATALOG_SIZE_MAX)
        return fail(error, ERR_NO_SPACE, "the catalog of templates is full; remove some");
    if (!g_file_set_contents_full(CATALOG_PATH, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, error))
        return fail_prefix(error, "cannot save the catalog of templates: ");
    json_decref(catalog->state);
    catalog->state = json_incref(state);
    sweep(catalog);
    return true;
}

static json_t *read_state(GError **error)
{
    if (!g_file_test(CATALOG_PATH, G_FILE_TEST_EXISTS))
        return json_pack("{si s{} s{}}", "format", CATALOG_FORMAT, "templates", "pulled");

    g_autofree char *text = file_read_text(AT_FDCWD, CATALOG_PATH, CATALOG_SIZE_MAX, error);
    json_auto_t *state = text ? json_parse_object(cursor_from_string(text), error) : NULL;
    if (state && (field_number(state, "format") != CATALOG_FORMAT ||
                  !json_is_object(field_get(state, "templates")) ||
                  !json_is_object(field_get(state, "pulled"))))
        return fail_null(error, ERR_UNAVAILABLE, "its format is not one that this release knows");
    return g_steal_pointer(&state);
}

Catalog *catalog_open(int launcher_fd, GError **error)
{
    json_t *state = read_state(error);

    if (!state) {
        g_prefix_error(error, "data/templates.json in the state directory: ");
        return NULL;
    }

    Catalog *catalog = g_new(Catalog, 1);
    *catalog =
        (Catalog){launcher_fd, PTHREAD_MUTEX_INITIALIZER, state, g_hash_table_new(NULL, NULL)};
    forget_old_pulls(state);
    return catalog;
}

void catalog_sweep(Catalog *catalog)
{
    HOLD(&catalog->mutex);
    catalog->knows_holders = true;
    sweep(catalog);
}

static void release(void *holder, Template *template)
{
    Catalog *catalog = holder;
    HOLD(&catalog->mutex);

    g_hash_table_remove(catalog->loaded, template);
    g_autoptr(GHashTable) kept = images_in_use(catalog);
    if (catalog->knows_holders && !g_hash_table_contains(kept, template->id))
        images_sweep(catalog->launcher_fd, kept);
}

static Template *hold(Catalog *catalog, const char *name, const json_t *description, GError **error)
{
    Template *template = template_from_description(name, field_text_or_empty(description, "image"),
                                                   description, error);

    if (template && g_str_has_prefix(template->id, STORED_IMAGE_PREFIX)) {
        template->release = release;
        template->holder = catalog;
        g_hash_table_add(catalog->loaded, template);
    }
    return template;
}

Template *catalog_describe(Catalog *catalog, const char *name, const json_t *description,
                           GError **error)
{
    HOLD(&catalog->mutex);
    return hold(catalog, name, description, error);
}

static json_t *find(const json_t *state, const char *owner, const char *reference, GError **error)
{
    g_autofree char *name = reference_name(reference), *id = template_id_for(owner, name);
    json_t *templates = field_get(state, "templates");
    json_t *entry = field_get(templates, id) ?: field_get(templates, name);
    const char *tag = reference_tag(reference);

    if (!entry || !g_str_equal(field_text_or_empty(entry, "agent"), owner))
        return fail_null(
            error, ERR_NOT_FOUND,
            "there is no template \"%.100s\" for the agent \"%s\"; the built-in ones are base, "
            "browser, desktop and " INTERPRETER_TEMPLATE
            ", and \"fumehood template list\" shows the rest",
            name, owner);
    if (tag && !field_get(field_get(entry, "tags"), tag))
        return fail_null(error, ERR_NOT_FOUND, "the template \"%s\" has no tag \"%.100s\"", name,
                         tag);
    return entry;
}

static Template *load_stored(Catalog *catalog, const char *owner, const char *name, const char *tag,
                             GError **error)
{
    g_autofree char *tagged = g_strconcat(name, ":", tag, NULL);
    HOLD(&catalog->mutex);
    const json_t *entry = find(catalog->state, owner, tagged, error);

    return entry ? hold(catalog, field_text_or_empty(entry, "name"),
                        field_get(field_get(entry, "tags"), tag), error)
                 : NULL;
}

Template *catalog_load(Catalog *catalog, const char *owner, const char *reference, GError **error)
{
    g_autofree char *name = reference_name(reference);
    const char *tag = reference_tag(reference) ?: DEFAULT_TAG;

    if (template_is_built_in(name))
        return template_load(
            PRIVATE_CACHE,
            g_str_equal(tag, DEFAULT_TAG) ? template_canonical_name(name) : reference, error);

    g_autoptr(Template) template = shared_catalog_refresh(catalog, owner, name, error)
                                       ? load_stored(catalog, owner, name, tag, error)
                                       : NULL;
    if (template && catalog->facts &&
        !image_fetch(catalog->facts, catalog->launcher_fd, template, error))
        return NULL;
    return g_steal_pointer(&template);
}

Template *catalog_adopt(Catalog *catalog, const char *name, int image_fd, json_t *description,
                        GError **error)
{
    g_autofree char *suffix = random_id(), *id = g_strconcat(STORED_IMAGE_PREFIX, suffix, NULL);
    int64_t size = 0;
    g_autofree char *digest = image_digest(image_fd, &size, error);

    if (!digest)
        return NULL;
    json_object_update_new(description, json_pack("{ss ss sI}", "image", id, "digest", digest,
                                                  "size", (json_int_t)size));

    g_autoptr(Template) template = catalog_describe(catalog, name, description, error);
    return template && image_store(catalog->launcher_fd, id, image_fd, error)
               ? g_steal_pointer(&template)
               : NULL;
}

Template *catalog_recall(Catalog *catalog, const char *name, const char *key)
{
    HOLD(&catalog->mutex);
    g_autoptr(GPtrArray) descriptions = list_descriptions(catalog->state);

    for (guint i = descriptions->len; i-- > 0;)
        if (g_str_equal(field_text_or_empty(descriptions->pdata[i], "key"), key) &&
            (!catalog->facts || image_is_here(descriptions->pdata[i])))
            return hold(catalog, name, descriptions->pdata[i], NULL);
    return NULL;
}

bool catalog_remember(Catalog *catalog, const char *owner, const Template *pulled, GError **error)
{
    HOLD(&catalog->mutex);
    json_auto_t *state = json_deep_copy(catalog->state);
    json_t *all = field_get(state, "pulled"), *entry = NULL;
    const char *own_key = field_text_or_empty(pulled->description, "key"), *key = NULL,
               *oldest = NULL;
    size_t count = 0;

    /* They are in the order of their last use. */
    json_object_del(all, own_key);
    json_object_foreach(all, key, entry)
        if (g_str_equal(field_text_or_empty(entry, "agent"), owner) && count++ == 0)
            oldest = key;
    if (count >= PULLS_PER_OWNER_MAX)
        json_object_del(all, oldest);
    json_object_set_new(all, own_key,
                        json_pack("{ss sI so}", "agent", owner, "used_at_ms", (json_int_t)wall_ms(),
                                  "description", json_deep_copy(pulled->description)));
    return catalog_save(catalog, state, error);
}

static size_t count_tags(const json_t *state, const char *owner)
{
    const char *id = NULL;
    json_t *entry = NULL;
    size_t count = 0;

    json_object_foreach(field_get(state, "templates"), id, entry)
        if (g_str_equal(field_text_or_empty(entry, "agent"), owner))
            count += json_object_size(field_get(entry, "tags"));
    return count;
}

static bool has_build(const json_t *entry, const json_t *build)
{
    const char *tag = NULL;
    json_t *other = NULL;

    json_object_foreach(field_get(entry, "tags"), tag, other)
        if (json_equal(field_get(other, "build_id"), field_get(build, "build_id")))
            return true;
    return false;
}

typedef struct {
    const char *id, *owner, *name;
    const json_t *build, *tags;
} Order;

static bool change(Catalog *catalog, CatalogEdit edit, Order order, GError **error)
{
    g_autofree char *id = template_id_for(order.owner, order.name);

    order.id = id;
    if (catalog->facts)
        return shared_catalog_change(catalog, id, edit, &order, error);

    HOLD(&catalog->mutex);
    json_auto_t *state = json_deep_copy(catalog->state);
    return edit(state, &order, error) && catalog_save(catalog, state, error);
}

static bool add_build(json_t *state, const void *context, GError **error)
{
    const Order *order = context;
    const char *id = order->id, *owner = order->owner, *name = order->name;
    const json_t *build = order->build, *tags = order->tags;
    g_autofree char *now = units_format_time(wall_ms());
    json_t *templates = field_get(state, "templates");

    if (!field_get(templates, id))
        json_object_set_new(templates, id,
                            json_pack("{ss ss ss ss s{}}", "template_id", id, "name", name, "agent",
                                      owner, "created_at", now, "tags"));

    json_t *entry = field_get(templates, id);
    json_int_t builds = field_number(entry, "build_count") + !has_build(entry, build);
    json_object_update_new(entry, json_pack("{ss sI}", "updated_at", now, "build_count", builds));
    for (size_t i = 0; i < json_array_size(tags); i++)
        json_object_set_new(field_get(entry, "tags"), json_string_value(json_array_get(tags, i)),
                            json_deep_copy(build));
    return count_tags(state, owner) <= TAGS_PER_OWNER_MAX ||
           fail(error, ERR_TOO_LARGE, "an agent's templates can have %d tags in all; remove some",
                TAGS_PER_OWNER_MAX);
}

bool catalog_commit(Catalog *catalog, const char *owner, const char *name, const json_t *build,
                    const json_t *tags, GError **error)
{
    return change(catalog, add_build, (Order){NULL, owner, name, build, tags}, error);
}

json_t *catalog_get(Catalog *catalog, const char *owner, const char *reference, GError **error)
{
    if (!shared_catalog_refresh(catalog, owner, reference, error))
        return NULL;

    HOLD(&catalog->mutex);
    return json_deep_copy(find(catalog->state, owner, reference, error));
}

json_t *catalog_list(Catalog *catalog, const char *owner)
{
    HOLD(&catalog->mutex);
    json_t *list = json_array(), *entry = NULL;
    const char *id = NULL;

    json_object_foreach(field_get(catalog->state, "templates"), id, entry)
        if (!owner || g_str_equal(field_text_or_empty(entry, "agent"), owner))
            json_array_append_new(list, json_deep_copy(entry));
    return list;
}

static bool remove_tags(json_t *state, const void *context, G_GNUC_UNUSED GError **error)
{
    const Order *order = context;
    json_t *templates = field_get(state, "templates");
    json_t *present = field_get(field_get(templates, order->id), "tags");

    for (size_t i = 0; i < json_array_size(order->tags); i++)
        json_object_del(present, json_string_value(json_array_get(order->tags, i)));
    if (!order->tags || json_object_size(present) == 0)
        json_object_del(templates, order->id);
    return true;
}

bool catalog_remove(Catalog *catalog, const char *owner, const char *name, const json_t *tags,
                    GError **error)
{
    return change(catalog, remove_tags, (Order){NULL, owner, name, NULL, tags}, error);
}
