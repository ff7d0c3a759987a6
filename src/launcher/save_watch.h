/* Holds an engine that writes its own checkpoint to a size. It is handed files on the state
 * directory's disk, and may have been taken over by its guest. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    int done_fd; /* readable once the engine says that it has finished */
    int folder_fd;
    int64_t size_max;
    int64_t let_go_ms; /* how long the engine may keep the files open after that */
} SaveWatch;

/* Waits for that. Fails if the files outgrow `size_max`, or stay open for
 * writing: only the engine's end then stops them growing, and that is for the caller to bring. */
MUST_CHECK bool save_watch(const SaveWatch *watch, GError **error);
