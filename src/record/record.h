/* The append-only, hash-chained record. Any thread may append. When an append returns true the
 * event survives kill -9; when it returns false, what it describes must not take effect. */
#pragma once

#include "base/fields.h"
#include "base/random.h"
#include "base/wait.h"

typedef struct Record Record;

/* Opens or starts the chain in `dir_fd` (borrowed). upkeep.h adds signing and the index. */
MUST_CHECK Record *record_open(int dir_fd, GError **error);
void record_close(Record *record);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Record, record_close)

/* Whom an event is about. Any of these may be NULL. */
typedef struct {
    const char *agent, *user, *user_source, *session, *key_id;
    const char *sandbox_id, *boundary;
    const char *client;        /* "uid:1000" or the peer's address */
    const char *policy_sha256; /* of the configuration that decided */
} Actor;

/* A request and its decision: allowed, unless `refusal` says why not. `operation` is a name such
 * as "sandbox.start", "sandbox.end", "sandbox.kill" or "key.create"; `details` is borrowed. */
MUST_CHECK bool record_request(Record *record, const Actor *actor, const char *operation,
                               json_t *details, const GError *refusal, GError **error);
/* A caller whose key is missing or wrong. In a flood, some are only counted in the next event. */
MUST_CHECK bool record_bad_key(Record *record, const Actor *actor, GError **error);

typedef struct {
    const char *id; /* ties a command's start to its end */
    json_t *argv;   /* an array of strings, or NULL for code */
    const char *language;
    Cursor code;     /* kept up to a limit; its size and hash always */
    const char *cwd; /* may be NULL */
    json_t *env;     /* only the names are recorded */
    int64_t timeout_ms;
    const char *guest_user; /* may be NULL */
    const char *continues;  /* the id that it had before it was saved; may be NULL */
} RecordedCommand;

MUST_CHECK bool record_command_start(Record *record, const Actor *actor,
                                     const RecordedCommand *command, GError **error);
/* The guest is the observer when `ended_by` is "exit". `reason` may be NULL. */
MUST_CHECK bool record_command_end(Record *record, const Actor *actor,
                                   const RecordedCommand *command, const char *ended_by,
                                   int exit_code, const char *reason, int64_t duration_ms,
                                   GError **error);

typedef struct {
    bool outgoing;
    const char *path;     /* any bytes */
    uint64_t size;        /* of a file */
    const char *sha256;   /* of a file, in hex */
    const char *target;   /* of a symbolic link */
    const char *withheld; /* why it was not let out, if it was not */
} RecordedFile;

MUST_CHECK bool record_file(Record *record, const Actor *actor, const RecordedFile *file,
                            GError **error);

/* A command's id, or empty. */
typedef struct {
    char text[ID_LENGTH_MAX + 1];
} StepId;

typedef struct {
    const char *protocol;      /* "dns", "tcp", "http", "udp", "icmp", ... */
    const char *host;          /* the name asked for, or the address; any bytes */
    int port;                  /* 0 where there is none */
    const char *address;       /* what the name resolved to, if it was resolved */
    const char *method, *path; /* of an inspected request */
    int status;                /* of its reply, once known */
    const char *secret;        /* the names of credentials put into it */
    bool allowed;
    bool closing;       /* the second event of an allowed attempt, with its byte counts */
    const char *rule;   /* that allowed or refused it */
    const char *reason; /* of a refusal or a failure */
    uint64_t bytes_out, bytes_in;
    uint64_t count; /* above 1 when this event sums up a flood */
    StepId step;    /* that caused it */
} RecordedTraffic;

MUST_CHECK bool record_traffic(Record *record, const Actor *actor, const RecordedTraffic *traffic,
                               GError **error);

/* NULL and zero match all. */
typedef struct {
    const char *session, *agent, *user, *sandbox_id;
    const char *event; /* a code such as "file.in", or its first part, such as "file" */
    bool refused;
    int64_t since_ms, until_ms; /* since 1970; `until_ms` itself is left out */
} RecordFilter;

/* Calls `visit` with each matching event's stored line (less its newline), oldest first, in
 * constant memory, and without holding up appends. A session, a sandbox, an agent, a user, refusals
 * and a start time are looked up in the index. */
typedef bool RecordVisitor(void *context, Cursor line, GError **error);
MUST_CHECK bool record_read(Record *record, const RecordFilter *filter, RecordVisitor *visit,
                            void *context, GError **error);

/* A place between two events. Later ones are greater, and 0 is the start. */
typedef int64_t RecordPlace;
RecordPlace record_end(Record *record);
/* To follow the record: reads on from `*place`, and moves it. If `visit` returns false, the place
 * is before the line that it was given. */
MUST_CHECK bool record_read_on(Record *record, RecordPlace *place, const RecordFilter *filter,
                               RecordVisitor *visit, void *context, GError **error);
/* Returns true once there are events after `place`. */
MUST_CHECK bool record_await(Record *record, RecordPlace place, Wait wait, GError **error);
