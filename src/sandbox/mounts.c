#include "sandbox/mounts.h"

#include "engine/volumes.h"
#include "sandbox/permit.h"
#include "sandbox/volumes.h"

static bool check_apart(const json_t *mounts, const char *path, GError **error)
{
    g_autofree char *folder = g_strconcat(path, "/", NULL);

    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *other = field_text(json_array_get(mounts, i), "path");
        g_autofree char *other_folder = g_strconcat(other, "/", NULL);

        if (g_str_has_prefix(folder, other_folder) || g_str_has_prefix(other_folder, folder))
            return fail(error, ERR_INVALID,
                        "the volumes at %s and %s overlap; give each a path of its own", other,
                        path);
    }
    return true;
}

/* Never the agent's in place of a user's: whoever asks may have less right to it than the owner. */
static const json_t *pick_successor(const json_t *volumes, const Grant *owner, const char *name)
{
    const json_t *volume = volume_pick(volumes, owner, name, NULL);

    return volume && g_strcmp0(field_text(volume, "user"), owner->user) == 0 ? volume : NULL;
}

/* Only a snapshot's mounts have an id. A checkpoint can outlive its volume. */
static const json_t *pick(const json_t *volumes, const Grant *owner, const char *id,
                          const char *name, GError **error)
{
    if (!id)
        return volume_pick(volumes, owner, name, error);

    const json_t *volume =
        volume_pick(volumes, owner, id, NULL) ?: pick_successor(volumes, owner, name);
    return volume
               ?: fail_null(error, ERR_NOT_FOUND,
                            "it had a volume that is gone; give its owner one in its place, "
                            "with: fumehood volume create %s",
                            name);
}

static bool add_mount(json_t *mounts, const json_t *asked, const json_t *volumes,
                      const Grant *owner, GError **error)
{
    const char *wanted = NULL, *id = NULL, *given_path = NULL;
    bool read_only = false;

    if (!field_string(asked, "name", &wanted, error) || !field_string(asked, "id", &id, error) ||
        !field_string(asked, "path", &given_path, error) ||
        !field_bool(asked, "read_only", &read_only, error))
        return false;
    if (!wanted || !given_path)
        return fail(error, ERR_INVALID, "each volume to mount needs a \"name\" and a \"path\"");

    g_autofree char *path =
        *given_path == '/' ? g_canonicalize_filename(given_path, "/") : g_strdup(given_path);
    const json_t *volume = NULL;
    if (!volume_path_check(path, error) || !check_apart(mounts, path, error) ||
        !(volume = pick(volumes, owner, id, wanted, error)))
        return false;
    if (field_number(volume, "format") > VOLUME_FORMAT)
        return fail(error, ERR_UNAVAILABLE, "a later release of fumehood made the volume \"%s\"",
                    field_text(volume, "name"));
    json_array_append_new(mounts, json_pack("{ss ss ss sb}", "id", field_text(volume, "id"), "name",
                                            field_text(volume, "name"), "path", path, "read_only",
                                            read_only));
    return true;
}

static json_t *resolve(const Sandbox *sandbox, const json_t *asked, GError **error)
{
    if (json_array_size(asked) > VOLUME_MOUNTS_MAX)
        return fail_null(error, ERR_INVALID, "a sandbox can mount %d volumes", VOLUME_MOUNTS_MAX);

    json_auto_t *volumes = volumes_stored(sandbox->service, sandbox->grant->agent, NULL, error);
    json_auto_t *mounts = volumes ? json_array() : NULL;
    for (size_t i = 0; mounts && i < json_array_size(asked); i++)
        if (!add_mount(mounts, json_array_get(asked, i), volumes, sandbox->grant, error))
            return NULL;
    return g_steal_pointer(&mounts);
}

bool mounts_authorize(Sandbox *sandbox, const Client *client, const json_t *asked, GError **error)
{
    g_autoptr(GError) refusal = NULL;

    if (json_array_size(asked) == 0)
        return true;
    if (!sandbox_permit(sandbox, client, ACTION_VOLUMES, "volume.mount", error))
        return false;

    sandbox->volumes = resolve(sandbox, asked, &refusal);
    json_auto_t *details = json_pack("{so*}", "volumes", json_deep_copy(sandbox->volumes));
    return record_request(sandbox->service->record, &sandbox->actor, "volume.mount", details,
                          refusal, error) &&
           (!refusal || fail(error, refusal->code, "%s", refusal->message));
}

bool mounts_connect(Sandbox *sandbox, Wait wait, GError **error)
{
    return machine_connect_volumes(sandbox->machine, sandbox->volumes, wait, error);
}

void mounts_confirm(Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;

    if (sandbox->state == SANDBOX_RUNNING &&
        !volumes_still_exist(sandbox->service, sandbox->volumes, &error))
        sandbox_end(sandbox, ENDED_BY_FAILURE, error->message);
}
