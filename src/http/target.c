#include "http/target.h"

#include "base/text.h"

static char *decode(Cursor text, uint8_t plus, GError **error)
{
    g_autoptr(GString) decoded = g_string_sized_new(text.size);
    uint8_t byte = 0;

    while (cursor_take_u8(&text, &byte)) {
        if (byte == '+')
            byte = plus;
        else if (byte == '%' && !cursor_take_hex_byte(&text, &byte))
            return fail_null(error, ERR_PROTOCOL,
                             "the URL has a %% without two hexadecimal digits; write it as %%25");
        if (byte == 0)
            return fail_null(error, ERR_PROTOCOL, "the URL holds a NUL");
        g_string_append_c(decoded, (char)byte);
    }
    return g_string_free(g_steal_pointer(&decoded), false);
}

char *http_percent_decode(Cursor text, GError **error)
{
    return decode(text, '+', error);
}

char *http_percent_encode(const char *text)
{
    return g_uri_escape_string(text, NULL, false);
}

static bool parse_segments(HttpTarget *target, Cursor path, GError **error)
{
    g_autoptr(GStrvBuilder) segments = g_strv_builder_new();

    for (bool more = true; more;) {
        more = cursor_contains(path, '/');
        g_autofree char *segment = http_percent_decode(cursor_take_field(&path, "/"), error);
        if (!segment)
            return false;
        g_strv_builder_add(segments, segment);
    }
    target->segments = g_strv_builder_end(segments);
    return true;
}

static bool parse_parameters(HttpTarget *target, Cursor query, GError **error)
{
    while (!cursor_is_empty(&query)) {
        Cursor pair = cursor_take_field(&query, "&");

        if (cursor_is_empty(&pair))
            continue;
        if (target->parameters->len == HTTP_PARAMETER_COUNT_MAX)
            return fail(error, ERR_TOO_LARGE, "more than %d query parameters",
                        HTTP_PARAMETER_COUNT_MAX);
        g_autofree char *name = decode(cursor_take_field(&pair, "="), ' ', error);
        char *value = name ? decode(pair, ' ', error) : NULL;
        if (!value)
            return false;
        HttpParameter parameter = {g_steal_pointer(&name), value};
        g_array_append_val(target->parameters, parameter);
    }
    return true;
}

static void parameter_clear(void *pointer)
{
    HttpParameter *parameter = pointer;

    g_free(parameter->name);
    g_free(parameter->value);
}

HttpTarget *http_target_parse(const char *text, GError **error)
{
    g_autoptr(HttpTarget) target = g_new0(HttpTarget, 1);
    Cursor rest = cursor_from_string(text);
    bool has_query = cursor_contains(rest, '?'), has_fragment = cursor_contains(rest, '#');
    Cursor path = cursor_take_field(&rest, "?");

    target->parameters = g_array_new(false, false, sizeof(HttpParameter));
    g_array_set_clear_func(target->parameters, parameter_clear);
    target->path = cursor_to_string(path);
    target->query = has_query ? cursor_to_string(rest) : NULL;
    if (has_fragment || !cursor_take_literal(&path, "/"))
        return fail_null(error, ERR_PROTOCOL, "the request's target must be /path or /path?query");
    if (!parse_segments(target, path, error) || !parse_parameters(target, rest, error))
        return NULL;
    return g_steal_pointer(&target);
}

void http_target_free(HttpTarget *target)
{
    g_free(target->path);
    g_free(target->query);
    g_strfreev(target->segments);
    g_array_unref(target->parameters);
    g_free(target);
}

const char *http_target_parameter(const HttpTarget *target, const char *name)
{
    for (size_t i = 0; i < target->parameters->len; i++) {
        const HttpParameter *parameter = &g_array_index(target->parameters, HttpParameter, i);

        if (g_str_equal(parameter->name, name))
            return parameter->value;
    }
    return NULL;
}

bool http_target_check_parameters(const HttpTarget *target, const char *const *names,
                                  GError **error)
{
    for (size_t i = 0; i < target->parameters->len; i++) {
        const HttpParameter *parameter = &g_array_index(target->parameters, HttpParameter, i);

        if (!g_strv_contains(names, parameter->name)) {
            g_autofree char *name = text_for_terminal(cursor_from_string(parameter->name));
            g_autofree char *mend = *names ? text_suggest(name, names) : g_strdup("");
            return fail(error, ERR_INVALID, "unknown query parameter \"%s\"%s", name, mend);
        }
        if (http_target_parameter(target, parameter->name) != parameter->value)
            return fail(error, ERR_INVALID, "query parameter \"%s\" is given twice",
                        parameter->name);
    }
    return true;
}

static void append_pair(GString *text, const char *separator, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append(text, separator);
    g_string_append_uri_escaped(text, name, NULL, false);
    g_string_append_c(text, '=');
    g_string_append_uri_escaped(text, value, NULL, false);
}

void http_query_append(GString *target, const char *name, const char *value)
{
    append_pair(target, cursor_contains(cursor_from_string(target->str), '?') ? "&" : "?", name,
                value);
}

void http_form_append(GString *form, const char *name, const char *value)
{
    append_pair(form, form->len > 0 ? "&" : "", name, value);
}
