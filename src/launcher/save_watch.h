/* Holds an engine that writes its own checkpoint to a size. It is handed files on the state
 * directory's disk, and may have been taken over by its guest. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    int folder_fd;
    int64_t size_max;
    int64_t let_go_ms; /* how long the engine may keep the files open once it is done */
} SaveWatch;

/* Both fail if the files outgrow `size_max`, and the second if they stay open for writing. Only the
 * engine's end then stops them growing, and that is for the caller to bring. */
MUST_CHECK bool save_watch_until_readable(const SaveWatch *watch, int done_fd, GError **error);
MUST_CHECK bool save_watch_until_let_go(const SaveWatch *watch, GError **error);
