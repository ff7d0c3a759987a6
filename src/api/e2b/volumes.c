/* Volumes take a key. Their content takes the volume's token. */
#include "api/e2b/volumes.h"

#include <sys/stat.h>

#include "api/e2b/control.h"
#include "sandbox/volume_files.h"
#include "sandbox/volumes.h"

#define BEARER "Bearer "

bool read_volume_mounts(const json_t *body, json_t **ret_mounts, GError **error)
{
    json_t *mounts = field_get(body, "volumeMounts"), *mount = NULL;
    size_t index = 0;

    if (mounts && !json_is_array(mounts))
        return fail(error, ERR_INVALID, "\"volumeMounts\" must be an array");
    json_array_foreach(mounts, index, mount)
        if (!fields_are_known(mount, (const char *[]){"name", "path", NULL}, error))
            return fail_prefix(error, "\"volumeMounts\": ");
    *ret_mounts = mounts;
    return true;
}

json_t *describe_volume_mounts(const Sandbox *sandbox)
{
    json_t *mounts = json_array(), *mount = NULL;
    size_t index = 0;

    json_array_foreach(sandbox->volumes, index, mount)
        json_array_append_new(mounts, json_pack("{ss ss}", "name", field_text(mount, "name"),
                                                "path", field_text(mount, "path")));
    return mounts;
}

#define ASKER(call) (&(VolumeAsker){(call)->service, &(call)->client})

static json_t *describe(const json_t *volume)
{
    return json_pack("{sO sO}", "volumeID", field_get(volume, "volume_id"), "name",
                     field_get(volume, "name"));
}

/* Takes ownership of `volume`, which is NULL after a failure. */
static bool respond_with_token(const E2bCall *call, int status, json_t *volume, GError **error)
{
    json_auto_t *owned = volume;
    g_autofree char *token =
        owned ? volume_token(call->service, &call->client, field_text(owned, "volume_id"), error)
              : NULL;

    if (!token)
        return false;

    /* Without a domain, a client that lacks one variable would send its files to E2B. */
    json_auto_t *reply = describe(owned);
    json_object_update_new(reply, json_pack("{ss ss}", "token", token, "domain", call->domain));
    return e2b_respond(call, status, reply, error);
}

static bool serve_create(const E2bCall *call, GError **error)
{
    json_auto_t *body = e2b_read_json(call, (const char *[]){"name", NULL}, error);
    const char *name = "";

    return body && field_string(body, "name", &name, error) &&
           respond_with_token(call, 201, volume_create(ASKER(call), name, 0, 0, error), error);
}

static bool serve_get(const E2bCall *call, GError **error)
{
    return respond_with_token(call, 200, volume_describe(ASKER(call), call->ids[0], error), error);
}

static bool serve_list(const E2bCall *call, GError **error)
{
    json_auto_t *volumes = volume_list(ASKER(call), error), *reply = json_array();

    for (size_t i = 0; i < json_array_size(volumes); i++)
        json_array_append_new(reply, describe(json_array_get(volumes, i)));
    return volumes && e2b_respond(call, 200, reply, error);
}

static bool serve_destroy(const E2bCall *call, GError **error)
{
    return volume_remove(ASKER(call), call->ids[0], error) && e2b_respond(call, 204, NULL, error);
}

static VolumeVisit *begin(const E2bCall *call, VolumePurpose purpose, GError **error)
{
    const char *shown = http_header_get(http_exchange_request(call->exchange), "Authorization");
    const char *token = shown && g_str_has_prefix(shown, BEARER) ? shown + strlen(BEARER) : NULL;

    return volume_visit(
        call->service, &call->client,
        (VolumeErrand){call->ids[0], token, http_target_parameter(call->target, "path"), purpose},
        error);
}

/* Takes ownership of `body`, which is NULL after a failure. */
static bool respond(const E2bCall *call, int status, json_t *body, GError **error)
{
    json_auto_t *owned = body;
    return owned && e2b_respond(call, status, owned, error);
}

static bool read_options(const E2bCall *call, Ownership *ret_ownership, bool *force, GError **error)
{
    const char *text = http_target_parameter(call->target, "force");
    int64_t uid = -1, gid = -1, mode = -1;

    if (text && !g_str_equal(text, "true") && !g_str_equal(text, "false"))
        return fail(error, ERR_INVALID, "\"force\" must be true or false");
    if (!query_number(call, "uid", 0, VOLUME_ID_MAX, &uid, error) ||
        !query_number(call, "gid", 0, VOLUME_ID_MAX, &gid, error) ||
        !query_number(call, "mode", 0, ALLPERMS, &mode, error))
        return false;
    *force = text ? g_str_equal(text, "true") : *force;
    *ret_ownership = (Ownership){(uint64_t)uid, (uint64_t)gid, (uint64_t)mode};
    return true;
}

static bool serve_stat(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = begin(call, VOLUME_VISIT_STAT, error);
    return visit && respond(call, 200, volume_stat(visit, error), error);
}

static bool serve_change(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = begin(call, VOLUME_VISIT_CHANGE, error);
    json_auto_t *body =
        visit ? e2b_read_json(call, (const char *[]){"uid", "gid", "mode", NULL}, error) : NULL;
    int64_t uid = -1, gid = -1, mode = -1;

    return body && field_integer(body, "uid", 0, VOLUME_ID_MAX, &uid, error) &&
           field_integer(body, "gid", 0, VOLUME_ID_MAX, &gid, error) &&
           field_integer(body, "mode", 0, ALLPERMS, &mode, error) &&
           respond(call, 200,
                   volume_change(visit, (Ownership){(uint64_t)uid, (uint64_t)gid, (uint64_t)mode},
                                 error),
                   error);
}

static bool serve_delete(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = begin(call, VOLUME_VISIT_DELETE, error);
    return visit && volume_delete(visit, error) && e2b_respond(call, 204, NULL, error);
}

static bool serve_list_files(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = NULL;
    int64_t depth = 1;

    return query_number(call, "depth", 1, INT32_MAX, &depth, error) &&
           (visit = begin(call, VOLUME_VISIT_LIST, error)) &&
           respond(call, 200, volume_list_files(visit, depth, error), error);
}

static bool serve_mkdir(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = NULL;
    Ownership ownership = {0};
    bool force = false;

    return read_options(call, &ownership, &force, error) &&
           (visit = begin(call, VOLUME_VISIT_MKDIR, error)) &&
           respond(call, 201, volume_mkdir(visit, ownership, force, error), error);
}

static bool send_bytes(void *exchange, Cursor bytes, GError **error)
{
    return (!http_exchange_can_respond(exchange) ||
            http_exchange_begin(exchange, 200, "application/octet-stream", error)) &&
           (cursor_is_empty(&bytes) || http_exchange_write(exchange, bytes, error));
}

static bool serve_read(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = begin(call, VOLUME_VISIT_READ, error);

    return visit && volume_read(visit, send_bytes, call->exchange, error) &&
           http_exchange_end(call->exchange, error);
}

static bool receive_bytes(void *exchange, Cursor *ret_bytes, GError **error)
{
    return http_exchange_read(exchange, ret_bytes, error);
}

static bool serve_write(const E2bCall *call, GError **error)
{
    g_autoptr(VolumeVisit) visit = NULL;
    Ownership ownership = {0};
    bool force = true; /* the SDKs promise that a write overwrites */

    return read_options(call, &ownership, &force, error) &&
           (visit = begin(call, VOLUME_VISIT_WRITE, error)) &&
           respond(call, 201,
                   volume_write(visit, ownership, force, receive_bytes, call->exchange, error),
                   error);
}

#define MAKING                                \
    {                                         \
        "path", "uid", "gid", "mode", "force" \
    }

const E2bRoute VOLUME_ROUTES[] = {
    {"POST", "volumes", serve_create},
    {"GET", "volumes", serve_list},
    {"GET", "volumes/*", serve_get},
    {"DELETE", "volumes/*", serve_destroy},
    {"GET", "volumecontent/*/path", serve_stat, E2B_AUTH_NONE, {"path"}},
    {"PATCH", "volumecontent/*/path", serve_change, E2B_AUTH_NONE, {"path"}},
    {"DELETE", "volumecontent/*/path", serve_delete, E2B_AUTH_NONE, {"path"}},
    {"GET", "volumecontent/*/dir", serve_list_files, E2B_AUTH_NONE, {"path", "depth"}},
    {"POST", "volumecontent/*/dir", serve_mkdir, E2B_AUTH_NONE, MAKING},
    {"GET", "volumecontent/*/file", serve_read, E2B_AUTH_NONE, {"path"}},
    {"PUT", "volumecontent/*/file", serve_write, E2B_AUTH_NONE, MAKING},
    {0},
};
