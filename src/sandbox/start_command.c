#include "sandbox/start_command.h"

#include "base/random.h"
#include "engine/guest.h"
#include "sandbox/steps.h"
#include "sandbox/terms.h"

#define READY_WAIT_MS (5 * MINUTE_MS)
#define UNTIL_RUN_MS (30 * MINUTE_MS) /* a run's own time limit begins only with its command */
/* Also the time that a build has to store the template that names a new one. */
#define NAMED_CHECK_MS (30 * SECOND_MS)
#define EXIT_FAILED 125
#define LOG_PATH "/tmp/start-command.log"

/* A command that ends well may have left a daemon behind, so only its failure ends the wait. */
static const char SCRIPT[] =
    "shell=$(command -v bash || echo sh)\n"
    "\"$shell\" -c \"$1\" >" LOG_PATH " 2>&1 &\n"
    "pid=$!\n"
    "until \"$shell\" -c \"$2\" >/dev/null 2>&1; do\n"
    "    if [ \"$pid\" ] && ! kill -0 \"$pid\" 2>/dev/null; then\n"
    "        wait \"$pid\" || { status=$?; tail -c 1000 " LOG_PATH "; exit $status; }\n"
    "        pid=\n"
    "    fi\n"
    "    sleep 0.1\n"
    "done\n";

static bool run(Sandbox *sandbox, GuestCommand command, Wait wait, int *exit_code, GError **error)
{
    g_autoptr(GString) complaint = g_string_new(NULL);
    GuestExit exit = {0};

    command.context = complaint;
    command.write_output = guest_keep_complaint;
    if (!guest_exec(sandbox->machine, &command, wait, &exit, error))
        return fail_prefix(error, "the template's start command did not become ready: ");
    *exit_code = exit.exit_code;
    return exit.exit_code == 0 ||
           fail(error, ERR_FAILED, "the template's start command exited with status %d: %s",
                exit.exit_code, complaint->str);
}

bool start_command_run(Sandbox *sandbox, int hangup_fd, GError **error)
{
    const json_t *start = field_get(sandbox->template->description, "start");
    const char *text = "true", *ready = "true";
    GuestCommand command = {.cwd = GUEST_HOME};

    if (!start)
        return true;
    if (!field_string(start, "command", &text, error) ||
        !field_string(start, "ready", &ready, error) ||
        !field_string(start, "cwd", &command.cwd, error) ||
        !field_bool(start, "root", &command.as_root, error))
        return fail_prefix(error, "the template's start: ");

    Record *record = sandbox->service->record;
    g_autofree char *id = random_id();
    json_auto_t *env = command.env = json_deep_copy(sandbox->env);
    json_auto_t *argv = command.argv =
        json_pack("[sss sss]", "/bin/sh", "-c", SCRIPT, "start-command", text, ready);
    RecordedCommand recorded = {id, argv, .cwd = command.cwd, .timeout_ms = READY_WAIT_MS};
    int64_t started = now_ms();
    int exit_code = EXIT_FAILED;

    if ((!sandbox->lasting && !machine_set_deadline(sandbox->machine, UNTIL_RUN_MS, error)) ||
        !record_command_start(record, &sandbox->actor, &recorded, error))
        return false;
    command.step = id;
    bool is_ready = run(sandbox, command, wait_or_hangup(wait_for(READY_WAIT_MS), hangup_fd),
                        &exit_code, error);
    steps_conclude(sandbox, id);
    return record_command_end(record, &sandbox->actor, &recorded,
                              ENDED_BY_NAMES[is_ready ? ENDED_BY_EXIT : ENDED_BY_FAILURE],
                              exit_code, is_ready ? NULL : (*error)->message, now_ms() - started,
                              is_ready ? error : NULL) &&
           is_ready;
}

bool start_snapshot_take(Sandbox *sandbox, json_t *description, GError **error)
{
    SnapshotPlan plan = {SNAPSHOT_START, .storage_max = sandbox->grant->storage_max};

    if (!field_get(description, "start") || !boundary_saves_memory(sandbox->grant->boundary))
        return true;

    g_autoptr(Snapshot) snapshot = snapshot_take(sandbox, &plan, error);
    if (snapshot)
        json_object_set_new(description, "start_snapshot", json_string(snapshot->id));
    return snapshot != NULL;
}

bool start_snapshot_open(Sandbox *sandbox, Source *source)
{
    const json_t *description = sandbox->template->description;
    const char *id = terms_text(description, "start_snapshot");
    g_autoptr(GError) error = NULL;

    if (!id || !field_get(description, "start") ||
        !(source->snapshot = snapshots_find(sandbox->service, id)) ||
        !snapshot_has_shape_of(source->snapshot, sandbox))
        return false;
    if (!(source->saved = saved_open(id, &error)))
        g_ptr_array_add(
            sandbox->grant->warnings,
            g_strconcat("the template's start command was run afresh: ", error->message, NULL));
    return source->saved != NULL;
}

static bool is_named(Catalog *catalog, const Snapshot *snapshot)
{
    json_auto_t *templates = catalog_list(catalog, snapshot->owner.agent);
    const char *tag = NULL;
    json_t *build = NULL;

    for (size_t i = 0; i < json_array_size(templates); i++)
        json_object_foreach(field_get(json_array_get(templates, i), "tags"), tag, build)
            if (g_strcmp0(terms_text(build, "start_snapshot"), snapshot->id) == 0)
                return true;
    return false;
}

void start_snapshot_collect(Service *service, Snapshot *snapshot)
{
    int64_t now = wall_ms();

    if (now - snapshot->used_at_ms < NAMED_CHECK_MS)
        return;
    if (is_named(service->catalog, snapshot))
        snapshot->used_at_ms = now;
    else
        snapshot_discard(service, snapshot);
}
