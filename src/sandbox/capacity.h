/* Admission: sandboxes together are promised no more than the host can hold. */
#pragma once

#include "base/wait.h"
#include "engine/machine.h"

typedef struct {
    int64_t memory, disk, sandboxes;
} Cost;

typedef struct Capacity Capacity;

/* Told once if the request has to wait, under the capacity's lock. `tell` may be NULL. */
typedef struct {
    void (*tell)(void *context);
    void *context;
} QueueNotice;

Cost cost_of(const Shape *shape);
Cost cost_sum(Cost one, Cost other);

/* Zeros in `total` are derived from the host, and from the file system of `disk_path`. */
Capacity *capacity_new(Cost total, const char *disk_path);

Cost capacity_total(const Capacity *capacity);
size_t capacity_queued(Capacity *capacity);

/* Takes room only if it is free now, and nobody is queueing. */
bool capacity_try(Capacity *capacity, Cost cost);
/* Queues in order of arrival; ERR_BUSY at the deadline. `reclaim` frees what is held only as a
 * convenience, and returns whether there was any. */
MUST_CHECK bool capacity_acquire(Capacity *capacity, Cost cost, Wait wait,
                                 bool (*reclaim)(void *context), void *context, QueueNotice notice,
                                 GError **error);
void capacity_release(Capacity *capacity, Cost cost);
