/* Shared by the actions of `fumehood template`. */
#pragma once

#include "cli/options.h"

/* `path`, then `name` if there is one, then --agent and --user as a query. */
char *template_target(const Arguments *arguments, const char *path, const char *name);

extern const Usage TEMPLATE_BUILD_USAGE;
int template_build(const Arguments *arguments, GError **error);
