/* A sandbox's jobs: those that run, and the last few that ended. */
#pragma once

#include "sandbox/job.h"

JobTable *job_table_new(void);
void job_table_free(JobTable *table);

/* Takes one of `count_max` places, which job_table_release gives back. ERR_BUSY. */
MUST_CHECK bool job_table_reserve(JobTable *table, int64_t count_max, GError **error);
void job_table_add(JobTable *table, Job *job, const JobPlan *plan);
/* `job` has ended, or was never added. */
void job_table_release(JobTable *table, Job *job);
void job_table_add_ended(JobTable *table, Job *job);
/* Waits for those that are ending. Returns the running ones, in step with their descriptions, and
 * after them the ended. */
GPtrArray *job_table_settle(JobTable *table, int64_t deadline, json_t **ret_descriptions);

/* Tasks' commands that a save has parked, by their ids, as job_saving.c describes them. The first
 * takes `description`, the second returns whether it was still there, and the third empties. */
void job_table_park(JobTable *table, const char *id, json_t *description);
bool job_table_unpark(JobTable *table, const char *id);
json_t *job_table_take_parked(JobTable *table);

MUST_CHECK Job *job_table_find(JobTable *table, int64_t pid, const char *tag, GError **error);
/* Returns whether it has ended. */
bool job_table_await_end(JobTable *table, Job *job, int64_t deadline);
/* Those that run, oldest first: {"pid", "tag"?, "argv", "env"?, "cwd"?}. */
json_t *job_table_describe(JobTable *table);
