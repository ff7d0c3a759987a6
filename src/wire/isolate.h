/* Between the server and fumehood-isolate, a worker that runs one language, one call at a time.
 *
 * On ISOLATE_FD_SERVER the server sends {} with a stream for frames, and the worker answers {} once
 * it is confined. A blob on the stream is FRAME_DATA frames, then FRAME_END. The server asks:
 *
 *   {"op": "compile"}, a module as the caller sent it   -> a blob of native code
 *   {"op": "load"}, such a blob                         -> {}
 *   {"op": "run", "code"?, "inputs"?, "env"}
 *       -> {"op": "end", "exit_code", "reason"?, "value"?, "cpu_us", "memory"}
 *
 * Before "end" come FRAME_STDOUT and FRAME_STDERR, and the worker's own questions:
 *
 *   {"op": "input"}                     -> FRAME_STDIN
 *   {"op": "connect", "host", "port"}   -> on ISOLATE_FD_SERVER, {"ca"?, "roots_size"} with a
 *                                          socket that ends in the gate, and a file of roots
 *
 * After {"error": ...} the worker is not used again. Time and memory are not its to enforce: the
 * keeper kills it. But in case the server hangs, each request has "alarm_s", the seconds within
 * which the worker must reach "end" or the next request, or die of SIGALRM. */
#pragma once

#include "wire/frame.h"

#define ISOLATE_ENGINES "engines/" /* in the cache */
#define ISOLATE_RUNTIME ISOLATE_ENGINES "wasmtime/libwasmtime.so"
#define ISOLATE_SNAPSHOT_FORMAT ISOLATE_ENGINES "isolate-%s/snapshot" /* of "js" or "python" */

#define ISOLATE_VALUE_SIZE_MAX (8 * MIB)
#define ISOLATE_BLOB_SIZE_MAX (256 * MIB)

enum {
    ISOLATE_FD_SERVER = 3, /* a message channel */
    ISOLATE_FD_RUNTIME,
    ISOLATE_FD_SNAPSHOT, /* /dev/null for "wasm" */
    ISOLATE_FD_END,
};

MUST_CHECK bool blob_send(Stream *stream, Cursor bytes, Wait wait, GError **error);
MUST_CHECK GByteArray *blob_receive(Stream *stream, Wait wait, GError **error);
