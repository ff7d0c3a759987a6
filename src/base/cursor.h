/* The one module that does pointer arithmetic on untrusted bytes. A take that fails leaves the
 * cursor where it was. Integers are big-endian. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} Cursor;

Cursor cursor_from(const void *data, size_t size);
Cursor cursor_from_string(const char *text);
Cursor cursor_from_array(const GByteArray *array);

bool cursor_is_empty(const Cursor *cursor);
bool cursor_equals(Cursor cursor, const char *text);
bool cursor_equals_ignoring_case(Cursor cursor, const char *text);
bool cursor_contains(Cursor cursor, uint8_t byte);
/* A copy as a C string, or NULL if the bytes hold a NUL. */
char *cursor_to_string(Cursor cursor);

MUST_CHECK bool cursor_take(Cursor *cursor, size_t size, Cursor *ret_taken);
MUST_CHECK bool cursor_skip(Cursor *cursor, size_t size);
/* Takes `size` bytes, or all that is left if that is fewer. */
Cursor cursor_take_at_most(Cursor *cursor, size_t size);
MUST_CHECK bool cursor_take_u8(Cursor *cursor, uint8_t *ret_value);
MUST_CHECK bool cursor_take_u16(Cursor *cursor, uint16_t *ret_value);
MUST_CHECK bool cursor_take_u24(Cursor *cursor, uint32_t *ret_value);
MUST_CHECK bool cursor_take_u32(Cursor *cursor, uint32_t *ret_value);
MUST_CHECK bool cursor_take_u64(Cursor *cursor, uint64_t *ret_value);
MUST_CHECK bool cursor_take_prefixed8(Cursor *cursor, Cursor *ret_taken);
MUST_CHECK bool cursor_take_prefixed16(Cursor *cursor, Cursor *ret_taken);
/* Consumes `literal` if it comes next. */
bool cursor_take_literal(Cursor *cursor, const char *literal);
/* Takes what precedes the first `delimiter`, and consumes the delimiter too. */
MUST_CHECK bool cursor_take_until(Cursor *cursor, const char *delimiter, Cursor *ret_taken);
/* As cursor_take_until, but takes the rest when there is no delimiter. */
Cursor cursor_take_field(Cursor *cursor, const char *delimiter);
Cursor cursor_take_while(Cursor *cursor, bool (*accepts)(uint8_t byte));
/* One or more digits; fails on overflow. */
MUST_CHECK bool cursor_take_decimal(Cursor *cursor, uint64_t *ret_value);
/* Two hexadecimal digits, in either case. */
MUST_CHECK bool cursor_take_hex_byte(Cursor *cursor, uint8_t *ret_byte);

/* The writing side: appends the low `size` bytes of `value`. */
void bytes_append_integer(GByteArray *array, uint64_t value, size_t size);
void bytes_append(GByteArray *array, Cursor bytes);
