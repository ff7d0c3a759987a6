/* envd reports a command's end only once its output has closed, which a child in the background can
 * put off for good. So a wrapper writes a mark and three digits of exit status to both outputs when
 * the command itself exits. This finds it in one of them, however that is cut into pieces. A guest
 * that forges it gains nothing: it chooses its exit status anyway. */
#pragma once

#include "base/cursor.h"

/* No UTF-8 text has this byte, so text is never held back as the possible start of a mark. */
#define EXIT_MARK_LEAD "\377"

/* Set `mark`, which starts with EXIT_MARK_LEAD and has no other, and leave the rest empty. */
typedef struct {
    const char *mark;
    size_t held; /* of `pending` */
    uint8_t pending[64];
    bool is_found;
    int exit_code;
} ExitMark;

/* Appends to `output` what is not the mark. No bytes stands for the end of the stream. */
void exit_mark_filter(ExitMark *search, Cursor bytes, GByteArray *output);
