/* A running engine, held through its keeper. Any thread may call any of this. */
#pragma once

#include "base/stream.h"
#include "template/template.h"
#include "wire/launch.h"

/* Machines of one shape are interchangeable until they are used. */
typedef struct {
    Boundary boundary;
    const Template *template;
    Limits limits;         /* the time limit plays no part */
    const json_t *volumes; /* wire/volume.h; a machine that has any is never pooled */
    bool unobserved;       /* it need not report its processes and files, so any machine will do */
} Shape;

typedef struct {
    char *cause; /* "asked", "timeout", or what died: "engine", "gate", "tracer" or "keeper" */
    char *log;   /* the start of the engine's messages; a guest can write there */
    Pressure pressure;
    Consumption used; /* its CPU time, and its memory just before the end */
} Ending;

typedef struct {
    Boundary boundary;
    int keeper_fd;
    int ended_fd;                     /* hangs up once every process is dead: for wait_or_hangup */
    int gate_fd, monitor_fd, disk_fd; /* KEEPER_FD_*, for whoever takes them */
    int devices_fd;                   /* likewise */
    int tracer_fd;                    /* wire/steps.h */
    int64_t clock_set_at_ms;          /* since the epoch; written only before it is claimed */
    /* Fixed once it has started. */
    int protocol;       /* its init's */
    bool is_restored;   /* from the memory of one that was used */
    bool has_used_disk; /* booted on the disk of one */
    bool is_firecracker;
    bool is_dozing;
    const char *vm_identity; /* engines_new's, for a microVM */

    pthread_mutex_t mutex; /* for requests to the keeper, and for these: */
    Stream *spare;         /* an idle connection to init */
    Stream *interpreter_spare;
    Ending ending;
    _Atomic bool is_frozen;
    _Atomic bool is_held; /* hold.h */
    int sitting_out;
    int sending;            /* requests that machine_begin has let through, and not yet sent */
    int64_t sent;           /* those that it has marked since the last hold */
    pthread_cond_t changed; /* for those four */
} Machine;

/* What a machine starts from, as wire/launch.h and wire/saving.h have it. */
typedef struct {
    const int *fds;
    size_t fd_count;
    bool restore;
    const char *kept_engine, *kept_init;
} Launch;

MUST_CHECK Machine *machine_launch(int launcher_fd, const Shape *shape, Launch launch, Wait wait,
                                   GError **error);
/* Also ends it, without waiting. */
void machine_free(Machine *machine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Machine, machine_free)

/* Never blocks and never fails. */
void machine_kill(Machine *machine);
/* Lets gVisor's timers fire up to this late, which saves CPU while it is idle; 0 rouses it. */
void machine_doze(Machine *machine, int slack_ms);
MUST_CHECK bool machine_set_deadline(Machine *machine, int64_t ms_from_now, GError **error);
MUST_CHECK bool machine_note_restored(Machine *machine, GError **error);
/* A frozen machine uses no CPU and answers nothing. Its deadline and machine_kill still hold. */
MUST_CHECK bool machine_freeze(Machine *machine, GError **error);
MUST_CHECK bool machine_thaw(Machine *machine, GError **error);
/* The host's view; after the end, the last one. */
Pressure machine_pressure(Machine *machine);
/* CPU time counts from here on. Does not wait. */
void machine_start_meter(Machine *machine);
MUST_CHECK bool machine_consumption(Machine *machine, Consumption *ret_used, GError **error);
/* NULL if it is still running when the wait ends. */
const Ending *machine_await_end(Machine *machine, Wait wait);
/* Replaces the symptom of a failed start with its cause, if the machine died. */
void machine_explain_failure(Machine *machine, GError **error);

/* A connection to init: the spare one, or a new one. It waits while the machine is being saved. */
MUST_CHECK Stream *machine_connect(Machine *machine, Wait wait, GError **error);
/* The same, without that wait. */
MUST_CHECK Stream *machine_dial(Machine *machine, Wait wait, GError **error);
/* machine_connect, and sends the request. A save that begins meanwhile lets it arrive first. */
MUST_CHECK Stream *machine_begin(Machine *machine, const json_t *request, Wait wait,
                                 GError **error);
/* Takes back a connection that is between operations. */
void machine_keep_spare(Machine *machine, Stream *connection);
/* Tries briefly to have a spare ready. No save may be under way, as it would cut that. */
void machine_dial_ahead(Machine *machine);
