#include "base/fields.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

#define RELAYED_MESSAGE_LENGTH_MAX 2000

/* About what Jansson spends beside the text itself: "{}," grows a hundredfold. */
#define OBJECT_COST 224
#define ARRAY_COST 128
#define ITEM_COST 64 /* a value, and its key too */
#define PARSED_SIZE_MAX (256 * MIB)

static bool fits_when_parsed(Cursor text)
{
    bool in_string = false;
    size_t cost = 0;

    if (text.size <= PARSED_SIZE_MAX / OBJECT_COST)
        return true;
    for (uint8_t byte = 0; cost <= PARSED_SIZE_MAX && cursor_take_u8(&text, &byte);) {
        if (byte == '"')
            in_string = !in_string;
        else if (byte == '\\')
            cursor_take_at_most(&text, 1);
        else if (!in_string && (byte == '{' || byte == '['))
            cost += byte == '{' ? OBJECT_COST : ARRAY_COST;
        else if (!in_string && (byte == ',' || byte == ':'))
            cost += ITEM_COST;
    }
    return cost <= PARSED_SIZE_MAX;
}

json_t *json_parse_object(Cursor text, GError **error)
{
    if (!fits_when_parsed(text))
        return fail_null(error, ERR_TOO_LARGE, "JSON with too many values; use a file instead");

    json_error_t problem = {0};
    json_auto_t *value =
        json_loadb(text.size ? (const char *)text.data : "", text.size,
                   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);

    if (!value)
        return fail_null(error, ERR_INVALID, "not valid JSON: %s (line %d, column %d)",
                         problem.text, problem.line, problem.column);
    if (!json_is_object(value))
        return fail_null(error, ERR_INVALID, "expected a JSON object");
    return g_steal_pointer(&value);
}

static int append_text(const char *piece, size_t size, void *text)
{
    g_string_append_len(text, piece, (gssize)size);
    return 0;
}

char *json_to_text(const json_t *value)
{
    GString *text = g_string_new(NULL);

    json_dump_callback(value, append_text, text, JSON_COMPACT | JSON_ENCODE_ANY);
    return g_string_free(text, false);
}

json_t *json_from_bytes(Cursor bytes)
{
    g_autoptr(GString) text = text_repair_utf8(bytes);
    return json_stringn_nocheck(text->str, text->len);
}

json_t *json_from_text(const char *text)
{
    return text ? json_from_bytes(cursor_from_string(text)) : json_null();
}

const char *json_to_string(const json_t *value)
{
    return cursor_contains(json_to_cursor(value), 0) ? NULL : json_string_value(value);
}

Cursor json_to_cursor(const json_t *string)
{
    return cursor_from(json_string_value(string), json_string_length(string));
}

bool json_array_has_text(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (g_strcmp0(json_to_string(json_array_get(array, i)), text) == 0)
            return true;
    return false;
}

bool fields_are_known(json_t *object, const char *const *names, GError **error)
{
    const char *key = NULL;
    json_t *value = NULL;

    json_object_foreach(object, key, value) {
        if (g_strv_contains(names, key))
            continue;
        g_autofree char *suggestion = text_suggest(key, names);
        return fail(error, ERR_INVALID, "unknown field \"%.100s\"%s", key, suggestion);
    }
    return true;
}

json_t *field_get(const json_t *object, const char *name)
{
    json_t *field = json_object_get(object, name);
    return json_is_null(field) ? NULL : field;
}

const char *field_text(const json_t *object, const char *name)
{
    return json_to_string(field_get(object, name));
}

const char *field_text_or_empty(const json_t *object, const char *name)
{
    return field_text(object, name) ?: "";
}

json_int_t field_number(const json_t *object, const char *name)
{
    return json_integer_value(field_get(object, name));
}

bool field_string(const json_t *object, const char *name, const char **value, GError **error)
{
    json_t *field = field_get(object, name);

    if (field && !json_to_string(field))
        return fail(error, ERR_INVALID, "\"%s\" must be a string without NUL", name);
    if (field)
        *value = json_string_value(field);
    return true;
}

bool field_bool(const json_t *object, const char *name, bool *value, GError **error)
{
    json_t *field = field_get(object, name);

    if (field && !json_is_boolean(field))
        return fail(error, ERR_INVALID, "\"%s\" must be true or false", name);
    if (field)
        *value = json_is_true(field);
    return true;
}

bool field_integer(const json_t *object, const char *name, int64_t min, int64_t max, int64_t *value,
                   GError **error)
{
    json_t *field = field_get(object, name);
    int64_t number = json_integer_value(field);

    if (field && (!json_is_integer(field) || number < min || number > max))
        return fail(error, ERR_INVALID,
                    "\"%s\" must be a whole number from %" PRId64 " to %" PRId64, name, min, max);
    if (field)
        *value = number;
    return true;
}

bool field_object(const json_t *object, const char *name, json_t **value, GError **error)
{
    json_t *field = field_get(object, name);

    if (field && !json_is_object(field))
        return fail(error, ERR_INVALID, "\"%s\" must be an object", name);
    if (field)
        *value = field;
    return true;
}

bool field_strings(const json_t *object, const char *name, size_t count_max, json_t **value,
                   GError **error)
{
    json_t *field = field_get(object, name), *item = NULL;
    bool valid = json_is_array(field);
    size_t index = 0;

    if (!field)
        return true;
    json_array_foreach(field, index, item)
        valid = valid && json_to_string(item);
    if (!valid)
        return fail(error, ERR_INVALID, "\"%s\" must be an array of strings without NUL", name);
    if (json_array_size(field) > count_max)
        return fail(error, ERR_TOO_LARGE, "\"%s\" has more than %zu items", name, count_max);
    *value = field;
    return true;
}

bool field_string_map(const json_t *object, const char *name, size_t count_max, json_t **value,
                      GError **error)
{
    json_t *field = NULL, *item = NULL;
    const char *key = NULL;

    if (!field_object(object, name, &field, error))
        return false;
    if (json_object_size(field) > count_max)
        return fail(error, ERR_TOO_LARGE, "\"%s\" has more than %zu entries", name, count_max);
    json_object_foreach(field, key, item)
        if (!json_to_string(item))
            return fail(error, ERR_INVALID, "\"%s\": \"%.100s\" must be a string without NUL", name,
                        key);
    if (field)
        *value = field;
    return true;
}

bool field_quantity(const json_t *object, const char *name,
                    bool (*parse)(const char *, int64_t *, GError **), int64_t *value,
                    GError **error)
{
    json_t *field = field_get(object, name);
    g_autofree char *text = NULL;

    if (!field)
        return true;
    if (json_is_integer(field))
        text = json_to_text(field);
    else if (json_is_real(field))
        text = g_strdup_printf("%.6f", json_real_value(field));
    else if (!(text = g_strndup(json_to_string(field), 100)))
        return fail(error, ERR_INVALID, "\"%s\" must be a number or a string", name);
    return parse(text, value, error) || fail_prefix(error, "%s: ", name);
}

json_t *error_to_json(const GError *error)
{
    ErrorCode code = error->domain == ERR_DOMAIN ? (ErrorCode)error->code : ERR_FAILED;

    return json_pack("{ss so}", "code", error_code_name(code), "message",
                     json_from_text(error->message));
}

bool fail_from_json(GError **error, const json_t *description)
{
    const char *code = json_to_string(json_object_get(description, "code"));
    const char *message = json_to_string(json_object_get(description, "message"));

    return fail(error, error_code_from_name(code), "%.*s", RELAYED_MESSAGE_LENGTH_MAX,
                message ?: "failed without giving a reason");
}
