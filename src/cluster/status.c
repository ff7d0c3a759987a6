#include "cluster/status.h"

#include "sandbox/moving.h"
#include "sandbox/registry.h"
#include "sandbox/shared.h"

#define FORMAT 1
#define AMOUNT_MAX (INT64_C(1) << 56) /* so that sums cannot overflow */

static json_t *cost_to_json(Cost cost)
{
    return json_pack("{sI sI sI}", "memory", (json_int_t)cost.memory, "disk", (json_int_t)cost.disk,
                     "sandboxes", (json_int_t)cost.sandboxes);
}

static bool cost_from_json(const json_t *object, Cost *cost, GError **error)
{
    return field_integer(object, "memory", 0, AMOUNT_MAX, &cost->memory, error) &&
           field_integer(object, "disk", 0, AMOUNT_MAX, &cost->disk, error) &&
           field_integer(object, "sandboxes", 0, AMOUNT_MAX, &cost->sandboxes, error);
}

static void add_template(NodeStatus *status, const char *name)
{
    g_strlcat(status->templates, name, sizeof status->templates);
    g_strlcat(status->templates, " ", sizeof status->templates);
}

json_t *status_to_json(const NodeStatus *status)
{
    g_auto(GStrv) names = g_strsplit(status->templates, " ", -1);
    json_t *tiers = json_array(), *templates = json_array();

    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        if (status->runs[boundary])
            json_array_append_new(tiers, json_string(BOUNDARY_NAMES[boundary]));
    for (char **name = names; *name; name++)
        if (**name)
            json_array_append_new(templates, json_from_text(*name));
    return json_pack("{so so so so sI}", "tiers", tiers, "templates", templates, "total",
                     cost_to_json(status->total), "used", cost_to_json(status->used), "queued",
                     (json_int_t)status->queued);
}

static Cost cost_in_use(const GPtrArray *sandboxes)
{
    Cost used = {0};

    for (guint i = 0; i < sandboxes->len; i++) {
        const Sandbox *sandbox = sandboxes->pdata[i];
        Shape shape = sandbox_shape(sandbox);

        if (!sandbox->snapshot)
            used = cost_sum(used, cost_of(&shape));
    }
    return used;
}

static bool dies_with_node(Sandbox *sandbox)
{
    return sandbox->lasting && !sandbox->snapshot && !sandbox_is_over(sandbox);
}

static void add_sandboxes(json_t *status, const GPtrArray *sandboxes, const char *seen)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autoptr(GPtrArray) living = g_ptr_array_new();

    for (guint i = 0; i < sandboxes->len; i++) {
        Sandbox *sandbox = sandboxes->pdata[i];

        if (dies_with_node(sandbox)) {
            g_ptr_array_add(living, sandbox);
            g_checksum_update(checksum, (const guchar *)sandbox->id, -1);
        }
    }
    if (g_str_equal(seen, g_checksum_get_string(checksum)))
        return;

    json_t *list = json_array();
    for (guint i = 0; i < living->len; i++)
        json_array_append_new(list, sandbox_describe(living->pdata[i]));
    json_object_set_new(status, "sandboxes", list);
    json_object_set_new(status, "mark", json_string(g_checksum_get_string(checksum)));
}

json_t *status_describe(Service *service, bool is_stopping, const char *seen)
{
    g_autoptr(GPtrArray) sandboxes = registry_all(service->registry);
    bool takes_new = !is_stopping && !moving_is_draining(service) && shared_is_ready(service, NULL);
    g_autoptr(GDir) folder = g_dir_open(PRIVATE_CACHE "/templates", 0, NULL);
    NodeStatus own = {.total = capacity_total(service->capacity),
                      .used = cost_in_use(sandboxes),
                      .queued = (int64_t)capacity_queued(service->capacity)};

    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        own.runs[boundary] = !service->host.lacks[boundary];
    for (const char *name = NULL; folder && (name = g_dir_read_name(folder));)
        if (template_is_built_in(name))
            add_template(&own, name);

    json_t *status = status_to_json(&own);
    json_object_update_new(status, json_pack("{si sb sb}", "format", FORMAT, "takes_new", takes_new,
                                             "stopping", is_stopping));
    if (seen)
        add_sandboxes(status, sandboxes, seen);
    return status;
}

bool status_parse(const json_t *object, NodeStatus *ret_status, GError **error)
{
    NodeStatus status = {.templates = " "};
    json_t *tiers = NULL, *templates = NULL, *name = NULL;
    Boundary boundary = 0;
    size_t index = 0;

    if (json_integer_value(field_get(object, "format")) != FORMAT)
        return fail(error, ERR_UNAVAILABLE, "it runs a release that this one cannot work with");
    if (!field_strings(object, "tiers", STATUS_TEMPLATES_SIZE, &tiers, error) ||
        !field_strings(object, "templates", STATUS_TEMPLATES_SIZE, &templates, error) ||
        !cost_from_json(field_get(object, "total"), &status.total, error) ||
        !cost_from_json(field_get(object, "used"), &status.used, error) ||
        !field_integer(object, "queued", 0, INT32_MAX, &status.queued, error) ||
        !field_bool(object, "takes_new", &status.takes_new, error) ||
        !field_bool(object, "stopping", &status.is_stopping, error))
        return false;
    json_array_foreach(tiers, index, name)
        if (boundary_parse(json_string_value(name), &boundary, NULL))
            status.runs[boundary] = true;
    json_array_foreach(templates, index, name)
        add_template(&status, json_string_value(name));
    *ret_status = status;
    return true;
}

bool status_has_template(const NodeStatus *status, const char *name)
{
    g_autofree char *spaced = g_strconcat(" ", name, " ", NULL);

    return strstr(status->templates, spaced);
}
