/* The sandboxes of a build, and the commands in them. */
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "build/job.h"
#include "engine/guest.h"
#include "sandbox/steps.h"

#define TOOLS_DIR "/var/tmp"
#define LINE_SIZE_MAX (4 * KIB)
#define LAST_LINES_KEPT 3
#define EXTRA_CA_SIZE_MAX (4 * MIB)
#define QUEUE_WAIT_MS (10 * MINUTE_MS)

/* Building needs more than running does. */
static const Limits LEAST = {
    .memory = 2 * GIB, .disk = 8 * GIB, .millicpus = 2000, .pids = 1024, .timeout_ms = HOUR_MS};

static const char FETCH_IMAGE[] = {
#include "fetch_image.py.inc"
    0};
static const char PACK_IMAGE[] = {
#include "pack_image.py.inc"
    0};
static const char SELECT_FILES[] = {
#include "select_files.py.inc"
    0};
static const char SUDOERS[] = {
#include "user.inc"
    0};
static const char *const TOOLS[][2] = {{"fetch_image.py", FETCH_IMAGE},
                                       {"pack_image.py", PACK_IMAGE},
                                       {"select_files.py", SELECT_FILES},
                                       {"sudoers", SUDOERS}};

typedef struct {
    Build *build;
    const Work *work;
    off_t input_offset;
    uint8_t *chunk;
    GByteArray *lines[2]; /* unfinished, of standard output and error */
    GQueue last_lines;
} Relay;

char *workshop_tools_key(void)
{
    return cache_key(json_pack("[ssss]", FETCH_IMAGE, PACK_IMAGE, SELECT_FILES, SUDOERS));
}

static void log_queueing(void *build)
{
    g_autofree char *most = units_format_duration(QUEUE_WAIT_MS);
    build_log(build, "warn", "waiting up to %s for room on this host", most);
}

Workshop *workshop_open_exactly(Build *build, const Template *template, bool with_egress,
                                GError **error)
{
    SandboxRequest request = {.ask = build->ask,
                              .session = build->session,
                              .queue_wait_ms = QUEUE_WAIT_MS,
                              .queue_notice = {log_queueing, build}};
    json_auto_t *none = json_array();
    json_auto_t *description = json_deep_copy(template->description);

    json_object_set_new(description, "image", json_string(template->id));
    request.description = description;
    request.ask.limits = (Limits){.timeout_ms = build->ask.limits.timeout_ms};
    if (!with_egress)
        request.ask.allow = request.ask.secrets = none;
    return sandbox_start(build->service, &build->client, &request, error);
}

Workshop *workshop_open(Build *build, const Template *template, bool with_egress, GError **error)
{
    json_auto_t *description = json_deep_copy(template->description);
    Template plain = {.id = template->id, .description = description};
    Limits limits = LEAST;

    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++)
        limits_put(&limits, kind,
                   MAX(limits_get(&LEAST, kind), limits_get(&build->ask.limits, kind)));
    json_object_set_new(description, "limits", limits_to_json(&limits));
    json_object_del(description, "screen");
    json_object_del(description, "start");
    json_object_del(description, "user");
    json_object_del(description, "cwd");
    return workshop_open_exactly(build, &plain, with_egress, error);
}

void workshop_close(Workshop *workshop)
{
    sandbox_end(workshop, ENDED_BY_EXIT, "its part of the build is over");
    sandbox_await_end(workshop, wait_for(GUEST_IDLE_MS));
    sandbox_unref(workshop);
}

static bool install_tools(const Build *build, Workshop *workshop, GError **error)
{
    const char *extra_ca = build->service->config->egress.extra_ca;
    g_autofree char *roots =
        extra_ca ? file_read_text(AT_FDCWD, extra_ca, EXTRA_CA_SIZE_MAX, error) : NULL;
    g_autoptr(TreeSink) sink =
        guest_put(workshop->machine, TOOLS_DIR, true,
                  wait_or_hangup(wait_idle(GUEST_IDLE_MS), build->client.hangup_fd));

    if (extra_ca && (!roots || !sink_add_file(sink, "extra.crt", cursor_from_string(roots), error)))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(TOOLS); i++)
        if (!sink_add_file(sink, TOOLS[i][0], cursor_from_string(TOOLS[i][1]), error))
            return false;
    return sink->finish(sink, error);
}

Workshop *workshop_open_builder(Build *build, bool with_egress, GError **error)
{
    g_autoptr(Template) builder = template_load(PRIVATE_CACHE, BUILDER_TEMPLATE, NULL);
    if (!builder)
        return fail_null(error, ERR_UNAVAILABLE,
                         "the builder template is not built yet; run: sudo fumehood setup");

    g_autoptr(Workshop) workshop = workshop_open(build, builder, with_egress, error);
    return workshop && install_tools(build, workshop, error) ? g_steal_pointer(&workshop) : NULL;
}

json_t *step_command(const char *verb, ...)
{
    json_t *argv = json_pack("[sss]", "/proc/self/exe", "step", verb);
    va_list arguments;

    va_start(arguments, verb);
    for (const char *argument = NULL; (argument = va_arg(arguments, const char *));)
        json_array_append_new(argv, json_from_text(argument));
    va_end(arguments);
    return argv;
}

/* A failed read ends the input early, which the guest then reports. */
static bool read_input(void *context, G_GNUC_UNUSED Wait wait, Cursor *ret_bytes,
                       G_GNUC_UNUSED GError **error)
{
    Relay *relay = context;
    ssize_t size =
        pread(*relay->work->input_fd, relay->chunk, FRAME_BYTES_MAX, relay->input_offset);

    *ret_bytes = cursor_from(relay->chunk, (size_t)MAX(size, 0));
    relay->input_offset += (off_t)ret_bytes->size;
    return true;
}

static void finish_line(Relay *relay, GByteArray *line)
{
    if (line->len == 0)
        return;
    build_log_output(relay->build, cursor_from_array(line));
    g_queue_push_tail(&relay->last_lines, text_for_terminal(cursor_from_array(line)));
    if (relay->last_lines.length > LAST_LINES_KEPT)
        g_free(g_queue_pop_head(&relay->last_lines));
    g_byte_array_set_size(line, 0);
}

static bool write_output(void *context, FrameType type, Cursor bytes, GError **error)
{
    Relay *relay = context;
    GByteArray *line = relay->lines[type == FRAME_STDERR];

    /* A guest that never stops writing gives no other chance to notice. */
    if (fd_has_hung_up(relay->build->client.hangup_fd))
        return fail(error, ERR_CANCELLED, "the build was cancelled");
    if (type == FRAME_STDOUT && relay->work->output)
        return spool_write(relay->work->output, bytes, error);
    for (uint8_t byte = 0; cursor_take_u8(&bytes, &byte);) {
        if (byte != '\n' && byte != '\r')
            bytes_append_integer(line, byte == '\t' ? ' ' : byte, 1);
        if (byte == '\n' || byte == '\r' || line->len == LINE_SIZE_MAX)
            finish_line(relay, line);
    }
    return true;
}

static void relay_clear(Relay *relay)
{
    g_free(relay->chunk);
    g_byte_array_unref(relay->lines[0]);
    g_byte_array_unref(relay->lines[1]);
    g_queue_clear_full(&relay->last_lines, g_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Relay, relay_clear)

/* Logs them all, and returns the first. */
static char *report_refusals(Build *build, Workshop *workshop)
{
    json_auto_t *refusals = egress_take_refusals(workshop->egress);
    json_t *refusal = NULL;
    char *first = NULL;
    size_t index = 0;

    json_array_foreach(refusals, index, refusal) {
        const char *hint = field_text(refusal, "hint");
        g_autofree char *line =
            g_strdup_printf("refused %s: %s%s%s", field_text(refusal, "destination"),
                            field_text(refusal, "reason"), hint ? "; it needs " : "", hint ?: "");

        build_log(build, "warn", "%s", line);
        first = first ?: g_steal_pointer(&line);
    }
    return first;
}

static void explain_exit(Workshop *workshop, const Relay *relay, GuestExit exit,
                         const char *refusal, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);

    g_string_printf(text, "exit status %d", exit.exit_code);
    for (const GList *link = relay->last_lines.head; link; link = link->next)
        g_string_append_printf(text, "%s%.500s", link->prev ? " | " : ": ", (char *)link->data);

    /* Tools remove what they could not finish, after which the disk no longer looks full. */
    exit.pressure.disk_full |= strcasestr(text->str, "no space left on device") != NULL;
    g_autofree char *limit = sandbox_explain_pressure(workshop, machine_pressure(workshop->machine))
                                 ?: sandbox_explain_pressure(workshop, exit.pressure);
    if (limit || refusal)
        g_string_append_printf(text, " (%s)", limit ?: refusal);

    g_autofree char *valid = g_utf8_make_valid(text->str, -1);
    error_set(error, ERR_INVALID, "%s", valid);
}

static void explain_loss(const Build *build, Workshop *workshop, GError **error)
{
    if (fd_has_hung_up(build->client.hangup_fd)) {
        g_clear_error(error);
        error_set(error, ERR_CANCELLED, "the build was cancelled");
    } else if (sandbox_await_end(workshop, wait_for(DEATH_NOTICE_MS))) {
        g_clear_error(error);
        error_set(error, ERR_FAILED, "%s", workshop->reason);
    }
}

/* `step run` fills in who the user is. */
static json_t *environment_for(const Workshop *workshop, json_t *added)
{
    json_t *env = json_deep_copy(workshop->env);

    for (const char *const *name = (const char *[]){"HOME", "USER", "LOGNAME", "SHELL", NULL};
         *name; name++)
        json_object_del(env, *name);
    json_object_update(env, added);
    return env;
}

bool workshop_run(Build *build, Workshop *workshop, Work work, GError **error)
{
    json_auto_t *argv = work.argv, *env = environment_for(workshop, work.env);
    const Limits *limits = &workshop->grant->limits;
    bool is_tool = !g_str_has_prefix(json_string_value(json_array_get(argv, 0)), "/");
    g_autofree char *id = random_id();
    g_auto(Relay) relay = {
        build, &work, 0, g_malloc(FRAME_BYTES_MAX), {g_byte_array_new(), g_byte_array_new()}};
    GuestCommand command = {.argv = argv,
                            .env = env,
                            .cwd = is_tool ? TOOLS_DIR : "/",
                            .as_root = true,
                            .context = &relay,
                            .read_input = work.input_fd ? read_input : NULL,
                            .write_output = write_output,
                            .step = id};
    RecordedCommand recorded = {
        .id = id, .argv = argv, .env = work.env, .timeout_ms = limits->timeout_ms};
    g_autoptr(GError) problem = NULL;
    int64_t started = now_ms();
    GuestExit exit = {EXIT_FAILURE};

    /* A whole tree is the image, and as much again as the steps could write. */
    if ((work.output && !spool_open(work.output, 2 * limits->disk, error)) ||
        !record_command_start(build->service->record, &workshop->actor, &recorded, error))
        return false;

    bool exited =
        guest_exec(workshop->machine, &command,
                   wait_or_hangup(wait_unbounded(), build->client.hangup_fd), &exit, &problem);
    finish_line(&relay, relay.lines[0]);
    finish_line(&relay, relay.lines[1]);
    g_autofree char *refusal = report_refusals(build, workshop);
    if (!exited)
        explain_loss(build, workshop, &problem);
    else if (exit.exit_code != 0)
        explain_exit(workshop, &relay, exit, refusal, &problem);

    steps_conclude(workshop, id);
    if (!record_command_end(build->service->record, &workshop->actor, &recorded,
                            ENDED_BY_NAMES[exited ? ENDED_BY_EXIT : ENDED_BY_FAILURE],
                            exit.exit_code, exited ? NULL : problem->message, now_ms() - started,
                            error))
        return false;
    if (problem)
        g_propagate_error(error, g_error_copy(problem));
    return !problem;
}
