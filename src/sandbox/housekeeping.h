/* A node's chores: each minute it gives the cluster the templates and images that only it has, and
 * each day it removes the sessions, facts and images that nothing needs any more. */
#pragma once

#include "sandbox/service.h"

MUST_CHECK bool housekeeping_start(Service *service, GError **error);
