#include "base/cursor.h"

#include <string.h>

Cursor cursor_from(const void *data, size_t size)
{
    return (Cursor){.data = data, .size = size};
}

Cursor cursor_from_string(const char *text)
{
    return cursor_from(text, strlen(text));
}

Cursor cursor_from_array(const GByteArray *array)
{
    return cursor_from(array->data, array->len);
}

bool cursor_is_empty(const Cursor *cursor)
{
    return cursor->size == 0;
}

bool cursor_equals(Cursor cursor, const char *text)
{
    return cursor_take_literal(&cursor, text) && cursor_is_empty(&cursor);
}

bool cursor_equals_ignoring_case(Cursor cursor, const char *text)
{
    return cursor.size == strlen(text) &&
           (cursor.size == 0 ||
            g_ascii_strncasecmp((const char *)cursor.data, text, cursor.size) == 0);
}

bool cursor_contains(Cursor cursor, uint8_t byte)
{
    return cursor.size > 0 && memchr(cursor.data, byte, cursor.size);
}

char *cursor_to_string(Cursor cursor)
{
    if (cursor_contains(cursor, 0))
        return NULL;
    return cursor.size > 0 ? g_strndup((const char *)cursor.data, cursor.size) : g_strdup("");
}

Cursor cursor_take_at_most(Cursor *cursor, size_t size)
{
    Cursor taken = cursor_from(cursor->data, MIN(size, cursor->size));

    if (taken.size > 0)
        *cursor = cursor_from(cursor->data + taken.size, cursor->size - taken.size);
    return taken;
}

bool cursor_take(Cursor *cursor, size_t size, Cursor *ret_taken)
{
    if (size > cursor->size)
        return false;
    *ret_taken = cursor_take_at_most(cursor, size);
    return true;
}

bool cursor_skip(Cursor *cursor, size_t size)
{
    Cursor skipped = {0};
    return cursor_take(cursor, size, &skipped);
}

static bool take_integer(Cursor *cursor, size_t size, uint64_t *ret_value)
{
    Cursor bytes = {0};
    uint64_t value = 0;

    if (!cursor_take(cursor, size, &bytes))
        return false;
    for (size_t i = 0; i < bytes.size; i++)
        value = value << 8 | bytes.data[i];
    *ret_value = value;
    return true;
}

#define DEFINE_TAKE_INTEGER(name, Type, size)                                           \
    bool name(Cursor *cursor, Type *ret_value) /* NOLINT(bugprone-macro-parentheses) */ \
    {                                                                                   \
        uint64_t value = 0;                                                             \
        if (!take_integer(cursor, (size), &value))                                      \
            return false;                                                               \
        *ret_value = (Type)value;                                                       \
        return true;                                                                    \
    }

DEFINE_TAKE_INTEGER(cursor_take_u8, uint8_t, 1)
DEFINE_TAKE_INTEGER(cursor_take_u16, uint16_t, 2)
DEFINE_TAKE_INTEGER(cursor_take_u24, uint32_t, 3)
DEFINE_TAKE_INTEGER(cursor_take_u32, uint32_t, 4)
DEFINE_TAKE_INTEGER(cursor_take_u64, uint64_t, 8)

static bool take_prefixed(Cursor *cursor, size_t prefix_size, Cursor *ret_taken)
{
    Cursor rest = *cursor;
    uint64_t size = 0;

    if (!take_integer(&rest, prefix_size, &size) || !cursor_take(&rest, size, ret_taken))
        return false;
    *cursor = rest;
    return true;
}

bool cursor_take_prefixed8(Cursor *cursor, Cursor *ret_taken)
{
    return take_prefixed(cursor, 1, ret_taken);
}

bool cursor_take_prefixed16(Cursor *cursor, Cursor *ret_taken)
{
    return take_prefixed(cursor, 2, ret_taken);
}

bool cursor_take_literal(Cursor *cursor, const char *literal)
{
    size_t size = strlen(literal);

    if (size > cursor->size || (size > 0 && memcmp(cursor->data, literal, size) != 0))
        return false;
    return cursor_skip(cursor, size);
}

bool cursor_take_until(Cursor *cursor, const char *delimiter, Cursor *ret_taken)
{
    if (cursor_is_empty(cursor))
        return false;

    const uint8_t *found = memmem(cursor->data, cursor->size, delimiter, strlen(delimiter));
    if (!found)
        return false;
    *ret_taken = cursor_take_at_most(cursor, (size_t)(found - cursor->data));
    return cursor_take_literal(cursor, delimiter);
}

Cursor cursor_take_field(Cursor *cursor, const char *delimiter)
{
    Cursor field = {0};

    if (cursor_take_until(cursor, delimiter, &field))
        return field;
    return cursor_take_at_most(cursor, cursor->size);
}

Cursor cursor_take_while(Cursor *cursor, bool (*accepts)(uint8_t byte))
{
    size_t size = 0;

    while (size < cursor->size && accepts(cursor->data[size]))
        size++;
    return cursor_take_at_most(cursor, size);
}

static bool is_digit(uint8_t byte)
{
    return g_ascii_isdigit(byte);
}

bool cursor_take_decimal(Cursor *cursor, uint64_t *ret_value)
{
    Cursor rest = *cursor;
    Cursor digits = cursor_take_while(&rest, is_digit);
    uint64_t value = 0;

    if (cursor_is_empty(&digits))
        return false;
    for (size_t i = 0; i < digits.size; i++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digits.data[i] - '0', &value))
            return false;
    *cursor = rest;
    *ret_value = value;
    return true;
}

bool cursor_take_hex_byte(Cursor *cursor, uint8_t *ret_byte)
{
    if (cursor->size < 2 || !g_ascii_isxdigit(cursor->data[0]) ||
        !g_ascii_isxdigit(cursor->data[1]))
        return false;

    const char *digits = (const char *)cursor_take_at_most(cursor, 2).data;
    *ret_byte = (uint8_t)(g_ascii_xdigit_value(digits[0]) * 16 + g_ascii_xdigit_value(digits[1]));
    return true;
}

void bytes_append_integer(GByteArray *array, uint64_t value, size_t size)
{
    for (size_t i = size; i > 0; i--) {
        uint8_t byte = (uint8_t)(value >> (8 * (i - 1)));
        g_byte_array_append(array, &byte, 1);
    }
}

void bytes_append(GByteArray *array, Cursor bytes)
{
    if (bytes.size > 0)
        g_byte_array_append(array, bytes.data, (guint)bytes.size);
}
