/* The little of Nomad's HTTP API that a cluster needs. Variables come from Nomad's leader.
 * Whatever keeps Nomad from answering is ERR_UNAVAILABLE. Any thread may call. */
#pragma once

#include "base/fields.h"
#include "store/web.h"

#define VARIABLE_SIZE_MAX (60 * KIB) /* Nomad takes 64 KiB for all of a variable's items */

typedef struct {
    WebSettings web;
    const char *node_id;           /* Nomad's, for this machine */
    const char *token, *namespace; /* may be NULL */
} NomadSettings;

typedef struct Nomad Nomad;

/* Copies the settings, and connects to nothing yet. Never freed. */
MUST_CHECK Nomad *nomad_new(const NomadSettings *settings, GError **error);

/* The JSON at `target`, such as "/v1/nodes?prefix=ab". ERR_NOT_FOUND. */
MUST_CHECK json_t *nomad_get(Nomad *nomad, const char *target, GError **error);
/* The catalogue's entries, from any of Nomad's servers: an array of {"Address", "Port", "Tags",
 * "NodeID", ...}. */
MUST_CHECK json_t *nomad_service(Nomad *nomad, const char *name, GError **error);
/* Whether this machine's node is being drained, or was and has not been made eligible since. */
MUST_CHECK bool nomad_is_draining(Nomad *nomad, bool *ret_is_draining, GError **error);

/* A variable's version is its ModifyIndex, and 0 while there is none. Its items are an object of
 * strings, which is empty then. */
MUST_CHECK json_t *nomad_variable_get(Nomad *nomad, const char *path, int64_t *ret_version,
                                      GError **error);
/* Both are ERR_CONFLICT unless the variable still has `version`. After any other error, the change
 * may have been made or not. */
MUST_CHECK bool nomad_variable_put(Nomad *nomad, const char *path, json_t *items, int64_t version,
                                   GError **error);
MUST_CHECK bool nomad_variable_remove(Nomad *nomad, const char *path, int64_t version,
                                      GError **error);
/* An object from what follows `prefix` in each path to {"version", "changed_at_ms"}. */
MUST_CHECK json_t *nomad_variable_list(Nomad *nomad, const char *prefix, GError **error);
