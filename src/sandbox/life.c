#include "sandbox/life.h"

#include "sandbox/audit.h"
#include "sandbox/registry.h"
#include "sandbox/standby.h"
#include "sandbox/terms.h"

#define SAMPLES_MAX (HOUR_MS / SAMPLE_EVERY_MS)

static bool move_end(Sandbox *sandbox, const Actor *actor, const char *operation,
                     int64_t timeout_ms, bool may_shorten, GError **error)
{
    HOLD(&sandbox->life_mutex);
    int64_t now = wall_ms();
    int64_t latest = sandbox->started_at_ms + sandbox->grant->life_max_ms;
    int64_t end = MIN(now + timeout_ms, latest);

    if (!may_shorten)
        end = MAX(end, sandbox->ends_at_ms);

    g_autofree char *time = units_format_time(end);
    json_auto_t *details = json_pack("{ss}", "ends_at", time);
    if (!record_request(sandbox->service->record, actor, operation, details, NULL, error))
        return false;
    sandbox->ends_at_ms = end;
    return sandbox_arm_deadline(sandbox, error);
}

bool sandbox_set_timeout(Service *service, const Client *client, const char *id, int64_t timeout_ms,
                         GError **error)
{
    Ask ask = {ACTION_KEEP, .limits.timeout_ms = timeout_ms};
    g_auto(Turn) turn = {0};

    if (!sandbox_find_in_turn(service, client, id, ask, "sandbox.timeout", &turn, error))
        return false;
    if (turn.sandbox->state == SANDBOX_PAUSED)
        return sandbox_refuse_paused(turn.sandbox, error);
    return move_end(turn.sandbox, &turn.permit.actor, "sandbox.timeout", timeout_ms, true, error);
}

Sandbox *sandbox_attach(Service *service, const Client *client, const char *id, ResumePlan plan,
                        bool *ret_resumed, GError **error)
{
    g_auto(Turn) turn = {0};

    if (!sandbox_find_in_turn(service, client, id, (Ask){ACTION_KEEP}, "sandbox.connect", &turn,
                              error))
        return NULL;

    Sandbox *sandbox = turn.sandbox;
    *ret_resumed = sandbox->state == SANDBOX_PAUSED;
    if (*ret_resumed)
        return sandbox_resume_for(sandbox, client, plan, error);
    return standby_leave(sandbox, error) && move_end(sandbox, &turn.permit.actor, "sandbox.connect",
                                                     plan.timeout_ms, false, error)
               ? sandbox_ref(sandbox)
               : NULL;
}

/* A sandbox that dies goes back to its last pause, but must not get back the rights it had then. */
static bool revise_last_pause(Sandbox *sandbox, GError **error)
{
    g_autoptr(Snapshot) last = snapshots_find_pause(sandbox->service, sandbox->id);
    g_autoptr(GError) problem = NULL;

    if (!last)
        return true;

    json_auto_t *changes = json_pack("{so}", "terms", terms_of(sandbox));
    G_GNUC_UNUSED g_autoptr(Snapshot) amended =
        snapshot_amend(sandbox->service, last, changes, &problem);
    return !problem || fail(error, problem->code,
                            "the egress has changed, but a crash would undo that (%s); ask again",
                            problem->message);
}

static bool apply_egress(Sandbox *sandbox, Permit *permit, const Ask *ask, const json_t *notes,
                         GError **error)
{
    Service *service = sandbox->service;
    json_auto_t *details =
        json_pack("{sO* sb sO* ss}", "allow", ask->allow, "allow_adds", ask->allow_adds, "deny",
                  ask->deny, "rule", permit->grant->rule);

    audit_note_reach(permit->grant, details);
    HOLD(&sandbox->life_mutex);
    if (!admission_revise(service, &sandbox->actor, permit->grant, error) ||
        !record_request(service->record, &permit->actor, "sandbox.egress", details, NULL, error) ||
        !egress_revise(sandbox->egress, g_steal_pointer(&permit->grant),
                       field_get(sandbox->template->description, "indexes"), error))
        return false;
    terms_revise_egress(sandbox->terms, ask, notes);
    return true;
}

bool sandbox_revise_egress(Service *service, const Client *client, const char *id, Ask ask,
                           const json_t *notes, GError **error)
{
    g_auto(Turn) turn = {0};

    ask.action = ACTION_REVISE_EGRESS;
    if (!sandbox_find_in_turn(service, client, id, ask, "sandbox.egress", &turn, error))
        return false;
    if (turn.sandbox->state == SANDBOX_PAUSED)
        return sandbox_refuse_paused(turn.sandbox, error);
    return apply_egress(turn.sandbox, &turn.permit, &ask, notes, error) &&
           revise_last_pause(turn.sandbox, error);
}

json_t *sandbox_revised_notes(Sandbox *sandbox)
{
    HOLD(&sandbox->life_mutex);
    return json_deep_copy(field_get(sandbox->terms, "revised_notes"));
}

bool sandbox_permits(const Sandbox *sandbox, const Client *client, Action action)
{
    const char *policy_sha256 = NULL;
    Ask ask = {action, .owner_agent = sandbox->grant->agent, .owner_user = sandbox->grant->user};
    g_autoptr(Grant) grant = service_judge(sandbox->service, &client->caller, &ask, &sandbox->actor,
                                           &policy_sha256, NULL);

    return grant != NULL;
}

static double cpu_percent(const Sample *before, const Sample *after, int64_t millicpus)
{
    /* A millisecond of a millicpu is a microsecond. */
    double available_us = (double)MAX(after->at_ms - before->at_ms, 1) * (double)millicpus;
    double percent = 100.0 * (double)(after->used.cpu_us - before->used.cpu_us) / available_us;

    return CLAMP(percent, 0, 100);
}

static void add_sample(Sandbox *sandbox)
{
    const Limits *limits = &sandbox->grant->limits;
    GArray *samples = sandbox->samples;
    Sample sample = {0};

    if (!sandbox->machine || sandbox->grant->boundary == BOUNDARY_REMOTE ||
        !machine_consumption(sandbox->machine, &sample.used, NULL))
        return; /* it is paused, out of sight, or ending */
    sample.at_ms = wall_ms();
    /* The host counts the engine in, which has room of its own beside the limits. */
    sample.used.memory = MIN(sample.used.memory, limits->memory);
    sample.used.cache = MIN(sample.used.cache, limits->memory);
    sample.used.disk = MIN(sample.used.disk, limits->disk);
    if (samples->len > 0)
        sample.cpu_percent = cpu_percent(&g_array_index(samples, Sample, samples->len - 1), &sample,
                                         limits->millicpus);
    if (samples->len == SAMPLES_MAX)
        g_array_remove_index(samples, 0);
    g_array_append_val(samples, sample);
}

void sandbox_take_sample(Sandbox *sandbox)
{
    HOLD(&sandbox->life_mutex);
    add_sample(sandbox);
}

GArray *sandbox_samples(Sandbox *sandbox)
{
    HOLD(&sandbox->life_mutex);

    if (sandbox->samples->len == 0)
        add_sample(sandbox);
    return g_array_copy(sandbox->samples);
}

bool sandbox_read_events(const Sandbox *sandbox, RecordVisitor *visit, void *context,
                         GError **error)
{
    return record_read(sandbox->service->record, &(RecordFilter){.sandbox_id = sandbox->id}, visit,
                       context, error);
}
