/* A sandbox: a machine that has been claimed, with an owner and rights. It serves one task, or as
 * a lasting one, one owner's commands. Its last reference closes its books in the record.
 *
 * A Sandbox stands for one stint: on one machine, or in one pause. A pause and a resume each end
 * it, and hand its id and its books to a new one. So whoever holds one never sees its machine
 * change. */
#pragma once

#include "sandbox/admission.h"

#define QUEUE_WAIT_DEFAULT_MS (30 * SECOND_MS)
#define GUEST_IDLE_MS (2 * MINUTE_MS)  /* the longest that init may stall outside a command */
#define PAUSE_GRACE_MS (5 * MINUTE_MS) /* how long the keeper lets a pause take */
#define KEEP_FOR_DEFAULT_MS (HOUR_MS * 24 * 30)
#define KEEP_FOR_MAX_MS (HOUR_MS * 24 * 366 * 100)
/* A broken connection can arrive before the keeper's word on why. */
#define DEATH_NOTICE_MS (3 * SECOND_MS)
#define DEATH_WAIT_MS (30 * SECOND_MS)

#define EXIT_TIME_LIMIT 124
#define EXIT_FAILED 125
#define EXIT_KILLED 137

typedef enum {
    ENDED_BY_EXIT,
    ENDED_BY_TIMEOUT,
    ENDED_BY_MEMORY,
    ENDED_BY_KILLED,
    ENDED_BY_FAILURE,
    ENDED_BY_PAUSED, /* only this stint of it */
} EndedBy;

extern const char *const ENDED_BY_NAMES[];

typedef enum {
    SANDBOX_RUNNING,
    SANDBOX_STANDBY, /* frozen, with its memory */
    SANDBOX_PAUSED,  /* stored, with no machine */
    SANDBOX_ENDED,
} SandboxState;

extern const char *const SANDBOX_STATE_NAMES[];

typedef struct JobTable JobTable;
typedef struct Remote Remote;
typedef struct Steps Steps;
typedef struct Watchers Watchers;
typedef struct ScreenFollower ScreenFollower;
typedef struct Snapshot Snapshot;
typedef struct Source Source;

/* What its owner wants done with a lasting sandbox, unasked. */
typedef struct {
    bool pauses_on_timeout, auto_resume;
    int64_t standby_after_ms, checkpoint_every_ms; /* 0 for never */
    int64_t
        keep_for_ms;    /* its pause and its checkpoints, since their last use; 0 for the default */
    int64_t timeout_ms; /* of its first stint, and so the default of later ones; 0 in a request */
} Lifecycle;

typedef struct {
    atomic_int references;

    /* Fixed once it has started. */
    Service *service;
    char *id, *session, *key_id, *address;
    char *access_token, *traffic_token; /* access.h */
    Grant *grant;
    Actor actor;
    Template *template;
    json_t *env;     /* every command's */
    json_t *notes;   /* the request's; never NULL */
    json_t *volumes; /* mounts.h; NULL if it has none */
    bool lasting, public_ports;
    int64_t started_at_ms; /* since the epoch */
    Lifecycle lifecycle;
    Snapshot *snapshot; /* of a paused one, which has none of the next five */
    Leases *leases;
    Machine *machine;
    Egress *egress;
    Steps *_Atomic steps; /* NULL if only its requests are recorded */
    json_t *carried;      /* from hook_saved, if it was restored */
    Remote *remote;       /* remote.h; NULL on other tiers, and once it is detached */
    JobTable *jobs;
    Watchers *watchers;
    ScreenFollower *screen_follower; /* screen.h; may be NULL */

    /* These change only in its turn: registry.h. */
    _Atomic SandboxState state;
    bool in_use; /* standby.h */
    int64_t idle_since;

    pthread_mutex_t detach_mutex;
    bool detached;
    Admission *admission;

    pthread_mutex_t mutex;
    EndedBy ended_by;
    char *reason;    /* NULL until it is ending */
    bool settled;    /* those two no longer change */
    bool doomed;     /* it was killed, and must not go on in any form */
    bool superseded; /* another Sandbox has its id now */
    bool on_the_books;
    Pressure pressure; /* what earlier commands have been told of */

    pthread_mutex_t life_mutex; /* life.h */
    _Atomic int64_t ends_at_ms; /* since the epoch */
    GArray *samples;
    json_t *terms; /* terms.h; NULL for a single run */
} Sandbox;

typedef struct {
    Ask ask;
    const char *session; /* NULL for a new one */
    int64_t queue_wait_ms;
    QueueNotice queue_notice;
    const char *id;    /* from random_id; NULL for a new one */
    json_t *notes;     /* an object that the entrance wants back; may be NULL */
    bool public_ports; /* they need no token */
    json_t *volumes;   /* to mount, as mounts.h says; may be NULL */
    const json_t
        *description; /* for builds: what to start, in the name of the template asked for */
    Lifecycle lifecycle;

    /* From inside src/sandbox, to start from a snapshot. The client is then its owner. */
    Source *source;
    const Client *asker;
    const char *key_id;
    json_t *revised_notes;
    Sandbox *replaces; /* the paused one, whose turn the caller has */
    const char *access_token, *traffic_token;
} SandboxRequest;

MUST_CHECK Sandbox *sandbox_start(Service *service, const Client *client,
                                  const SandboxRequest *request, GError **error);
Sandbox *sandbox_ref(Sandbox *sandbox);
void sandbox_unref(Sandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sandbox, sandbox_unref)

/* Makes `path`, which may be NULL, absolute from the template's working directory. */
char *sandbox_path(const Sandbox *sandbox, const char *path);
json_t *sandbox_describe(const Sandbox *sandbox);
Shape sandbox_shape(const Sandbox *sandbox);

/* Kills it without waiting. The first reason given is the one that counts. ENDED_BY_KILLED
 * also reaches whatever has taken its place, and a paused one loses its snapshot. */
void sandbox_end(Sandbox *sandbox, EndedBy ended_by, const char *reason);
/* This stint of it. */
bool sandbox_has_ended(Sandbox *sandbox);
/* With no other after it. */
bool sandbox_is_over(Sandbox *sandbox);
/* Waits for its processes to be gone. After a true return, `ended_by` and `reason` are set. */
bool sandbox_await_end(Sandbox *sandbox, Wait wait);
/* The limits reached since the last call, by the host's count and `inside`, a microVM's own. */
Pressure sandbox_take_pressure(Sandbox *sandbox, Pressure inside);
/* Says which limit `pressure` shows, or NULL. */
char *sandbox_explain_pressure(const Sandbox *sandbox, Pressure pressure);
char *sandbox_explain_timeout(int64_t timeout_ms);

/* Inside src/sandbox. */

/* With no rights and no machine yet; `pause` may be NULL. */
Sandbox *sandbox_new(Service *service, const SandboxRequest *request, Snapshot *pause);
/* Tells the keeper of `ends_at_ms`. */
MUST_CHECK bool sandbox_arm_deadline(Sandbox *sandbox, GError **error);
/* Ends `sandbox`, and puts `next` in its place. Fails if it has ended already. */
MUST_CHECK bool sandbox_hand_over(Sandbox *sandbox, Sandbox *next, const char *reason,
                                  GError **error);
/* For one that is ending: waits for its processes to be gone, and gives back what they held. */
void sandbox_detach(Sandbox *sandbox);
/* Then, in its turn: takes it off the registry, or puts its last pause in its place. */
void sandbox_conclude(Sandbox *sandbox);
/* Both set `error`, and return NULL. The first records that what was allowed has failed. */
void *sandbox_report_failure(const Sandbox *sandbox, const Actor *actor, const char *operation,
                             const GError *problem, GError **error);
void *sandbox_refuse_paused(const Sandbox *sandbox, GError **error);
