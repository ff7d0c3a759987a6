#include "sandbox/snapshots.h"

#include "base/home.h"
#include "sandbox/hooks.h"
#include "sandbox/job_saving.h"
#include "sandbox/terms.h"
#include "sandbox/volumes.h"
#include "store/snapshots.h"

#define SNAPSHOT_FORMAT 1
#define SNAPSHOTS_PER_AGENT_MAX 10000
#define USE_STORED_EVERY_MS MINUTE_MS

static const char *const KIND_NAMES[SNAPSHOT_KIND_COUNT] = {"pause",    "checkpoint", "published",
                                                            "interval", "fork",       "start"};

struct Snapshots {
    pthread_mutex_t mutex; /* held while the store changes too, so that the two agree */
    GHashTable *by_slot;
};

static void snapshot_clear(void *data)
{
    Snapshot *snapshot = data;

    g_clear_pointer(&snapshot->template, template_free);
    json_decref(snapshot->description);
}

Snapshot *snapshot_ref(Snapshot *snapshot)
{
    return g_atomic_rc_box_acquire(snapshot);
}

void snapshot_unref(Snapshot *snapshot)
{
    g_atomic_rc_box_release_full(snapshot, snapshot_clear);
}

void source_clear(Source *source)
{
    g_clear_pointer(&source->snapshot, snapshot_unref);
    g_clear_pointer(&source->saved, saved_free);
}

static Snapshot *snapshot_new(Service *service, json_t *description, GError **error)
{
    g_autoptr(Snapshot) snapshot = g_atomic_rc_box_new0(Snapshot);
    const json_t *terms = field_get(description, "terms");

    *snapshot = (Snapshot){.description = json_incref(description),
                           .id = terms_text(description, "id"),
                           .slot = terms_text(description, "slot"),
                           .name = terms_text(description, "name"),
                           .terms = terms,
                           .owner = terms_actor(terms),
                           .size = field_number(description, "size"),
                           .created_at_ms = field_number(description, "created_at_ms"),
                           .keep_for_ms = terms_request(terms).lifecycle.keep_for_ms,
                           .used_at_ms = field_number(description, "used_at_ms")};
    while (snapshot->kind < SNAPSHOT_KIND_COUNT &&
           g_strcmp0(KIND_NAMES[snapshot->kind], terms_text(description, "kind")) != 0)
        snapshot->kind++;
    if (field_number(description, "format") != SNAPSHOT_FORMAT ||
        snapshot->kind == SNAPSHOT_KIND_COUNT)
        return fail_null(error, ERR_UNAVAILABLE,
                         "a snapshot in this state directory is from a later release of fumehood; "
                         "use that release, or another state directory");
    /* It is the template that keeps this kind, and not the other way round. */
    if (snapshot->kind == SNAPSHOT_START)
        return g_steal_pointer(&snapshot);
    snapshot->template = catalog_describe(service->catalog, terms_text(terms, "template"),
                                          field_get(description, "template"), error);
    return snapshot->template ? g_steal_pointer(&snapshot) : NULL;
}

Snapshots *snapshots_open(Service *service, GError **error)
{
    json_auto_t *stored = store_snapshot_list(service->store, error);
    g_autoptr(GHashTable) by_slot =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)snapshot_unref);
    g_autoptr(GHashTable) ids = g_hash_table_new(g_str_hash, g_str_equal);

    if (!stored)
        return NULL;
    for (size_t i = 0; i < json_array_size(stored); i++) {
        Snapshot *snapshot = snapshot_new(service, json_array_get(stored, i), error);

        if (!snapshot)
            return NULL;
        g_hash_table_insert(by_slot, (char *)snapshot->slot, snapshot);
        g_hash_table_add(ids, (char *)snapshot->id);
    }

    g_auto(GStrv) folders = saved_list();
    for (char **name = folders; *name; name++)
        if (!g_hash_table_contains(ids, *name))
            saved_remove(*name);
    return g_memdup2(&(Snapshots){PTHREAD_MUTEX_INITIALIZER, g_steal_pointer(&by_slot)},
                     sizeof(Snapshots));
}

static char *pause_slot(const char *sandbox_id)
{
    return g_strconcat("pause\n", sandbox_id, NULL);
}

/* No name holds a newline. */
static char *slot_for(const Sandbox *sandbox, const SnapshotPlan *plan, const char *id)
{
    if (plan->kind == SNAPSHOT_PAUSE)
        return pause_slot(sandbox->id);
    if (!plan->name)
        return g_strdup(id);
    if (plan->kind == SNAPSHOT_PUBLISHED)
        return g_strjoin("\n", "published", sandbox->grant->agent, sandbox->grant->user ?: "",
                         plan->name, NULL);
    return g_strjoin("\n", "checkpoint", sandbox->id, plan->name, NULL);
}

typedef struct {
    int64_t bytes, count;
} Holdings;

/* With the lock held. What is in `but_slot` is about to make way. */
static Holdings holdings_of(const Snapshots *snapshots, const char *agent, const char *but_slot)
{
    Holdings held = {0};
    GHashTableIter position;

    g_hash_table_iter_init(&position, snapshots->by_slot);
    for (void *value = NULL; g_hash_table_iter_next(&position, NULL, &value);) {
        const Snapshot *snapshot = value;

        if (g_str_equal(snapshot->owner.agent, agent) && g_strcmp0(snapshot->slot, but_slot) != 0)
            held = (Holdings){held.bytes + snapshot->size, held.count + 1};
    }
    return held;
}

int64_t snapshots_storage(Service *service, const char *agent)
{
    HOLD(&service->snapshots->mutex);
    return holdings_of(service->snapshots, agent, NULL).bytes;
}

/* What a new snapshot has to fit into. */
typedef struct {
    const char *agent, *slot;
    int64_t storage_max;
    int64_t other_bytes; /* under the same quota */
    bool is_brief;
} Room;

static bool fits(const Snapshots *snapshots, const Room *room, int64_t size, GError **error)
{
    Holdings held = holdings_of(snapshots, room->agent, room->slot);
    int64_t used = held.bytes + room->other_bytes;

    if (held.count >= SNAPSHOTS_PER_AGENT_MAX)
        return fail(error, ERR_NO_SPACE,
                    "an agent can have %d checkpoints and paused sandboxes; remove some",
                    SNAPSHOTS_PER_AGENT_MAX);
    if (!room->storage_max || used + (room->is_brief ? 1 : size) <= room->storage_max)
        return true;

    g_autofree char *most = units_format_size(room->storage_max);
    g_autofree char *taken = g_format_size_full(used, G_FORMAT_SIZE_IEC_UNITS);
    return fail(error, ERR_NO_SPACE,
                "the snapshot does not fit the agent's storage quota of %s, of which %s is taken; "
                "remove checkpoints, paused sandboxes or volumes, or raise the quota",
                most, taken);
}

static bool could_fit(Snapshots *snapshots, const Room *room, GError **error)
{
    HOLD(&snapshots->mutex);
    return fits(snapshots, room, 1, error);
}

/* These two with the lock held. */
static void remember(Snapshots *snapshots, Snapshot *snapshot)
{
    g_hash_table_replace(snapshots->by_slot, (char *)snapshot->slot, snapshot_ref(snapshot));
}

static bool put(Service *service, Snapshot *snapshot, GError **error)
{
    if (!store_snapshot_put(service->store, snapshot->slot, snapshot->owner.agent,
                            snapshot->description, error))
        return false;
    remember(service->snapshots, snapshot);
    return true;
}

static bool commit(Service *service, Snapshot *snapshot, const Room *room, GError **error)
{
    Snapshots *snapshots = service->snapshots;

    pthread_mutex_lock(&snapshots->mutex);
    const Snapshot *older = g_hash_table_lookup(snapshots->by_slot, snapshot->slot);
    g_autofree char *older_id = older ? g_strdup(older->id) : NULL;
    bool stored = fits(snapshots, room, snapshot->size, error) && put(service, snapshot, error);
    pthread_mutex_unlock(&snapshots->mutex);

    if (stored && older_id)
        saved_remove(older_id);
    return stored;
}

static json_t *take_notes(void *sandbox)
{
    return json_pack("{so}", "jobs", jobs_to_json(sandbox));
}

static json_t *describe(Sandbox *sandbox, const SnapshotPlan *plan, const char *id,
                        const char *slot)
{
    json_int_t now = wall_ms();
    json_t *template = json_deep_copy(sandbox->template->description);
    json_t *description =
        json_pack("{si ss ss ss ss* sI sI sI so so s{}}", "format", SNAPSHOT_FORMAT, "id", id,
                  "slot", slot, "kind", KIND_NAMES[plan->kind], "name", plan->name, "size",
                  (json_int_t)saved_size(id), "created_at_ms", now, "used_at_ms", now, "terms",
                  terms_of(sandbox), "template", template, "carried");

    json_object_set_new(template, "image", json_string(sandbox->template->id));
    json_object_update(description, plan->extra);
    hook_saved(sandbox, field_get(description, "carried"));
    return description;
}

Snapshot *snapshot_take(Sandbox *sandbox, const SnapshotPlan *plan, GError **error)
{
    Service *service = sandbox->service;
    g_autofree char *id = random_homed_id(), *slot = slot_for(sandbox, plan, id);
    const char *agent = sandbox->grant->agent;
    Room room = {agent, slot, plan->storage_max, volumes_storage(service, agent), plan->is_brief};
    Shape shape = sandbox_shape(sandbox);
    SavePlan save = {.name = id,
                     .shape = &shape,
                     .stay_still = plan->kind == SNAPSHOT_PAUSE,
                     .take_notes = take_notes,
                     .context = sandbox};
    bool is_kept = plan->kind != SNAPSHOT_FORK;

    if ((is_kept && !could_fit(service->snapshots, &room, error)) ||
        !machine_save(sandbox->machine, &save, error))
        return NULL;

    json_auto_t *description = describe(sandbox, plan, id, slot);
    g_autoptr(Snapshot) snapshot = field_number(description, "size") < 0
                                       ? fail_null(error, ERR_FAILED, "cannot measure the snapshot")
                                       : snapshot_new(service, description, error);
    if (snapshot && (!is_kept || commit(service, snapshot, &room, error)))
        return g_steal_pointer(&snapshot);
    if (save.stay_still)
        machine_carry_on(sandbox->machine);
    saved_remove(id);
    return NULL;
}

Snapshot *snapshot_import(Service *service, const json_t *description, GError **error)
{
    json_auto_t *copy = json_deep_copy(description);
    g_autoptr(Snapshot) snapshot = snapshot_new(service, copy, error);
    HOLD(&service->snapshots->mutex);

    return snapshot && put(service, snapshot, error) ? g_steal_pointer(&snapshot) : NULL;
}

/* With the lock held. */
static bool is_stored(const Snapshots *snapshots, const Snapshot *snapshot)
{
    const Snapshot *current = g_hash_table_lookup(snapshots->by_slot, snapshot->slot);

    return current && g_str_equal(current->id, snapshot->id);
}

Snapshot *snapshot_amend(Service *service, const Snapshot *snapshot, json_t *changes,
                         GError **error)
{
    json_auto_t *description = json_deep_copy(snapshot->description);

    json_object_update(description, changes);
    g_autoptr(Snapshot) amended = snapshot_new(service, description, error);
    HOLD(&service->snapshots->mutex);
    if (amended && !is_stored(service->snapshots, snapshot))
        return fail_null(error, ERR_NOT_FOUND, "the snapshot has been removed");
    if (amended && !put(service, amended, error))
        remember(service->snapshots, amended);
    return g_steal_pointer(&amended);
}

void snapshot_note_use(Service *service, Snapshot *snapshot)
{
    json_int_t now = wall_ms();
    json_auto_t *changes = json_pack("{sI}", "used_at_ms", now);

    snapshot->used_at_ms = now;
    if (now - field_number(snapshot->description, "used_at_ms") < USE_STORED_EVERY_MS)
        return;
    /* If this fails, the next server lets it expire that much sooner. */
    G_GNUC_UNUSED g_autoptr(Snapshot) amended = snapshot_amend(service, snapshot, changes, NULL);
}

bool limits_have_one_size(Limits one, Limits other)
{
    return one.memory == other.memory && one.disk == other.disk &&
           one.millicpus == other.millicpus && one.pids == other.pids;
}

bool snapshot_has_shape_of(const Snapshot *snapshot, const Sandbox *sandbox)
{
    const json_t *volumes = field_get(snapshot->terms, "volumes");

    return g_str_equal(snapshot->owner.boundary, sandbox->actor.boundary) &&
           (volumes ? json_equal(volumes, sandbox->volumes) : !sandbox->volumes) &&
           limits_have_one_size(terms_request(snapshot->terms).ask.limits, sandbox->grant->limits);
}

int64_t snapshot_expiry_ms(const Snapshot *snapshot)
{
    return snapshot->used_at_ms + snapshot->keep_for_ms;
}

static bool forget(Service *service, const Snapshot *snapshot, GError **error)
{
    HOLD(&service->snapshots->mutex);

    if (!is_stored(service->snapshots, snapshot))
        return true;
    if (!store_snapshot_remove(service->store, snapshot->slot, error))
        return false;
    g_hash_table_remove(service->snapshots->by_slot, snapshot->slot);
    return true;
}

void snapshot_discard(Service *service, const Snapshot *snapshot)
{
    g_autoptr(GError) error = NULL;
    bool forgotten = forget(service, snapshot, NULL);

    saved_remove(snapshot->id);
    /* A full disk now has room. */
    if (!forgotten && !forget(service, snapshot, &error))
        log_line("snapshot %s: %s", snapshot->id, error->message);
}

static int compare_ages(const void *one, const void *other)
{
    int64_t difference =
        (*(Snapshot *const *)one)->created_at_ms - (*(Snapshot *const *)other)->created_at_ms;
    return (difference > 0) - (difference < 0);
}

GPtrArray *snapshots_all(Service *service)
{
    HOLD(&service->snapshots->mutex);
    GPtrArray *all = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_unref);
    GHashTableIter position;

    g_hash_table_iter_init(&position, service->snapshots->by_slot);
    for (void *snapshot = NULL; g_hash_table_iter_next(&position, NULL, &snapshot);)
        g_ptr_array_add(all, snapshot_ref(snapshot));
    g_ptr_array_sort(all, compare_ages);
    return all;
}

Snapshot *snapshots_find(Service *service, const char *slot)
{
    HOLD(&service->snapshots->mutex);
    Snapshot *snapshot = g_hash_table_lookup(service->snapshots->by_slot, slot);

    return snapshot ? snapshot_ref(snapshot) : NULL;
}

Snapshot *snapshots_find_pause(Service *service, const char *sandbox_id)
{
    g_autofree char *slot = pause_slot(sandbox_id);

    return snapshots_find(service, slot);
}
