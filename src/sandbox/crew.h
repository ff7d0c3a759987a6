#pragma once

#include "sandbox/sandbox.h"

/* Does `work` to each of `sandboxes`, an array as from registry_all, several at a time. At the
 * deadline it returns, and what has begun goes on. It takes the array. */
void crew_work(GPtrArray *sandboxes, void (*work)(Sandbox *sandbox), int64_t deadline);
