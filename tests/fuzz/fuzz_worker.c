/* What an isolate's worker sends during a call. */
#include "sandbox/isolate_run.c" /* NOLINT(bugprone-suspicious-include): the parser is static */
#include "stand_ins.h"

static bool discard(G_GNUC_UNUSED void *io, FrameType type, G_GNUC_UNUSED Cursor bytes,
                    G_GNUC_UNUSED GError **error)
{
    g_assert_true(type == FRAME_STDOUT || type == FRAME_STDERR);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Sandbox *sandbox = stand_in_sandbox((Cursor){0});
    g_autoptr(Stream) stream = fuzz_stream(data, size);
    g_autoptr(GError) error = NULL;
    json_auto_t *env = json_object();
    Run run = {.isolate = &(Isolate){.service = sandbox->service, .task = &(Task){0}},
               .io = &(TaskIo){.write_output = discard},
               .env = env,
               .worker = &(Worker){sandbox->machine, stream},
               .wait = wait_unbounded(),
               .keeper_has_deadline = true};
    bool ended = converse(&run, false, &error);

    g_assert_true(ended == !error);
    g_assert_true(run.outcome.exit_code >= 0 && run.cpu_us >= 0 && run.memory >= 0);
    outcome_clear(&run.outcome);
    return 0;
}
