/* However a command's output is cut, the same bytes come out, and none but the mark are lost. */
#include "fuzz.h"
#include "remote/exit_mark.h"

#define MARK EXIT_MARK_LEAD "mark"

static GByteArray *filter(FuzzPieces pieces, ExitMark *search)
{
    GByteArray *output = g_byte_array_new();
    Cursor piece = {0};

    do {
        fuzz_read_pieces(&pieces, &piece, NULL);
        exit_mark_filter(search, piece, output);
    } while (piece.size > 0);
    return output;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ExitMark one = {MARK}, other = {MARK};
    g_autoptr(GByteArray) whole = filter((FuzzPieces){cursor_from(data, size), SIZE_MAX}, &one);
    g_autoptr(GByteArray) cut = filter((FuzzPieces){cursor_from(data, size), 1 + size % 7}, &other);

    g_assert_cmpmem(whole->data, whole->len, cut->data, cut->len);
    g_assert_cmpint(one.exit_code, ==, other.exit_code);
    if (one.is_found)
        g_assert_cmpuint(whole->len, ==, size - strlen(MARK "000"));
    else
        g_assert_cmpmem(whole->data, whole->len, data, size);
    return 0;
}
