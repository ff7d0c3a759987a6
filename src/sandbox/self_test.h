#pragma once

#include "sandbox/service.h"

/* Records an operator's result of `fumehood redteam`. Returns {"policy_sha256"}: the server's. */
MUST_CHECK json_t *self_test_record(Service *service, const Client *client, json_t *result,
                                    GError **error);
