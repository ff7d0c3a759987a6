/* The server's side of wire/guest.h. Whatever comes back is hostile. Each wait also ends when the
 * machine does. */
#pragma once

#include "engine/machine.h"
#include "wire/guest.h"
#include "wire/tree.h"

/* Sets the clock, reseeds randomness, renews identifiers, and sets the guest's own limits. */
MUST_CHECK bool guest_prepare(Machine *machine, const Limits *limits, Wait wait, GError **error);
/* Sets the clock of a microVM that has waited in a pool long enough to drift. */
MUST_CHECK bool guest_refresh_clock(Machine *machine, Wait wait, GError **error);
/* `settings` are the fields of "trust". If there are none, this costs nothing. */
MUST_CHECK bool guest_trust(Machine *machine, json_t *settings, Wait wait, GError **error);
/* Runs a throwaway command, so that the engine's caches are warm for the first real one. */
MUST_CHECK bool guest_warm_up(Machine *machine, Wait wait, GError **error);

/* Gives later operations a template's own user, and that user its directory. Either may be NULL. */
MUST_CHECK bool guest_settle(Machine *machine, const char *user, const char *cwd, Wait wait,
                             GError **error);

/* A sink that writes under `directory` in the guest. An empty tree costs nothing. */
TreeSink *guest_put(Machine *machine, const char *directory, bool as_root, Wait wait);
MUST_CHECK bool sink_add_file(TreeSink *sink, const char *path, Cursor content, GError **error);

typedef struct {
    const char *directory;
    json_t *names;
    uint64_t size_max;
    bool last; /* kill the guest's processes first */
} GuestFetch;

MUST_CHECK bool guest_get(Machine *machine, GuestFetch fetch, TreeSink *sink, Wait wait,
                          GError **error);

typedef struct {
    json_t *argv, *env;
    const char *cwd;
    bool as_root;
    bool want_pressure; /* even if the command succeeds */

    void *context;
    /* Called from another thread; gives no bytes at the end of input. May be NULL. */
    bool (*read_input)(void *context, Wait wait, Cursor *ret_bytes, GError **error);
    /* May be NULL, to discard. */
    bool (*write_output)(void *context, FrameType type, Cursor bytes, GError **error);
    const char *step; /* its id in the record; may be NULL */

    /* If given, the command is to outlive a restore. This is told its pid when a save has parked it
     * for that, and 0 when it is back. */
    void (*note_parked)(void *parked_context, int pid);
    void *parked_context;

    /* For guest_follow: held by whoever writes to the connection, if any other thread does. */
    pthread_mutex_t *input_mutex;
} GuestCommand;

/* A `write_output` that keeps the start of the output in the GString that is its context. */
bool guest_keep_complaint(void *complaint, FrameType type, Cursor bytes, GError **error);

typedef struct {
    int exit_code;
    Pressure pressure; /* in a microVM's own kernel */
    int signal;        /* that killed it, or 0 */
} GuestExit;

/* Giving up, for whatever reason, makes init kill the command. */
MUST_CHECK bool guest_exec(Machine *machine, const GuestCommand *command, Wait wait,
                           GuestExit *ret_exit, GError **error);
/* Its second half: relays the output of a command that has been started on `connection`, through
 * any number of saves. */
MUST_CHECK bool guest_follow(Machine *machine, Stream *connection, const GuestCommand *command,
                             Wait wait, GuestExit *ret_exit, GError **error);

/* Raw bytes to and from a port on the guest's loopback. ERR_NOT_FOUND if nothing listens there. */
MUST_CHECK Stream *guest_connect_port(Machine *machine, uint16_t port, Wait wait, GError **error);
