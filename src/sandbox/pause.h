/* Pausing and resuming, whatever the cause. */
#pragma once

#include "sandbox/registry.h"
#include "sandbox/snapshots.h"

typedef enum {
    PAUSED_BY_REQUEST,
    PAUSED_BY_TIMEOUT,
    PAUSED_BY_SHUTDOWN, /* the owner did not choose it, so any request resumes it */
    PAUSED_BY_FAILURE,  /* it died, and is back at its last pause */
    PAUSED_BY_COUNT
} PausedBy;

extern const char *const PAUSED_BY_NAMES[PAUSED_BY_COUNT];

/* One of a Lifecycle's times, if `body` has that field. */
MUST_CHECK bool lifecycle_read_period(const json_t *body, const char *name, int64_t *ms,
                                      GError **error);

/* What a caller says of a snapshot's memory. */
typedef enum {
    MEMORY_IF_POSSIBLE,
    MEMORY_KEPT,
    MEMORY_DROPPED,
} MemoryWish;

/* From the optional boolean "memory". */
MUST_CHECK bool memory_wish_read(const json_t *body, MemoryWish *ret_wish, GError **error);
/* Refuses what the sandbox's engine does not do. */
MUST_CHECK bool memory_wish_check(const Sandbox *sandbox, MemoryWish wish, GError **error);

/* Both return the sandbox as it then is, also if it was so already. */
MUST_CHECK Sandbox *sandbox_pause(Service *service, const Client *client, const char *id,
                                  MemoryWish wish, bool *ret_changed, GError **error);

typedef struct {
    int64_t timeout_ms; /* 0 for what it was started with */
    bool is_wish;       /* that gives way to the policy's ceiling, and is not refused by it */
    MemoryWish memory;
} ResumePlan;

MUST_CHECK Sandbox *sandbox_resume(Service *service, const Client *client, const char *id,
                                   int64_t timeout_ms, GError **error);

/* For a request that needs the guest, and has been authorized: returns the sandbox of that id,
 * running, and keeps it from standby for as long as the reference is held. ERR_CONFLICT if it is
 * paused and does not resume by itself; ERR_NOT_FOUND if it has ended. */
MUST_CHECK Sandbox *sandbox_wake(Sandbox *sandbox, const Client *client, GError **error);

/* Inside src/sandbox. The caller has the sandbox's turn, and the policy's leave. */

/* Returns the paused one, once the snapshot is durable and the processes are gone. After a failure
 * the sandbox runs on. */
MUST_CHECK Sandbox *sandbox_pause_now(Sandbox *sandbox, const Actor *actor, PausedBy cause,
                                      int64_t storage_max, GError **error);
#define PAUSED_FOR_ROLLBACK "the sandbox was paused, to be rolled back"
/* The same for a rollback, which must be open to a sandbox that has outgrown its owner's quota. */
MUST_CHECK Sandbox *sandbox_pause_briefly(Sandbox *sandbox, const Permit *permit, GError **error);
/* From `snapshot`, which is its pause or else a checkpoint. After a failure it is paused still. */
MUST_CHECK Sandbox *sandbox_resume_now(Sandbox *paused, const Client *client, Role role,
                                       Snapshot *snapshot, ResumePlan plan, GError **error);
/* From its pause, for a client who was authorized for something else. */
MUST_CHECK Sandbox *sandbox_resume_for(Sandbox *paused, const Client *client, ResumePlan plan,
                                       GError **error);
/* The Sandbox that stands for a pause. */
Sandbox *sandbox_from_pause(Service *service, Snapshot *snapshot);
/* The same for the last pause of a sandbox that has died, if it has one; recorded. */
Sandbox *sandbox_fall_back(Service *service, const char *id, const char *reason);
PausedBy sandbox_paused_by(const Sandbox *paused);
