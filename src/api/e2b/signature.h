/* URLs for one file, which a client signs with the sandbox's access token. */
#pragma once

#include "api/e2b/e2b.h"

bool signature_is_given(const E2bCall *call);
/* Both fail with ERR_UNAUTHENTICATED. */
MUST_CHECK bool signature_check(const E2bCall *call, const Sandbox *sandbox, GError **error);
MUST_CHECK Sandbox *signature_find_sandbox(const E2bCall *call, GError **error);
/* The same, but it records nothing. */
Sandbox *signature_look_up(const E2bCall *call);
