/* How a sandbox gets a machine: at its start, at a resume, or as a copy. */
#include "base/fd.h"
#include "engine/guest.h"
#include "sandbox/hooks.h"
#include "sandbox/job_saving.h"
#include "sandbox/mounts.h"
#include "sandbox/permit.h"
#include "sandbox/registry.h"
#include "sandbox/remote.h"
#include "sandbox/start_command.h"
#include "sandbox/steps.h"
#include "sandbox/tending.h"
#include "sandbox/terms.h"

#define SECRETS_WAIT_MS (2 * MINUTE_MS)

typedef struct {
    Sandbox *sandbox;
    const Client *client;
    const SandboxRequest *request;
    const char *operation;
    json_t *details;
    Source *source;   /* NULL unless it is restored */
    Source templates; /* the one that its template has */
    bool has_processes;
} Start;

static bool is_remote(const Sandbox *sandbox)
{
    return sandbox->grant->boundary == BOUNDARY_REMOTE;
}

static json_t *describe_request(const Service *service, const SandboxRequest *request)
{
    const Ask *ask = &request->ask;
    json_t *details =
        json_pack("{ss* ss* ss* sb so sO* sO*}", "tier", ask->tier, "template", ask->template,
                  "origin", ask->origin, "lasting", ask->lasting, "limits",
                  limits_to_json(&ask->limits), "allow", ask->allow, "secrets", ask->secrets);

    if (request->public_ports)
        json_object_set_new(details, "public_ports", json_true());
    if (json_array_size(ask->deny) > 0)
        json_object_set(details, "deny", ask->deny);
    if (ask->allow_adds)
        json_object_set_new(details, "allow_adds", json_true());
    if (request->source) {
        const Snapshot *snapshot = request->source->snapshot;
        const Caller *asker = &request->asker->caller;

        json_object_update_new(details, json_pack("{s{ss ss} s{ss ss*}}", "from", "sandbox_id",
                                                  snapshot->owner.sandbox_id, "snapshot_id",
                                                  snapshot->id, "asked_by", "agent",
                                                  policy_agent_of(service->config, asker, NULL),
                                                  "key_id", asker->key_id));
    }
    return details;
}

static Template *find_template(const Service *service, const Client *client,
                               const SandboxRequest *request, GError **error)
{
    const Ask *ask = &request->ask;

    if (request->source)
        return catalog_describe(service->catalog, ask->template,
                                request->source->snapshot->template->description, error);
    if (request->description)
        return catalog_describe(service->catalog, ask->template, request->description, error);
    if (g_strcmp0(ask->tier, BOUNDARY_NAMES[BOUNDARY_REMOTE]) == 0)
        return remote_template(service, ask->template ?: "base", error);
    return catalog_load(service->catalog, policy_agent_of(service->config, &client->caller, ask),
                        ask->template ?: "base", error);
}

static void take_identity(Sandbox *sandbox, const Client *client, const SandboxRequest *request)
{
    sandbox->key_id = g_strdup(request->asker ? request->key_id : client->caller.key_id);
    sandbox->address = g_strdup(client->address);
    sandbox->actor = service_actor(sandbox->service, client, &request->ask, sandbox->grant);
    sandbox->actor.key_id = sandbox->key_id;
    sandbox->actor.client = sandbox->address;
    sandbox->actor.user_source = g_intern_string(sandbox->actor.user_source);
    sandbox->grant->user_source = sandbox->actor.user_source;
    sandbox->actor.session = sandbox->session;
    sandbox->actor.sandbox_id = sandbox->id;
    sandbox->actor.boundary = BOUNDARY_NAMES[sandbox->grant->boundary];
    sandbox->lifecycle.timeout_ms =
        sandbox->lifecycle.timeout_ms ?: sandbox->grant->limits.timeout_ms;
}

/* The policy knows a template by its bare name, and speaks before its absence does. */
static bool authorize(const Start *start, GError **error)
{
    Sandbox *sandbox = start->sandbox;
    const SandboxRequest *request = start->request;
    Actor about =
        request->replaces ? request->replaces->actor : (Actor){.session = sandbox->session};
    g_autofree char *name = reference_name(request->ask.template ?: "base");
    g_autoptr(GError) missing = NULL;
    Ask ask = request->ask;

    sandbox->template = find_template(sandbox->service, start->client, request, &missing);
    ask.template = sandbox->template ? sandbox->template->name : name;
    if (sandbox->template)
        limits_fill_from(&ask.defaults, &sandbox->template->limits);
    if (!policy_name_check("session", sandbox->session, error) ||
        !(sandbox->grant = service_decide(sandbox->service, start->client, &ask, &about,
                                          start->operation, start->details, error)))
        return false;
    take_identity(sandbox, start->client, request);
    if (missing) {
        Actor asker = actor_in_sandbox(sandbox->actor, &about);
        return service_refuse(sandbox->service, &asker, start->operation, start->details, missing,
                              error);
    }
    if (!mounts_authorize(sandbox, start->client, request->volumes, error))
        return false;
    sandbox->terms = ask.lasting ? terms_new(sandbox, request) : NULL;
    return true;
}

/* What would be refused later, with nobody there to hear of it, is refused now. */
static bool check_lifecycle(const Start *start, GError **error)
{
    const Sandbox *sandbox = start->sandbox;
    const Lifecycle *lifecycle = &sandbox->lifecycle;
    const Source *source = start->request->source;

    if (source && !g_str_equal(source->snapshot->owner.boundary, sandbox->actor.boundary))
        return fail(error, ERR_INVALID, "it was saved as %s, and cannot start as %s",
                    source->snapshot->owner.boundary, sandbox->actor.boundary);
    if (is_remote(sandbox) && !remote_check_request(sandbox, start->request, start->details, error))
        return false;
    return start->request->replaces ||
           ((!lifecycle->pauses_on_timeout ||
             sandbox_permit(sandbox, start->client, ACTION_PAUSE, start->operation, error)) &&
            (!lifecycle->checkpoint_every_ms ||
             sandbox_permit(sandbox, start->client, ACTION_CHECKPOINT, start->operation, error)));
}

static bool admit(const Start *start, GError **error)
{
    Sandbox *sandbox = start->sandbox;
    Entrant entrant = {.operation = start->operation,
                       .actor = &sandbox->actor,
                       .grant = sandbox->grant,
                       .public_ports = sandbox->public_ports,
                       .has_volumes = sandbox->volumes != NULL,
                       .is_one_off = !start->request->session && !sandbox->lasting};

    return (sandbox->admission = admission_take(sandbox->service, &entrant, error));
}

static bool note_in_store(Sandbox *sandbox, GError **error)
{
    json_auto_t *description = sandbox_describe(sandbox);

    return store_sandbox_add(sandbox->service->store, sandbox->id, sandbox->grant->agent,
                             description, error);
}

/* A resumed one takes the books over once it runs. */
static bool open_books(const Start *start, GError **error)
{
    Sandbox *sandbox = start->sandbox;
    const Grant *grant = sandbox->grant;

    json_object_update_new(start->details,
                           json_pack("{ss ss ss ss so ss ss}", "boundary", sandbox->actor.boundary,
                                     "template", grant->template, "template_digest",
                                     sandbox->template->digest, "origin", grant->origin, "limits",
                                     limits_to_json(&grant->limits), "rule", grant->rule,
                                     "config_sha256", grant->policy_sha256));
    if (!record_request(sandbox->service->record, &sandbox->actor, start->operation, start->details,
                        NULL, error))
        return false;
    sandbox->on_the_books = !start->request->replaces;
    return !sandbox->on_the_books || note_in_store(sandbox, error);
}

static bool open_source(Start *start, GError **error)
{
    Source *source = start->request->source;

    if (!source && start_snapshot_open(start->sandbox, &start->templates))
        source = &start->templates;
    start->source = source;
    if (!source)
        return true;
    start->sandbox->carried = json_deep_copy(field_get(source->snapshot->description, "carried"));
    return source->saved || (source->saved = saved_open(source->snapshot->id, error));
}

static Machine *restore(Start *start, const Shape *shape, GError **error)
{
    char *loss = NULL;
    Machine *machine = engines_restore(start->sandbox->service->engines, start->source->saved,
                                       shape, start->client->hangup_fd, &loss, error);

    start->has_processes = !loss;
    if (loss)
        g_ptr_array_add(start->sandbox->grant->warnings, loss);
    return machine;
}

/* The machine comes with its share of the capacity, which sandbox_detach gives back. */
static Machine *obtain_machine(Start *start, GError **error)
{
    const Service *service = start->sandbox->service;
    int hangup_fd = start->client->hangup_fd;
    Shape shape = sandbox_shape(start->sandbox);
    Machine *machine = start->source || shape.volumes ? NULL : pools_take(service->pools, &shape);

    if (machine)
        return machine;
    if (!capacity_acquire(service->capacity, cost_of(&shape),
                          wait_or_hangup(wait_for(start->request->queue_wait_ms), hangup_fd),
                          pools_reclaim, service->pools, start->request->queue_notice, error))
        return NULL;
    if (is_remote(start->sandbox))
        machine = remote_create(start->sandbox, &start->request->ask.limits, error);
    else if (start->source)
        machine = restore(start, &shape, error);
    else
        machine = engines_start(service->engines, &shape, hangup_fd, error);
    if (!machine)
        capacity_release(service->capacity, cost_of(&shape));
    return machine;
}

static void end_for_egress(void *sandbox, const char *reason)
{
    sandbox_end(sandbox, ENDED_BY_FAILURE, reason);
}

static json_t *environment_for(const Sandbox *sandbox, json_t *asked)
{
    if (is_remote(sandbox))
        return remote_environment(sandbox, asked);

    json_t *env = template_environment(sandbox->template);

    json_object_set_new(env, "FUMEHOOD_SANDBOX_ID", json_string(sandbox->id));
    /* Copies, as Jansson's values are not for sharing between threads. */
    json_object_update_new(env, json_deep_copy(egress_guest_environment(sandbox->egress)));
    leases_add_environment(sandbox->leases, env);
    json_object_update_new(env, json_deep_copy(asked));
    return env;
}

static bool open_gate(Sandbox *sandbox, Wait wait, GError **error)
{
    EgressClaim claim = {&sandbox->actor,  sandbox->grant,
                         sandbox->leases,  field_get(sandbox->template->description, "indexes"),
                         end_for_egress,   sandbox,
                         steps_who_dialled};

    sandbox->egress = egress_open(sandbox->service->egress, g_steal_fd(&sandbox->machine->gate_fd),
                                  &claim, error);
    return sandbox->egress &&
           guest_trust(sandbox->machine, egress_guest_settings(sandbox->egress), wait, error);
}

static bool settle(Sandbox *sandbox, Wait wait, GError **error)
{
    Template *template = sandbox->template;

    if (template->user && sandbox->grant->boundary == BOUNDARY_CONTAINER) {
        if (!g_str_equal(template->user, GUEST_USER))
            g_ptr_array_add(sandbox->grant->warnings,
                            g_strdup("in a container everything runs as \"" GUEST_USER
                                     "\", not as the template's own user"));
        template->user = NULL;
    }
    return guest_settle(sandbox->machine, template->user, template->cwd, wait, error);
}

static bool take_up_jobs(const Start *start, GError **error)
{
    if (!start->request->source)
        return true;

    json_auto_t *notes = saved_notes(start->source->saved);
    return jobs_from_json(start->sandbox, field_get(notes, "jobs"), !start->request->replaces,
                          start->has_processes, error);
}

/* Gives an anonymous machine its identity and rights. */
static bool claim(const Start *start, GError **error)
{
    Sandbox *sandbox = start->sandbox;
    const SandboxRequest *request = start->request;
    Wait wait = wait_or_hangup(wait_idle(GUEST_IDLE_MS), start->client->hangup_fd);

    sandbox->started_at_ms = wall_ms();
    sandbox->ends_at_ms = sandbox->started_at_ms + sandbox->grant->limits.timeout_ms;
    if ((request->ask.lasting && !sandbox_arm_deadline(sandbox, error)) ||
        !guest_refresh_clock(sandbox->machine, wait, error) || !open_gate(sandbox, wait, error) ||
        !settle(sandbox, wait, error) || !hook_attached(sandbox, wait, error))
        return false;
    sandbox->env = environment_for(sandbox, request->ask.env);
    if (!request->replaces) {
        if (!registry_put(sandbox->service->registry, sandbox, error))
            return false;
        hook_state(sandbox);
    }
    return admission_holds(sandbox->admission, error) && take_up_jobs(start, error) &&
           (start->has_processes || start_command_run(sandbox, start->client->hangup_fd, error));
}

static bool take_over(Sandbox *paused, Sandbox *sandbox, GError **error)
{
    json_auto_t *description = sandbox_describe(sandbox);

    if (!store_sandbox_note_resumed(sandbox->service->store, sandbox->id, sandbox->grant->agent,
                                    description, error))
        return false;
    if (sandbox_hand_over(paused, sandbox, "the sandbox was resumed", error)) {
        hook_state(sandbox);
        return true;
    }
    /* If this fails, the next server warns of lost work where none was. */
    ignore_result(store_sandbox_remove(sandbox->service->store, sandbox->id, NULL));
    return false;
}

/* KVM has two engines. The request's own event comes too early to know which a snapshot needs. */
static bool record_engine(const Sandbox *sandbox, GError **error)
{
    if (sandbox->machine->boundary != BOUNDARY_MICROVM)
        return true;

    json_auto_t *details =
        json_pack("{ss}", "engine", sandbox->machine->is_firecracker ? "firecracker" : "qemu");
    return record_request(sandbox->service->record, &sandbox->actor, "sandbox.engine", details,
                          NULL, error);
}

static bool bring_up(Start *start, GError **error)
{
    Sandbox *sandbox = start->sandbox, *paused = start->request->replaces;
    Wait for_secrets = wait_or_hangup(wait_for(SECRETS_WAIT_MS), start->client->hangup_fd);

    return (sandbox->leases = leases_open(sandbox->service->broker, &sandbox->actor, sandbox->grant,
                                          for_secrets, error)) &&
           open_source(start, error) && (sandbox->machine = obtain_machine(start, error)) &&
           record_engine(sandbox, error) && claim(start, error) && tending_start(sandbox, error) &&
           (!paused || take_over(paused, sandbox, error));
}

static bool perform(Start *start, GError **error)
{
    Sandbox *sandbox = start->sandbox;
    g_autoptr(GError) problem = NULL;
    g_auto(Turn) turn = {0};

    if (!authorize(start, error) || !check_lifecycle(start, error) || !admit(start, error) ||
        !open_books(start, error))
        return false;
    /* Whoever resumes has it already. */
    if (!start->request->replaces)
        turn_await(sandbox, &turn);
    if (bring_up(start, &problem))
        return true;

    if (start->request->replaces && sandbox->machine)
        jobs_note_failed_resume(sandbox);
    sandbox_end(sandbox, ENDED_BY_FAILURE, problem->message);
    sandbox_detach(sandbox);
    sandbox_conclude(sandbox);
    if (start->request->replaces)
        return sandbox_report_failure(sandbox, &sandbox->actor, start->operation, problem, error);
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

Sandbox *sandbox_start(Service *service, const Client *client, const SandboxRequest *request,
                       GError **error)
{
    g_autoptr(Sandbox) sandbox = sandbox_new(service, request, NULL);
    json_auto_t *details = describe_request(service, request);
    Start start = {sandbox, client, request, request->replaces ? "sandbox.resume" : "sandbox.start",
                   details};
    g_autoptr(GError) problem = NULL;
    bool started = perform(&start, &problem);

    source_clear(&start.templates);
    if (started)
        return g_steal_pointer(&sandbox);
    sandbox_end(sandbox, ENDED_BY_FAILURE, problem->message);
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}
