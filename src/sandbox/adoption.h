/* Takes the sandboxes that draining nodes release, and resumes those that were running. */
#pragma once

#include "sandbox/service.h"

MUST_CHECK bool adoption_start(Service *service, GError **error);
/* What the last look at Nomad found. `released` has their ids as its keys. */
void adoption_note(const json_t *released);
