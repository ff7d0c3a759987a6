/* Launching each engine from a saved machine. engines_restore does the rest. */
#pragma once

#include "engine/saved.h"

/* ERR_INVALID unless `shape` is what was saved. */
MUST_CHECK bool restore_check_shape(const Saved *saved, const Shape *shape, GError **error);
/* Why its processes cannot run here; NULL if nothing is known to stand in the way. */
const char *restore_find_obstacle(const Saved *saved, Boundary boundary);
/* Whether the host has booted, or its engine or fumehood changed, since a microVM was saved. */
bool restore_host_has_changed(const Saved *saved, const char *vm_identity);

MUST_CHECK Machine *restore_with_memory(int launcher_fd, const Saved *saved, const Shape *shape,
                                        Wait wait, GError **error);
/* A microVM boots cold on its saved disk. */
MUST_CHECK Machine *restore_disk(int launcher_fd, const char *vm_identity, const Saved *saved,
                                 const Shape *shape, Wait wait, GError **error);
/* A container that has just started unpacks its saved files. */
MUST_CHECK bool restore_files(Machine *machine, const Saved *saved, Wait wait, GError **error);
