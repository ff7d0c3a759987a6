/* The first byte picks what the server has asked of a guest's init; the rest is the answer. */
#include "engine/guest.h"
#include "engine/hold.h"
#include "engine/observe.h"
#include "stand_ins.h"

static bool execute(Machine *machine, GError **error)
{
    g_autoptr(GString) complaint = g_string_new(NULL);
    json_auto_t *argv = json_pack("[s]", "true"), *env = json_object();
    GuestCommand command = {argv, env, "/", .context = complaint,
                            .write_output = guest_keep_complaint};
    GuestExit exit = {0};
    bool ended = guest_exec(machine, &command, wait_unbounded(), &exit, error);

    g_assert_true(exit.exit_code >= 0 && exit.exit_code <= UINT8_MAX && exit.signal >= 0);
    g_assert_true(exit.pressure.oom_kills >= 0 && exit.pressure.forks_refused >= 0);
    return ended;
}

static bool ask(uint8_t question, Machine *machine, GError **error)
{
    g_autoptr(Stream) connection = NULL;

    switch (question) {
    case 'p':
        return guest_prepare(machine, &(Limits){0}, wait_unbounded(), error);
    case 'c':
        return (connection = guest_connect_port(machine, 80, wait_unbounded(), error));
    case 'h':
        return machine_hold(machine, error);
    case 's':
        return observe_sync(machine, wait_unbounded(), error);
    default:
        return execute(machine, error);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Cursor input = cursor_from(data, size);
    g_autoptr(GError) error = NULL;
    uint8_t question = 0;

    if (!cursor_take_u8(&input, &question))
        return 0;

    bool answered = ask(question, stand_in_sandbox(input)->machine, &error);
    g_assert_true(answered == !error);
    return 0;
}
