#include "sandbox/capacity.h"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The rest is for the host itself, snapshots and the record. */
#define HOST_SHARE_PERCENT 85
#define DESCRIPTORS_PER_SANDBOX 16
#define QUEUE_LENGTH_MAX 2048
#define CANCEL_POLL_MS 100

struct Capacity {
    Cost total, used;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    GQueue queue; /* of the waiters' own Cost * */
};

Cost cost_of(const Shape *shape)
{
    return (Cost){sandbox_host_memory(shape->boundary, &shape->limits), shape->limits.disk, 1};
}

Cost cost_sum(Cost one, Cost other)
{
    return (Cost){one.memory + other.memory, one.disk + other.disk,
                  one.sandboxes + other.sandboxes};
}

static int64_t share_of(uint64_t bytes)
{
    return (int64_t)(bytes / 100 * HOST_SHARE_PERCENT / MIB * MIB);
}

Capacity *capacity_new(Cost total, const char *disk_path)
{
    Capacity *capacity = g_new(Capacity, 1);
    struct statvfs disk = {0};
    struct rlimit files = {0};

    statvfs(disk_path, &disk);
    getrlimit(RLIMIT_NOFILE, &files);
    total.memory = total.memory ?: share_of(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    total.disk = total.disk ?: share_of(disk.f_bavail * disk.f_frsize);
    total.sandboxes =
        total.sandboxes ?: (int64_t)MIN(files.rlim_cur / DESCRIPTORS_PER_SANDBOX, SANDBOXES_MAX);
    *capacity =
        (Capacity){total, {0}, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, G_QUEUE_INIT};
    return capacity;
}

Cost capacity_total(const Capacity *capacity)
{
    return capacity->total;
}

size_t capacity_queued(Capacity *capacity)
{
    HOLD(&capacity->mutex);
    return capacity->queue.length;
}

/* What there is too little of, or NULL. */
static const char *shortage(Cost total, Cost used, Cost cost)
{
    if (used.memory + cost.memory > total.memory)
        return "memory";
    if (used.disk + cost.disk > total.disk)
        return "disk";
    return used.sandboxes + cost.sandboxes > total.sandboxes ? "sandboxes" : NULL;
}

static void add(Cost *used, Cost cost, int sign)
{
    used->memory += sign * cost.memory;
    used->disk += sign * cost.disk;
    used->sandboxes += sign * cost.sandboxes;
}

static bool take(Capacity *capacity, Cost cost)
{
    if (shortage(capacity->total, capacity->used, cost))
        return false;
    add(&capacity->used, cost, +1);
    return true;
}

bool capacity_try(Capacity *capacity, Cost cost)
{
    HOLD(&capacity->mutex);
    return capacity->queue.length == 0 && take(capacity, cost);
}

static bool could_ever_fit(const Capacity *capacity, Cost cost, GError **error)
{
    const char *lacking = shortage(capacity->total, (Cost){0}, cost);

    if (!lacking)
        return true;

    bool memory = g_str_equal(lacking, "memory");
    g_autofree char *needed = units_format_size(memory ? cost.memory : cost.disk);
    g_autofree char *total =
        units_format_size(memory ? capacity->total.memory : capacity->total.disk);
    return fail(error, ERR_INVALID,
                "this sandbox needs %s of %s, and this host has %s for all of them; "
                "lower its limit, or raise capacity.%s in the configuration",
                needed, lacking, total, lacking);
}

static bool take_in_turn(Capacity *capacity, const Cost *cost, Wait wait,
                         bool (*reclaim)(void *context), void *context, QueueNotice notice)
{
    for (;;) {
        if (g_queue_peek_head(&capacity->queue) == cost) {
            if (take(capacity, *cost))
                return true;
            pthread_mutex_unlock(&capacity->mutex);
            bool reclaimed = reclaim(context);
            pthread_mutex_lock(&capacity->mutex);
            if (take(capacity, *cost))
                return true;
            if (reclaimed)
                continue;
        }
        if (!wait_goes_on(wait, NULL))
            return false;
        if (notice.tell)
            notice.tell(notice.context);
        notice.tell = NULL;
        condition_wait_until(&capacity->changed, &capacity->mutex,
                             MIN(wait.deadline, now_ms() + CANCEL_POLL_MS));
    }
}

bool capacity_acquire(Capacity *capacity, Cost cost, Wait wait, bool (*reclaim)(void *context),
                      void *context, QueueNotice notice, GError **error)
{
    HOLD(&capacity->mutex);

    if (!could_ever_fit(capacity, cost, error))
        return false;
    if (capacity->queue.length >= QUEUE_LENGTH_MAX)
        return fail(error, ERR_BUSY, "%d requests are waiting already; try later",
                    QUEUE_LENGTH_MAX);

    g_queue_push_tail(&capacity->queue, &cost);
    bool taken = take_in_turn(capacity, &cost, wait, reclaim, context, notice);
    g_queue_remove(&capacity->queue, &cost);
    pthread_cond_broadcast(&capacity->changed);
    return taken || fail(error, ERR_BUSY,
                         "this host is full (%s); try later, or wait longer with a queue timeout",
                         shortage(capacity->total, capacity->used, cost) ?: "others came first");
}

void capacity_release(Capacity *capacity, Cost cost)
{
    HOLD(&capacity->mutex);

    add(&capacity->used, cost, -1);
    pthread_cond_broadcast(&capacity->changed);
}
