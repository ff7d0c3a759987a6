/* In a cluster each template's entry is a fact, and the catalog holds a copy. The state's "shared"
 * has the version of each copy. An entry that it does not name is from before the node joined. */
#include "base/random.h"
#include "template/catalog_state.h"
#include "template/shared_images.h"

void catalog_share(Catalog *catalog, Facts *facts)
{
    catalog->facts = facts;
    if (!field_get(catalog->state, "shared"))
        json_object_set_new(catalog->state, "shared", json_object());
}

static int64_t version_in(const json_t *state, const char *id)
{
    return field_number(field_get(state, "shared"), id);
}

static int64_t version_of_copy(Catalog *catalog, const char *id)
{
    HOLD(&catalog->mutex);
    return version_in(catalog->state, id);
}

static void set_or_remove(json_t *object, const char *name, json_t *value)
{
    if (value)
        json_object_set_new(object, name, value);
    else
        json_object_del(object, name);
}

/* A copy that keeps the images from being swept under the names that they have here. */
static json_t *localize(const json_t *entry)
{
    json_t *copy = json_deep_copy(entry), *build = NULL;
    const char *tag = NULL;

    json_object_foreach(field_get(copy, "tags"), tag, build)
        image_localize(build);
    return copy;
}

/* `is_forced` also removes an entry that was never shared. */
static bool refresh(Catalog *catalog, const char *id, bool is_forced, GError **error)
{
    g_autofree char *name = g_strconcat(WATCHED SHARED_TEMPLATES, id, NULL);
    int64_t before = version_of_copy(catalog, id);
    g_auto(Fact) fact = {0};

    if (!fact_read(catalog->facts, name, &fact, error))
        return false;

    HOLD(&catalog->mutex);
    int64_t version = version_in(catalog->state, id);
    if ((fact.version == version && !is_forced) || (version != before && fact.version < version))
        return true;

    json_auto_t *state = json_deep_copy(catalog->state);
    set_or_remove(field_get(state, "templates"), id, localize(fact.value));
    set_or_remove(field_get(state, "shared"), id, fact.value ? json_integer(fact.version) : NULL);
    return catalog_save(catalog, state, error);
}

/* A node that is cut off is refused for that, by whoever decides next. */
bool shared_catalog_refresh(Catalog *catalog, const char *owner, const char *reference,
                            GError **error)
{
    if (!catalog->facts || !facts_are_fresh(catalog->facts, NULL))
        return true;

    g_autofree char *name = reference_name(reference), *id = template_id_for(owner, name);
    return refresh(catalog, id, false, error) && (strlen(name) != ID_LENGTH || !id_is_valid(name) ||
                                                  refresh(catalog, name, false, error));
}

static json_t *copy_state(Catalog *catalog)
{
    HOLD(&catalog->mutex);
    return json_deep_copy(catalog->state);
}

static json_t *copy_versions(Catalog *catalog)
{
    HOLD(&catalog->mutex);
    return json_deep_copy(field_get(catalog->state, "shared"));
}

bool catalog_follow(Catalog *catalog, json_t *listed, GError **error)
{
    if (!catalog->facts)
        return true;

    json_auto_t *versions = copy_versions(catalog);
    const char *id = NULL;
    json_t *entry = NULL;

    json_object_foreach(listed, id, entry)
        if (!json_equal(field_get(entry, "version"), field_get(versions, id)) &&
            !refresh(catalog, id, false, error))
            return false;
    json_object_foreach(versions, id, entry)
        if (!field_get(listed, id) && !refresh(catalog, id, false, error))
            return false;
    return true;
}

bool catalog_refresh(Catalog *catalog, GError **error)
{
    if (!catalog->facts)
        return true;

    json_auto_t *listed = facts_list(catalog->facts, WATCHED SHARED_TEMPLATES, error);
    return listed && catalog_follow(catalog, listed, error);
}

static bool share_images(Catalog *catalog, const json_t *entry, GError **error)
{
    const char *tag = NULL;
    json_t *build = NULL;

    json_object_foreach(field_get(entry, "tags"), tag, build)
        if (image_is_here(build) && !image_share(catalog->facts, build, error))
            return false;
    return true;
}

typedef struct {
    Catalog *catalog;
    const char *id;
    CatalogEdit edit; /* may be NULL */
    const void *context;
} Change;

static bool apply(json_t **entry, void *context, GError **error)
{
    const Change *change = context;
    json_auto_t *state = copy_state(change->catalog);
    json_t *templates = field_get(state, "templates");

    if (*entry || version_in(state, change->id))
        set_or_remove(templates, change->id, g_steal_pointer(entry));
    if (change->edit && !change->edit(state, change->context, error))
        return false;
    *entry = json_incref(field_get(templates, change->id));
    return share_images(change->catalog, *entry, error);
}

bool shared_catalog_change(Catalog *catalog, const char *id, CatalogEdit edit, const void *context,
                           GError **error)
{
    g_autofree char *name = g_strconcat(WATCHED SHARED_TEMPLATES, id, NULL);

    return fact_update(catalog->facts, name, apply, &(Change){catalog, id, edit, context}, error) &&
           refresh(catalog, id, true, error);
}

bool catalog_publish(Catalog *catalog, GError **error)
{
    json_auto_t *state = copy_state(catalog);
    const char *id = NULL;
    json_t *entry = NULL;

    json_object_foreach(field_get(state, "templates"), id, entry)
        if (version_in(state, id) ? !share_images(catalog, entry, error)
                                  : !shared_catalog_change(catalog, id, NULL, NULL, error))
            return false;
    return true;
}
