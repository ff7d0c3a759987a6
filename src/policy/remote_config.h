/* The `remote` section: the provider behind the remote tier. It stays as JSON, which has passed the
 * schema and check_remote. */
#pragma once

#include "policy/config.h"
#include "policy/document.h"

/* NULL if there is none. */
json_t *config_remote(const Config *config);
/* How long the provider keeps a sandbox that it hears no more of. */
int64_t config_remote_lease_ms(const Config *config);
/* {"id", "limits"?}, or NULL. */
json_t *config_remote_template(const Config *config, const char *name);

MUST_CHECK bool check_remote(const Node *section, GError **error);
