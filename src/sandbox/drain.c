#include "sandbox/drain.h"

#include "sandbox/crew.h"
#include "sandbox/holding.h"
#include "sandbox/pause.h"
#include "sandbox/setbacks.h"

#define ROUND_EVERY_US (G_USEC_PER_SEC / 2)
#define CHECK_EVERY_MS MINUTE_MS /* that offers stand */
#define SEE_OFF_MS (30 * SECOND_MS)
#define SEE_OFF_CHECK_US 100000
#define OFFER_ALL_MS (4 * MINUTE_MS)
#define STOP_MS (OFFER_ALL_MS + 2 * MINUTE_MS)

static struct {
    atomic_bool is_draining, is_stopping;
    atomic_int seeing_off;
    _Atomic int64_t cut_off_at; /* offers from before then may have been taken unnoticed */
} node;

void drain_note(bool is_draining)
{
    if (atomic_exchange(&node.is_draining, is_draining) != is_draining)
        log_line("cluster: this node is %s", is_draining ? "draining" : "no longer draining");
}

bool drain_is_under_way(void)
{
    return node.is_draining || node.is_stopping;
}

static bool release(Sandbox *paused, GError **error)
{
    Facts *facts = paused->service->facts;
    g_autofree char *name = g_strconcat(WATCHED RELEASED, paused->id, NULL);
    json_auto_t *value = json_pack("{ss}", "node", facts->node);

    return sandbox_has_ended(paused) || fact_add(facts, name, value, error);
}

static void offer(Sandbox *paused)
{
    g_autoptr(GError) error = NULL;

    if (!holding_offer(paused, &error) ||
        (node.is_draining && holding_may_move(paused) && !release(paused, &error)))
        setback_note(paused->id, "it stays on this node for now", error);
}

Sandbox *drain_pause(Sandbox *sandbox, Turn *turn, GError **error)
{
    if (!turn_take(sandbox, -1, turn, NULL) || turn->sandbox->state == SANDBOX_PAUSED)
        return NULL;
    return sandbox_pause_now(turn->sandbox, &turn->sandbox->actor, PAUSED_BY_SHUTDOWN, 0, error);
}

static void pause_and_offer(Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    g_auto(Turn) turn = {0};
    g_autoptr(Sandbox) paused = drain_pause(sandbox, &turn, &error);

    turn_clear(&turn);
    if (paused)
        offer(paused);
    else if (error)
        setback_note(sandbox->id, "it runs on, though this node is draining", error);
}

static void attend(Sandbox *sandbox)
{
    (sandbox->snapshot ? offer : pause_and_offer)(sandbox);
}

static bool needs_attention(Sandbox *sandbox)
{
    if ((setback_is_recent(sandbox->id) && !node.is_stopping) || sandbox_has_ended(sandbox))
        return false;
    if (!sandbox->snapshot)
        return node.is_draining && !node.is_stopping && holding_may_move(sandbox);

    int64_t offered_at = holding_offered_at(sandbox);
    return offered_at <= node.cut_off_at || now_ms() - offered_at >= CHECK_EVERY_MS ||
           (node.is_draining && holding_may_move(sandbox));
}

static void make_round(Service *service, int64_t deadline)
{
    GPtrArray *sandboxes = registry_all(service->registry);

    for (guint i = sandboxes->len; i-- > 0;)
        if (!needs_attention(sandboxes->pdata[i]))
            g_ptr_array_remove_index_fast(sandboxes, i);
    crew_work(sandboxes, attend, deadline);
    ignore_result(holding_settle(service, NULL)); /* the next round tries again */
}

static void *keep_offering(void *context)
{
    Service *service = context;

    for (; !node.is_stopping; g_usleep(ROUND_EVERY_US)) {
        if (facts_are_fresh(service->facts, NULL))
            make_round(service, now_ms() + OFFER_ALL_MS);
        else
            node.cut_off_at = now_ms();
    }
    return NULL;
}

void drain_see_off(Sandbox *paused, int hangup_fd)
{
    Wait wait = wait_or_hangup(wait_for(SEE_OFF_MS), hangup_fd);

    node.seeing_off++;
    while (!sandbox_has_ended(paused) && drain_is_under_way() && wait_goes_on(wait, NULL)) {
        g_auto(Fact) fact = {0};

        if (!holding_read(paused->service, paused->id, &fact, NULL) ||
            holding_drop_if_stale(paused, &fact) ||
            (json_is_true(field_get(fact.value, "on_offer")) && !release(paused, NULL)))
            break;
        g_usleep(SEE_OFF_CHECK_US);
    }
    node.seeing_off--;
}

bool drain_start(Service *service, GError **error)
{
    return thread_start(keep_offering, service, NULL, error);
}

static bool set_value(json_t **value, void *next, G_GNUC_UNUSED GError **error)
{
    json_decref(*value);
    *value = json_incref(next);
    return true;
}

/* If this fails, a request meanwhile is told that its sandbox is out of reach, or waits longer. */
static void tell_of_stop(Service *service, json_t *notice)
{
    g_autofree char *name = fact_name_for(STOPPING, service->facts->node);

    ignore_result(facts_are_fresh(service->facts, NULL) &&
                  fact_update(service->facts, name, set_value, notice, NULL));
}

void drain_announce_stop(Service *service)
{
    if (!holding_is_possible(service))
        return;

    g_autoptr(GPtrArray) sandboxes = registry_all(service->registry);
    json_auto_t *notice =
        json_pack("{sI s{}}", "until_ms", (json_int_t)wall_ms() + STOP_MS, "sandboxes");

    node.is_stopping = true;
    for (guint i = 0; i < sandboxes->len; i++)
        if (holding_may_move(sandboxes->pdata[i]))
            json_object_set_new(field_get(notice, "sandboxes"),
                                ((Sandbox *)sandboxes->pdata[i])->id, json_true());
    tell_of_stop(service, notice);
}

void drain_finish_stop(Service *service)
{
    bool is_draining = false;

    if (!holding_is_possible(service) || !facts_are_fresh(service->facts, NULL))
        return;
    /* Nomad may stop this server sooner than the next look. */
    if (nomad_is_draining(service->facts->nomad, &is_draining, NULL) && is_draining)
        node.is_draining = true;
    make_round(service, now_ms() + OFFER_ALL_MS);
    tell_of_stop(service, NULL);
    for (int64_t until = now_ms() + SEE_OFF_MS; node.seeing_off > 0 && now_ms() < until;)
        g_usleep(SEE_OFF_CHECK_US);
}
