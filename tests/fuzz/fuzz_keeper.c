/* A keeper's replies, each after a 16-bit size; and the whole input as its report of the end. */
#include "stand_ins.h"

static void read_replies(Machine *machine, Cursor input)
{
    auto_fd int peer_fd = -1, fd = machine->keeper_fd = stand_in_channel(input, &peer_fd);
    g_autoptr(GError) error = NULL;
    Consumption used = {0};

    bool frozen = machine_freeze(machine, &error);
    g_assert_true(frozen == !error);
    ignore_result(machine_consumption(machine, &used, NULL));
    g_assert_true(used.cpu_us >= 0 && used.memory >= 0 && used.disk >= 0);
    g_assert_cmpint(machine_pressure(machine).oom_kills, >=, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Machine *machine = stand_in_sandbox((Cursor){0})->machine;
    int ends[2];

    g_assert_cmpint(pipe2(ends, O_CLOEXEC | O_NONBLOCK), ==, 0);
    auto_fd int ended_fd = machine->ended_fd = ends[0];
    ignore_result(write(ends[1], data, size));
    close(ends[1]);

    read_replies(machine, cursor_from(data, size));
    const Ending *ending = machine_await_end(machine, wait_unbounded());
    g_assert_true(ending->cause && ending->log && ending->pressure.forks_refused >= 0);
    g_free(ending->cause);
    g_free(ending->log);
    return 0;
}
