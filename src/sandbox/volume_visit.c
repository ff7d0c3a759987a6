#include "sandbox/volume_visit.h"

#include "engine/volumes.h"
#include "sandbox/access.h"
#include "sandbox/volumes.h"

static const struct {
    const char *operation;
    Action action;
} PURPOSES[] = {
    [VOLUME_VISIT_STAT] = {"volume.stat", ACTION_FILES_OUT},
    [VOLUME_VISIT_LIST] = {"volume.list_files", ACTION_FILES_OUT},
    [VOLUME_VISIT_READ] = {"volume.read", ACTION_FILES_OUT},
    [VOLUME_VISIT_WRITE] = {"volume.write", ACTION_FILES_IN},
    [VOLUME_VISIT_MKDIR] = {"volume.mkdir", ACTION_FILES_IN},
    [VOLUME_VISIT_CHANGE] = {"volume.change", ACTION_FILES_IN},
    [VOLUME_VISIT_DELETE] = {"volume.delete", ACTION_FILES_IN},
};

/* "KEY.SOURCE", the key's id and what vouched for its user, and the signature of that by the
 * volume's secret. */
static char *token_for(const json_t *volume, const char *key_id, const char *user_source)
{
    const char *secret = field_text(volume, "secret");
    g_autofree char *holder = g_strconcat(key_id, ".", user_source, NULL);
    g_autofree char *signature = g_compute_hmac_for_string(
        G_CHECKSUM_SHA256, (const uint8_t *)secret, strlen(secret), holder, -1);

    return g_strconcat(holder, ".", signature, NULL);
}

static json_t *look_up(Service *service, const char *id, GError **error)
{
    json_auto_t *found = volumes_stored(service, NULL, id, error);

    if (!found)
        return NULL;
    return json_incref(json_array_get(found, 0))
               ?: fail_null(error, ERR_NOT_FOUND, "no volume \"%.100s\"", id);
}

char *volume_token(Service *service, const Client *client, const char *id, GError **error)
{
    json_auto_t *volume = look_up(service, id, error);
    const Caller *caller = &client->caller;
    const char *user_source = caller->user ? caller->user_source ?: "key" : "claimed";

    return volume ? token_for(volume, caller->key_id ?: "", user_source) : NULL;
}

static bool authenticate(VolumeVisit *visit, const char *token, const char *address, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(token ?: "", ".", 3);
    g_autofree char *expected =
        g_strv_length(parts) == 3 ? token_for(visit->volume, parts[0], parts[1]) : NULL;

    if (expected && token_matches(expected, token) &&
        store_key_is_active(visit->service->store, parts[0])) {
        visit->key_id = g_strdup(parts[0]);
        visit->user_source = g_intern_string(parts[1]);
        return true;
    }
    /* It is refused whether or not that can be recorded. */
    ignore_result(record_bad_key(visit->service->record, &(Actor){.client = address}, NULL));
    return fail(error, ERR_UNAUTHENTICATED,
                "that is not this volume's token, or its key has ended; connect to it again");
}

static bool authorize(VolumeVisit *visit, Client client, VolumePurpose purpose, GError **error)
{
    const char *agent = field_text(visit->volume, "agent");
    const char *user = field_text(visit->volume, "user"), *operation = PURPOSES[purpose].operation;
    const Action actions[] = {ACTION_VOLUMES, PURPOSES[purpose].action};
    json_auto_t *details =
        json_pack("{sO sO so}", "volume", field_get(visit->volume, "name"), "volume_id",
                  field_get(visit->volume, "id"), "path", json_from_text(visit->path));

    client.caller = (Caller){visit->key_id, ROLE_AGENT, agent, user, -1, visit->user_source};
    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++) {
        Ask ask = {actions[i], .owner_agent = agent, .owner_user = user};

        grant_free(visit->grant);
        visit->grant =
            service_decide(visit->service, &client, &ask, NULL, operation, details, error);
        if (!visit->grant)
            return false;
    }
    visit->actor = service_actor(visit->service, &client, NULL, visit->grant);
    return record_request(visit->service->record, &visit->actor, operation, details, NULL, error);
}

VolumeVisit *volume_visit(Service *service, const Client *client, VolumeErrand errand,
                          GError **error)
{
    g_autoptr(VolumeVisit) visit = g_new(VolumeVisit, 1);
    bool read_only = PURPOSES[errand.purpose].action == ACTION_FILES_OUT;

    *visit =
        (VolumeVisit){service, .wait = wait_or_hangup(wait_idle(GUEST_IDLE_MS), client->hangup_fd)};
    if (!(visit->volume = look_up(service, errand.id, error)) ||
        !authenticate(visit, errand.token, client->address, error))
        return NULL;
    if (!errand.path || !*errand.path || strlen(errand.path) >= PATH_MAX)
        return fail_null(error, ERR_INVALID, "give a \"path\" of 1 to %d bytes", PATH_MAX - 1);

    visit->path = g_canonicalize_filename(errand.path + strspn(errand.path, "/"), "/");
    if (!authorize(visit, *client, errand.purpose, error) ||
        !(visit->helper = volume_helper_start(service->launcher_fd, errand.id, read_only, error)))
        return NULL;
    return g_steal_pointer(&visit);
}

void volume_visit_free(VolumeVisit *visit)
{
    g_clear_pointer(&visit->helper, stream_free);
    grant_free(visit->grant);
    json_decref(visit->volume);
    g_free(visit->key_id);
    g_free(visit->path);
    g_free(visit);
}
