#include "wire/runsc.h"

#include "base/text.h"

#define RELEASE_DATE_DIGITS 8

static bool is_not_digit(uint8_t byte)
{
    return !g_ascii_isdigit(byte);
}

uint64_t runsc_release(const char *version)
{
    Cursor text = cursor_from_string(version ?: "");
    uint64_t number = 0;

    for (;;) {
        cursor_take_while(&text, is_not_digit);
        size_t before = text.size;
        if (!cursor_take_decimal(&text, &number))
            return 0;
        if (before - text.size == RELEASE_DATE_DIGITS)
            return number;
    }
}

bool runsc_is_unsound(uint64_t release)
{
    return release >= RUNSC_UNSOUND_SINCE && release < RUNSC_SOUND_SINCE;
}

bool runsc_call_is_known(const char *version)
{
    uint64_t release = runsc_release(version);

    return release == RUNSC_OLDEST ||
           (release >= RUNSC_SOUND_SINCE && release <= RUNSC_CALL_KNOWN_UNTIL);
}

/* Root reads this, and the guest may have written it: so it is compared, and not parsed as JSON. */
char *runsc_read_complaint(Cursor answer)
{
    if (cursor_equals(answer, "{\"success\":true,\"err\":\"\",\"result\":{}}"))
        return NULL;
    if (cursor_is_empty(&answer))
        return g_strdup("its kernel gave no answer");
    if (cursor_take_literal(&answer, "{\"success\":false,\"err\":\""))
        answer = cursor_take_field(&answer, "\",\"result\":");
    return text_for_terminal(answer);
}
