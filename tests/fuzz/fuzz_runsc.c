/* Whatever gVisor's kernel answers to a checkpoint becomes one printable line, or is the success.
 */
#include "base/text.h"
#include "fuzz.h"
#include "wire/runsc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Cursor answer = cursor_from(data, size);
    g_autofree char *complaint = runsc_read_complaint(answer);
    g_autofree char *version = cursor_to_string(answer);

    g_assert_cmpuint(runsc_release(version), <=, 99999999);
    if (!complaint) {
        g_assert_true(cursor_take_literal(&answer, "{\"success\":true,"));
        return 0;
    }
    g_assert_true(text_is_utf8(cursor_from_string(complaint)));
    for (const char *each = complaint; *each; each++)
        g_assert_false(g_ascii_iscntrl(*each));
    return 0;
}
