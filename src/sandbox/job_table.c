#include "sandbox/job_table.h"

#include <inttypes.h>

#define ENDED_KEPT_MAX 64

struct JobTable {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    int64_t reserved;
    GPtrArray *running, *ended; /* oldest first */
    json_t *descriptions;       /* in step with `running` */
    json_t *parked;
};

JobTable *job_table_new(void)
{
    JobTable *table = g_new(JobTable, 1);

    *table = (JobTable){PTHREAD_MUTEX_INITIALIZER,
                        PTHREAD_COND_INITIALIZER,
                        .running = g_ptr_array_new_with_free_func((GDestroyNotify)job_unref),
                        .ended = g_ptr_array_new_with_free_func((GDestroyNotify)job_unref),
                        .descriptions = json_array(),
                        .parked = json_object()};
    return table;
}

void job_table_free(JobTable *table)
{
    g_ptr_array_unref(table->running);
    g_ptr_array_unref(table->ended);
    json_decref(table->descriptions);
    json_decref(table->parked);
    g_free(table);
}

bool job_table_reserve(JobTable *table, int64_t count_max, GError **error)
{
    HOLD(&table->mutex);

    if (table->reserved >= count_max)
        return fail(error, ERR_BUSY,
                    "the sandbox runs %" PRId64 " commands, which is its limit on processes",
                    count_max);
    table->reserved++;
    return true;
}

void job_table_add(JobTable *table, Job *job, const JobPlan *plan)
{
    HOLD(&table->mutex);

    g_ptr_array_add(table->running, g_atomic_rc_box_acquire(job));
    json_array_append_new(table->descriptions,
                          json_pack("{si ss* so so* ss*}", "pid", job->pid, "tag", job->tag, "argv",
                                    json_deep_copy(plan->argv), "env", json_deep_copy(plan->env),
                                    "cwd", plan->cwd));
}

void job_table_release(JobTable *table, Job *job)
{
    HOLD(&table->mutex);
    guint index = 0;

    table->reserved--;
    if (!g_ptr_array_find(table->running, job, &index))
        return;
    json_array_remove(table->descriptions, index);
    g_ptr_array_add(table->ended, g_ptr_array_steal_index(table->running, index));
    if (table->ended->len > ENDED_KEPT_MAX)
        g_ptr_array_remove_index(table->ended, 0);
    pthread_cond_broadcast(&table->changed);
}

void job_table_add_ended(JobTable *table, Job *job)
{
    HOLD(&table->mutex);
    g_ptr_array_add(table->ended, g_atomic_rc_box_acquire(job));
}

static bool any_is_ending(const JobTable *table)
{
    for (guint i = 0; i < table->running->len; i++)
        if (((const Job *)table->running->pdata[i])->is_ending)
            return true;
    return false;
}

GPtrArray *job_table_settle(JobTable *table, int64_t deadline, json_t **ret_descriptions)
{
    GPtrArray *jobs = g_ptr_array_new_with_free_func((GDestroyNotify)job_unref);
    HOLD(&table->mutex);

    while (any_is_ending(table) && condition_wait_until(&table->changed, &table->mutex, deadline))
        continue;
    g_ptr_array_extend(jobs, table->running, NULL, NULL);
    g_ptr_array_extend(jobs, table->ended, NULL, NULL);
    for (guint i = 0; i < jobs->len; i++)
        (void)g_atomic_rc_box_acquire(jobs->pdata[i]);
    *ret_descriptions = json_deep_copy(table->descriptions);
    return jobs;
}

void job_table_park(JobTable *table, const char *id, json_t *description)
{
    HOLD(&table->mutex);
    json_object_set_new(table->parked, id, description);
}

bool job_table_unpark(JobTable *table, const char *id)
{
    HOLD(&table->mutex);
    return json_object_del(table->parked, id) == 0;
}

json_t *job_table_take_parked(JobTable *table)
{
    HOLD(&table->mutex);
    json_t *parked = table->parked;

    table->parked = json_object();
    return parked;
}

static Job *find_newest(const GPtrArray *jobs, int64_t pid, const char *tag)
{
    for (guint i = jobs->len; i > 0; i--) {
        Job *job = jobs->pdata[i - 1];

        if (pid ? job->pid == pid : tag && g_strcmp0(job->tag, tag) == 0)
            return g_atomic_rc_box_acquire(job);
    }
    return NULL;
}

Job *job_table_find(JobTable *table, int64_t pid, const char *tag, GError **error)
{
    HOLD(&table->mutex);
    Job *job = find_newest(table->running, pid, tag) ?: find_newest(table->ended, pid, tag);

    if (!job && !pid && tag)
        return fail_null(error, ERR_NOT_FOUND, "process with tag %.200s not found", tag);
    return job ?: fail_null(error, ERR_NOT_FOUND, "process with pid %" PRId64 " not found", pid);
}

bool job_table_await_end(JobTable *table, Job *job, int64_t deadline)
{
    HOLD(&table->mutex);

    while (g_ptr_array_find(table->running, job, NULL))
        if (now_ms() >= deadline || !condition_wait_until(&table->changed, &table->mutex, deadline))
            return false;
    return true;
}

json_t *job_table_describe(JobTable *table)
{
    HOLD(&table->mutex);
    return json_deep_copy(table->descriptions);
}
