/* A job in a save's notes is {"id", "pid", "tag"?, "terminal", "input", "ran_ms", "timeout_ms",
 * "output"}, with "argv", "env"? and "cwd"? if it runs, and "end" if it has ended. A task's command
 * has "continues" for "id", as its end is on the record under that. */
#include "sandbox/job_saving.h"

#include <signal.h>

#include "base/random.h"
#include "engine/hold.h"
#include "sandbox/job_minder.h"
#include "sandbox/job_table.h"
#include "sandbox/task.h"

#define SAVED_OUTPUT_SIZE_MAX (64 * MIB) /* of all jobs together */
#define ENDING_WAIT_MS (20 * SECOND_MS)

static json_t *end_to_json(const JobEnd *end)
{
    return json_pack("{ss si si so}", "ended_by", ENDED_BY_NAMES[end->ended_by], "exit_code",
                     end->exit_code, "signal", end->signal, "reason", json_from_text(end->reason));
}

static json_t *job_to_json(Job *job, const json_t *description, size_t *room)
{
    json_t *saved = json_deep_copy(description) ?: json_pack("{so}", "end", end_to_json(&job->end));

    json_object_update_new(saved, json_pack("{ss si ss* sb sb sI sI so}", "id", job->id, "pid",
                                            job->pid, "tag", job->tag, "terminal", job->on_terminal,
                                            "input", (bool)job->takes_input, "ran_ms",
                                            (json_int_t)(now_ms() - job->started), "timeout_ms",
                                            (json_int_t)job->timeout_ms, "output",
                                            backlog_to_json(job->output, room)));
    return saved;
}

/* Its input stays open: an end would pass for the whole of what was being sent. */
void jobs_offer_command(Sandbox *sandbox, const RecordedCommand *command, int pid, bool has_input,
                        int64_t ran_ms)
{
    job_table_park(sandbox->jobs, command->id,
                   json_pack("{ss si so so* ss sb sI sI}", "continues", command->id, "pid", pid,
                             "argv", json_deep_copy(command->argv), "env",
                             json_deep_copy(command->env), "cwd", command->cwd, "input", has_input,
                             "ran_ms", (json_int_t)ran_ms, "timeout_ms",
                             (json_int_t)command->timeout_ms));
}

bool jobs_withdraw_command(Sandbox *sandbox, const RecordedCommand *command)
{
    return !job_table_unpark(sandbox->jobs, command->id);
}

json_t *jobs_to_json(Sandbox *sandbox)
{
    json_auto_t *descriptions = NULL;
    g_autoptr(GPtrArray) jobs =
        job_table_settle(sandbox->jobs, now_ms() + ENDING_WAIT_MS, &descriptions);
    size_t room = SAVED_OUTPUT_SIZE_MAX;
    json_auto_t *parked = job_table_take_parked(sandbox->jobs);
    json_t *saved = json_array(), *command = NULL;
    const char *id = NULL;

    json_object_foreach(parked, id, command)
        json_array_append(saved, command);
    for (guint i = 0; i < jobs->len; i++)
        json_array_append_new(saved,
                              job_to_json(jobs->pdata[i], json_array_get(descriptions, i), &room));
    return saved;
}

static void mark_paused(Sandbox *sandbox, bool new_ones_too)
{
    json_auto_t *descriptions = NULL;
    g_autoptr(GPtrArray) jobs = job_table_settle(sandbox->jobs, 0, &descriptions);

    for (guint i = 0; i < jobs->len; i++) {
        Job *job = jobs->pdata[i];
        job->is_paused = new_ones_too || !job->is_new;
    }
}

void jobs_note_pause(Sandbox *sandbox)
{
    mark_paused(sandbox, true);
}

void jobs_note_failed_resume(Sandbox *sandbox)
{
    mark_paused(sandbox, false);
}

static JobEnd end_from_json(const json_t *end)
{
    const char *name = field_text(end, "ended_by");
    EndedBy ended_by = ENDED_BY_EXIT;

    while (ended_by < ENDED_BY_FAILURE && g_strcmp0(name, ENDED_BY_NAMES[ended_by]) != 0)
        ended_by++;
    return (JobEnd){ended_by, false, (int)field_number(end, "exit_code"),
                    (int)field_number(end, "signal"), g_strdup(field_text(end, "reason"))};
}

static JobPlan plan_from_json(const json_t *saved)
{
    return (JobPlan){field_get(saved, "argv"),
                     field_get(saved, "env"),
                     field_text(saved, "cwd"),
                     field_text(saved, "tag"),
                     .has_input = json_is_true(field_get(saved, "input")),
                     .timeout_ms = field_number(saved, "timeout_ms")};
}

static Job *job_from_json(const json_t *saved, const JobPlan *plan, bool is_copy)
{
    Job *job = job_new(plan);
    const char *id = field_text(saved, "id");

    if (id && !is_copy) {
        g_free(job->id);
        job->id = g_strdup(id);
    }
    job->pid = (int)field_number(saved, "pid");
    job->on_terminal = json_is_true(field_get(saved, "terminal"));
    job->started -= field_number(saved, "ran_ms");
    backlog_load(job->output, field_get(saved, "output"));
    return job;
}

/* A job that is gone from the guest costs only itself. */
static void take_up(Sandbox *sandbox, Job *job, bool has_processes)
{
    g_autoptr(GError) error = NULL;

    if (!has_processes)
        job_conclude(sandbox, job,
                     (JobEnd){ENDED_BY_KILLED, false, EXIT_KILLED, SIGKILL,
                              g_strdup("only the sandbox's files were kept, not its processes")});
    else if (!(job->connection = machine_attach(sandbox->machine, job->pid, &error)) ||
             !job_mind(sandbox, job, &error))
        job_conclude(sandbox, job,
                     (JobEnd){ENDED_BY_FAILURE, false, EXIT_FAILED, 0, g_strdup(error->message)});
}

bool jobs_from_json(Sandbox *sandbox, const json_t *jobs, bool is_copy, bool has_processes,
                    GError **error)
{
    /* The ended first: the table keeps only the last few. */
    for (int wants_running = 0; wants_running <= 1; wants_running++)
        for (size_t i = 0; i < json_array_size(jobs); i++) {
            const json_t *saved = json_array_get(jobs, i), *end = field_get(saved, "end");
            if (wants_running == (end != NULL))
                continue;

            JobPlan plan = plan_from_json(saved);
            g_autoptr(Job) job = job_from_json(saved, &plan, is_copy);
            RecordedCommand recorded = {job->id,
                                        plan.argv,
                                        .cwd = plan.cwd,
                                        .env = plan.env,
                                        .timeout_ms = plan.timeout_ms,
                                        .continues = field_text(saved, "id")
                                                         ?: field_text(saved, "continues")};

            if (end) {
                job->end = end_from_json(end);
                backlog_close(job->output, FRAME_STDERR, (Cursor){0});
                job_table_add_ended(sandbox->jobs, job);
                continue;
            }
            job->is_new = is_copy || !field_get(saved, "id");
            if ((job->is_new && !record_command_start(sandbox->service->record, &sandbox->actor,
                                                      &recorded, error)) ||
                !job_table_reserve(sandbox->jobs, INT64_MAX, error))
                return false;
            job_table_add(sandbox->jobs, job, &plan);
            take_up(sandbox, job, has_processes);
        }
    return true;
}
