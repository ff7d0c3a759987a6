#include "base/shape.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "base/wait.h"

const char *const BOUNDARY_NAMES[BOUNDARY_COUNT + 1] = {
    "microvm", "microvm-emulated", "gvisor", "container", "isolate", "remote", NULL};

const LimitKind LIMIT_KINDS[LIMIT_KIND_COUNT] = {
    {"memory", offsetof(Limits, memory), 32 * MIB, 4096 * GIB, 512 * MIB, units_parse_size,
     units_format_size},
    {"disk", offsetof(Limits, disk), 8 * MIB, 8192 * GIB, GIB, units_parse_size, units_format_size},
    {"cpus", offsetof(Limits, millicpus), 100, 240000, 1000, units_parse_cpus, units_format_cpus},
    {"pids", offsetof(Limits, pids), 8, 1000000, 256, units_parse_count, units_format_count},
    {"timeout", offsetof(Limits, timeout_ms), 1, HOUR_MS * 24 * 365, 30 * SECOND_MS,
     units_parse_duration, units_format_duration},
};

static const char *const LIMIT_NAMES[] = {"memory", "disk", "cpus", "pids", "timeout", NULL};

bool boundary_parse(const char *name, Boundary *ret_boundary, GError **error)
{
    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        if (strcmp(name, BOUNDARY_NAMES[boundary]) == 0) {
            *ret_boundary = boundary;
            return true;
        }

    g_autofree char *suggestion = text_suggest(name, BOUNDARY_NAMES);
    return fail(error, ERR_INVALID, "unknown tier \"%.100s\"%s", name, suggestion);
}

int64_t limits_get(const Limits *limits, const LimitKind *kind)
{
    return G_STRUCT_MEMBER(const int64_t, limits, kind->offset);
}

void limits_put(Limits *limits, const LimitKind *kind, int64_t value)
{
    G_STRUCT_MEMBER(int64_t, limits, kind->offset) = value;
}

static bool put_in_range(Limits *limits, const LimitKind *kind, int64_t value, GError **error)
{
    if (value < kind->min || value > kind->max) {
        g_autofree char *given = kind->format(value);
        g_autofree char *min = kind->format(kind->min), *max = kind->format(kind->max);
        return fail(error, ERR_INVALID, "%s: %s is out of range; give from %s to %s", kind->name,
                    given, min, max);
    }
    limits_put(limits, kind, value);
    return true;
}

bool limits_parse(Limits *limits, const char *name, const char *text, GError **error)
{
    json_auto_t *object = json_pack("{so}", name, json_from_text(text));
    return limits_from_json(limits, object, error);
}

bool limits_from_json(Limits *limits, json_t *object, GError **error)
{
    if (!fields_are_known(object, LIMIT_NAMES, error))
        return false;

    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++) {
        int64_t value = 0;
        if (field_get(object, kind->name) &&
            (!field_quantity(object, kind->name, kind->parse, &value, error) ||
             !put_in_range(limits, kind, value, error)))
            return false;
    }
    return true;
}

static json_t *from_thousandths(int64_t value)
{
    return value % 1000 ? json_real((double)value / 1000) : json_integer(value / 1000);
}

json_t *limits_to_json(const Limits *limits)
{
    json_t *object = json_object();

    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++) {
        int64_t value = limits_get(limits, kind);
        bool thousandths = kind->parse == units_parse_cpus || kind->parse == units_parse_duration;
        if (value)
            json_object_set_new(object, kind->name,
                                thousandths ? from_thousandths(value) : json_integer(value));
    }
    return object;
}

void limits_fill_defaults(Limits *limits)
{
    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++)
        if (!limits_get(limits, kind))
            limits_put(limits, kind, kind->fallback);
}

void limits_fill_from(Limits *limits, const Limits *defaults)
{
    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++)
        limits_put(limits, kind, limits_get(limits, kind) ?: limits_get(defaults, kind));
}

const char *template_canonical_name(const char *name)
{
    return g_str_equal(name, "code-interpreter") ? INTERPRETER_TEMPLATE : name;
}
