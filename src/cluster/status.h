/* What a node says of itself when it is probed. */
#pragma once

#include "sandbox/service.h"

#define STATUS_PATH "/cluster/status"
/* A parameter, from a node that keeps the list of another's sandboxes: its mark, or any text. */
#define STATUS_SEEN "seen"
#define STATUS_SIZE_MAX (16 * MIB)
#define STATUS_TEMPLATES_SIZE 2048

typedef struct {
    bool runs[BOUNDARY_COUNT];
    char templates[STATUS_TEMPLATES_SIZE]; /* the built-in ones, each between spaces */
    Cost total, used;                      /* what pools hold counts as free */
    int64_t queued;
    bool takes_new, is_stopping;
} NodeStatus;

/* Has "sandboxes" and their "mark" too, if `seen` is neither NULL nor that mark. */
json_t *status_describe(Service *service, bool is_stopping, const char *seen);
/* {"tiers", "templates", "total", "used", "queued"} */
json_t *status_to_json(const NodeStatus *status);
/* Later releases may add fields and tiers, which are passed over. */
MUST_CHECK bool status_parse(const json_t *object, NodeStatus *ret_status, GError **error);
bool status_has_template(const NodeStatus *status, const char *name);
