/* Saved machines: folders in SAVED_DIR, from which any number of machines can start.
 *
 * A folder appears whole and durable, or not at all, and never changes. Its manifest has the
 * versions that wrote it and a checksum of each part. All but the notes came from a sandbox, so the
 * server only stores the parts, and root only passes them on: an engine reads them, in its jail. */
#pragma once

#include "engine/engine.h"

#define SAVED_DIR PRIVATE_DATA "/saved"

typedef struct {
    const char *name; /* new, and of [a-z0-9-] */
    const Shape *shape;
    /* For a pause: after a successful save the machine stays still, and can only be killed, or
     * given to machine_carry_on. */
    bool stay_still;
    /* Gives an object to store with it. Called while no command's output moves. May be NULL. */
    json_t *(*take_notes)(void *context);
    void *context;
} SavePlan;

/* Saves memory, processes and files; of a container, files alone. Thaws the machine if need be.
 * It runs on afterwards, also after a failure, and so do its commands. Meanwhile machine_connect
 * waits. gVisor resets every other connection into or out of the guest. ERR_NO_SPACE. */
MUST_CHECK bool machine_save(Machine *machine, const SavePlan *plan, GError **error);
/* Undoes `stay_still`. If that fails, the machine is killed. */
void machine_carry_on(Machine *machine);

static inline bool boundary_saves_memory(Boundary boundary)
{
    return boundary != BOUNDARY_CONTAINER;
}

typedef struct Saved Saved;

/* Verifies every checksum. It stays usable if its folder is then removed. ERR_NOT_FOUND;
 * ERR_FAILED if it is damaged; ERR_UNAVAILABLE if a later fumehood wrote it. */
MUST_CHECK Saved *saved_open(const char *name, GError **error);
void saved_free(Saved *saved);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Saved, saved_free)
/* A copy of what take_notes gave; an empty object if nothing. */
json_t *saved_notes(const Saved *saved);

/* Starts a machine, with the right clock, fresh kernel randomness and a new machine id. `shape`
 * must have the boundary, template image, memory, disk and CPU count that were saved. Threads may
 * share `saved`, and microVMs that start from one share the memory that they do not change.
 *
 * If processes were not kept, `*ret_loss` says why, for the user; else it is NULL. */
MUST_CHECK Machine *engines_restore(Engines *engines, Saved *saved, const Shape *shape,
                                    int cancel_fd, char **ret_loss, GError **error);

/* Bytes on disk; negative if that cannot be measured. */
int64_t saved_size(const char *name);
void saved_remove(const char *name);
/* The names of all. What a crash left half written is removed by engines_new. */
GStrv saved_list(void);
