/* The remote tier. The sandbox's machine is an adapter that stands in for init, so commands and
 * files take the same path as on any tier, and the keeper's deadline and a kill end it as they end
 * any. This makes its other half at the provider, keeps that alive, and destroys it. */
#pragma once

#include "sandbox/sandbox.h"

MUST_CHECK Template *remote_template(const Service *service, const char *name, GError **error);
/* Refuses what a request can ask beside its rights. Adds to `details` what the record must say. */
MUST_CHECK bool remote_check_request(const Sandbox *sandbox, const SandboxRequest *request,
                                     json_t *details, GError **error);

/* Returns the adapter. `asked` are the limits that the request named. */
MUST_CHECK Machine *remote_create(Sandbox *sandbox, const Limits *asked, GError **error);
/* These do nothing for other tiers. The first starts to renew the lease. */
MUST_CHECK bool remote_attach(Sandbox *sandbox, GError **error);
void remote_detach(Sandbox *sandbox);

/* Of the variables that a start asks for, those that go to the provider. Nothing is added. */
json_t *remote_environment(const Sandbox *sandbox, const json_t *asked);
