/* A tracer's datagrams, each after a 16-bit size, on their way into the record. */
#include "sandbox/steps.h"
#include "stand_ins.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Sandbox *sandbox = stand_in_sandbox((Cursor){0});
    auto_fd int peer_fd = -1, fd = stand_in_channel(cursor_from(data, size), &peer_fd);

    sandbox->machine->tracer_fd = fd;
    ignore_result(steps_attach(sandbox, NULL, wait_unbounded(), NULL));
    steps_detach(sandbox);

    json_auto_t *saved = steps_save(sandbox);
    g_assert_true(json_is_object(saved));
    steps_free(sandbox->steps);
    return 0;
}
