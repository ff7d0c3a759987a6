#include "sandbox/volumes.h"

#include "base/home.h"
#include "engine/volumes.h"
#include "policy/rights.h"
#include "sandbox/access.h"
#include "sandbox/registry.h"
#include "sandbox/snapshots.h"
#include "store/volumes.h"

#define SIZE_DEFAULT ((int64_t)GIB)
#define BYTES_PER_INODE_DEFAULT 8192 /* suits trees like node_modules */
#define VOLUMES_PER_AGENT_MAX 10000

/* Held from counting an agent's volumes or a volume's users until the store shows the outcome. */
static pthread_mutex_t changes = PTHREAD_MUTEX_INITIALIZER;

json_t *volumes_stored(Service *service, const char *agent, const char *id, GError **error)
{
    json_t *volumes = store_volume_list(service->store, agent, id, error);

    for (size_t i = json_array_size(volumes); i-- > 0;)
        if (field_number(json_array_get(volumes, i), "inodes") == 0)
            json_array_remove(volumes, i);
    return volumes;
}

/* A caller that only claims a user could leave the claim out, so it may use its agent's too. */
json_t *volume_pick(const json_t *volumes, const Grant *owner, const char *wanted, GError **error)
{
    bool user_is_claimed = g_strcmp0(owner->user_source, "claimed") == 0;
    json_t *volume = NULL, *of_agent = NULL;
    size_t index = 0;

    json_array_foreach(volumes, index, volume) {
        const char *user = field_text(volume, "user");

        if (!g_str_equal(field_text(volume, "name"), wanted) &&
            !g_str_equal(field_text(volume, "id"), wanted))
            continue;
        if (g_strcmp0(user, owner->user) == 0)
            return volume;
        if (!user && user_is_claimed)
            of_agent = volume;
    }
    return of_agent
               ?: fail_null(error, ERR_NOT_FOUND,
                            "agent \"%s\"%s%s has no volume \"%.100s\"; see: fumehood volume list",
                            owner->agent, owner->user ? " with user " : "", owner->user ?: "",
                            wanted);
}

static json_t *users_of(Service *service, const char *id)
{
    g_autoptr(GPtrArray) sandboxes = registry_all(service->registry);
    json_t *ids = json_array();

    for (guint i = 0; i < sandboxes->len; i++) {
        const Sandbox *sandbox = sandboxes->pdata[i];
        bool uses_it = false;

        for (size_t k = 0; k < json_array_size(sandbox->volumes); k++)
            uses_it |= g_str_equal(field_text(json_array_get(sandbox->volumes, k), "id"), id);
        /* A run is answered before its processes are gone. */
        if (uses_it &&
            (sandbox->state == SANDBOX_PAUSED || !sandbox_has_ended(sandboxes->pdata[i])))
            json_array_append_new(ids, json_string(sandbox->id));
    }
    return ids;
}

static json_t *describe(Service *service, const json_t *volume)
{
    g_autofree char *created_at = units_format_time(field_number(volume, "created_at"));

    return json_pack("{sO sO sO sO? sO sO ss so}", "volume_id", field_get(volume, "id"), "name",
                     field_get(volume, "name"), "agent", field_get(volume, "agent"), "user",
                     field_get(volume, "user"), "size", field_get(volume, "size"), "inodes",
                     field_get(volume, "inodes"), "created_at", created_at, "sandboxes",
                     users_of(service, field_text(volume, "id")));
}

static Grant *decide(const VolumeAsker *asker, const char *operation, const char *wanted,
                     GError **error)
{
    json_auto_t *details = json_pack("{so}", "volume", json_from_text(wanted));

    return service_decide(asker->service, asker->client,
                          &(Ask){ACTION_VOLUMES, asker->agent, asker->user}, NULL, operation,
                          details, error);
}

static bool record(const VolumeAsker *asker, const Grant *grant, const char *operation,
                   const json_t *volume, const GError *refusal, GError **error)
{
    Actor actor = service_actor(asker->service, asker->client, NULL, grant);
    json_auto_t *details = json_pack("{sO sO sO}", "volume", field_get(volume, "name"), "volume_id",
                                     field_get(volume, "id"), "size", field_get(volume, "size"));

    return record_request(asker->service->record, &actor, operation, details, refusal, error);
}

static bool may_see(const VolumeAsker *asker, const json_t *volume)
{
    const char *policy_sha256 = NULL;
    Ask ask = {ACTION_VOLUMES, asker->agent, asker->user, field_text(volume, "agent"),
               field_text(volume, "user")};
    g_autoptr(Grant) grant =
        service_judge(asker->service, &asker->client->caller, &ask, NULL, &policy_sha256, NULL);

    return grant != NULL;
}

static json_t *find(const VolumeAsker *asker, const Grant *grant, const char *wanted,
                    GError **error)
{
    json_auto_t *by_id = volumes_stored(asker->service, NULL, wanted, error);

    if (!by_id)
        return NULL;
    if (json_array_size(by_id) > 0 && may_see(asker, json_array_get(by_id, 0)))
        return json_incref(json_array_get(by_id, 0));

    json_auto_t *own = volumes_stored(asker->service, grant->agent, NULL, error);
    return own ? json_incref(volume_pick(own, grant, wanted, error)) : NULL;
}

static int64_t total_size(const json_t *volumes)
{
    int64_t total = 0;

    for (size_t i = 0; i < json_array_size(volumes); i++)
        total += field_number(json_array_get(volumes, i), "size");
    return total;
}

int64_t volumes_storage(Service *service, const char *agent)
{
    json_auto_t *volumes = store_volume_list(service->store, agent, NULL, NULL);
    return total_size(volumes);
}

static bool check_size(int64_t size, int64_t inodes, GError **error)
{
    if (size < VOLUME_SIZE_MIN || size > VOLUME_SIZE_MAX)
        return fail(error, ERR_INVALID,
                    "a volume's size must be from 8M to 8T; give a unit, as in 1G");
    return (inodes >= VOLUME_INODES_MIN && inodes <= size / VOLUME_BYTES_PER_INODE_MIN) ||
           fail(error, ERR_INVALID,
                "a volume of that size can have %d to %" G_GINT64_FORMAT " inodes",
                VOLUME_INODES_MIN, size / VOLUME_BYTES_PER_INODE_MIN);
}

static bool check_room(Service *service, const Grant *grant, const json_t *volume, GError **error)
{
    json_auto_t *others = store_volume_list(service->store, grant->agent, NULL, error);
    const char *name = field_text(volume, "name");
    int64_t held = total_size(others) + snapshots_storage(service, grant->agent);

    if (!others)
        return false;
    for (size_t i = 0; i < json_array_size(others); i++)
        if (g_str_equal(field_text(json_array_get(others, i), "name"), name) &&
            g_strcmp0(field_text(json_array_get(others, i), "user"), grant->user) == 0)
            return fail(error, ERR_CONFLICT, "the volume \"%s\" exists; choose another name", name);
    if (json_array_size(others) >= VOLUMES_PER_AGENT_MAX)
        return fail(error, ERR_DENIED, "an agent can have %d volumes; remove some",
                    VOLUMES_PER_AGENT_MAX);

    g_autofree char *quota = units_format_size(grant->storage_max), *used = units_format_size(held);
    return !grant->storage_max || held + field_number(volume, "size") <= grant->storage_max ||
           fail(error, ERR_DENIED,
                "%s has a storage quota of %s, of which volumes and snapshots hold %s; ask for a "
                "smaller volume, or remove some",
                grant->rule, quota, used);
}

static bool reserve(const VolumeAsker *asker, const Grant *grant, const json_t *volume,
                    GError **error)
{
    g_autoptr(GError) refusal = NULL;
    HOLD(&changes);
    bool fits = check_room(asker->service, grant, volume, &refusal);

    if (!record(asker, grant, "volume.create", volume, refusal, error))
        return false;
    return fits ? store_volume_add(asker->service->store, volume, error)
                : fail(error, refusal->code, "%s", refusal->message);
}

static bool discard(Service *service, const char *id, GError **error)
{
    return image_of_volume_remove(service->launcher_fd, id, error) &&
           store_volume_remove(service->store, id, error);
}

json_t *volume_create(const VolumeAsker *asker, const char *name, int64_t size, int64_t inodes,
                      GError **error)
{
    Service *service = asker->service;
    g_autoptr(Grant) grant = decide(asker, "volume.create", name, error);
    g_autofree char *id = random_homed_id(), *secret = token_new();

    size = size ?: SIZE_DEFAULT;
    inodes = inodes ?: size / BYTES_PER_INODE_DEFAULT;
    if (!grant || !plain_name_check("a volume's name", name, error) ||
        !check_size(size, inodes, error))
        return NULL;

    json_auto_t *volume =
        json_pack("{ss ss ss ss? sI si ss}", "id", id, "name", name, "agent", grant->agent, "user",
                  grant->user, "size", (json_int_t)size, "format", VOLUME_FORMAT, "secret", secret);
    if (!reserve(asker, grant, volume, error))
        return NULL;
    if ((inodes = image_of_volume_create(service->launcher_fd, id, size, inodes, error)) >= 0 &&
        store_volume_set_inodes(service->store, id, inodes, error))
        return volume_describe(asker, id, error);
    ignore_result(discard(service, id, NULL)); /* else the next server does */
    return NULL;
}

json_t *volume_list(const VolumeAsker *asker, GError **error)
{
    g_autoptr(Grant) grant = decide(asker, "volume.list", NULL, error);
    if (!grant)
        return NULL;

    const char *agent = grant->role == ROLE_OPERATOR ? asker->agent : grant->agent;
    json_auto_t *volumes = volumes_stored(asker->service, agent, NULL, error);
    json_t *descriptions = volumes ? json_array() : NULL, *volume = NULL;
    size_t index = 0;

    json_array_foreach(volumes, index, volume)
        if (may_see(asker, volume) &&
            (!asker->user || g_strcmp0(asker->user, field_text(volume, "user")) == 0))
            json_array_append_new(descriptions, describe(asker->service, volume));
    return descriptions;
}

json_t *volume_describe(const VolumeAsker *asker, const char *wanted, GError **error)
{
    g_autoptr(Grant) grant = decide(asker, "volume.get", wanted, error);
    json_auto_t *volume = grant ? find(asker, grant, wanted, error) : NULL;

    return volume ? describe(asker->service, volume) : NULL;
}

bool volume_add_space(Service *service, json_t *description, GError **error)
{
    g_autoptr(Stream) helper = volume_helper_start(
        service->launcher_fd, field_text(description, "volume_id"), true, error);
    VolumeReply reply = {0};
    VolumeSpace space = {0};

    if (!helper || !volume_call(helper, &(VolumeRequest){VOLUME_STATFS, "/"},
                                wait_for(GUEST_IDLE_MS), &reply, error))
        return false;
    if (!volume_take_space(&reply.data, &space))
        return fail(error, ERR_FAILED, "cannot measure the volume");
    json_object_update_new(description,
                           json_pack("{sI sI}", "free_bytes", (json_int_t)space.free_bytes,
                                     "free_inodes", (json_int_t)space.free_inodes));
    return true;
}

static bool withdraw(const VolumeAsker *asker, const Grant *grant, const json_t *volume,
                     GError **error)
{
    const char *id = field_text(volume, "id");
    HOLD(&changes);
    json_auto_t *users = users_of(asker->service, id);

    if (json_array_size(users) > 0)
        return fail(error, ERR_CONFLICT,
                    "the volume \"%s\" is mounted in sandbox %s; kill that first",
                    field_text(volume, "name"), json_to_string(json_array_get(users, 0)));
    return record(asker, grant, "volume.remove", volume, NULL, error) &&
           store_volume_set_inodes(asker->service->store, id, 0, error);
}

bool volume_remove(const VolumeAsker *asker, const char *wanted, GError **error)
{
    g_autoptr(Grant) grant = decide(asker, "volume.remove", wanted, error);
    json_auto_t *volume = grant ? find(asker, grant, wanted, error) : NULL;

    return volume && withdraw(asker, grant, volume, error) &&
           discard(asker->service, field_text(volume, "id"), error);
}

bool volumes_still_exist(Service *service, const json_t *mounts, GError **error)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        HOLD(&changes);
        json_auto_t *found = volumes_stored(service, NULL, field_text(mount, "id"), error);

        if (json_array_size(found) == 0)
            return found && fail(error, ERR_NOT_FOUND, "the volume \"%s\" has been removed",
                                 field_text(mount, "name"));
    }
    return true;
}

void volumes_recover(Service *service)
{
    json_auto_t *volumes = store_volume_list(service->store, NULL, NULL, NULL);
    json_t *volume = NULL;
    size_t index = 0;

    json_array_foreach(volumes, index, volume) {
        g_autoptr(GError) error = NULL;

        if (field_number(volume, "inodes") == 0 &&
            !discard(service, field_text(volume, "id"), &error))
            log_line("volume %s: %s", field_text(volume, "id"), error->message);
    }
}
