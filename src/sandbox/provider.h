/* Starting fumehood-remote, in either of its roles (wire/remote.h), and dialling for it. */
#pragma once

#include "engine/adapter.h"
#include "sandbox/service.h"
#include "wire/remote.h"

const char *provider_url(const Service *service);
/* Reads the provider's key anew each time, so that it can be replaced. */
MUST_CHECK Machine *provider_start_clerk(const Service *service, Wait wait, GError **error);
MUST_CHECK Machine *provider_start_adapter(const Service *service, const char *sandbox_id,
                                           const char *token, Wait wait, GError **error);
/* Gives one order, which it takes, to a clerk of its own. */
MUST_CHECK json_t *provider_order(const Service *service, json_t *order, Wait wait, GError **error);
