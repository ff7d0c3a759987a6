#include "sandbox/task.h"

#include "base/random.h"
#include "sandbox/code.h"
#include "sandbox/job_saving.h"
#include "sandbox/pause.h"
#include "sandbox/permit.h"
#include "sandbox/screen.h"
#include "sandbox/steps.h"
#include "sandbox/transfer.h"
#include "wire/lacked_calls.h"

/* The keeper holds a run's deadline; the server's own is a backstop. */
#define BACKSTOP_MS (10 * SECOND_MS)

typedef struct {
    Transfer transfer;
    const Task *task;
    TaskIo *io;
    RecordedCommand recorded;
    Outcome outcome;
} Run;

void outcome_clear(Outcome *outcome)
{
    g_free(outcome->reason);
    json_decref(outcome->result);
    json_decref(outcome->refusals);
    json_decref(outcome->withheld);
    json_decref(outcome->missing);
    *outcome = (Outcome){0};
}

bool task_check(const Task *task, GError **error)
{
    json_t *name = NULL;
    size_t index = 0;

    json_array_foreach(task->outputs, index, name)
        if (!tree_path_check(json_string_value(name), error))
            return fail_prefix(error, "outputs: ");
    return !task->language || code_check(task, error);
}

void outcome_conclude(Outcome *outcome, EndedBy ended_by, const char *reason)
{
    static const int EXIT_CODES[] = {[ENDED_BY_TIMEOUT] = EXIT_TIME_LIMIT,
                                     [ENDED_BY_MEMORY] = EXIT_KILLED,
                                     [ENDED_BY_KILLED] = EXIT_KILLED,
                                     [ENDED_BY_FAILURE] = EXIT_FAILED,
                                     [ENDED_BY_PAUSED] = EXIT_KILLED};

    g_free(outcome->reason);
    outcome->reason = g_strdup(reason);
    outcome->ended_by = ended_by;
    outcome->exit_code = EXIT_CODES[ended_by];
}

static bool is_lost_contact(const GError *problem)
{
    return error_is(problem, ERR_CLOSED) || error_is(problem, ERR_CANCELLED) ||
           error_is(problem, ERR_TIMEOUT) || error_is(problem, ERR_PROTOCOL);
}

/* Finds the true reason behind an error in talking to the guest, or to the client. */
static void conclude_from_error(Run *run, const GError *problem)
{
    Sandbox *sandbox = run->transfer.sandbox;

    if (fd_has_hung_up(run->transfer.hangup_fd)) {
        outcome_conclude(&run->outcome, ENDED_BY_KILLED, "the caller disconnected");
        return;
    }
    if (!sandbox_await_end(sandbox, wait_for(is_lost_contact(problem) ? DEATH_NOTICE_MS : 0))) {
        if (!is_lost_contact(problem) || (sandbox->lasting && !sandbox_has_ended(sandbox))) {
            outcome_conclude(&run->outcome, ENDED_BY_FAILURE, problem->message);
            return;
        }
        sandbox_end(sandbox, ENDED_BY_FAILURE, problem->message);
        if (!sandbox_await_end(sandbox, wait_for(DEATH_WAIT_MS))) {
            outcome_conclude(&run->outcome, ENDED_BY_FAILURE, problem->message);
            return;
        }
    }
    outcome_conclude(&run->outcome, sandbox->ended_by, sandbox->reason);
}

static void conclude_from_exit(Run *run, GuestExit exit)
{
    Sandbox *sandbox = run->transfer.sandbox;

    run->outcome.exit_code = exit.exit_code;
    if (exit.exit_code == 0 && !sandbox->lasting)
        return;

    Pressure pressure = sandbox_take_pressure(sandbox, exit.pressure);
    g_autofree char *reason =
        sandbox_explain_pressure(sandbox, pressure) ?: lacked_calls_explain(pressure.lacked_calls);
    if (exit.exit_code != 0 && pressure.oom_kills > 0)
        outcome_conclude(&run->outcome, ENDED_BY_MEMORY, reason);
    else if (exit.exit_code != 0)
        run->outcome.reason = g_steal_pointer(&reason);
}

typedef struct {
    const Run *run;
    RecordedCommand command; /* for code, with the interpreter's arguments */
    int64_t started;
    bool is_parked;
} Parking;

static void note_parked(void *context, int pid)
{
    Parking *parking = context;
    Sandbox *sandbox = parking->run->transfer.sandbox;

    parking->is_parked = pid != 0;
    if (pid)
        jobs_offer_command(sandbox, &parking->command, pid, parking->run->io->read_input != NULL,
                           now_ms() - parking->started);
    else
        jobs_withdraw_command(sandbox, &parking->command);
}

/* This goes before a time limit or a hang-up that came during the save: neither stopped it. */
static bool conclude_if_paused(Run *run)
{
    Sandbox *sandbox = run->transfer.sandbox;

    if (!sandbox_await_end(sandbox, wait_for(DEATH_NOTICE_MS)) ||
        sandbox->ended_by != ENDED_BY_PAUSED || g_str_equal(sandbox->reason, PAUSED_FOR_ROLLBACK))
        return false;

    g_autofree char *reason = g_strconcat(sandbox->reason, "; the command is saved with it", NULL);
    outcome_conclude(&run->outcome, ENDED_BY_PAUSED, reason);
    return true;
}

/* Returns whether the command came to its own end, so that the sandbox has outputs to give. */
static bool execute(Run *run, json_t *argv, json_t *env)
{
    Sandbox *sandbox = run->transfer.sandbox;
    int64_t timeout_ms = run->recorded.timeout_ms;
    Wait wait = wait_or_hangup(wait_for(timeout_ms + (sandbox->lasting ? 0 : BACKSTOP_MS)),
                               run->transfer.hangup_fd);
    int64_t started = now_ms();
    Parking parking = {run, run->recorded, started};
    GuestCommand command = {argv,
                            env,
                            run->recorded.cwd,
                            false,
                            sandbox->lasting,
                            run->io,
                            run->io->read_input,
                            run->io->write_output,
                            .step = run->recorded.id,
                            .note_parked = sandbox->lasting ? note_parked : NULL,
                            .parked_context = &parking};
    g_autoptr(GError) problem = NULL;
    GuestExit exit = {0};

    parking.command.argv = argv;
    bool exited =
        (sandbox->lasting || machine_set_deadline(sandbox->machine, timeout_ms, &problem)) &&
        guest_exec(sandbox->machine, &command, wait, &exit, &problem);
    bool is_saved = parking.is_parked && jobs_withdraw_command(sandbox, &parking.command);
    run->outcome.duration_ms = now_ms() - started;

    if (is_saved && conclude_if_paused(run))
        return false;
    /* A guest can drag out the time for fetching its outputs, but not its rights with it. */
    if (exited && !sandbox->lasting)
        egress_set_deadline(sandbox->egress, started + timeout_ms);
    if (exited) {
        conclude_from_exit(run, exit);
    } else if (sandbox->lasting && now_ms() >= wait.deadline) {
        g_autofree char *reason = sandbox_explain_timeout(timeout_ms);
        outcome_conclude(&run->outcome, ENDED_BY_TIMEOUT, reason);
    } else {
        conclude_from_error(run, problem);
    }
    return exited;
}

static bool collect(Run *run, bool exited, GError **error)
{
    const Task *task = run->task;
    bool has_result = exited && run->outcome.exit_code == 0 && code_has_result(task);
    bool has_outputs = exited && json_array_size(task->outputs) > 0;

    if ((has_result || has_outputs) && !transfer_allow_time(&run->transfer, error))
        return false;
    if (has_result &&
        !code_fetch_result(&run->transfer, run->recorded.id, &run->outcome.result, error))
        return false;
    return !has_outputs || transfer_out(&run->transfer, task, run->io, &run->outcome, error);
}

static bool perform(Run *run, GError **error)
{
    Transfer *transfer = &run->transfer;
    Record *record = transfer->sandbox->service->record;
    Outcome *outcome = &run->outcome;
    json_auto_t *env = json_deep_copy(transfer->sandbox->env);
    json_auto_t *argv = json_incref(run->task->argv);
    g_autoptr(GError) problem = NULL;

    json_object_update(env, run->task->env);
    if (json_array_size(run->task->outputs) > 0 &&
        !sandbox_permit_owner(transfer->sandbox, transfer->actor, ACTION_FILES_OUT, "file.read",
                              error))
        return false;
    if (!transfer_in(transfer, run->task->cwd, run->io, error) ||
        !screen_check_command(transfer->sandbox, transfer->actor, &run->recorded, error) ||
        !record_command_start(record, transfer->actor, &run->recorded, error))
        return false;

    bool exited = false;
    if (argv || (argv = code_install(transfer, run->task, run->recorded.id, env, &problem)))
        exited = execute(run, argv, env);
    /* A guest that died of the same memory limit has no outputs, and that is the whole story. */
    if (problem || (!collect(run, exited, &problem) && outcome->ended_by == ENDED_BY_EXIT))
        conclude_from_error(run, problem);

    outcome->refusals = egress_take_refusals(transfer->sandbox->egress);
    steps_conclude(transfer->sandbox, run->recorded.id);
    return record_command_end(record, transfer->actor, &run->recorded,
                              ENDED_BY_NAMES[outcome->ended_by], outcome->exit_code,
                              outcome->reason, outcome->duration_ms, error);
}

bool task_run(Sandbox *sandbox, const Actor *actor, const Task *task, TaskIo *io, int hangup_fd,
              Outcome *ret_outcome, GError **error)
{
    g_autofree char *id = random_id(), *cwd = sandbox_path(sandbox, task->cwd);
    g_autoptr(GError) problem = NULL;
    Limits limits = {.timeout_ms =
                         sandbox->lasting ? task->timeout_ms : sandbox->grant->limits.timeout_ms};

    limits_fill_defaults(&limits);
    Run run = {{sandbox, actor, hangup_fd},
               task,
               io,
               {id, task->argv, task->language, task->code, cwd, task->env, limits.timeout_ms},
               {.withheld = json_array(), .missing = json_array()}};

    if (!perform(&run, &problem)) {
        if (!sandbox->lasting)
            sandbox_end(sandbox, ENDED_BY_FAILURE, problem->message);
        outcome_clear(&run.outcome);
        g_propagate_error(error, g_steal_pointer(&problem));
        return false;
    }
    if (!sandbox->lasting)
        sandbox_end(sandbox, run.outcome.ended_by, run.outcome.reason ?: "its command exited");
    *ret_outcome = run.outcome;
    return true;
}
