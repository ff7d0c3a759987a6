/* What a sandbox is, in the terms that every layer shares: its boundary and its limits. */
#pragma once

#include "base/fields.h"

typedef enum {
    BOUNDARY_MICROVM,
    BOUNDARY_MICROVM_EMULATED,
    BOUNDARY_GVISOR,
    BOUNDARY_CONTAINER,
    BOUNDARY_ISOLATE,
    BOUNDARY_REMOTE,
    BOUNDARY_COUNT,
} Boundary;

/* Indexed by Boundary, and NULL-terminated. */
extern const char *const BOUNDARY_NAMES[BOUNDARY_COUNT + 1];
MUST_CHECK bool boundary_parse(const char *name, Boundary *ret_boundary, GError **error);

/* Ends a message about something that an isolate lacks. */
#define USE_LINUX "use --tier auto"

static inline bool boundary_is_vm(Boundary boundary)
{
    return boundary == BOUNDARY_MICROVM || boundary == BOUNDARY_MICROVM_EMULATED;
}

/* The engine is one jailed program of ours, with no image, disk or link. */
static inline bool boundary_is_bare(Boundary boundary)
{
    return boundary == BOUNDARY_ISOLATE || boundary == BOUNDARY_REMOTE;
}

/* Zero means "not given". */
typedef struct {
    int64_t memory; /* bytes */
    int64_t disk;   /* bytes */
    int64_t millicpus;
    int64_t pids;
    int64_t timeout_ms;
} Limits;

typedef struct {
    const char *name; /* in options, requests and the configuration */
    size_t offset;
    int64_t min, max, fallback;
    bool (*parse)(const char *text, int64_t *ret_value, GError **error);
    char *(*format)(int64_t value);
} LimitKind;

#define LIMIT_KIND_COUNT 5
extern const LimitKind LIMIT_KINDS[LIMIT_KIND_COUNT];

int64_t limits_get(const Limits *limits, const LimitKind *kind);
void limits_put(Limits *limits, const LimitKind *kind, int64_t value);
/* Sets one limit from text, checking its range. */
MUST_CHECK bool limits_parse(Limits *limits, const char *name, const char *text, GError **error);
/* Sets those that `object` names: bytes, CPUs, a count and seconds, or strings with units. */
MUST_CHECK bool limits_from_json(Limits *limits, json_t *object, GError **error);
json_t *limits_to_json(const Limits *limits);
/* Gives each limit that is not given its built-in default. */
void limits_fill_defaults(Limits *limits);
/* The same, from `defaults`, where that has one. */
void limits_fill_from(Limits *limits, const Limits *defaults);

#define INTERPRETER_TEMPLATE "code-interpreter-v1"
/* `name`, unless it is a built-in template's alias. */
const char *template_canonical_name(const char *name);
