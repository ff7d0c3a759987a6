/* Machines are metered as they run, and that reaches the store every few seconds. What rests
 * (paused sandboxes, snapshots and volumes) is counted from a clock in the store, so that the next
 * server makes up for the time without one. */
#include "sandbox/usage.h"

#include "sandbox/meter.h"
#include "sandbox/pause.h"
#include "sandbox/registry.h"
#include "sandbox/snapshots.h"
#include "sandbox/volumes.h"

#define WRITE_EVERY_MS (5 * SECOND_MS)
#define RESTING_EVERY_MS MINUTE_MS

typedef struct {
    char *agent, *user, *session;
    int64_t since_ms;
} Rester;

static struct {
    Service *service;
    Tally *tally;

    pthread_mutex_t mutex; /* for these two: */
    GHashTable *meters;    /* Sandbox * to Meter * */
    GHashTable *paused;    /* id to Rester * */

    pthread_mutex_t settling; /* for writing, and for: */
    int64_t clock_ms;
} usage = {.mutex = PTHREAD_MUTEX_INITIALIZER, .settling = PTHREAD_MUTEX_INITIALIZER};

void usage_count_call(const Grant *grant, const char *session, CallUsage call)
{
    double seconds = (double)call.duration_us / G_USEC_PER_SEC;
    Used used = {{[USED_CALLS] = 1,
                  [USED_RUNNING] = seconds,
                  [USED_CPU] = (double)MIN(call.cpu_us, call.duration_us) / G_USEC_PER_SEC,
                  [USED_MEMORY] = seconds * (double)call.memory / GIB,
                  [USED_RESERVED_CPU] = seconds * (double)grant->limits.millicpus / 1000,
                  [USED_RESERVED_MEMORY] = seconds * (double)grant->limits.memory / GIB,
                  [USED_EGRESS] = (double)call.bytes_sent}};
    int64_t now = wall_ms();

    tally_add(usage.tally, (UsageOwner){grant->agent, grant->user, session},
              now - call.duration_us / 1000, now, &used);
}

void usage_attach(Sandbox *sandbox)
{
    Meter *meter = meter_start(sandbox, usage.tally);
    HOLD(&usage.mutex);

    g_hash_table_insert(usage.meters, sandbox, meter);
}

static Meter *meter_of(const Sandbox *sandbox)
{
    HOLD(&usage.mutex);
    Meter *meter = g_hash_table_lookup(usage.meters, sandbox);

    return meter ? meter_ref(meter) : NULL;
}

void usage_detach(Sandbox *sandbox)
{
    Meter *meter = meter_of(sandbox);

    if (!meter)
        return;
    meter_stop(meter);
    meter_unref(meter);

    HOLD(&usage.mutex);
    g_hash_table_remove(usage.meters, sandbox);
}

static void count_rest(UsageOwner owner, UsedKind kind, double each_second, int64_t from_ms,
                       int64_t to_ms)
{
    Used used = {0};

    used.of[kind] = each_second * (double)(to_ms - from_ms) / SECOND_MS;
    if (to_ms > from_ms)
        tally_add(usage.tally, owner, from_ms, to_ms, &used);
}

static void count_pause(G_GNUC_UNUSED void *id, void *pointer, G_GNUC_UNUSED void *context)
{
    Rester *rester = pointer;
    int64_t now = wall_ms();

    count_rest((UsageOwner){rester->agent, rester->user, rester->session}, USED_PAUSED, 1,
               rester->since_ms, now);
    rester->since_ms = MAX(now, rester->since_ms);
}

static void end_pause(void *pointer)
{
    Rester *rester = pointer;

    count_pause(NULL, rester, NULL);
    g_free(rester->agent);
    g_free(rester->user);
    g_free(rester->session);
    g_free(rester);
}

static void note_pause(const Sandbox *sandbox, int64_t since_ms)
{
    HOLD(&usage.mutex);

    g_hash_table_remove(usage.paused, sandbox->id);
    if (sandbox->state != SANDBOX_PAUSED)
        return;

    Rester rester = {g_strdup(sandbox->actor.agent), g_strdup(sandbox->actor.user),
                     g_strdup(sandbox->session), since_ms};
    g_hash_table_insert(usage.paused, g_strdup(sandbox->id), g_memdup2(&rester, sizeof rester));
}

void usage_note_state(Sandbox *sandbox)
{
    Meter *meter = meter_of(sandbox);

    note_pause(sandbox, wall_ms());
    if (!meter)
        return;
    meter_follow_state(meter);
    meter_unref(meter);
}

static GPtrArray *all_meters(void)
{
    GPtrArray *meters = g_ptr_array_new_with_free_func(meter_unref);
    GHashTableIter each;
    void *meter = NULL;
    HOLD(&usage.mutex);

    g_hash_table_iter_init(&each, usage.meters);
    while (g_hash_table_iter_next(&each, NULL, &meter))
        g_ptr_array_add(meters, meter_ref(meter));
    return meters;
}

static void count_storage(const json_t *volumes, int64_t now)
{
    g_autoptr(GPtrArray) snapshots = snapshots_all(usage.service);

    for (guint i = 0; i < snapshots->len; i++) {
        const Snapshot *snapshot = snapshots->pdata[i];
        const Actor *owner = &snapshot->owner;

        count_rest((UsageOwner){owner->agent, owner->user, owner->session}, USED_STORAGE,
                   (double)snapshot->size / GIB, MAX(usage.clock_ms, snapshot->created_at_ms), now);
    }
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);

        count_rest((UsageOwner){field_text(volume, "agent"), field_text(volume, "user")},
                   USED_STORAGE, json_number_value(field_get(volume, "size")) / GIB,
                   MAX(usage.clock_ms, field_number(volume, "created_at")), now);
    }
}

/* The clock moves first, so that a crash here counts too little and never twice. */
static bool count_resting(GError **error)
{
    json_auto_t *volumes = volumes_stored(usage.service, NULL, NULL, error);
    int64_t now = MAX(wall_ms(), usage.clock_ms);

    if (!volumes || !store_usage_set_clock(usage.service->store, now, error))
        return false;
    count_storage(volumes, now);
    usage.clock_ms = now;

    HOLD(&usage.mutex);
    g_hash_table_foreach(usage.paused, count_pause, NULL);
    return true;
}

static bool settle(bool with_resting, GError **error)
{
    g_autoptr(GPtrArray) meters = all_meters();

    for (guint i = 0; i < meters->len; i++)
        meter_read(meters->pdata[i]);

    HOLD(&usage.settling);
    return ((!with_resting && wall_ms() - usage.clock_ms < RESTING_EVERY_MS) ||
            count_resting(error)) &&
           tally_write(usage.tally, usage.service->store, error);
}

bool usage_settle(GError **error)
{
    return settle(true, error);
}

/* A full disk must not keep the server from starting or stopping. */
static void settle_or_log(void)
{
    g_autoptr(GError) error = NULL;

    if (!usage_settle(&error))
        log_line("cannot write usage: %s", error->message);
}

void usage_stop(void)
{
    settle_or_log();
}

static void *keep_writing(G_GNUC_UNUSED void *argument)
{
    for (bool was_failing = false;;) {
        g_autoptr(GError) error = NULL;

        g_usleep(WRITE_EVERY_MS * 1000);
        if (!settle(false, &error) && !was_failing)
            log_line("usage is kept in memory until it can be written: %s", error->message);
        was_failing = error != NULL;
    }
    return NULL;
}

/* One that fell back to its pause has run since that was taken, and that has been counted. */
static int64_t resting_since(const Sandbox *paused)
{
    return sandbox_paused_by(paused) == PAUSED_BY_FAILURE ? paused->snapshot->used_at_ms
                                                          : paused->snapshot->created_at_ms;
}

bool usage_start(Service *service, GError **error)
{
    g_autoptr(GPtrArray) found = registry_all(service->registry);

    usage.service = service;
    usage.tally = tally_new();
    usage.meters = g_hash_table_new_full(NULL, NULL, NULL, meter_unref);
    usage.paused = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, end_pause);
    if (!store_usage_clock(service->store, &usage.clock_ms, error))
        return false;
    for (guint i = 0; i < found->len; i++) {
        const Sandbox *sandbox = found->pdata[i];

        if (sandbox->snapshot)
            note_pause(sandbox, MAX(usage.clock_ms, resting_since(sandbox)));
    }
    settle_or_log(); /* before a request can end what has rested all that time */
    return thread_start(keep_writing, NULL, NULL, error);
}
