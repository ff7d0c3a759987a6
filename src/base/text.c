#include "base/text.h"

#include <string.h>

#define COMPARED_LENGTH_MAX 64
#define CLOSE_EDITS_MAX 2

/* Takes one UTF-8 character, or one byte and returns false. */
static bool take_character(Cursor *bytes, Cursor *ret_taken, gunichar *ret_character)
{
    gunichar character = bytes->data[0];

    if (character >= 0x80)
        character = g_utf8_get_char_validated((const char *)bytes->data, (gssize)bytes->size);

    bool valid = g_unichar_validate(character);
    *ret_taken = cursor_take_at_most(bytes, valid ? (size_t)g_unichar_to_utf8(character, NULL) : 1);
    *ret_character = character;
    return valid;
}

/* Most text is this, and needs no closer look. */
static void copy_printable_ascii(Cursor *bytes, GString *text)
{
    size_t size = 0;

    while (size < bytes->size && g_ascii_isprint(bytes->data[size]))
        size++;
    g_string_append_len(text, (const char *)cursor_take_at_most(bytes, size).data, (gssize)size);
}

static bool steers_terminal(gunichar character)
{
    GUnicodeType type = g_unichar_type(character);

    return type == G_UNICODE_CONTROL || type == G_UNICODE_FORMAT ||
           type == G_UNICODE_LINE_SEPARATOR || type == G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *text_for_terminal(Cursor bytes)
{
    GString *text = g_string_sized_new(bytes.size);

    while (copy_printable_ascii(&bytes, text), !cursor_is_empty(&bytes)) {
        Cursor taken = {0};
        gunichar character = 0;

        if (take_character(&bytes, &taken, &character) && !steers_terminal(character))
            g_string_append_unichar(text, character);
        else if (character == '\n' || character == '\t')
            g_string_append(text, character == '\n' ? "\\n" : "\\t");
        else if (taken.size == 1)
            g_string_append_printf(text, "\\x%02x", taken.data[0]);
        else
            g_string_append_printf(text, "\\u%04x", character);
    }
    return g_string_free(text, false);
}

GString *text_repair_utf8(Cursor bytes)
{
    GString *text = g_string_sized_new(bytes.size);

    while (copy_printable_ascii(&bytes, text), !cursor_is_empty(&bytes)) {
        Cursor taken = {0};
        gunichar character = 0;

        if (take_character(&bytes, &taken, &character))
            g_string_append_len(text, (const char *)taken.data, (gssize)taken.size);
        else
            g_string_append_unichar(text, 0xfffd);
    }
    return text;
}

bool text_is_utf8(Cursor bytes)
{
    Cursor taken = {0};
    gunichar character = 0;

    while (!cursor_is_empty(&bytes))
        if (!take_character(&bytes, &taken, &character))
            return false;
    return true;
}

char *text_to_base64(Cursor bytes)
{
    return g_base64_encode(bytes.data, bytes.size);
}

/* GLib's decoder skips what it does not know, so the text is checked first. */
static bool is_base64(Cursor text)
{
    size_t digits = 0, padding = 0;
    uint8_t byte = 0;

    while (cursor_take_u8(&text, &byte)) {
        if (byte == '=')
            padding++;
        else if (padding == 0 && (g_ascii_isalnum(byte) || byte == '+' || byte == '/'))
            digits++;
        else if (byte != '\n' && byte != '\r')
            return false;
    }
    return padding <= 2 && (digits + padding) % 4 == 0;
}

GByteArray *text_from_base64(Cursor text, GError **error)
{
    int state = 0;
    guint saved = 0;

    if (!is_base64(text))
        return fail_null(error, ERR_INVALID, "not base64 (standard alphabet, with padding)");

    uint8_t *bytes = g_malloc(text.size / 4 * 3 + 3);
    size_t size = text.size == 0 ? 0
                                 : g_base64_decode_step((const char *)text.data, text.size, bytes,
                                                        &state, &saved);
    return g_byte_array_new_take(bytes, size);
}

char *text_to_hex(Cursor bytes)
{
    static const char DIGITS[] = "0123456789abcdef";
    GString *text = g_string_sized_new(2 * bytes.size);
    uint8_t byte = 0;

    while (cursor_take_u8(&bytes, &byte)) {
        g_string_append_c(text, DIGITS[byte >> 4]);
        g_string_append_c(text, DIGITS[byte & 15]);
    }
    return g_string_free(text, false);
}

static size_t edit_distance(const char *one, const char *other)
{
    size_t one_length = strnlen(one, COMPARED_LENGTH_MAX);
    size_t other_length = strnlen(other, COMPARED_LENGTH_MAX);
    size_t row[COMPARED_LENGTH_MAX + 1] = {0};

    for (size_t j = 0; j <= other_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= one_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= other_length; j++) {
            bool same = g_ascii_tolower(one[i - 1]) == g_ascii_tolower(other[j - 1]);
            size_t replace = diagonal + !same;
            size_t insert_or_delete = MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = MIN(replace, insert_or_delete);
        }
    }
    return row[other_length];
}

const char *text_nearest(const char *word, const char *const *names)
{
    const char *nearest = names[0];

    for (const char *const *name = names; *name; name++)
        if (edit_distance(word, *name) < edit_distance(word, nearest))
            nearest = *name;
    return nearest;
}

char *text_suggest(const char *word, const char *const *names)
{
    const char *nearest = text_nearest(word, names);

    if (!nearest)
        return g_strdup("");
    if (edit_distance(word, nearest) <= CLOSE_EDITS_MAX)
        return g_strdup_printf("; did you mean \"%s\"?", nearest);

    g_autofree char *choices = g_strjoinv(", ", (char **)names);
    return g_strconcat("; the choices are ", choices, NULL);
}
