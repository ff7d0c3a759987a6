#include "build/templates.h"

static Grant *may_see(Service *service, const Client *client, Ask whose, GError **error)
{
    whose.action = ACTION_SEE_TEMPLATES;
    return service_decide(service, client, &whose, NULL, "template.list", NULL, error);
}

json_t *templates_list(Service *service, const Client *client, Ask whose, GError **error)
{
    g_autoptr(Grant) grant = may_see(service, client, whose, error);

    if (!grant || !catalog_refresh(service->catalog, error))
        return NULL;
    bool sees_all = grant->role == ROLE_OPERATOR || grant->role == ROLE_AUDITOR;
    return catalog_list(service->catalog, sees_all && !whose.agent ? NULL : grant->agent);
}

json_t *templates_get(Service *service, const Client *client, Ask whose, const char *reference,
                      GError **error)
{
    g_autoptr(Grant) grant = may_see(service, client, whose, error);
    return grant ? catalog_get(service->catalog, grant->agent, reference, error) : NULL;
}

/* Returns the template, once the change to it is in the record. */
static json_t *begin_change(Service *service, const Client *client, Ask whose,
                            const char *operation, const char *reference, json_t *tags,
                            GError **error)
{
    json_auto_t *details =
        json_pack("{so sO*}", "template", json_from_text(reference), "tags", tags);
    g_autofree char *name = reference_name(reference);

    whose.action = ACTION_CHANGE_TEMPLATES;
    g_autoptr(Grant) grant =
        service_decide(service, client, &whose, NULL, operation, details, error);
    if (!grant || !template_name_check(name, error) || !template_tags_check(tags, error))
        return NULL;

    json_auto_t *entry = catalog_get(service->catalog, grant->agent, reference, error);
    Actor actor = service_actor(service, client, &whose, grant);
    return entry && record_request(service->record, &actor, operation, details, NULL, error)
               ? g_steal_pointer(&entry)
               : NULL;
}

static const char *text_of(const json_t *entry, const char *name)
{
    return json_string_value(field_get(entry, name));
}

bool templates_remove(Service *service, const Client *client, Ask whose, const char *reference,
                      json_t *tags, GError **error)
{
    json_auto_t *entry =
        begin_change(service, client, whose, "template.remove", reference, tags, error);
    json_auto_t *own_tag = json_pack("[s]", reference_tag(reference));

    return entry && catalog_remove(service->catalog, text_of(entry, "agent"),
                                   text_of(entry, "name"), tags ?: own_tag, error);
}

json_t *templates_tag(Service *service, const Client *client, Ask whose, const char *reference,
                      json_t *tags, GError **error)
{
    json_auto_t *entry =
        begin_change(service, client, whose, "template.tag", reference, tags, error);
    g_autoptr(Template) tagged =
        entry ? catalog_load(service->catalog, text_of(entry, "agent"), reference, error) : NULL;

    return tagged && catalog_commit(service->catalog, text_of(entry, "agent"), tagged->name,
                                    tagged->description, tags, error)
               ? json_deep_copy(tagged->description)
               : NULL;
}
