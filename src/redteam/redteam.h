/* The operator's self-check: docs/redteam.md. Its listeners need OpenSSL, which is slow to load, so
 * the CLI keeps all of it in a module. */
#pragma once

#include "base/fields.h"

#define REDTEAM_MODULE_NAME "fumehood-redteam.so"

typedef struct {
    json_t *policy; /* the operator's configuration, which has passed the schema */
    const char *state_dir, *cache_dir;
    const char *agent, *user;
    const char *tier, *template, *origin; /* may be NULL */
    const char *const *only;              /* names of probes and guarantees; empty for all */
    const char *agent_command;            /* may be NULL */
    int64_t agent_timeout_ms;
} RedteamOrder;

typedef struct {
    /* An array of {"name", "guarantee", "attempt"}: the probes that `only` selects. */
    json_t *(*list)(const RedteamOrder *order, GError **error);
    /* {"boundary", "template", "template_digest", "probes", "agent_run"?}, where each probe has an
     * "outcome" and a "detail" too. It forks, so the caller must have no threads. */
    json_t *(*run)(const RedteamOrder *order, GError **error);
} RedteamModule;

extern const RedteamModule REDTEAM_MODULE;
