/* Checkpoints, and what can be made from a sandbox's state: rollbacks, forks and new sandboxes. */
#pragma once

#include "sandbox/pause.h"

#define FORK_COUNT_MAX 100

typedef struct {
    const char *name; /* may be NULL; it replaces an earlier checkpoint of that name */
    bool is_published;
    MemoryWish memory;
} CheckpointPlan;

MUST_CHECK Snapshot *checkpoint_create(Service *service, const Client *client,
                                       const char *sandbox_id, CheckpointPlan plan, GError **error);
/* Those that the client may see, oldest first. */
GPtrArray *checkpoints_list(Service *service, const Client *client);
/* One of those, by its id, or by a name that only one has. ERR_NOT_FOUND. */
MUST_CHECK Snapshot *checkpoint_find(Service *service, const Client *client, const char *reference,
                                     GError **error);
MUST_CHECK bool checkpoint_remove(Service *service, const Client *client, Snapshot *checkpoint,
                                  GError **error);
json_t *checkpoint_describe(const Snapshot *checkpoint);

/* Puts the sandbox back to a checkpoint, under its present terms. Names are first looked for among
 * its own. After a failure it is as it was. */
MUST_CHECK Sandbox *sandbox_roll_back(Service *service, const Client *client, const char *id,
                                      const char *reference, GError **error);
/* A new sandbox with the checkpoint's owner, session, shape and variables, and the request's
 * rights. */
MUST_CHECK Sandbox *sandbox_start_from(Service *service, const Client *client, Snapshot *checkpoint,
                                       SandboxRequest request, GError **error);

/* One or the other. */
typedef struct {
    Sandbox *sandbox;
    GError *error;
} Fork;

/* An array of `count` Forks, each under the terms of the original. `timeout_ms` may be 0. */
MUST_CHECK GArray *sandbox_fork(Service *service, const Client *client, const char *id,
                                int64_t count, int64_t timeout_ms, GError **error);

/* Inside src/sandbox. */

/* The caller has the sandbox's turn. */
MUST_CHECK bool checkpoint_at_interval(Sandbox *sandbox, int64_t storage_max, GError **error);
/* Removes all but the newest `kept` of those that were taken at intervals. */
void checkpoints_thin_out(Service *service, const char *sandbox_id, guint kept);
/* Removes one without being asked to, and records why. */
void checkpoint_collect(Service *service, const Snapshot *checkpoint, const char *reason);
