/* Any bytes become valid text, and base64 reads back. */
#include "base/fields.h"
#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Cursor input = cursor_from(data, size);
    g_autoptr(GString) repaired = text_repair_utf8(input);
    g_autofree char *encoded = text_to_base64(input);
    g_autoptr(GByteArray) back = text_from_base64(cursor_from_string(encoded), NULL);
    g_autoptr(GByteArray) decoded = text_from_base64(input, NULL);
    json_auto_t *string = json_from_bytes(input);

    g_assert_true(text_is_utf8(cursor_from(repaired->str, repaired->len)));
    g_assert_true(!text_is_utf8(input) || repaired->len == size);
    g_assert_cmpuint(json_string_length(string), ==, repaired->len);
    g_assert_cmpmem(back->data, back->len, data, size);
    g_assert_true(!decoded || decoded->len <= size / 4 * 3);
    return 0;
}
