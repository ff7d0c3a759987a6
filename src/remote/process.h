/* A process in the provider's sandbox, through envd's process service. */
#pragma once

#include "http/envelope.h"
#include "remote/provider.h"
#include "wire/frame.h"

typedef struct {
    json_t *argv;
    const char *user;
    json_t *env, *terminal; /* these may be NULL; a terminal is {"cols", "rows"} */
    const char *cwd;
    bool has_input;
} ProcessPlan;

/* Set `call.provider`, and leave the rest empty. `call.wait` is for process_read. */
typedef struct {
    Call call;
    EnvelopeReader events;
    int64_t pid; /* 0 until it has started */
    GByteArray *output;
    GByteArray *complaint; /* the start of its standard error, for process_read_result */
    bool has_ended;
    int exit_code, signal;
} Process;

void process_clear(Process *process);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Process, process_clear)

/* The arguments that run `script` with `arguments`, an array, which it takes. */
json_t *script_argv(const char *script, json_t *arguments);

MUST_CHECK bool process_start(Process *process, const ProcessPlan *plan, GError **error);
/* Its next output, valid until the next call; none once it has ended. */
MUST_CHECK bool process_read(Process *process, FrameType *ret_type, Cursor *ret_bytes,
                             GError **error);
/* The same for one of our own scripts, whose standard error is kept for process_fail. */
MUST_CHECK bool process_read_result(Process *process, Cursor *ret_bytes, GError **error);
bool process_complains_of(const Process *process, const char *words);
bool process_fail(const Process *process, GError **error);

/* Runs a script to its successful end. Takes `arguments`. */
MUST_CHECK bool script_run(Provider *provider, const char *user, const char *script,
                           json_t *arguments, Wait wait, GError **error);
/* Calls a method about the process `pid`, with further `fields`, which it takes. */
MUST_CHECK bool process_call(Call *call, const char *method, int64_t pid, json_t *fields,
                             GError **error);
/* SIGKILL also reaches its descendants. */
MUST_CHECK bool process_signal(Provider *provider, int64_t pid, int number, GError **error);
