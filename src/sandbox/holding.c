#include "sandbox/holding.h"

#include "base/home.h"
#include "sandbox/cargo.h"
#include "sandbox/drain.h"
#include "sandbox/registry.h"
#include "sandbox/terms.h"
#include "template/shared_images.h"

#define EXPIRED_KEPT_MS (24 * HOUR_MS)

/* By id. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t freed;
    json_t *offered_at; /* of those that may have a fact; 0 while not on offer */
    json_t *unsettled, *busy;
    json_t *given_up; /* by a kill that has yet to end them */
    GQueue unwanted;  /* of the cargo that no fact names any more */
} books = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* With the lock held. */
static void enter(json_t **book, const char *id, int64_t value)
{
    *book = *book ?: json_object();
    json_object_set_new(*book, id, json_integer(value));
}

static void note_offer(const char *id, int64_t at)
{
    HOLD(&books.mutex);
    enter(&books.offered_at, id, at);
}

int64_t holding_offered_at(const Sandbox *paused)
{
    HOLD(&books.mutex);
    return json_integer_value(field_get(books.offered_at, paused->id));
}

void holding_lock(const char *id)
{
    HOLD(&books.mutex);

    while (field_get(books.busy, id))
        pthread_cond_wait(&books.freed, &books.mutex);
    enter(&books.busy, id, 0);
}

void holding_unlock(const char *id, bool has_arrived)
{
    HOLD(&books.mutex);

    if (has_arrived) {
        json_object_del(books.unsettled, id);
        json_object_del(books.given_up, id);
        enter(&books.offered_at, id, 0);
    }
    json_object_del(books.busy, id);
    pthread_cond_broadcast(&books.freed);
}

bool holding_is_possible(const Service *service)
{
    return service->facts && service->facts->storage;
}

const char *holding_find_tie(const Service *service, const json_t *terms)
{
    const json_t *headers = field_get(terms, "headers");

    if (!id_home(field_text(terms, "sandbox_id") ?: ""))
        return "it cannot move to another node, as it is from before this one joined the cluster";
    if (json_array_size(field_get(terms, "volumes")) > 0)
        return "it cannot move to another node, as its volumes are on this one";
    for (size_t i = 0; i < json_array_size(headers); i++) {
        const char *secret = field_text(json_array_get(headers, i), "secret");

        if (secret && !config_find_secret(service->config, secret))
            return "it cannot move to another node, as a secret that it uses is stored on this one";
    }
    return NULL;
}

bool holding_may_move(Sandbox *sandbox)
{
    json_auto_t *terms =
        holding_is_possible(sandbox->service) && sandbox->lasting ? terms_of(sandbox) : NULL;

    return terms && !holding_find_tie(sandbox->service, terms);
}

static char *name_of(const char *id)
{
    return g_strconcat(WHEREABOUTS, id, NULL);
}

bool holding_read(Service *service, const char *id, Fact *ret_fact, GError **error)
{
    g_autofree char *name = name_of(id);

    return facts_are_fresh(service->facts, error) &&
           fact_read(service->facts, name, ret_fact, error);
}

static bool names_this_node(const Service *service, const json_t *value)
{
    return g_strcmp0(field_text(value, "node"), service->facts->node) == 0;
}

bool holding_names_this_node(const Service *service, const Fact *fact)
{
    return names_this_node(service, fact->value);
}

bool holding_drop_if_stale(Sandbox *paused, const Fact *fact)
{
    bool is_ours = names_this_node(paused->service, fact->value);

    if (!fact->value || (is_ours && !field_get(fact->value, "ended")))
        return false;

    g_autofree char *reason =
        g_strdup_printf("it has moved to the node %s", field_text(fact->value, "node"));
    sandbox_end(paused, is_ours ? ENDED_BY_FAILURE : ENDED_BY_PAUSED,
                is_ours ? "the cluster has it as ended" : reason);
    return true;
}

static bool has_same_snapshot(const Fact *fact, const Sandbox *paused)
{
    return g_strcmp0(field_text(field_get(fact->value, "description"), "id"),
                     paused->snapshot->id) == 0;
}

static void note_given_up(const char *id)
{
    HOLD(&books.mutex);
    enter(&books.given_up, id, 0);
}

static bool is_given_up(const char *id)
{
    HOLD(&books.mutex);
    return field_get(books.given_up, id) != NULL;
}

/* A kill waits for no turn, and one that finds no fact leaves none for this write to lose to. */
static bool write_offer(Sandbox *paused, const Fact *fact, const json_t *value, GError **error)
{
    Service *service = paused->service;
    json_auto_t *details = json_pack("{ss}", "snapshot_id", paused->snapshot->id);

    holding_lock(paused->id);
    bool written = is_given_up(paused->id) || sandbox_has_ended(paused)
                       ? fail(error, ERR_CANCELLED, "it has been killed")
                       : record_request(service->record, &paused->actor, "sandbox.offer", details,
                                        NULL, error) &&
                             fact_replace(service->facts, fact, value, error);
    holding_unlock(paused->id, false);
    return written;
}

/* In the sandbox's turn, so that no resume has begun. `cargo` is NULL if the fact is right. */
static bool publish(Sandbox *paused, const Fact *fact, json_t *cargo, GError **error)
{
    Service *service = paused->service;
    json_auto_t *value = json_deep_copy(fact->value) ?: json_pack("{s{}}", "stale");
    g_auto(Turn) turn = {0};

    if (!turn_take(paused, -1, &turn, NULL) || turn.sandbox != paused)
        return fail(error, ERR_CANCELLED, "it is no longer paused");
    json_object_update_new(value, json_pack("{ss sb so sO*}", "node", service->facts->node,
                                            "on_offer", true, "description",
                                            json_deep_copy(paused->snapshot->description), "cargo",
                                            cargo));
    if (cargo && !write_offer(paused, fact, value, error))
        return false;
    note_offer(paused->id, now_ms());
    return true;
}

static bool offer_once(Sandbox *paused, GError **error)
{
    Service *service = paused->service;
    g_auto(Fact) fact = {0};

    if (!holding_read(service, paused->id, &fact, error))
        return false;
    if (holding_drop_if_stale(paused, &fact))
        return true;
    if (!holding_may_move(paused)) {
        note_offer(paused->id, now_ms());
        return true;
    }
    if (!image_share(service->facts, paused->template->description, error))
        return false;

    json_t *older = field_get(fact.value, "cargo");
    if (has_same_snapshot(&fact, paused))
        return publish(paused, &fact,
                       json_is_true(field_get(fact.value, "on_offer")) ? NULL : older, error);

    json_auto_t *cargo = cargo_send(service, paused->snapshot, error);
    bool offered = cargo && publish(paused, &fact, cargo, error);
    /* If Nomad did not answer, either may be the one that counts. */
    if (offered || !error_is(*error, ERR_UNAVAILABLE))
        cargo_discard(service, offered ? older : cargo);
    return offered;
}

bool holding_offer(Sandbox *paused, GError **error)
{
    g_autoptr(GError) problem = NULL;

    for (int tries = 0; !offer_once(paused, &problem) && !sandbox_has_ended(paused);)
        if (!fact_race_goes_on(&tries, &problem))
            return fail(error, problem->code, "%s", problem->message);
    return true;
}

static bool fail_moved(const Sandbox *sandbox, const json_t *value, GError **error)
{
    if (field_get(value, "ended"))
        return fail(error, ERR_NOT_FOUND, "sandbox %s has ended", sandbox->id);
    return fail(error, ERR_BUSY, "sandbox %s has just moved to the node %s; try again", sandbox->id,
                field_text(value, "node"));
}

/* It always writes, so that an offer which Nomad did not answer cannot land afterwards. */
static bool withdraw(json_t **value, void *context, GError **error)
{
    Sandbox *paused = context;

    if (holding_drop_if_stale(paused, &(Fact){.value = *value}))
        return fail_moved(paused, *value, error);
    if (!*value && !holding_may_move(paused))
        return true;
    *value = *value ?: json_pack("{ss s{}}", "node", paused->service->facts->node, "stale");
    json_object_update_new(*value, json_pack("{sb sI}", "on_offer", false, "resumes",
                                             json_integer_value(field_get(*value, "resumes")) + 1));
    return true;
}

bool holding_withdraw(Sandbox *paused, GError **error)
{
    Service *service = paused->service;

    if (!service->facts)
        return true;
    if (drain_is_under_way() && holding_may_move(paused))
        return fail(error, ERR_BUSY,
                    "the node %s is draining or stopping, and no other has taken the sandbox yet; "
                    "try again",
                    service->facts->node);

    g_autofree char *name = name_of(paused->id);
    note_offer(paused->id, 0);
    return facts_are_fresh(service->facts, error) &&
           fact_update(service->facts, name, withdraw, paused, error);
}

typedef struct {
    Service *service;
    Sandbox *paused; /* for a kill, which must not pass for done if it is another node's */
    bool spares_offer;
    json_t *cargo; /* that the fact no longer names */
} Closing;

static void strip_offer(json_t *value, Closing *closing)
{
    closing->cargo = json_incref(field_get(value, "cargo"));
    json_object_del(value, "cargo");
    json_object_del(value, "description");
    json_object_set_new(value, "on_offer", json_false());
}

/* Its node may be gone for good. If not, it offers the sandbox again. */
static bool has_long_expired(const json_t *description)
{
    int64_t keep_for_ms = terms_request(field_get(description, "terms")).lifecycle.keep_for_ms;

    return description && json_integer_value(field_get(description, "used_at_ms")) + keep_for_ms <
                              wall_ms() - EXPIRED_KEPT_MS;
}

static bool close_fact(json_t **value, void *context, GError **error)
{
    Closing *closing = context;
    bool is_ours = names_this_node(closing->service, *value);

    json_decref(g_steal_pointer(&closing->cargo));
    if (!*value)
        return true;
    if (closing->paused && !is_ours &&
        holding_drop_if_stale(closing->paused, &(Fact){.value = *value}))
        return fail_moved(closing->paused, *value, error);
    if (is_ours && !(closing->spares_offer && json_is_true(field_get(*value, "on_offer")))) {
        strip_offer(*value, closing);
        json_object_set_new(*value, "ended", json_true());
    } else if (has_long_expired(field_get(*value, "description"))) {
        strip_offer(*value, closing);
    }
    json_object_del(field_get(*value, "stale"), closing->service->facts->node);
    if (field_get(*value, "ended") && json_object_size(field_get(*value, "stale")) == 0)
        json_decref(g_steal_pointer(value));
    return true;
}

static void note_unwanted(json_t *cargo)
{
    HOLD(&books.mutex);
    g_queue_push_tail(&books.unwanted, cargo);
}

static json_t *next_unwanted(void)
{
    HOLD(&books.mutex);
    return g_queue_pop_head(&books.unwanted);
}

/* It leaves the storage to holding_settle, so that a kill does not wait for that. */
static bool close_books(const char *id, Closing closing, GError **error)
{
    Facts *facts = closing.service->facts;
    g_autofree char *name = name_of(id);
    bool closed =
        facts_are_fresh(facts, error) && fact_update(facts, name, close_fact, &closing, error);

    if (closed && closing.cargo)
        note_unwanted(json_deep_copy(closing.cargo));
    json_decref(closing.cargo);
    return closed;
}

bool holding_give_up(Sandbox *sandbox, GError **error)
{
    if (!sandbox->snapshot || !holding_may_move(sandbox))
        return true;

    holding_lock(sandbox->id);
    bool closed = close_books(sandbox->id, (Closing){sandbox->service, sandbox}, error);
    if (closed)
        note_given_up(sandbox->id);
    holding_unlock(sandbox->id, false);
    return closed ||
           fail_prefix(error, "cannot kill a paused sandbox that another node could resume: ");
}

void holding_note_state(const Sandbox *sandbox)
{
    if (!sandbox->service->facts || sandbox->state != SANDBOX_ENDED)
        return;

    HOLD(&books.mutex);
    json_object_del(books.given_up, sandbox->id);
    if (json_object_del(books.offered_at, sandbox->id) == 0 || sandbox->snapshot)
        enter(&books.unsettled, sandbox->id, 0);
}

bool holding_is_unsettled(const char *id)
{
    HOLD(&books.mutex);
    return field_get(books.unsettled, id) != NULL;
}

/* Unless it has come back. */
static bool settle(const char *id, Closing closing, GError **error)
{
    holding_lock(id);
    g_autoptr(Sandbox) present = registry_look_up(closing.service->registry, id);
    bool settled = present || close_books(id, closing, error);

    holding_unlock(id, false);
    return settled;
}

static char *next_unsettled(void)
{
    HOLD(&books.mutex);
    char *id = g_strdup(json_object_iter_key(json_object_iter(books.unsettled)));

    json_object_del(books.unsettled, id ?: "");
    return id;
}

bool holding_settle(Service *service, GError **error)
{
    for (;;) {
        g_autofree char *id = next_unsettled();

        if (!id)
            break;
        if (!settle(id, (Closing){service}, error)) {
            HOLD(&books.mutex);
            enter(&books.unsettled, id, 0);
            return false;
        }
    }
    for (json_t *cargo = NULL; (cargo = next_unwanted()); json_decref(cargo))
        cargo_discard(service, cargo);
    return true;
}

/* An offer of this node's, of a sandbox that it lacks, is from a state directory that it has lost.
 */
bool holding_tidy(Service *service, const char *id, json_t *digests, GError **error)
{
    g_auto(Fact) fact = {0};

    if (!settle(id, (Closing){service, .spares_offer = true}, error) ||
        !holding_read(service, id, &fact, error))
        return false;

    const json_t *template = field_get(field_get(fact.value, "description"), "template");
    json_object_set_new(digests, field_text(template, "digest") ?: "", json_true());
    return true;
}
