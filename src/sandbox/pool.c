#include "sandbox/pool.h"

#include "engine/guest.h"
#include "engine/observe.h"
#include "sandbox/interpreter.h"
#include "sandbox/screen_daemon.h"

/* Starting an engine takes a whole core, so a short request gets to finish first. */
#define REFILL_DELAY_MS 50
#define LAZY_REFILL_DELAY_MS 400
#define REFILL_THREADS_MAX 8U
#define WAITING_SLACK_MS 500
#define NO_ROOM_RETRY_MS 500
#define FAILURE_RETRY_MS_MAX MINUTE_MS
#define WARM_UP_WAIT_MS (2 * MINUTE_MS)
#define DEATH_WAIT_MS (30 * SECOND_MS)

typedef struct {
    const PoolConfig *config;
    Boundary boundary;
    Limits limits; /* the configuration's, else the template's; fixed once `has_started` */
    bool has_started;
    GQueue ready;     /* of Pooled * */
    guint starting;   /* machines that hold capacity, and are not ready yet */
    bool has_run_dry; /* since it was last full */
    int64_t next_start, failure_retry_ms;
} Pool;

typedef struct {
    Machine *machine;
    char *template_id;
} Pooled;

struct Pools {
    Engines *engines;
    Capacity *capacity;
    GArray *all; /* of Pool; its length never changes */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool asleep;
    guint starting; /* in all pools */
};

#define POOLS_FOREACH(pool, pools)                \
    for (Pool *pool = (Pool *)(pools)->all->data; \
         pool && pool < (Pool *)(pools)->all->data + (pools)->all->len; pool++)

static Cost pool_cost(const Pool *pool)
{
    return cost_of(&(Shape){pool->boundary, NULL, pool->limits});
}

static void discard(Pools *pools, const Pool *pool, Pooled *pooled)
{
    machine_kill(pooled->machine);
    machine_await_end(pooled->machine, wait_for(DEATH_WAIT_MS));
    machine_free(pooled->machine);
    capacity_release(pools->capacity, pool_cost(pool));
    g_free(pooled->template_id);
    g_free(pooled);
}

static Pooled *start_one(const Pools *pools, const Pool *pool, GError **error)
{
    g_autoptr(Template) template = template_load(PRIVATE_CACHE, pool->config->template, error);
    if (!template)
        return NULL;

    Shape shape = {pool->boundary, template, pool->limits};
    g_autoptr(Machine) machine = engines_start(pools->engines, &shape, -1, error);
    if (!machine || !interpreter_warm_up(machine, template, wait_for(WARM_UP_WAIT_MS), error) ||
        !screen_daemon_prepare(machine, template, "warm", wait_unbounded(), error) ||
        !guest_warm_up(machine, wait_for(WARM_UP_WAIT_MS), error) ||
        !observe_catch_up(machine, wait_for(WARM_UP_WAIT_MS), error))
        return NULL;

    machine_doze(machine, WAITING_SLACK_MS);
    Pooled *pooled = g_new(Pooled, 1);
    *pooled = (Pooled){g_steal_pointer(&machine), g_strdup(template->id)};
    return pooled;
}

static void settle_limits(Pool *pool)
{
    Limits defaults = template_limits(PRIVATE_CACHE, pool->config->template);

    pool->limits = pool->config->limits;
    limits_fill_from(&pool->limits, &defaults);
    limits_fill_defaults(&pool->limits);
}

/* Called with the mutex held, which it lets go of while the engine starts. */
static void refill(Pools *pools, Pool *pool)
{
    g_autoptr(GError) error = NULL;

    /* The template may have been built since the server started. */
    if (!pool->has_started && !pool->starting)
        settle_limits(pool);
    if (!capacity_try(pools->capacity, pool_cost(pool))) {
        pool->next_start = now_ms() + NO_ROOM_RETRY_MS;
        return;
    }
    pools->starting++;
    pool->starting++;
    pthread_mutex_unlock(&pools->mutex);
    Pooled *pooled = start_one(pools, pool, &error);
    pthread_mutex_lock(&pools->mutex);
    pools->starting--;
    pool->starting--;
    pthread_cond_broadcast(&pools->changed);

    if (pooled) {
        g_queue_push_tail(&pool->ready, pooled);
        pool->has_started = true;
        pool->has_run_dry = pool->has_run_dry && pool->ready.length < (guint)pool->config->size;
        pool->failure_retry_ms = 0;
        pool->next_start = now_ms(); /* behind the other pools that are due */
        return;
    }
    capacity_release(pools->capacity, pool_cost(pool));
    if (!pool->failure_retry_ms)
        log_line("the pool for %s stays empty: %s", pool->config->template, error->message);
    pool->failure_retry_ms = CLAMP(2 * pool->failure_retry_ms, SECOND_MS, FAILURE_RETRY_MS_MAX);
    pool->next_start = now_ms() + pool->failure_retry_ms;
}

/* One at a time leaves the other cores to requests, until those outrun the pool. */
static bool wants_another(const Pools *pools, const Pool *pool)
{
    return !pools->asleep && pool->ready.length + pool->starting < (guint)pool->config->size &&
           (!pools->starting || (pool->has_run_dry && !pool->failure_retry_ms));
}

static void *keep_full(void *argument)
{
    Pools *pools = argument;
    HOLD(&pools->mutex);

    for (;;) {
        Pool *next = NULL;

        POOLS_FOREACH(pool, pools) {
            if (wants_another(pools, pool) && (!next || pool->next_start < next->next_start))
                next = pool;
        }
        if (next && next->next_start <= now_ms())
            refill(pools, next);
        else
            condition_wait_until(&pools->changed, &pools->mutex,
                                 next ? next->next_start : NO_DEADLINE);
    }
    return NULL;
}

Pools *pools_start(const Config *config, const HostFacts *host, Engines *engines,
                   Capacity *capacity, bool lazy, GError **error)
{
    Pools *pools = g_new(Pools, 1);

    *pools = (Pools){engines,
                     capacity,
                     g_array_new(false, false, sizeof(Pool)),
                     PTHREAD_MUTEX_INITIALIZER,
                     PTHREAD_COND_INITIALIZER,
                     .asleep = lazy};
    for (guint i = 0; i < config->pools->len; i++) {
        Pool pool = {.config = g_ptr_array_index(config->pools, i)};
        g_autoptr(GError) problem = NULL;

        settle_limits(&pool);
        if (policy_resolve_tier(host, pool.config->tier, &pool.boundary, &problem))
            g_array_append_val(pools->all, pool);
        else
            log_line("no pool for %s: %s", pool.config->template, problem->message);
    }
    for (guint i = 0; i < MIN(g_get_num_processors(), REFILL_THREADS_MAX); i++)
        if (!thread_start(keep_full, pools, NULL, error))
            return NULL;
    return pools;
}

static bool pool_has_shape(const Pool *pool, const Shape *shape)
{
    const Limits *own = &pool->limits, *asked = &shape->limits;

    return pool->boundary == shape->boundary && own->memory == asked->memory &&
           own->disk == asked->disk && own->millicpus == asked->millicpus &&
           own->pids == asked->pids && g_str_equal(pool->config->template, shape->template->name);
}

static Pooled *pop(Pools *pools, const Shape *shape, Pool **ret_pool)
{
    HOLD(&pools->mutex);
    int64_t resume = now_ms() + (pools->asleep ? LAZY_REFILL_DELAY_MS : REFILL_DELAY_MS);

    pthread_cond_broadcast(&pools->changed);
    POOLS_FOREACH(pool, pools) {
        if (pools->asleep || pool->ready.length == (guint)pool->config->size)
            pool->next_start = resume;
    }
    pools->asleep = false;
    POOLS_FOREACH(pool, pools) {
        if (!pool_has_shape(pool, shape))
            continue;
        if (pool->ready.length > 0) {
            *ret_pool = pool;
            return g_queue_pop_head(&pool->ready);
        }
        pool->has_run_dry = pool->has_started;
    }
    return NULL;
}

Machine *pools_take(Pools *pools, const Shape *shape)
{
    Pool *pool = NULL;

    for (Pooled *pooled = NULL; (pooled = pop(pools, shape, &pool));) {
        Machine *machine = pooled->machine;

        /* It may have died while it waited, or its template been rebuilt. */
        if (fd_has_hung_up(machine->keeper_fd) ||
            !g_str_equal(pooled->template_id, shape->template->id)) {
            discard(pools, pool, pooled);
            continue;
        }
        g_free(pooled->template_id);
        g_free(pooled);
        machine_doze(machine, 0);
        return machine;
    }
    return NULL;
}

static Pooled *pop_any(Pools *pools, Pool **ret_pool)
{
    HOLD(&pools->mutex);

    for (;;) {
        POOLS_FOREACH(pool, pools) {
            if (pool->ready.length > 0) {
                *ret_pool = pool;
                pthread_cond_broadcast(&pools->changed);
                return g_queue_pop_tail(&pool->ready);
            }
        }
        if (!pools->starting)
            return NULL;
        condition_wait_until(&pools->changed, &pools->mutex, NO_DEADLINE); /* a start is bounded */
    }
}

bool pools_reclaim(void *pools)
{
    Pool *pool = NULL;
    Pooled *pooled = pop_any(pools, &pool);
    bool found = pooled != NULL;

    if (found)
        discard(pools, pool, pooled);
    return found;
}

json_t *pools_describe(Pools *pools)
{
    HOLD(&pools->mutex);
    json_t *list = json_array();

    POOLS_FOREACH(pool, pools) {
        Limits limits = pool->limits;

        limits.timeout_ms = 0;
        json_array_append_new(
            list, json_pack("{ss ss so si si}", "template", pool->config->template, "boundary",
                            BOUNDARY_NAMES[pool->boundary], "limits", limits_to_json(&limits),
                            "size", pool->config->size, "ready", (int)pool->ready.length));
    }
    return list;
}
