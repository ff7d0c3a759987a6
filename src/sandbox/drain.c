#include "sandbox/drain.h"

#include "base/random.h"
#include "sandbox/crew.h"
#include "sandbox/holding.h"
#include "sandbox/moving.h"
#include "sandbox/pause.h"
#include "sandbox/registry.h"
#include "sandbox/sessions.h"
#include "sandbox/shared.h"
#include "sandbox/terms.h"
#include "store/shared.h"
#include "template/shared_images.h"

#define ROUND_EVERY_US (G_USEC_PER_SEC / 2)
#define CHECK_EVERY_MS \
    MINUTE_MS /* that offers stand, and that the storage has this node's images */
#define RETRY_AFTER_MS (10 * SECOND_MS)
#define TIDY_EVERY_MS (24 * HOUR_MS)
#define FIRST_TIDY_AFTER_MS (10 * MINUTE_MS)
#define SEE_OFF_MS (30 * SECOND_MS)
#define SEE_OFF_CHECK_US 100000
#define OFFER_ALL_MS (4 * MINUTE_MS)
#define STOP_MS (OFFER_ALL_MS + 2 * MINUTE_MS)

static struct {
    atomic_bool is_draining, is_stopping;
    atomic_int seeing_off;
    _Atomic int64_t cut_off_at; /* offers from before then may have been taken unnoticed */
    pthread_mutex_t mutex;
    json_t *released;
    json_t *failed_at; /* by id */
} node = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void drain_note(bool is_draining, const json_t *released)
{
    HOLD(&node.mutex);

    if (atomic_exchange(&node.is_draining, is_draining) != is_draining)
        log_line("cluster: this node is %s", is_draining ? "draining" : "no longer draining");
    json_decref(node.released);
    node.released = json_deep_copy(released);
}

bool drain_is_under_way(void)
{
    return node.is_draining || node.is_stopping;
}

static void note_failure(const char *id, const char *what, const GError *error)
{
    HOLD(&node.mutex);

    if (!field_get(node.failed_at, id))
        log_line("sandbox %s: %s: %s", id, what, error->message);
    json_object_set_new(node.failed_at, id, json_integer(now_ms()));
}

static bool has_just_failed(const char *id)
{
    HOLD(&node.mutex);
    const json_t *time = field_get(node.failed_at, id);

    return time && now_ms() - json_integer_value(time) < RETRY_AFTER_MS && !node.is_stopping;
}

static char *release_name(const char *id)
{
    return g_strconcat(WATCHED RELEASED, id, NULL);
}

static bool release(Sandbox *paused, GError **error)
{
    Facts *facts = paused->service->facts;
    g_autofree char *name = release_name(paused->id);
    json_auto_t *value = json_pack("{ss}", "node", facts->node);

    return sandbox_has_ended(paused) || fact_add(facts, name, value, error);
}

static void offer(Sandbox *paused)
{
    g_autoptr(GError) error = NULL;

    if (!holding_offer(paused, &error) ||
        (node.is_draining && holding_may_move(paused) && !release(paused, &error)))
        note_failure(paused->id, "it stays on this node for now", error);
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
        note_failure(sandbox->id, "it runs on, though this node is draining", error);
}

static void attend(Sandbox *sandbox)
{
    (sandbox->snapshot ? offer : pause_and_offer)(sandbox);
}

static bool needs_attention(Sandbox *sandbox)
{
    if (has_just_failed(sandbox->id) || sandbox_has_ended(sandbox))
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

/* In its owner's name, and under this node's decision. If that fails, a later request tries again.
 */
static void resume_if_it_ran(Service *service, const char *id)
{
    g_autoptr(Sandbox) paused = registry_look_up(service->registry, id);
    g_autoptr(GError) error = NULL;

    if (!paused || !paused->snapshot || sandbox_paused_by(paused) != PAUSED_BY_SHUTDOWN)
        return;

    Client owner = {terms_caller(paused->snapshot->terms, ROLE_OPERATOR), "cluster", -1};
    g_autoptr(Sandbox) resumed = sandbox_wake(paused, &owner, &error);
    if (!resumed)
        log_line("%s", error->message);
}

static bool take_released(Service *service, const char *id, GError **error)
{
    g_autofree char *name = release_name(id);
    g_autoptr(GError) problem = NULL;
    g_auto(Fact) hint = {0};

    if (!fact_read(service->facts, name, &hint, error))
        return false;

    const char *holder = terms_text(hint.value, "node");
    /* A hint of this node's own is from a drain that is over. */
    bool is_taken = holder && !g_str_equal(holder, service->facts->node) &&
                    moving_take_now(service, id, holder, &problem);
    if (problem && !error_is(problem, ERR_NOT_FOUND) && !error_is(problem, ERR_CONFLICT))
        return fail(error, problem->code, "%s", problem->message);
    ignore_result(fact_replace(service->facts, &hint, NULL, NULL)); /* or another node does */
    if (is_taken)
        resume_if_it_ran(service, id);
    return true;
}

/* At random, so that the nodes seldom fetch the same one. */
static char *pick_released(void)
{
    g_autoptr(GPtrArray) ids = g_ptr_array_new();
    HOLD(&node.mutex);
    const char *id = NULL;
    json_t *entry = NULL;
    uint32_t choice = 0;

    json_object_foreach(node.released, id, entry) {
        const json_t *failed_at = field_get(node.failed_at, id);

        if (!failed_at || now_ms() - json_integer_value(failed_at) >= RETRY_AFTER_MS)
            g_ptr_array_add(ids, (char *)id);
    }
    if (ids->len == 0)
        return NULL;
    random_bytes(&choice, sizeof choice);

    char *picked = g_strdup(ids->pdata[choice % ids->len]);
    json_object_del(node.released, picked);
    return picked;
}

static void *keep_taking(void *service)
{
    for (;;) {
        g_autoptr(GError) error = NULL;
        g_autofree char *id =
            !drain_is_under_way() && shared_is_ready(service, NULL) ? pick_released() : NULL;

        if (!id)
            g_usleep(ROUND_EVERY_US);
        else if (!take_released(service, id, &error))
            note_failure(id, "not taken from a draining node", error);
    }
    return NULL;
}

static bool tidy_storage(Service *service, GError **error)
{
    json_auto_t *all = facts_list(service->facts, WHEREABOUTS, error), *digests = json_object();
    const char *key = NULL;
    json_t *entry = NULL;

    json_object_foreach(all, key, entry)
        if (!holding_tidy(service, key, digests, error))
            return false;
    if (!all || !catalog_refresh(service->catalog, error))
        return false;

    json_auto_t *templates = catalog_list(service->catalog, NULL);
    for (size_t i = 0; i < json_array_size(templates); i++)
        json_object_foreach(field_get(json_array_get(templates, i), "tags"), key, entry)
            json_object_set_new(digests, terms_text(entry, "digest") ?: "", json_true());
    return images_prune(service->facts, digests, error);
}

static bool tidy(Service *service, GError **error)
{
    return shared_sessions_touch(service->store, error) &&
           shared_sessions_prune(service->store, g_get_real_time() / 1000 - SESSION_IDLE_MS,
                                 error) &&
           (!holding_is_possible(service) || tidy_storage(service, error));
}

static void forget_old_failures(void)
{
    HOLD(&node.mutex);
    const char *id = NULL;
    json_t *time = NULL;
    void *next = NULL;

    json_object_foreach_safe(node.failed_at, next, id, time)
    {
        if (now_ms() - json_integer_value(time) > CHECK_EVERY_MS)
            json_object_del(node.failed_at, id);
    }
}

static void *keep_house(void *context)
{
    Service *service = context;
    int64_t tidy_at = now_ms() + FIRST_TIDY_AFTER_MS;

    for (;; g_usleep(CHECK_EVERY_MS * 1000)) {
        g_autoptr(GError) error = NULL;

        while (!facts_are_fresh(service->facts, NULL))
            g_usleep(SEE_OFF_CHECK_US);
        forget_old_failures();
        if (holding_is_possible(service) && (!images_announce(service->facts, &error) ||
                                             !catalog_publish(service->catalog, &error)))
            log_line("cluster: %s", error->message);
        else if (now_ms() >= tidy_at && tidy(service, NULL))
            tidy_at = now_ms() + TIDY_EVERY_MS;
    }
    return NULL;
}

bool drain_start(Service *service, GError **error)
{
    node.failed_at = json_object();
    return thread_start(keep_house, service, NULL, error) &&
           thread_start(keep_offering, service, NULL, error) &&
           (!holding_is_possible(service) || thread_start(keep_taking, service, NULL, error));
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
    json_auto_t *notice = json_pack("{sI s{}}", "until_ms",
                                    (json_int_t)g_get_real_time() / 1000 + STOP_MS, "sandboxes");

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
