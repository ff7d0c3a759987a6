#include "base/home.h"
#include "sandbox/code.h"
#include "sandbox/isolate_state.h"
#include "sandbox/registry.h"

#define SECRETS_WAIT_MS (2 * MINUTE_MS)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static GQueue running; /* oldest first */

static void end_held(Isolate *isolate, EndedBy ended_by, const char *reason)
{
    if (!isolate->reason) {
        isolate->ended_by = ended_by;
        isolate->reason = g_strdup(reason);
    }
    if (isolate->machine)
        machine_kill(isolate->machine);
}

void isolate_end(Isolate *isolate, EndedBy ended_by, const char *reason)
{
    HOLD(&mutex);
    end_held(isolate, ended_by, reason);
}

bool isolate_set_machine(Isolate *isolate, Machine *machine)
{
    HOLD(&mutex);
    isolate->machine = machine;
    return !isolate->reason;
}

json_t *isolate_describe(const Isolate *isolate)
{
    const Grant *grant = isolate->grant;
    g_autofree char *started_at = units_format_time(isolate->started_at_ms);
    g_autofree char *ends_at = units_format_time(isolate->started_at_ms + grant->limits.timeout_ms);
    json_t *warnings = json_array();

    for (guint i = 0; i < grant->warnings->len; i++)
        json_array_append_new(warnings, json_from_text(grant->warnings->pdata[i]));
    return json_pack("{ss ss ss ss ss? ss sb ss so ss ss so}", "sandbox_id", isolate->id,
                     "boundary", isolate->actor.boundary, "template", grant->template, "agent",
                     grant->agent, "user", grant->user, "session", isolate->session, "lasting",
                     false, "state", SANDBOX_STATE_NAMES[SANDBOX_RUNNING], "limits",
                     limits_to_json(&grant->limits), "started_at", started_at, "ends_at", ends_at,
                     "warnings", warnings);
}

static bool authorize(Isolate *isolate, json_t *details, GError **error)
{
    const Client *client = isolate->client;
    Ask ask = isolate->request->ask;

    ask.isolate_language = code_isolate_language(isolate->task->language);
    if (!policy_name_check("session", isolate->session, error) ||
        !(isolate->grant =
              service_decide(isolate->service, client, &ask, &(Actor){.session = isolate->session},
                             "sandbox.start", details, error)))
        return false;

    Actor place = {.session = isolate->session,
                   .sandbox_id = isolate->id,
                   .boundary = BOUNDARY_NAMES[BOUNDARY_ISOLATE]};
    isolate->actor =
        actor_in_sandbox(service_actor(isolate->service, client, &ask, isolate->grant), &place);
    return true;
}

/* Listed first, so that a key's revocation is seen either by admission or by isolates_end. */
static bool admit(Isolate *isolate, GError **error)
{
    Entrant entrant = {"sandbox.start", &isolate->actor, isolate->grant,
                       .is_one_off = !isolate->request->session};

    pthread_mutex_lock(&mutex);
    isolate->link.data = isolate;
    g_queue_push_tail_link(&running, &isolate->link);
    pthread_mutex_unlock(&mutex);
    return (isolate->admission = admission_take(isolate->service, &entrant, error));
}

static bool open_books(Isolate *isolate, json_t *details, GError **error)
{
    const Grant *grant = isolate->grant;

    json_object_update_new(details,
                           json_pack("{ss ss ss so ss ss}", "boundary", isolate->actor.boundary,
                                     "template", grant->template, "origin", grant->origin, "limits",
                                     limits_to_json(&grant->limits), "rule", grant->rule,
                                     "config_sha256", grant->policy_sha256));
    if (!record_request(isolate->service->record, &isolate->actor, "sandbox.start", details, NULL,
                        error))
        return false;
    HOLD(&mutex);
    isolate->on_the_books = true;
    return true;
}

Isolate *isolate_start(Service *service, const Client *client, const SandboxRequest *request,
                       const Task *task, GError **error)
{
    const Ask *ask = &request->ask;

    if (!code_check_for_isolate(task, error))
        return NULL;

    json_auto_t *details = json_pack(
        "{ss* ss* sb so sO* sO*}", "tier", ask->tier, "origin", ask->origin, "lasting", false,
        "limits", limits_to_json(&ask->limits), "allow", ask->allow, "secrets", ask->secrets);
    g_autoptr(Isolate) isolate = g_new(Isolate, 1);
    *isolate =
        (Isolate){service,           client,
                  request,           task,
                  random_homed_id(), request->session ? g_strdup(request->session) : random_id(),
                  wall_ms()};
    registry_note_made(service->registry);

    g_autoptr(GError) problem = NULL;
    Wait wait = wait_or_hangup(wait_for(SECRETS_WAIT_MS), client->hangup_fd);
    if (authorize(isolate, details, &problem) && admit(isolate, &problem) &&
        open_books(isolate, details, &problem) &&
        (isolate->leases =
             leases_open(service->broker, &isolate->actor, isolate->grant, wait, &problem)))
        return g_steal_pointer(&isolate);
    isolate_end(isolate, ENDED_BY_FAILURE, problem->message);
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}

static void close_books(const Isolate *isolate)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *details = json_pack("{ss so}", "ended_by", ENDED_BY_NAMES[isolate->ended_by],
                                     "reason", json_from_text(isolate->reason));

    if (!record_request(isolate->service->record, &isolate->actor, "sandbox.end", details, NULL,
                        &error))
        log_line("isolate %s: %s", isolate->id, error->message);
}

void isolate_free(Isolate *isolate)
{
    pthread_mutex_lock(&mutex);
    end_held(isolate, ENDED_BY_KILLED, "the caller disconnected");
    if (isolate->link.data)
        g_queue_unlink(&running, &isolate->link);
    pthread_mutex_unlock(&mutex);

    g_clear_pointer(&isolate->leases, leases_close);
    if (isolate->on_the_books)
        close_books(isolate);
    g_clear_pointer(&isolate->admission, admission_release);
    registry_note_freed(isolate->service->registry);
    g_clear_pointer(&isolate->grant, grant_free);
    g_free(isolate->id);
    g_free(isolate->session);
    g_free(isolate->reason);
    g_free(isolate);
}

static bool is_live(const Isolate *isolate)
{
    return isolate->on_the_books && !isolate->reason;
}

static Ask ask_about(const Isolate *isolate, Action action)
{
    return (Ask){action, .owner_agent = isolate->grant->agent, .owner_user = isolate->grant->user};
}

void isolates_list(Service *service, const Client *client, json_t *list)
{
    HOLD(&mutex);

    for (const GList *link = running.head; link; link = link->next) {
        Ask ask = ask_about(link->data, ACTION_SEE);
        g_autoptr(Grant) grant =
            policy_decide(service->config, &service->host, &client->caller, &ask, NULL);

        if (grant && is_live(link->data))
            json_array_append_new(list, isolate_describe(link->data));
    }
}

static bool kill_for(Service *service, const Client *client, Isolate *isolate)
{
    Ask ask = ask_about(isolate, ACTION_KILL);
    g_autoptr(GError) unrecorded = NULL;
    g_autoptr(Grant) grant =
        service_decide(service, client, &ask, &isolate->actor, "sandbox.kill", NULL, NULL);

    if (!grant)
        return false;

    /* A kill works even when the record does not. */
    Actor actor = actor_in_sandbox(service_actor(service, client, &ask, grant), &isolate->actor);
    if (!record_request(service->record, &actor, "sandbox.kill", NULL, NULL, &unrecorded))
        log_line("isolate %s: killed, but not recorded: %s", isolate->id, unrecorded->message);
    end_held(isolate, ENDED_BY_KILLED, "the sandbox was killed on request");
    return true;
}

bool isolates_kill(Service *service, const Client *client, const char *id)
{
    HOLD(&mutex);

    for (const GList *link = running.head; link; link = link->next) {
        Isolate *isolate = link->data;

        if (g_str_equal(isolate->id, id))
            return is_live(isolate) && kill_for(service, client, isolate);
    }
    return false;
}

void isolates_end(const char *key_id, const char *reason)
{
    HOLD(&mutex);

    for (const GList *link = running.head; link; link = link->next) {
        Isolate *isolate = link->data;

        if (!key_id || g_strcmp0(isolate->actor.key_id, key_id) == 0)
            end_held(isolate, ENDED_BY_KILLED, reason);
    }
}
