/* What a guest's screen daemon sends: as the answer to a question, and as pages for the record. */
#include "sandbox/screen_daemon.h"
#include "stand_ins.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Cursor input = cursor_from(data, size);
    g_autoptr(GError) error = NULL;
    json_auto_t *request = json_pack("{ss}", "op", "cdp");
    json_auto_t *reply =
        screen_daemon_ask(stand_in_sandbox(input)->machine, request, wait_unbounded(), &error);

    g_assert_true(!reply != !error);
    screen_follower_finish(screen_follower_start(stand_in_sandbox(input), NULL));
    return 0;
}
