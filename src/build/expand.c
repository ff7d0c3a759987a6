#include "build/expand.h"

#include "base/units.h"

#define NESTING_MAX 16
#define EXPANDED_SIZE_MAX (128 * KIB) /* what the kernel takes for one variable */
#define ESCAPABLE "\\$`}"

static bool expand_until(Cursor *rest, const json_t *variables, int depth, GString *out,
                         GError **error);

static bool is_name_byte(uint8_t byte)
{
    return g_ascii_isalnum(byte) || byte == '_';
}

static const char *look_up(const json_t *variables, Cursor name)
{
    g_autofree char *key = cursor_to_string(name);
    return field_text(variables, key);
}

static bool expand_braces(Cursor *rest, const json_t *variables, int depth, GString *out,
                          GError **error)
{
    Cursor name = cursor_take_while(rest, is_name_byte);
    const char *value = look_up(variables, name);
    g_autoptr(GString) other = g_string_new(NULL);

    if (name.size > 0 && cursor_take_literal(rest, "}")) {
        g_string_append(out, value ?: "");
        return true;
    }

    bool is_set = cursor_take_literal(rest, ":") ? value && *value : value != NULL;
    bool if_set = cursor_take_literal(rest, "+");
    if (name.size == 0 || depth == NESTING_MAX || (!if_set && !cursor_take_literal(rest, "-")))
        return fail(error, ERR_INVALID,
                    "write a variable as ${NAME}, ${NAME:-WORD} or ${NAME:+WORD}, or \\$ for a "
                    "dollar sign");
    if (!expand_until(rest, variables, depth + 1, other, error))
        return false;
    g_string_append(out, if_set == is_set ? other->str : if_set ? "" : value);
    return true;
}

static bool expand_until(Cursor *rest, const json_t *variables, int depth, GString *out,
                         GError **error)
{
    for (uint8_t byte = 0; cursor_take_u8(rest, &byte);) {
        Cursor ahead = *rest;
        uint8_t next = 0;

        if (out->len > EXPANDED_SIZE_MAX)
            break;
        if (byte == '}' && depth > 0)
            return true;
        if (byte == '\\' && cursor_take_u8(&ahead, &next) && strchr(ESCAPABLE, next)) {
            g_string_append_c(out, (char)next);
            *rest = ahead;
        } else if (byte == '$' && cursor_take_literal(rest, "{")) {
            if (!expand_braces(rest, variables, depth, out, error))
                return false;
        } else if (byte == '$' && cursor_take_u8(&ahead, &next) && is_name_byte(next)) {
            g_string_append(out, look_up(variables, cursor_take_while(rest, is_name_byte)) ?: "");
        } else {
            g_string_append_c(out, (char)byte);
        }
    }
    if (out->len > EXPANDED_SIZE_MAX)
        return fail(error, ERR_TOO_LARGE, "a value is over %zu bytes", EXPANDED_SIZE_MAX);
    return depth == 0 || fail(error, ERR_INVALID, "a \"${\" lacks its \"}\"");
}

char *expand_variables(const char *word, const json_t *variables, GError **error)
{
    g_autoptr(GString) out = g_string_new(NULL);
    Cursor rest = cursor_from_string(word);

    return expand_until(&rest, variables, 0, out, error)
               ? g_string_free(g_steal_pointer(&out), false)
               : NULL;
}

char *escape_variables(const char *text)
{
    GString *word = g_string_new(text);

    g_string_replace(word, "\\", "\\\\", 0);
    g_string_replace(word, "$", "\\$", 0);
    return g_string_free(word, false);
}
