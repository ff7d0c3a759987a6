/* What happens inside a sandbox, on its way to the record. docs/steps.md has the whole path.
 *
 * On KEEPER_FD_TRACER the server sends messages, each with a rising "serial" but the first:
 *   {"op": "guest"} + a connection on which a microVM's init has accepted "report"
 *   {"op": "start", "reads", "lineage"?}  What was seen until now is dropped; but with "lineage",
 *                                         the reply to an earlier "save", it is reported.
 *   {"op": "flush"}                       Answered once all that has happened so far is reported.
 *   {"op": "save"}                        The same, with the step of each process as text.
 *
 * The tracer sends datagrams of at most STEPS_DATAGRAM_SIZE_MAX, each starting with a StepsNews. */
#pragma once

#include "base/cursor.h"
#include "base/units.h"
#include "sensor/record.h"

#define STEPS_DATAGRAM_SIZE_MAX (128 * KIB)
#define SIGHTING_TEXT_SIZE_MAX (16 * KIB)

typedef enum {
    NEWS_SIGHTINGS = 1, /* then any number of them */
    NEWS_REPLY,         /* then a 32-bit serial, and text */
    NEWS_REFUSAL,       /* the same, with the reason as its text */
    NEWS_END,           /* the sandbox has stopped, and all has been reported */
} StepsNews;

/* What fumehood-tracer starts with. Its one argument is "gvisor", "kernel", "guest", or else
 * why it has nothing to read. */
enum {
    TRACER_FD_SERVER = 3,
    TRACER_FD_KEEPER, /* a socket that hangs up once the sandbox has stopped */
    TRACER_FD_SOURCE, /* listening for gVisor's trace points; or a container's ring */
    TRACER_FD_LOG,    /* a pipe that gVisor logs to */
    TRACER_FD_END,
};

typedef struct {
    SightingKind kind;
    uint32_t pid, parent, uid;
    uint32_t number; /* a dialled port, a Mark, or how many were lost: 0 if that is not known */
    bool cut;        /* a text is not whole */
    Cursor step;
    Cursor path;  /* of the file or program; a dialled address; why events were lost */
    Cursor other; /* a new name, a link's target, or arguments that each end in NUL */
} Sighting;

/* Cuts texts that are over the limit. */
void sighting_append(GByteArray *bytes, const Sighting *sighting);
/* The texts point into `bytes`. */
MUST_CHECK bool sighting_take(Cursor *bytes, Sighting *ret_sighting);
