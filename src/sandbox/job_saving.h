/* Jobs outlive a save: their table goes into its notes, with the output that nobody has read. */
#pragma once

#include "sandbox/job.h"

/* A task's command loses its client with its machine, so what is restored has it as a job. Call the
 * first when a save parks it, and the second afterwards: that returns whether the save has it. */
void jobs_offer_command(Sandbox *sandbox, const RecordedCommand *command, int pid, bool has_input,
                        int64_t ran_ms);
bool jobs_withdraw_command(Sandbox *sandbox, const RecordedCommand *command);

/* An array. Call it from a SavePlan's take_notes. */
json_t *jobs_to_json(Sandbox *sandbox);
/* Between a pause's save and its kill: the jobs' readers are told of the pause, and no end is
 * recorded, as the jobs go on after the resume. */
void jobs_note_pause(Sandbox *sandbox);
/* The same, but for the jobs whose start this resume recorded: the next records another. */
void jobs_note_failed_resume(Sandbox *sandbox);
/* Fills the sandbox's empty table, and attaches to the jobs in its restored machine. Time limits go
 * on from where they were. With `is_copy`, each job is recorded as starting in this sandbox, as a
 * task's command always is.
 * Without `has_processes`, those that ran are recorded as killed. */
MUST_CHECK bool jobs_from_json(Sandbox *sandbox, const json_t *jobs, bool is_copy,
                               bool has_processes, GError **error);
