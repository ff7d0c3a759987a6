#include "gate/path.h"

static bool take_escape(Cursor *text, Cursor *ret_digits, uint8_t *ret_byte)
{
    if (!cursor_take(text, 2, ret_digits))
        return false;

    Cursor digits = *ret_digits;
    return cursor_take_hex_byte(&digits, ret_byte) && *ret_byte != 0;
}

static char *normal_segment(Cursor segment)
{
    g_autoptr(GString) normal = g_string_new(NULL);

    for (uint8_t byte = 0; cursor_take_u8(&segment, &byte);) {
        Cursor digits = {0};

        if (!g_ascii_isgraph(byte) || (byte == '%' && !take_escape(&segment, &digits, &byte)))
            return NULL;
        if (digits.size == 0 || g_ascii_isalnum(byte) || strchr("-._~", byte))
            g_string_append_c(normal, (char)byte);
        else
            g_string_append_printf(normal, "%%%.2s", (const char *)digits.data);
    }
    return g_string_free(g_steal_pointer(&normal), false);
}

static void drop_last_segment(GString *path)
{
    const char *slash = memrchr(path->str, '/', path->len);

    g_string_truncate(path, slash ? (size_t)(slash - path->str) : 0);
}

char *path_canonical_target(const char *target, GError **error)
{
    Cursor rest = cursor_from_string(target), path = cursor_take_field(&rest, "?");
    g_autoptr(GString) canonical = g_string_new(NULL);

    if (strchr(target, '#') || !cursor_take_literal(&path, "/"))
        return fail_null(error, ERR_INVALID, "its target is not /path or /path?query");

    for (bool more = true; more;) {
        more = cursor_contains(path, '/');
        g_autofree char *segment = normal_segment(cursor_take_field(&path, "/"));
        if (!segment)
            return fail_null(error, ERR_INVALID, "its path is not properly percent-encoded");

        bool is_up = g_str_equal(segment, ".."), is_dots = is_up || g_str_equal(segment, ".");
        if (is_up)
            drop_last_segment(canonical);
        if (!is_dots || !more)
            g_string_append_printf(canonical, "/%s", is_dots ? "" : segment);
    }
    return g_strconcat(canonical->str, strchr(target, '?'), NULL);
}
