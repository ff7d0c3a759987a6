/* How commands outlive a save, which their connections do not.
 *
 *   {"op": "hold", "awaits"} -> {}, once commands have parked and a microVM's disk is up to date
 *   {"op": "carry_on"}       -> {}; after a restore, it follows "prepare" with "used"
 *   {"op": "attach", "pid"}  -> {}, and from there as "exec"
 *
 * "awaits" counts the requests with "awaited" since the last hold. One that it overtook on another
 * connection would be cut, so init takes them all up first.
 *
 * To park, a command sends {"held": pid} after its last output, and keeps the input that comes
 * before the server's FRAME_END. So no byte is lost or repeated. A restore kills the parked
 * commands that nobody will attach to: those whose "exec" had neither "background" nor "lasting".
 * The notice of the others has "lasts", which tells the server that this init knows of that.
 */
#pragma once

#include "init/init.h"
#include "wire/launch.h"

typedef bool Operation(Stream *stream, json_t *request, GError **error);
Operation serve_hold, serve_carry_on, serve_attach;

MUST_CHECK bool hold_set_up(GError **error);
/* Serves an operation that a save waits a moment for. */
MUST_CHECK bool hold_serve_brief(Operation *serve, Stream *stream, json_t *request, GError **error);

/* For each other request, once a save can no longer overlook it. */
void hold_note_arrival(const json_t *request);

/* Around each command. None starts during a save. */
MUST_CHECK bool hold_admit(const Stream *stream, bool is_job, GError **error);
void hold_dismiss(bool is_job);
/* Readable while commands must park. */
int hold_fd(void);
/* Returns true once `stream` is a new connection, and false if the command must die. */
MUST_CHECK bool hold_park(Stream *stream, pid_t pid, bool is_job, bool lasts, GError **error);

/* `current` is the only connection that still has a server behind it. */
void hold_note_restore(const Stream *current);
/* A microVM's limits bite inside it, where the host cannot see. The server counts anew for each
 * machine. */
Pressure pressure_since_restore(void);
