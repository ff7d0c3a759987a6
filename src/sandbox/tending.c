#include "sandbox/tending.h"

#include "sandbox/checkpoints.h"
#include "sandbox/doze.h"
#include "sandbox/life.h"
#include "sandbox/registry.h"
#include "sandbox/standby.h"
#include "sandbox/terms.h"

#define TIMERS_CHECK_MS 250

typedef struct {
    Sandbox *sandbox;
    int64_t sampled_at, checkpointed_at;
    DozeLook doze;
} Tender;

/* What is done in time is done in the owner's name, under the policy of that time. */
static Grant *decide_as_owner(Sandbox *sandbox, Action action, const char *operation,
                              GError **error)
{
    json_auto_t *terms = terms_of(sandbox);
    Client owner = {terms_caller(terms, ROLE_OPERATOR), .hangup_fd = -1};
    Ask ask = {action, .owner_agent = sandbox->grant->agent, .owner_user = sandbox->grant->user};

    return service_decide(sandbox->service, &owner, &ask, &sandbox->actor, operation, NULL, error);
}

static void pause_if_due(Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    g_auto(Turn) turn = {0};

    /* Once more in its turn, as a request may have moved the end. */
    if (wall_ms() < sandbox->ends_at_ms || !turn_try(sandbox, &turn) ||
        wall_ms() < sandbox->ends_at_ms || sandbox_has_ended(sandbox))
        return;

    g_autoptr(Grant) grant = decide_as_owner(sandbox, ACTION_PAUSE, "sandbox.pause", &error);
    g_autoptr(Sandbox) paused = grant
                                    ? sandbox_pause_now(sandbox, &sandbox->actor, PAUSED_BY_TIMEOUT,
                                                        grant->storage_max, &error)
                                    : NULL;
    if (paused)
        return;

    g_autofree char *reason =
        g_strconcat("it could not be paused at its time limit: ", error->message, NULL);
    sandbox_end(sandbox, ENDED_BY_FAILURE, reason);
}

/* One on standby has not changed, but for the time between its last checkpoint and its freezing. */
static void checkpoint_if_due(Tender *tender)
{
    Sandbox *sandbox = tender->sandbox;
    const Lifecycle *lifecycle = &sandbox->lifecycle;
    g_autoptr(GError) error = NULL;
    g_auto(Turn) turn = {0};

    if (now_ms() - tender->checkpointed_at < lifecycle->checkpoint_every_ms ||
        !turn_try(sandbox, &turn) || sandbox_has_ended(sandbox) ||
        (sandbox->state == SANDBOX_STANDBY && tender->checkpointed_at > sandbox->idle_since))
        return;

    bool was_in_use = sandbox->in_use;
    g_autoptr(Grant) grant =
        decide_as_owner(sandbox, ACTION_CHECKPOINT, "sandbox.checkpoint", &error);
    if (!grant || !checkpoint_at_interval(sandbox, grant->storage_max, &error))
        log_line("sandbox %s: no checkpoint: %s", sandbox->id, error->message);
    sandbox->in_use = was_in_use;
    tender->checkpointed_at = now_ms();
}

static void attend(Tender *tender)
{
    Sandbox *sandbox = tender->sandbox;

    if (sandbox->lifecycle.pauses_on_timeout)
        pause_if_due(sandbox);
    if (sandbox->lifecycle.checkpoint_every_ms)
        checkpoint_if_due(tender);
    if (sandbox->lifecycle.standby_after_ms)
        standby_enter_if_idle(sandbox);
    if (doze_applies(sandbox))
        doze_if_quiet(sandbox, &tender->doze);
    if (now_ms() - tender->sampled_at >= SAMPLE_EVERY_MS) {
        tender->sampled_at = now_ms();
        sandbox_take_sample(sandbox);
    }
}

static Wait until_next_look(const Tender *tender)
{
    const Lifecycle *lifecycle = &tender->sandbox->lifecycle;

    if (lifecycle->pauses_on_timeout || lifecycle->checkpoint_every_ms ||
        (lifecycle->standby_after_ms && tender->sandbox->state == SANDBOX_RUNNING))
        return wait_for(TIMERS_CHECK_MS);
    if (doze_applies(tender->sandbox))
        return wait_for(DOZE_LOOK_EVERY_MS);
    return tender->sandbox->lasting ? (Wait){tender->sampled_at + SAMPLE_EVERY_MS}
                                    : wait_unbounded();
}

static void *tend(void *argument)
{
    g_autoptr(Sandbox) sandbox = argument;
    Tender tender = {sandbox, now_ms(), now_ms(), {now_ms()}};
    g_auto(Turn) turn = {0};

    while (!sandbox_await_end(sandbox, until_next_look(&tender)))
        attend(&tender);
    sandbox_detach(sandbox);
    turn_await(sandbox, &turn);
    sandbox_conclude(sandbox);
    return NULL;
}

bool tending_start(Sandbox *sandbox, GError **error)
{
    if (thread_start(tend, sandbox_ref(sandbox), NULL, error))
        return true;
    sandbox_unref(sandbox);
    return false;
}
