/* A task: files in, one command or piece of code, files out. */
#pragma once

#include "engine/guest.h"
#include "sandbox/sandbox.h"

typedef struct {
    json_t *argv; /* or else `language` and `code` */
    const char *language;
    Cursor code;
    json_t *inputs;     /* may be NULL */
    const char *cwd;    /* as sandbox_path takes it */
    json_t *env;        /* may be NULL */
    json_t *outputs;    /* names under `cwd`; may be NULL */
    int64_t timeout_ms; /* in a lasting sandbox; 0 for the default */
} Task;

/* How an entrance moves a task's bytes. Embed it as the first member. */
typedef struct TaskIo TaskIo;
struct TaskIo {
    /* Sends the input files, and finishes the sink. */
    bool (*send_files)(TaskIo *io, TreeSink *sink, GError **error);
    /* As in GuestCommand, with this TaskIo as the context. */
    bool (*read_input)(void *io, Wait wait, Cursor *ret_bytes, GError **error);
    bool (*write_output)(void *io, FrameType type, Cursor bytes, GError **error);
    /* Where the output files go. Called only if some were asked for and can be had. */
    TreeSink *(*receive_files)(TaskIo *io, GError **error);
};

typedef struct {
    EndedBy ended_by;
    int exit_code;
    char *reason; /* may be NULL */
    int64_t duration_ms;
    json_t *result;   /* of code; may be NULL */
    json_t *refusals; /* as egress_take_refusals gives them */
    json_t *withheld; /* of {"path", "reason"} */
    json_t *missing;  /* outputs that the command did not make */
} Outcome;

void outcome_clear(Outcome *outcome);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Outcome, outcome_clear)
/* For an end other than an exit. */
void outcome_conclude(Outcome *outcome, EndedBy ended_by, const char *reason);

/* ERR_INVALID, before any sandbox is spent on it. */
MUST_CHECK bool task_check(const Task *task, GError **error);

/* Runs it for `actor`, who has been authorized. A sandbox that is not a lasting one then ends.
 * Running into a limit is an outcome, not an error. */
MUST_CHECK bool task_run(Sandbox *sandbox, const Actor *actor, const Task *task, TaskIo *io,
                         int hangup_fd, Outcome *ret_outcome, GError **error);
