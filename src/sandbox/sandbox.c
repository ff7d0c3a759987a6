#include "sandbox/sandbox.h"

#include "base/home.h"
#include "engine/adapter.h"
#include "engine/guest.h"
#include "sandbox/access.h"
#include "sandbox/job_table.h"
#include "sandbox/life.h"
#include "sandbox/pause.h"
#include "sandbox/registry.h"
#include "sandbox/steps.h"
#include "sandbox/terms.h"
#include "sandbox/watch.h"

Sandbox *sandbox_new(Service *service, const SandboxRequest *request, Snapshot *pause)
{
    Sandbox *sandbox = g_new(Sandbox, 1);

    *sandbox = (Sandbox){
        .references = 1,
        .service = service,
        .id = request->id ? g_strdup(request->id) : random_homed_id(),
        .session = request->session ? g_strdup(request->session) : random_id(),
        .access_token = request->access_token ? g_strdup(request->access_token) : token_new(),
        .traffic_token = request->traffic_token ? g_strdup(request->traffic_token) : token_new(),
        /* A build's sandboxes take no commands from their owner, who could else write the image. */
        .lasting = request->ask.lasting && !request->description,
        .started_at_ms = wall_ms(),
        .jobs = job_table_new(),
        .watchers = watchers_new(),
        .notes = json_deep_copy(request->notes) ?: json_object(),
        .public_ports = request->public_ports,
        .lifecycle = request->lifecycle,
        .snapshot = pause ? snapshot_ref(pause) : NULL,
        .template = pause ? pause->template : NULL,
        .state = pause ? SANDBOX_PAUSED : SANDBOX_RUNNING,
        .in_use = true,
        .samples = g_array_new(false, false, sizeof(Sample)),
        .life_mutex = PTHREAD_MUTEX_INITIALIZER,
        .detach_mutex = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER};
    sandbox->lifecycle.keep_for_ms = sandbox->lifecycle.keep_for_ms ?: KEEP_FOR_DEFAULT_MS;
    if (!pause)
        registry_note_made(service->registry);
    return sandbox;
}

Shape sandbox_shape(const Sandbox *sandbox)
{
    if (sandbox->grant->boundary == BOUNDARY_REMOTE)
        return adapter_shape();
    return (Shape){sandbox->grant->boundary, sandbox->template, sandbox->grant->limits,
                   sandbox->volumes, .unobserved = sandbox->grant->record_level == RECORD_REQUESTS};
}

static void close_books(const Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *details = json_pack("{ss so}", "ended_by", ENDED_BY_NAMES[sandbox->ended_by],
                                     "reason", json_from_text(sandbox->reason));

    /* If this fails, the next server finds the sandbox in the store, and records it as lost. */
    if (!record_request(sandbox->service->record, &sandbox->actor, "sandbox.end", details, NULL,
                        &error) ||
        !store_sandbox_remove(sandbox->service->store, sandbox->id, &error))
        log_line("sandbox %s: %s", sandbox->id, error->message);
}

static void sandbox_free(Sandbox *sandbox)
{
    g_clear_pointer(&sandbox->admission, admission_release);
    g_clear_pointer(&sandbox->egress, egress_close);
    steps_free(sandbox->steps);
    g_clear_pointer(&sandbox->leases, leases_close);
    if (sandbox->on_the_books)
        close_books(sandbox);
    if (!sandbox->snapshot)
        registry_note_freed(sandbox->service->registry);
    job_table_free(sandbox->jobs);
    watchers_free(sandbox->watchers);
    g_clear_pointer(&sandbox->machine, machine_free);
    if (sandbox->snapshot)
        snapshot_unref(sandbox->snapshot);
    else if (sandbox->template)
        template_free(sandbox->template);
    g_clear_pointer(&sandbox->grant, grant_free);
    json_decref(sandbox->env);
    json_decref(sandbox->notes);
    json_decref(sandbox->volumes);
    json_decref(sandbox->terms);
    json_decref(sandbox->carried);
    g_array_unref(sandbox->samples);
    g_free(sandbox->id);
    g_free(sandbox->session);
    g_free(sandbox->access_token);
    g_free(sandbox->traffic_token);
    g_free(sandbox->key_id);
    g_free(sandbox->address);
    g_free(sandbox->reason);
    g_free(sandbox);
}

Sandbox *sandbox_ref(Sandbox *sandbox)
{
    sandbox->references++;
    return sandbox;
}

void sandbox_unref(Sandbox *sandbox)
{
    if (--sandbox->references == 0)
        sandbox_free(sandbox);
}

char *sandbox_path(const Sandbox *sandbox, const char *path)
{
    return g_canonicalize_filename(path ?: ".", sandbox->template->cwd ?: GUEST_HOME);
}

static json_t *seconds_or_null(int64_t ms)
{
    if (ms == 0)
        return json_null();
    return ms % SECOND_MS ? json_real((double)ms / SECOND_MS) : json_integer(ms / SECOND_MS);
}

static json_t *describe_lifecycle(const Sandbox *sandbox)
{
    const Lifecycle *lifecycle = &sandbox->lifecycle;
    const Snapshot *pause = sandbox->snapshot;
    g_autofree char *paused_at = pause ? units_format_time(pause->created_at_ms) : NULL;

    return json_pack("{ss sb so so so ss? ss?}", "on_timeout",
                     lifecycle->pauses_on_timeout ? "pause" : "kill", "auto_resume",
                     lifecycle->auto_resume, "standby_after",
                     seconds_or_null(lifecycle->standby_after_ms), "checkpoint_every",
                     seconds_or_null(lifecycle->checkpoint_every_ms), "keep_for",
                     seconds_or_null(lifecycle->keep_for_ms), "paused_at", paused_at, "paused_by",
                     pause ? PAUSED_BY_NAMES[sandbox_paused_by(sandbox)] : NULL);
}

json_t *sandbox_describe(const Sandbox *sandbox)
{
    const Grant *grant = sandbox->grant;
    g_autofree char *started_at = units_format_time(sandbox->started_at_ms);
    g_autofree char *ends_at = units_format_time(
        sandbox->snapshot
            ? snapshot_expiry_ms(sandbox->snapshot)
            : sandbox->ends_at_ms ?: sandbox->started_at_ms + grant->limits.timeout_ms);
    json_t *warnings = json_array();

    for (guint i = 0; i < grant->warnings->len; i++)
        json_array_append_new(warnings, json_from_text(g_ptr_array_index(grant->warnings, i)));

    json_t *description =
        json_pack("{ss ss ss ss ss ss? ss sb so ss ss so}", "sandbox_id", sandbox->id, "state",
                  SANDBOX_STATE_NAMES[atomic_load(&sandbox->state)], "boundary",
                  BOUNDARY_NAMES[grant->boundary], "template", grant->template, "agent",
                  grant->agent, "user", grant->user, "session", sandbox->session, "lasting",
                  sandbox->lasting, "limits", limits_to_json(&grant->limits), "started_at",
                  started_at, "ends_at", ends_at, "warnings", warnings);
    if (sandbox->lasting)
        json_object_update_new(description, describe_lifecycle(sandbox));
    return description;
}

bool sandbox_arm_deadline(Sandbox *sandbox, GError **error)
{
    int64_t left_ms = sandbox->ends_at_ms - wall_ms();

    return machine_set_deadline(
        sandbox->machine, left_ms + (sandbox->lifecycle.pauses_on_timeout ? PAUSE_GRACE_MS : 0),
        error);
}

void *sandbox_report_failure(const Sandbox *sandbox, const Actor *actor, const char *operation,
                             const GError *problem, GError **error)
{
    /* It has failed whether or not that can be recorded. */
    ignore_result(record_request(sandbox->service->record, actor, operation, NULL, problem, NULL));
    g_propagate_error(error, g_error_copy(problem));
    return NULL;
}

void *sandbox_refuse_paused(const Sandbox *sandbox, GError **error)
{
    const char *warning = terms_text(sandbox->snapshot->description, "warning");

    return fail_null(error, ERR_CONFLICT,
                     "sandbox %s is paused%s%s; resume it first, with: fumehood resume %s",
                     sandbox->id, warning ? ": " : "", warning ?: "", sandbox->id);
}
