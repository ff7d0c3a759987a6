#include "store/nomad.h"

#include "http/target.h"

/* Nomad itself holds a call for 5 seconds while its servers have no leader. */
#define CALL_WAIT_MS (10 * SECOND_MS)
#define REPLY_SIZE_MAX (256 * MIB)
#define NANOSECONDS_PER_MS 1000000
#define UNREACHABLE "this needs the cluster's shared state, and Nomad is unavailable: "

struct Nomad {
    Web *web;
    char *node_id, *token, *namespace;
    pthread_mutex_t mutex;
    json_t *finished_drain; /* the node's "LastDrain" when it was last seen to be eligible */
};

Nomad *nomad_new(const NomadSettings *settings, GError **error)
{
    Web *web = web_new(&settings->web, error);

    if (!web)
        return NULL;

    Nomad nomad = {web, http_percent_encode(settings->node_id), g_strdup(settings->token),
                   http_percent_encode(settings->namespace ?: "default"),
                   PTHREAD_MUTEX_INITIALIZER};
    return g_memdup2(&nomad, sizeof nomad);
}

static bool check_status(const Nomad *nomad, int status, Cursor reply, GError **error)
{
    if (status == 404)
        return fail(error, ERR_NOT_FOUND, "Nomad has no such thing");
    if (status == 409)
        return fail(error, ERR_CONFLICT, "another node changed it meanwhile; try again");
    if (status / 100 == 2)
        return true;
    web_fail(nomad->web, status, reply, error);
    return status == 403 ? fail_prefix(error, "cluster.nomad.token does not allow this: ")
                         : fail_prefix(error, UNREACHABLE);
}

/* An empty reply is JSON's null. */
static json_t *call(Nomad *nomad, const char *method, const char *target, const json_t *body,
                    GError **error)
{
    g_autofree char *whole = g_strdup_printf("%s%cnamespace=%s", target,
                                             strchr(target, '?') ? '&' : '?', nomad->namespace);
    g_autoptr(HttpHead) request = web_request_new(nomad->web, method, whole);
    g_autofree char *text = body ? json_to_text(body) : g_strdup("");
    int status = 0;

    if (nomad->token)
        http_header_add(request, "X-Nomad-Token", nomad->token);

    g_autoptr(GByteArray) reply = web_call(nomad->web, request, cursor_from_string(text),
                                           REPLY_SIZE_MAX, CALL_WAIT_MS, &status, error);
    if (!reply)
        g_prefix_error(error, UNREACHABLE);
    if (!reply || !check_status(nomad, status, cursor_from_array(reply), error))
        return NULL;
    if (reply->len == 0)
        return json_null();
    return json_loadb((const char *)reply->data, reply->len, JSON_DECODE_ANY, NULL)
               ?: fail_null(error, ERR_UNAVAILABLE,
                            "cluster.nomad.address does not answer in JSON");
}

json_t *nomad_get(Nomad *nomad, const char *target, GError **error)
{
    return call(nomad, "GET", target, NULL, error);
}

/* No such route must not pass for an empty list. */
static json_t *get_list(Nomad *nomad, const char *target, GError **error)
{
    g_autoptr(GError) problem = NULL;
    json_auto_t *list = nomad_get(nomad, target, &problem);

    if (json_is_array(list) || json_is_null(list))
        return json_is_null(list) ? json_array() : g_steal_pointer(&list);
    if (list || error_is(problem, ERR_NOT_FOUND))
        return fail_null(error, ERR_UNAVAILABLE, "cluster.nomad.address is not Nomad 1.4 or later");
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}

json_t *nomad_service(Nomad *nomad, const char *name, GError **error)
{
    g_autofree char *encoded = http_percent_encode(name);
    g_autofree char *target = g_strconcat("/v1/service/", encoded, "?stale=true", NULL);

    return get_list(nomad, target, error);
}

/* A drain can begin and end between two looks. It leaves the node ineligible, but so does an
 * operator who only wants no new work on it. */
bool nomad_is_draining(Nomad *nomad, bool *ret_is_draining, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/nodes?prefix=", nomad->node_id, NULL);
    json_auto_t *nodes = get_list(nomad, target, error);
    const json_t *node = json_array_get(nodes, 0), *last_drain = field_get(node, "LastDrain");

    if (!node)
        return nodes && fail(error, ERR_UNAVAILABLE, "Nomad does not know cluster.nomad.node_id");

    HOLD(&nomad->mutex);
    if (cursor_equals(json_to_cursor(field_get(node, "SchedulingEligibility")), "eligible")) {
        json_decref(nomad->finished_drain);
        nomad->finished_drain = json_deep_copy(last_drain);
    }
    *ret_is_draining =
        json_is_true(field_get(node, "Drain")) ||
        (last_drain && !json_equal(last_drain, nomad->finished_drain) &&
         !cursor_equals(json_to_cursor(field_get(last_drain, "Status")), "canceled"));
    return true;
}

json_t *nomad_variable_get(Nomad *nomad, const char *path, int64_t *ret_version, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/var/", path, NULL);
    g_autoptr(GError) problem = NULL;
    json_auto_t *variable = nomad_get(nomad, target, &problem);

    if (!variable && !error_is(problem, ERR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return NULL;
    }
    *ret_version = json_integer_value(field_get(variable, "ModifyIndex"));
    return json_incref(field_get(variable, "Items")) ?: json_object();
}

static bool change(Nomad *nomad, const char *method, const char *path, const json_t *body,
                   int64_t version, GError **error)
{
    g_autofree char *target = g_strdup_printf("/v1/var/%s?cas=%" G_GINT64_FORMAT, path, version);
    json_auto_t *reply = call(nomad, method, target, body, error);

    return reply != NULL;
}

bool nomad_variable_put(Nomad *nomad, const char *path, json_t *items, int64_t version,
                        GError **error)
{
    json_auto_t *body = json_pack("{sO}", "Items", items);

    return change(nomad, "PUT", path, body, version, error);
}

bool nomad_variable_remove(Nomad *nomad, const char *path, int64_t version, GError **error)
{
    return change(nomad, "DELETE", path, NULL, version, error);
}

json_t *nomad_variable_list(Nomad *nomad, const char *prefix, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/vars?prefix=", prefix, NULL);
    json_auto_t *variables = get_list(nomad, target, error);
    json_t *list = variables ? json_object() : NULL, *variable = NULL;
    size_t index = 0;

    json_array_foreach(variables, index, variable) {
        const char *path = json_to_string(field_get(variable, "Path")) ?: "";
        json_int_t changed_at = json_integer_value(field_get(variable, "ModifyTime"));

        if (g_str_has_prefix(path, prefix))
            json_object_set_new(list, path + strlen(prefix),
                                json_pack("{sI sI}", "version",
                                          json_integer_value(field_get(variable, "ModifyIndex")),
                                          "changed_at_ms", changed_at / NANOSECONDS_PER_MS));
    }
    return list;
}
