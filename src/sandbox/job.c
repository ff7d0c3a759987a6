/* A job's life, from its start to the record of its end. */
#include <signal.h>
#include <sys/socket.h>

#include "base/random.h"
#include "base/text.h"
#include "sandbox/job_minder.h"
#include "sandbox/job_table.h"
#include "sandbox/screen.h"
#include "sandbox/steps.h"
#include "sandbox/task.h"

#define REFUSALS_SHOWN_MAX 20

typedef struct {
    Sandbox *sandbox;
    Job *job;
} Minder;

static void job_clear(void *data)
{
    Job *job = data;

    g_clear_pointer(&job->connection, stream_free);
    backlog_unref(job->output);
    g_free(job->id);
    g_free(job->tag);
    g_free(job->end.reason);
}

void job_unref(Job *job)
{
    g_atomic_rc_box_release_full(job, job_clear);
}

static void minder_free(Minder *minder)
{
    job_unref(minder->job);
    sandbox_unref(minder->sandbox);
    g_free(minder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Minder, minder_free)

static JobEnd end_from_exit(Sandbox *sandbox, GuestExit exit)
{
    Pressure pressure = sandbox_take_pressure(sandbox, exit.pressure);
    bool failed = exit.exit_code != 0;

    return (JobEnd){failed && pressure.oom_kills > 0 ? ENDED_BY_MEMORY : ENDED_BY_EXIT, false,
                    exit.exit_code, exit.signal,
                    failed ? sandbox_explain_pressure(sandbox, pressure) : NULL};
}

static JobEnd end_from_error(Sandbox *sandbox, const GError *problem)
{
    if (error_is(problem, ERR_TIMEOUT))
        return (JobEnd){ENDED_BY_TIMEOUT, false, EXIT_TIME_LIMIT, SIGKILL,
                        g_strdup("the command's time limit was reached")};
    if (sandbox_await_end(sandbox, wait_for(DEATH_NOTICE_MS)))
        return (JobEnd){sandbox->ended_by, true, EXIT_KILLED, SIGKILL, g_strdup(sandbox->reason)};
    return (JobEnd){ENDED_BY_FAILURE, false, EXIT_FAILED, 0, g_strdup(problem->message)};
}

static Wait minder_wait(const Minder *minder)
{
    const Job *job = minder->job;
    Wait wait = {job->timeout_ms ? job->started + job->timeout_ms : NO_DEADLINE};
    return wait_or_hangup(wait, minder->sandbox->machine->ended_fd);
}

static bool keep_output(void *context, FrameType type, Cursor bytes, GError **error)
{
    const Minder *minder = context;
    return backlog_add(minder->job->output, type, bytes, &minder->sandbox->machine->is_held,
                       minder_wait(minder), error);
}

static void add_notice(GString *notices, const Job *job, const char *text)
{
    g_autofree char *safe = text_for_terminal(cursor_from_string(text));
    g_string_append_printf(notices, "fumehood: %s%s\n", safe, job->on_terminal ? "\r" : "");
}

static GString *gather_notices(Sandbox *sandbox, const Job *job)
{
    json_auto_t *refusals = egress_take_refusals(sandbox->egress);
    GString *notices = g_string_new(NULL);

    for (size_t i = 0; i < MIN(json_array_size(refusals), REFUSALS_SHOWN_MAX); i++) {
        g_autofree char *line = egress_describe_refusal(json_array_get(refusals, i));

        add_notice(notices, job, line);
    }
    if (json_array_size(refusals) > REFUSALS_SHOWN_MAX)
        add_notice(notices, job, "more was refused; fumehood audit show lists it");
    if (job->end.reason)
        add_notice(notices, job, job->end.reason);
    return notices;
}

/* If the command still runs, init kills it for this. */
static void hang_up(Job *job)
{
    job->is_ending = true;
    if (job->connection)
        shutdown(stream_fd(job->connection), SHUT_RDWR); /* frees a writer, and so the mutex */
    HOLD(&job->input_mutex);
    g_clear_pointer(&job->connection, stream_free);
}

void job_conclude(Sandbox *sandbox, Job *job, JobEnd end)
{
    g_autoptr(GError) error = NULL;

    hang_up(job);
    job->end = end;
    g_autoptr(GString) notices = gather_notices(sandbox, job);
    steps_conclude(sandbox, job->id);
    if (!job->is_paused &&
        !record_command_end(sandbox->service->record, &sandbox->actor, &(RecordedCommand){job->id},
                            ENDED_BY_NAMES[end.ended_by], end.exit_code, end.reason,
                            now_ms() - job->started, &error))
        sandbox_end(sandbox, ENDED_BY_FAILURE, error->message);
    job_table_release(sandbox->jobs, job);
    backlog_close(job->output, FRAME_STDERR, cursor_from(notices->str, notices->len));
}

static void *mind(void *argument)
{
    g_autoptr(Minder) minder = argument;
    GuestCommand command = {
        .input_mutex = &minder->job->input_mutex, .context = minder, .write_output = keep_output};
    g_autoptr(GError) problem = NULL;
    GuestExit exit = {0};
    bool exited = guest_follow(minder->sandbox->machine, minder->job->connection, &command,
                               minder_wait(minder), &exit, &problem);

    hang_up(minder->job);
    job_conclude(minder->sandbox, minder->job,
                 exited ? end_from_exit(minder->sandbox, exit)
                        : end_from_error(minder->sandbox, problem));
    return NULL;
}

bool job_mind(Sandbox *sandbox, Job *job, GError **error)
{
    Minder *minder = g_new(Minder, 1);

    *minder = (Minder){sandbox_ref(sandbox), g_atomic_rc_box_acquire(job)};
    if (thread_start(mind, minder, NULL, error))
        return true;
    minder_free(minder);
    return false;
}

/* Init fills in the account's own, unless somebody has chosen others. */
static json_t *environment_for(const Visit *visit, const JobPlan *plan)
{
    static const char *const DEFAULTS[][2] = {
        {"HOME", GUEST_HOME}, {"USER", GUEST_USER}, {"LOGNAME", GUEST_USER}};
    json_t *env = json_deep_copy(visit->sandbox->env);

    for (size_t i = 0; i < G_N_ELEMENTS(DEFAULTS); i++)
        if (g_strcmp0(field_text(env, DEFAULTS[i][0]), DEFAULTS[i][1]) == 0)
            json_object_del(env, DEFAULTS[i][0]);
    json_object_update(env, plan->env);
    return env;
}

static bool launch(const Visit *visit, const JobPlan *plan, const char *id, Job *job,
                   GError **error)
{
    const TerminalSize *size = plan->terminal;
    json_auto_t *request =
        json_pack("{ss sb sb sO so ss ss sb so*}", "op", "exec", "background", true, "pressure",
                  true, "argv", plan->argv, "env", environment_for(visit, plan), "cwd",
                  plan->cwd ?: visit->sandbox->template->cwd ?: "", "user", visit_user(visit), "stdin", plan->has_input, "terminal",
                  size ? json_pack("{si si}", "cols", size->cols, "rows", size->rows) : NULL);
    json_auto_t *reply = NULL;
    int64_t pid = 0;

    json_object_set_new(request, "step", json_string(id));
    if (!(job->connection = visit_ask(visit, request, &reply, error)))
        return false;
    if (!field_integer(reply, "pid", 2, INT32_MAX, &pid, NULL) || !pid)
        return fail(error, ERR_PROTOCOL, "init did not say which process it started");
    job->pid = (int)pid;
    return true;
}

static bool authorize(const Visit *visit, const JobPlan *plan, const char *id, GError **error)
{
    Sandbox *sandbox = visit->sandbox;
    Ask ask = {plan->terminal ? ACTION_SHELL : ACTION_USE, .owner_agent = sandbox->grant->agent,
               .owner_user = sandbox->grant->user, .env = plan->env};
    g_autoptr(Grant) grant = service_decide(sandbox->service, visit->client, &ask, &sandbox->actor,
                                            "sandbox.run", NULL, error);
    RecordedCommand recorded = {id,
                                plan->argv,
                                .cwd = plan->cwd,
                                .env = plan->env,
                                .timeout_ms = plan->timeout_ms,
                                .guest_user = visit_user(visit)};

    return grant && screen_check_command(sandbox, visit->actor, &recorded, error) &&
           record_command_start(sandbox->service->record, visit->actor, &recorded, error);
}

Job *job_new(const JobPlan *plan)
{
    Job *job = g_atomic_rc_box_new(Job);

    *job = (Job){.id = random_id(),
                 .started = now_ms(),
                 .timeout_ms = plan->timeout_ms,
                 .tag = g_strdup(plan->tag),
                 .on_terminal = plan->terminal != NULL,
                 .output = backlog_new(),
                 .input_mutex = PTHREAD_MUTEX_INITIALIZER,
                 .takes_input = plan->has_input || plan->terminal};
    return job;
}

Job *job_start(const Visit *visit, const JobPlan *plan, BacklogReader **ret_reader, GError **error)
{
    Sandbox *sandbox = visit->sandbox;
    g_autoptr(Job) job = job_new(plan);
    g_autoptr(BacklogReader) reader = backlog_reader_new(job->output, error);
    g_autoptr(GError) problem = NULL;
    Limits limits = sandbox->grant->limits;

    limits_fill_defaults(&limits); /* a remote sandbox has no limit on processes */
    if (!reader || !job_table_reserve(sandbox->jobs, limits.pids, error))
        return NULL;
    if (!authorize(visit, plan, job->id, error)) {
        job_table_release(sandbox->jobs, job);
        return NULL;
    }
    if (launch(visit, plan, job->id, job, &problem)) {
        job_table_add(sandbox->jobs, job, plan);
        if (job_mind(sandbox, job, &problem)) {
            *ret_reader = g_steal_pointer(&reader);
            return g_steal_pointer(&job);
        }
    }
    job_conclude(sandbox, job,
                 (JobEnd){ENDED_BY_FAILURE, false, EXIT_FAILED, 0, g_strdup(problem->message)});
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}
