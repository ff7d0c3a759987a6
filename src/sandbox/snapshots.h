/* Snapshots: saved machines, with whose they are and what it takes to start from them again.
 * Pauses, checkpoints and forks all take one in the same way.
 *
 * The machine's folder is durable before the store names it, and is removed after the store no
 * longer does. Tokens and the caller's own header values are in the store alone. */
#pragma once

#include "engine/saved.h"
#include "sandbox/sandbox.h"

typedef enum {
    SNAPSHOT_PAUSE,      /* one for each sandbox; it outlasts a resume, to fall back on */
    SNAPSHOT_CHECKPOINT, /* a name is unique among its sandbox's */
    SNAPSHOT_PUBLISHED, /* a checkpoint whose name is unique among its owner's, like a template's */
    SNAPSHOT_INTERVAL,  /* a checkpoint that nobody asked for one by one */
    SNAPSHOT_FORK,      /* never stored */
    SNAPSHOT_START,     /* a template's, after its start command */
    SNAPSHOT_KIND_COUNT
} SnapshotKind;

/* Immutable, but for `used_at_ms`. */
struct Snapshot {
    json_t *description; /* all of the rest borrows from it */
    const char *id, *slot;
    const char *name; /* may be NULL */
    SnapshotKind kind;
    const json_t *terms;
    Actor owner;
    Template *template; /* held, so that its image stays */
    int64_t size, created_at_ms, keep_for_ms;
    _Atomic int64_t used_at_ms;
};

Snapshot *snapshot_ref(Snapshot *snapshot);
void snapshot_unref(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_unref)

/* Reads the store, and removes the folders that it does not name. */
MUST_CHECK Snapshots *snapshots_open(Service *service, GError **error);

typedef struct {
    SnapshotKind kind;
    const char *name;    /* may be NULL */
    json_t *extra;       /* more members for its description; may be NULL */
    int64_t storage_max; /* the owner's quota; 0 for none */
    bool is_brief;       /* it may go beyond the quota, unless something else has */
} SnapshotPlan;

/* Saves the sandbox's machine and, but for a fork, stores the snapshot in its slot. The caller has
 * the sandbox's turn. Only after a pause that succeeds does the machine stay still. */
MUST_CHECK Snapshot *snapshot_take(Sandbox *sandbox, const SnapshotPlan *plan, GError **error);
/* Stores one from another node, whose folder is here by now. It was held to the quota there. */
MUST_CHECK Snapshot *snapshot_import(Service *service, const json_t *description, GError **error);
/* Stores it again, with these members changed. If only the store fails, as on a full disk, this
 * sets `error` and still returns the changed one, which holds until the server stops. */
MUST_CHECK Snapshot *snapshot_amend(Service *service, const Snapshot *snapshot, json_t *changes,
                                    GError **error);
/* Puts its expiry off. */
void snapshot_note_use(Service *service, Snapshot *snapshot);
/* But for the time limit. */
bool limits_have_one_size(Limits one, Limits other);
/* Its boundary, its limits and its volumes. */
bool snapshot_has_shape_of(const Snapshot *snapshot, const Sandbox *sandbox);
int64_t snapshot_expiry_ms(const Snapshot *snapshot);
/* Its disk space is free on return, even if the store then fails. */
void snapshot_discard(Service *service, const Snapshot *snapshot);

/* New references, with no question asked; oldest first. */
GPtrArray *snapshots_all(Service *service);
/* Without a name or a sandbox to stand for, a snapshot's slot is its id. */
Snapshot *snapshots_find(Service *service, const char *slot);
Snapshot *snapshots_find_pause(Service *service, const char *sandbox_id);
/* The bytes that an agent's take. */
int64_t snapshots_storage(Service *service, const char *agent);

/* A snapshot to start from. It is opened at the first need, and shared by all that start from it.
 */
struct Source {
    Snapshot *snapshot;
    Saved *saved;
};

void source_clear(Source *source);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Source, source_clear)
