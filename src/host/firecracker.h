/* Whether a Firecracker that was found will do. */
#pragma once

#include "host/probe.h"

#define FIRECRACKER_OLDEST "1.12.0"

/* Takes the finding of a program that only root can change. Unless it is recent and has its jailer,
 * the result has a mend and no path. */
Finding firecracker_examine(Finding program);
