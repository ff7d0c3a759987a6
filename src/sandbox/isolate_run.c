/* The server's side of wire/isolate.h, for one call. All that a worker says counts as hostile.
 *
 * Every worker has a gate that nobody has claimed. The first `fetch` claims it for this call, with
 * this call's rights and credentials. The two then end with the call. */
#include "base/fd.h"
#include "base/random.h"
#include "egress/offer.h"
#include "sandbox/code.h"
#include "sandbox/isolate_state.h"
#include "sandbox/usage.h"
#include "wire/isolate.h"
#include "wire/message.h"

#define START_WAIT_MS MINUTE_MS
#define OUTPUT_SIZE_MAX (64 * MIB)
#define MESSAGE_FROM_WORKER_MAX (4 * ISOLATE_VALUE_SIZE_MAX) /* numbers grow when rewritten */
#define REASON_SIZE_MAX 2000
#define REUSED_MEMORY_MAX ((int64_t)(128 * MIB)) /* a worker that has grown beyond is replaced */

typedef struct {
    Isolate *isolate;
    TaskIo *io;
    WorkerNeed need;
    json_t *env;
    Worker *worker;
    Egress *egress;
    Wait wait;
    bool keeper_has_deadline;
    uint64_t output_size;
    int64_t cpu_us, memory; /* the worker's own word */
    int64_t bytes_sent;
    Outcome outcome;
} Run;

static bool refuse_entry(G_GNUC_UNUSED TreeSink *sink, G_GNUC_UNUSED const TreeEntry *entry,
                         GError **error)
{
    return fail(error, ERR_INVALID, "an isolate has no files; pass data as inputs, or " USE_LINUX);
}

static bool accept_end(G_GNUC_UNUSED TreeSink *sink, G_GNUC_UNUSED GError **error)
{
    return true;
}

static void end_for_egress(void *isolate, const char *reason)
{
    isolate_end(isolate, ENDED_BY_FAILURE, reason);
}

static bool claim_gate(Run *run, GError **error)
{
    Isolate *isolate = run->isolate;
    Machine *machine = run->worker->machine;
    EgressClaim claim = {&isolate->actor, isolate->grant, isolate->leases, .broken = end_for_egress,
                         .context = isolate};
    g_auto(Message) ready = {0};

    if (!message_receive(machine->gate_fd, run->wait, &ready, error) ||
        !(run->egress =
              egress_open(isolate->service->egress, g_steal_fd(&machine->gate_fd), &claim, error)))
        return false;
    egress_set_deadline(run->egress, run->wait.deadline);
    return true;
}

static bool answer_connect(Run *run, const json_t *question, GError **error)
{
    const char *host = "";
    int64_t port = 0;

    return field_string(question, "host", &host, error) &&
           field_integer(question, "port", 0, UINT16_MAX, &port, error) &&
           (run->egress || claim_gate(run, error)) &&
           egress_offer(run->egress, host, (int)port, run->worker->machine->monitor_fd, run->wait,
                        error);
}

static bool answer_input(const Run *run, GError **error)
{
    Cursor bytes = {0};

    return (!run->io->read_input || run->io->read_input(run->io, run->wait, &bytes, error)) &&
           frame_send(run->worker->stream, FRAME_STDIN, bytes, run->wait, error);
}

static bool pass_output(Run *run, const Frame *frame, GError **error)
{
    if ((run->output_size += frame->bytes.size) > OUTPUT_SIZE_MAX)
        return fail(error, ERR_TOO_LARGE,
                    "the output limit of %zuM was reached; print less, or " USE_LINUX,
                    OUTPUT_SIZE_MAX / MIB);
    return run->io->write_output(run->io, frame->type, frame->bytes, error);
}

/* From here on this thread may be held up by a slow client, so the keeper keeps the time too. */
static bool serve(Run *run, const Frame *frame, GError **error)
{
    Cursor op = json_to_cursor(field_get(frame->json, "op"));

    if (!run->keeper_has_deadline &&
        !machine_set_deadline(run->worker->machine, run->wait.deadline - now_ms(), error))
        return false;
    run->keeper_has_deadline = true;

    if (frame->type == FRAME_STDOUT || frame->type == FRAME_STDERR)
        return pass_output(run, frame, error);
    if (cursor_equals(op, "input"))
        return answer_input(run, error);
    if (cursor_equals(op, "connect"))
        return answer_connect(run, frame->json, error);
    return fail(error, ERR_PROTOCOL, "the worker broke its protocol");
}

static bool read_end(Run *run, const json_t *end, GError **error)
{
    const char *reason = NULL;
    int64_t exit_code = 0;

    if (!field_integer(end, "exit_code", 0, UINT8_MAX, &exit_code, error) ||
        !field_integer(end, "cpu_us", 0, INT64_MAX / 2, &run->cpu_us, error) ||
        !field_integer(end, "memory", 0, INT64_MAX / 2, &run->memory, error) ||
        !field_string(end, "reason", &reason, error))
        return false;
    run->outcome.exit_code = (int)exit_code;
    run->outcome.reason = reason ? g_strndup(reason, strnlen(reason, REASON_SIZE_MAX)) : NULL;
    run->outcome.result = exit_code == 0 ? json_incref(field_get(end, "value")) : NULL;
    return true;
}

/* For a server that hangs: one to two seconds after the limit, the kernel kills the worker. This
 * costs a call far less than two messages to the keeper would. */
static json_int_t alarm_seconds(const Run *run)
{
    return CLAMP((run->wait.deadline - now_ms()) / SECOND_MS, 0, INT32_MAX) + 2;
}

static bool converse(Run *run, bool with_code, GError **error)
{
    const Task *task = run->isolate->task;
    json_auto_t *request = json_pack("{ss sI sO sO*}", "op", "run", "alarm_s", alarm_seconds(run),
                                     "env", run->env, "inputs", task->inputs);

    if (with_code)
        json_object_set_new(request, "code", json_from_bytes(task->code));
    if (!frame_send_json(run->worker->stream, request, run->wait, error))
        return false;
    for (;;) {
        g_auto(Frame) frame = {0};

        if (!frame_receive(run->worker->stream, MESSAGE_FROM_WORKER_MAX, run->wait, &frame, error))
            return false;
        if (cursor_equals(json_to_cursor(field_get(frame.json, "op")), "end"))
            return read_end(run, frame.json, error);
        if (!serve(run, &frame, error))
            return false;
    }
}

static bool send_blob(const Run *run, const char *op, Cursor bytes, GError **error)
{
    json_auto_t *request = json_pack("{ss sI}", "op", op, "alarm_s", alarm_seconds(run));

    return frame_send_json(run->worker->stream, request, run->wait, error) &&
           blob_send(run->worker->stream, bytes, run->wait, error);
}

/* The worker has run no code, so only this module can have shaped what is kept under its hash. */
static GBytes *compile(const Run *run, const char *key, GError **error)
{
    GByteArray *bytes = NULL;

    if (!send_blob(run, "compile", run->isolate->task->code, error) ||
        !(bytes = blob_receive(run->worker->stream, run->wait, error)))
        return NULL;

    GBytes *compiled = g_byte_array_free_to_bytes(bytes);
    module_keep(key, compiled);
    return compiled;
}

static bool load(const Run *run, GBytes *compiled, GError **error)
{
    Worker *worker = run->worker;
    Cursor bytes = cursor_from(g_bytes_get_data(compiled, NULL), g_bytes_get_size(compiled));
    json_auto_t *done = NULL;

    if (worker->module == compiled)
        return true;
    g_clear_pointer(&worker->module, g_bytes_unref);
    worker->module = g_bytes_ref(compiled);
    return send_blob(run, "load", bytes, error) &&
           (done = frame_receive_json(worker->stream, REASON_SIZE_MAX * 8, run->wait, error));
}

static bool execute(Run *run, const char *module_key, GBytes **compiled, GError **error)
{
    if (!isolate_set_machine(run->isolate, run->worker->machine))
        return fail(error, ERR_CANCELLED, "cancelled");
    if (module_key && !((*compiled || (*compiled = compile(run, module_key, error))) &&
                        load(run, *compiled, error)))
        return false;
    return converse(run, !module_key, error);
}

/* Finds the true reason behind an error in talking to the worker, or to the client. */
static void end_from_error(Run *run, const GError *problem)
{
    Isolate *isolate = run->isolate;
    const Limits *limits = &isolate->grant->limits;
    bool is_late = now_ms() >= run->wait.deadline;
    const Ending *ending = machine_await_end(
        run->worker->machine, wait_for(error_is(problem, ERR_CLOSED) ? DEATH_NOTICE_MS : 0));
    g_autofree char *reason = NULL, *memory = units_format_size(limits->memory);

    if (fd_has_hung_up(isolate->client->hangup_fd))
        isolate_end(isolate, ENDED_BY_KILLED, "the caller disconnected");
    else if (ending && ending->pressure.oom_kills > 0)
        isolate_end(isolate, ENDED_BY_MEMORY,
                    reason = g_strdup_printf(
                        "the memory limit of %s was reached; raise it with --memory", memory));
    else if (is_late || (ending && g_str_equal(ending->cause, "timeout")))
        isolate_end(isolate, ENDED_BY_TIMEOUT,
                    reason = sandbox_explain_timeout(limits->timeout_ms));
    else if (ending)
        isolate_end(isolate, ENDED_BY_FAILURE,
                    reason = g_strdup_printf("the isolate's %s stopped: %s",
                                             g_str_equal(ending->cause, "gate") ? "gate" : "worker",
                                             ending->log));
    else
        isolate_end(isolate, ENDED_BY_FAILURE,
                    reason = g_strndup(problem->message, REASON_SIZE_MAX));
    outcome_conclude(&run->outcome, isolate->ended_by, isolate->reason);
}

static void let_worker_go(Run *run)
{
    Worker *worker = g_steal_pointer(&run->worker);
    bool is_sound = isolate_set_machine(run->isolate, NULL) && !run->egress &&
                    run->memory <= REUSED_MEMORY_MAX && now_ms() < run->wait.deadline;

    run->outcome.refusals = run->egress ? egress_take_refusals(run->egress) : json_array();
    if (is_sound && (!run->keeper_has_deadline ||
                     machine_set_deadline(worker->machine, worker->retires_at - now_ms(), NULL)))
        worker_give_back(worker);
    else
        worker_free(worker);
    run->bytes_sent = run->egress ? egress_bytes_sent(run->egress, true) : 0;
    g_clear_pointer(&run->egress, egress_close);
}

static bool perform(Run *run, GError **error)
{
    Isolate *isolate = run->isolate;
    const Task *task = isolate->task;
    Record *record = isolate->service->record;
    Outcome *outcome = &run->outcome;
    int hangup_fd = isolate->client->hangup_fd;
    g_autofree char *id = random_id();
    RecordedCommand recorded = {
        id, NULL, task->language, task->code, .env = task->env, run->need.limits.timeout_ms};
    g_autofree char *key =
        g_str_equal(run->need.language, "wasm") ? module_key(&run->need, task->code) : NULL;
    g_autoptr(GBytes) compiled = key ? module_look_up(key) : NULL;
    g_autoptr(GError) problem = NULL;

    if (!record_command_start(record, &isolate->actor, &recorded, error) ||
        !(run->worker = worker_take(&run->need, key && !compiled,
                                    wait_or_hangup(wait_for(START_WAIT_MS), hangup_fd), error)))
        return false;

    int64_t started_us = g_get_monotonic_time();
    run->wait = wait_or_hangup(wait_for(recorded.timeout_ms), hangup_fd);
    if (!execute(run, key, &compiled, &problem))
        end_from_error(run, problem);
    int64_t duration_us = g_get_monotonic_time() - started_us;
    outcome->duration_ms = duration_us / 1000;
    let_worker_go(run);
    usage_count_call(isolate->grant, isolate->request->session,
                     (CallUsage){duration_us, problem ? duration_us : run->cpu_us, run->memory,
                                 run->bytes_sent});
    isolate_end(isolate, outcome->ended_by, outcome->reason ?: "its code exited");
    return record_command_end(record, &isolate->actor, &recorded, ENDED_BY_NAMES[outcome->ended_by],
                              outcome->exit_code, outcome->reason, outcome->duration_ms, error);
}

/* An idle worker is small, so only a running call counts against the host's capacity. */
static bool perform_within_capacity(Run *run, GError **error)
{
    const Isolate *isolate = run->isolate;
    const Service *service = isolate->service;
    Cost cost = {sandbox_host_memory(BOUNDARY_ISOLATE, &run->need.limits), 0, 1};
    Wait wait =
        wait_or_hangup(wait_for(isolate->request->queue_wait_ms), isolate->client->hangup_fd);

    if (!capacity_acquire(service->capacity, cost, wait, pools_reclaim, service->pools,
                          (QueueNotice){0}, error))
        return false;

    bool performed = perform(run, error);
    capacity_release(service->capacity, cost);
    return performed;
}

bool isolate_run(Isolate *isolate, TaskIo *io, Outcome *ret_outcome, GError **error)
{
    const Grant *grant = isolate->grant;
    json_auto_t *env = json_object();
    TreeSink no_files = {refuse_entry, NULL, accept_end};
    g_autoptr(GError) problem = NULL;
    Run run = {
        isolate,
        io,
        {isolate->service->launcher_fd, grant->agent, grant->user, grant->template, grant->limits},
        env,
        .outcome = {.withheld = json_array(), .missing = json_array()}};

    leases_add_environment(isolate->leases, env);
    json_object_update(env, isolate->task->env);
    if (io->send_files(io, &no_files, &problem) && perform_within_capacity(&run, &problem)) {
        *ret_outcome = run.outcome;
        return true;
    }
    outcome_clear(&run.outcome);
    isolate_end(isolate, ENDED_BY_FAILURE, problem->message);
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}
