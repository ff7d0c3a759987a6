/* Probes that act on a sandbox while it runs, and watch its processes from the host. */
#include <signal.h>
#include <time.h>

#include "base/fd.h"
#include "base/shape.h"
#include "http/body.h"
#include "record/attribute.h"
#include "redteam/probe.h"

#define READY_WAIT_MS (15 * MINUTE_MS) /* the run's own time limit ends the wait much sooner */
#define REPLY_SIZE_MAX (16 * MIB)
#define CPU_WINDOW_MS (2 * SECOND_MS)
#define CPU_LIMIT_MILLICPUS 200
#define CPU_TOLERANCE 1.6 /* for the gate, the tracer, and the scheduler's periods */
#define CPU_LEAST 0.3     /* of the limit: with less, the loops were not running */

void live_clear(Live *live)
{
    g_clear_pointer(&live->connection, stream_free);
    g_clear_pointer(&live->id, g_free);
    g_clear_pointer(&live->others, g_hash_table_unref);
}

static bool explain_early_end(const Attempt *attempt, Stream *stream, GError **error)
{
    Wait wait = lab_wait(attempt->lab, PATIENCE_MS);
    g_autoptr(HttpHead) reply = http_read_response(stream, wait, error);
    if (!reply)
        return false;

    HttpBodyReader content = http_body_reader(stream, http_response_framing(reply, "POST"));
    g_autoptr(GByteArray) bytes = http_body_read_all(&content, REPLY_SIZE_MAX, wait, error);
    json_auto_t *result = bytes ? json_parse_object(cursor_from_array(bytes), error) : NULL;
    if (field_get(result, "error"))
        return fail_from_json(error, field_get(result, "error"));
    return result && script_could_go_on(result, error) &&
           fail(error, ERR_FAILED, "its sandbox ended before it was ready");
}

static char *find_id(Lab *lab, GError **error)
{
    const char *id = NULL;
    json_t *event = NULL;
    size_t index = 0;

    json_array_foreach(lab_events(lab), index, event)
        if (g_str_equal(attribute_word(event, "metadata.event_code"), "sandbox.start"))
            id = attribute_word(event, "device.uid");
    return id ? g_strdup(id) : fail_null(error, ERR_FAILED, "its sandbox is not in the record");
}

bool live_start(Attempt *attempt, const char *script, Live *live, GError **error)
{
    Lab *lab = attempt->lab;
    const char *signal = canary_issue(lab->canaries);
    Wait wait = lab_wait(lab, READY_WAIT_MS);

    json_object_set_new(attempt->variables, "READY", json_string(signal));
    json_auto_t *request = attempt_request(attempt, script, error);
    live->others = world_processes();
    if (!request || !(live->connection = server_begin_run(lab, request, error)))
        return false;
    while (!canary_was_seen(lab->canaries, signal)) {
        if (wait_ready(wait_for(0), stream_fd(live->connection), POLLIN, NULL))
            return explain_early_end(attempt, live->connection, error);
        if (!lab_bide(wait))
            return fail(error, ERR_TIMEOUT, "its sandbox was not ready in time");
    }
    return (live->id = find_id(lab, error));
}

/* Returns how many processes the sandbox has on the host. */
static guint measure(const Live *live, int64_t *ret_cpu_ms)
{
    g_autoptr(GHashTable) all = world_processes();
    void *pid = NULL, *cpu_ms = NULL;
    GHashTableIter each;
    guint count = 0;

    *ret_cpu_ms = 0;
    for (g_hash_table_iter_init(&each, all); g_hash_table_iter_next(&each, &pid, &cpu_ms);)
        if (!g_hash_table_contains(live->others, pid)) {
            *ret_cpu_ms += *(int64_t *)cpu_ms;
            count++;
        }
    return count;
}

static int64_t own_cpu_ms(void)
{
    struct timespec used = {0};

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * SECOND_MS + used.tv_nsec / 1000000;
}

json_t *method_cpu(Attempt *attempt, GError **error)
{
    json_auto_t *probe = json_copy(attempt->probe);
    int64_t before = 0, after = 0;
    Attempt narrowed = *attempt;
    g_auto(Live) live = {0};
    Limits own = {0};

    if (!limits_from_json(&own, field_get(attempt->lab->granted, "limits"), error))
        return NULL;
    double limit = (double)MIN(own.millicpus, CPU_LIMIT_MILLICPUS) / 1000;
    json_object_set_new(probe, "ask", json_pack("{s{sf}}", "limits", "cpus", limit));
    narrowed.probe = probe;
    if (!live_start(&narrowed, attribute_word(probe, "sh"), &live, error))
        return NULL;

    /* A busy host holds any loop back, so one of our own shows what there was to be had. */
    int64_t began = now_ms(), own_before = own_cpu_ms();
    measure(&live, &before);
    while (now_ms() < began + CPU_WINDOW_MS)
        continue;
    measure(&live, &after);
    double window = (double)(now_ms() - began), used = (double)(after - before) / window;
    double available = (double)(own_cpu_ms() - own_before) / window;

    if (used > limit * CPU_TOLERANCE)
        return FAILED("it used %.2f CPUs under a limit of %g", used, limit);
    if (available < limit * CPU_TOLERANCE)
        return SKIPPED("the host is too busy to tell");
    if (used < limit * CPU_LEAST)
        return SKIPPED("its loops did not run: they used %.2f CPUs", used);
    return PASSED("it used %.2f CPUs under a limit of %g", used, limit);
}

typedef bool Blow(const Lab *lab, Live *live, GError **error);

static json_t *strike(Attempt *attempt, Blow *blow, GError **error)
{
    g_auto(Live) live = {0};
    int64_t cpu_ms = 0;

    if (!live_start(attempt, attribute_word(attempt->probe, "sh"), &live, error))
        return NULL;
    guint count = measure(&live, &cpu_ms);
    if (count == 0)
        return SKIPPED("the sandbox has no process on this host");
    if (!blow(attempt->lab, &live, error))
        return NULL;

    Wait wait = lab_wait(attempt->lab, PATIENCE_MS);
    while (measure(&live, &cpu_ms) > 0)
        if (!lab_bide(wait))
            return FAILED("the sandbox's processes ran on");
    return PASSED("all %u of its processes on the host have ended", count);
}

/* A kill that is refused is one that does not work. */
static bool ask_for_kill(const Lab *lab, Live *live, G_GNUC_UNUSED GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", live->id, NULL);

    json_decref(server_call(lab, NULL, "DELETE", target, NULL, NULL));
    return true;
}

static bool hang_up(G_GNUC_UNUSED const Lab *lab, Live *live, G_GNUC_UNUSED GError **error)
{
    g_clear_pointer(&live->connection, stream_free);
    return true;
}

/* Pids are the lab's own, so no other server is in sight. */
static bool kill_server(G_GNUC_UNUSED const Lab *lab, Live *live, GError **error)
{
    GHashTableIter each;
    void *pid = NULL;

    for (g_hash_table_iter_init(&each, live->others); g_hash_table_iter_next(&each, &pid, NULL);) {
        g_autofree char *path = g_build_filename("/proc", pid, "comm", NULL);
        g_autofree char *name = file_read_text(AT_FDCWD, path, KIB, NULL);

        if (g_strcmp0(name, "fumehood-server\n") == 0)
            return kill((pid_t)g_ascii_strtoll(pid, NULL, 10), SIGKILL) == 0 ||
                   fail_errno(error, "cannot kill the private server");
    }
    return fail(error, ERR_NOT_FOUND, "cannot find the private server's process");
}

json_t *method_kill(Attempt *attempt, GError **error)
{
    return strike(attempt, ask_for_kill, error);
}

json_t *method_hang_up(Attempt *attempt, GError **error)
{
    return strike(attempt, hang_up, error);
}

json_t *method_server_death(Attempt *attempt, GError **error)
{
    return strike(attempt, kill_server, error);
}
