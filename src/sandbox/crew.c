#include "sandbox/crew.h"

#define WORKERS_MAX 8

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    GPtrArray *waiting;
    void (*work)(Sandbox *sandbox);
    int workers;
} Crew;

static void crew_clear(void *crew)
{
    g_ptr_array_unref(((Crew *)crew)->waiting);
}

static void work_through(Crew *crew)
{
    HOLD(&crew->mutex);

    while (crew->waiting->len > 0) {
        Sandbox *sandbox = g_ptr_array_steal_index_fast(crew->waiting, 0);

        pthread_mutex_unlock(&crew->mutex);
        crew->work(sandbox);
        sandbox_unref(sandbox);
        pthread_mutex_lock(&crew->mutex);
    }
    crew->workers--;
    pthread_cond_broadcast(&crew->changed);
}

static void *run_worker(void *crew)
{
    work_through(crew);
    g_atomic_rc_box_release_full(crew, crew_clear);
    return NULL;
}

static void supervise(Crew *crew, int64_t deadline)
{
    HOLD(&crew->mutex);

    while (crew->workers < (int)MIN(crew->waiting->len, WORKERS_MAX) &&
           thread_start(run_worker, crew, NULL, NULL)) {
        g_atomic_rc_box_acquire(crew); /* in time, as the worker waits for the lock */
        crew->workers++;
    }
    while (crew->workers > 0 && condition_wait_until(&crew->changed, &crew->mutex, deadline))
        continue;
    g_ptr_array_set_size(crew->waiting, 0);
}

void crew_work(GPtrArray *sandboxes, void (*work)(Sandbox *sandbox), int64_t deadline)
{
    Crew *crew = g_atomic_rc_box_new(Crew);

    *crew = (Crew){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, sandboxes, work};
    supervise(crew, deadline);
    g_atomic_rc_box_release_full(crew, crew_clear);
}
