#include "sandbox/meter.h"

struct Meter {
    pthread_mutex_t mutex;
    Sandbox *sandbox; /* NULL once it is stopped */
    Tally *tally;
    bool on_standby;
    /* At the last reading. */
    int64_t at_us, cpu_us, bytes_sent;
    int64_t memory; /* 0 before the first */
};

Meter *meter_start(Sandbox *sandbox, Tally *tally)
{
    Meter *meter = g_atomic_rc_box_new(Meter);

    *meter = (Meter){PTHREAD_MUTEX_INITIALIZER, sandbox, tally, .at_us = g_get_monotonic_time()};
    machine_start_meter(sandbox->machine);
    return meter;
}

Meter *meter_ref(Meter *meter)
{
    return g_atomic_rc_box_acquire(meter);
}

void meter_unref(void *meter)
{
    g_atomic_rc_box_release(meter);
}

static Used time_spent(const Meter *meter, double seconds, int64_t memory)
{
    const Limits *limits = &meter->sandbox->grant->limits;
    double reserved_cpu = seconds * (double)limits->millicpus / 1000;
    double reserved_memory = seconds * (double)limits->memory / GIB;
    double used_memory = seconds * (double)memory / GIB;

    if (meter->on_standby)
        return (Used){{[USED_STANDBY] = seconds,
                       [USED_STANDBY_MEMORY] = used_memory,
                       [USED_STANDBY_RESERVED_CPU] = reserved_cpu,
                       [USED_STANDBY_RESERVED_MEMORY] = reserved_memory}};
    return (Used){{[USED_RUNNING] = seconds,
                   [USED_MEMORY] = used_memory,
                   [USED_RESERVED_CPU] = reserved_cpu,
                   [USED_RESERVED_MEMORY] = reserved_memory}};
}

/* Whatever `now` lacks stays as it was. */
static void advance(Meter *meter, Consumption now, bool is_over)
{
    const Sandbox *sandbox = meter->sandbox;
    int64_t at_us = g_get_monotonic_time();
    int64_t cpu_us = MAX(now.cpu_us, meter->cpu_us), memory = now.memory ?: meter->memory;
    int64_t to_ms = wall_ms();
    int64_t bytes_sent = egress_bytes_sent(sandbox->egress, is_over);
    Used used = time_spent(meter, (double)(at_us - meter->at_us) / G_USEC_PER_SEC,
                           ((meter->memory ?: memory) + memory) / 2);

    used.of[USED_CPU] = (double)(cpu_us - meter->cpu_us) / G_USEC_PER_SEC;
    used.of[USED_EGRESS] = (double)(bytes_sent - meter->bytes_sent);
    tally_add(meter->tally,
              (UsageOwner){sandbox->actor.agent, sandbox->actor.user, sandbox->session},
              to_ms - (at_us - meter->at_us) / 1000, to_ms, &used);
    meter->at_us = at_us;
    meter->cpu_us = cpu_us;
    meter->memory = memory;
    meter->bytes_sent = bytes_sent;
}

static void take_reading(Meter *meter)
{
    Consumption now = {0};

    /* What is frozen does not change, and waking must be quick. If it is ending, its report
     * follows. */
    if (!meter->on_standby)
        ignore_result(machine_consumption(meter->sandbox->machine, &now, NULL));
    advance(meter, now, false);
    meter->on_standby = meter->sandbox->state == SANDBOX_STANDBY;
}

void meter_read(Meter *meter)
{
    HOLD(&meter->mutex);

    if (meter->sandbox)
        take_reading(meter);
}

void meter_stop(Meter *meter)
{
    HOLD(&meter->mutex);
    const Ending *ending = machine_await_end(meter->sandbox->machine, wait_for(0));

    advance(meter, ending ? ending->used : (Consumption){0}, true);
    meter->sandbox = NULL;
}

void meter_follow_state(Meter *meter)
{
    HOLD(&meter->mutex);

    if (meter->sandbox && meter->on_standby != (meter->sandbox->state == SANDBOX_STANDBY))
        take_reading(meter);
}
