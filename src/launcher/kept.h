/* Root's copies of the programs that saved machines need, which an upgrade would take away. Each is
 * a folder in the state directory's kept/, named for the program and its identity. */
#pragma once

#include "wire/message.h"

/* Returns the folder's name. It notes the program's version and, if `with_copy`, holds the program
 * under `name`. */
MUST_CHECK char *kept_add_engine(const char *name, int program_fd, bool with_copy, GError **error);
MUST_CHECK char *kept_add_firecracker(int program_fd, int jailer_fd, GError **error);
MUST_CHECK char *kept_add_init(GError **error);
/* The first line of what the engine says to --version. */
char *kept_version(const char *folder);

bool kept_exists(const char *folder);
MUST_CHECK char *kept_path(const char *folder, const char *name, GError **error);
MUST_CHECK int kept_open_engine(const char *folder, const char *name, GError **error);
/* From now on that is the init which this keeper's guest sees. */
MUST_CHECK bool kept_mount_init(const char *folder, GError **error);

/* Serves "keep_only". */
MUST_CHECK bool kept_collect(const Message *request, GError **error);
