/* Strict reading of JSON objects. An absent or null field is no error, and leaves the output as
 * it was; a field of the wrong type is ERR_INVALID with its name. Outputs are borrowed. */
#pragma once

#include <jansson.h>

#include "base/cursor.h"

/* An object, with no duplicate keys. */
MUST_CHECK json_t *json_parse_object(Cursor text, GError **error);
/* Compact text; free it with g_free. */
char *json_to_text(const json_t *value);
/* A string from any bytes, with U+FFFD for those that are not UTF-8. */
json_t *json_from_bytes(Cursor bytes);
/* The same from a C string; JSON null for NULL. */
json_t *json_from_text(const char *text);
/* A C string, or NULL if `value` is no string or holds a NUL. */
const char *json_to_string(const json_t *value);
Cursor json_to_cursor(const json_t *string);
bool json_array_has_text(const json_t *array, const char *text);

/* Refuses a key outside the NULL-terminated `names`, and suggests the nearest. */
MUST_CHECK bool fields_are_known(json_t *object, const char *const *names, GError **error);

/* The field, or NULL if it is absent or null. */
json_t *field_get(const json_t *object, const char *name);
/* These three refuse nothing: a field that is absent or of another type reads as NULL, "" or 0. */
const char *field_text(const json_t *object, const char *name);
const char *field_text_or_empty(const json_t *object, const char *name);
json_int_t field_number(const json_t *object, const char *name);

MUST_CHECK bool field_string(const json_t *object, const char *name, const char **value,
                             GError **error);
MUST_CHECK bool field_bool(const json_t *object, const char *name, bool *value, GError **error);
MUST_CHECK bool field_integer(const json_t *object, const char *name, int64_t min, int64_t max,
                              int64_t *value, GError **error);
MUST_CHECK bool field_object(const json_t *object, const char *name, json_t **value,
                             GError **error);
/* An array of at most `count_max` strings without NUL. */
MUST_CHECK bool field_strings(const json_t *object, const char *name, size_t count_max,
                              json_t **value, GError **error);
/* An object of at most `count_max` strings without NUL. */
MUST_CHECK bool field_string_map(const json_t *object, const char *name, size_t count_max,
                                 json_t **value, GError **error);
/* A number, or a string with a unit, read by one of the parsers in units.h. */
MUST_CHECK bool field_quantity(const json_t *object, const char *name,
                               bool (*parse)(const char *, int64_t *, GError **), int64_t *value,
                               GError **error);

/* {"code": ..., "message": ...}: how errors travel in the API and between our processes. */
json_t *error_to_json(const GError *error);
/* Sets `error` from that form and returns false. */
bool fail_from_json(GError **error, const json_t *description);
