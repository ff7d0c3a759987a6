#include "remote/exit_mark.h"

#include <string.h>

#define STATUS_DIGITS 3

static void release(ExitMark *search, GByteArray *output)
{
    bytes_append(output, cursor_from(search->pending, search->held));
    search->held = 0;
}

static bool comes_next(const ExitMark *search, uint8_t byte)
{
    return search->held < strlen(search->mark) ? byte == (uint8_t)search->mark[search->held]
                                               : g_ascii_isdigit(byte);
}

static void hold(ExitMark *search, uint8_t byte)
{
    size_t length = strlen(search->mark);

    g_assert(search->held < sizeof search->pending);
    search->pending[search->held++] = byte;
    if (search->held < length + STATUS_DIGITS)
        return;

    Cursor digits = cursor_from(search->pending, search->held);
    uint64_t status = 0;
    search->is_found = cursor_skip(&digits, length) && cursor_take_decimal(&digits, &status);
    search->exit_code = (int)MIN(status, UINT8_MAX);
    search->held = 0;
}

static bool is_plain(uint8_t byte)
{
    return byte != (uint8_t)*EXIT_MARK_LEAD;
}

void exit_mark_filter(ExitMark *search, Cursor bytes, GByteArray *output)
{
    if (cursor_is_empty(&bytes))
        release(search, output);
    while (!search->is_found) {
        uint8_t byte = 0;

        if (search->held == 0)
            bytes_append(output, cursor_take_while(&bytes, is_plain));

        Cursor ahead = bytes;
        if (!cursor_take_u8(&ahead, &byte))
            return;
        if (comes_next(search, byte)) {
            hold(search, byte);
            bytes = ahead;
        } else {
            release(search, output);
        }
    }
    bytes_append(output, bytes);
}
