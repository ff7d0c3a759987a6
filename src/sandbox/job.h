/* Jobs: commands in a lasting sandbox that live on when their client leaves. A thread of the server
 * holds each one's connection to init, keeps its deadline and its output, and records its end. */
#pragma once

#include "sandbox/backlog.h"
#include "sandbox/visit.h"

typedef struct {
    uint16_t cols, rows;
} TerminalSize;

typedef struct {
    json_t *argv;
    json_t *env;                  /* may be NULL */
    const char *cwd;              /* NULL for the user's home, from which a relative one starts */
    const char *tag;              /* may be NULL */
    const TerminalSize *terminal; /* NULL for pipes */
    bool has_input;
    int64_t timeout_ms; /* 0 for as long as the sandbox lives */
} JobPlan;

typedef struct {
    EndedBy ended_by;
    bool with_sandbox;
    int exit_code;
    int signal;   /* that killed it, or 0 */
    char *reason; /* may be NULL */
} JobEnd;

typedef struct {
    /* Fixed once it has started. */
    char *id; /* in the record */
    int pid;
    int64_t started, timeout_ms;
    char *tag;
    bool on_terminal;
    bool is_new;            /* it was restored, and recorded as starting then */
    Backlog *output;        /* ends with what the gate refused, and any limit that was reached */
    JobEnd end;             /* set before `output` ends */
    _Atomic bool is_ending; /* init has forgotten it */
    _Atomic bool is_paused; /* it goes on in another machine */

    pthread_mutex_t input_mutex; /* for these two: */
    Stream *connection;          /* NULL once it has ended */
    _Atomic bool takes_input;
} Job;

void job_unref(Job *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_unref)

/* `ret_reader` misses none of its output. */
MUST_CHECK Job *job_start(const Visit *visit, const JobPlan *plan, BacklogReader **ret_reader,
                          GError **error);
/* The newest with that pid, or else that tag. It may have ended. */
MUST_CHECK Job *job_find(const Visit *visit, int64_t pid, const char *tag, GError **error);
/* What to show a reader in place of the output that it missed. */
char *job_explain_gap(const Job *job, uint64_t missed);

/* These three are ERR_NOT_FOUND once it has ended. No bytes end the input. */
MUST_CHECK bool job_write(const Visit *visit, Job *job, Cursor bytes, GError **error);
MUST_CHECK bool job_resize(const Visit *visit, Job *job, TerminalSize size, GError **error);
/* To its process group. SIGKILL reaches all its descendants, and waits for the end. */
MUST_CHECK bool job_signal(const Visit *visit, Job *job, int number, GError **error);
