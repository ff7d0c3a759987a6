#include "sandbox/moving.h"

#include "base/random.h"
#include "sandbox/cargo.h"
#include "sandbox/drain.h"
#include "sandbox/holding.h"
#include "sandbox/keys.h"
#include "sandbox/pause.h"
#include "sandbox/registry.h"
#include "sandbox/terms.h"
#include "sandbox/usage.h"

/* A server that stops closes its listeners a moment before it says so. */
#define NOTICE_WAIT_MS SECOND_MS
#define OFFER_WAIT_MS (2 * MINUTE_MS)
#define OFFER_CHECK_US 200000

bool moving_is_draining(const Service *service)
{
    return service->facts && drain_is_under_way();
}

/* The fact names this node a moment before the registry has the sandbox. To disown it then would
 * make the asker take it away again, or report it as gone. */
static Sandbox *look_up_after_arrival(Service *service, const char *id)
{
    Sandbox *sandbox = registry_look_up(service->registry, id);

    if (sandbox)
        return sandbox;
    holding_lock(id);
    holding_unlock(id, false);
    return registry_look_up(service->registry, id);
}

bool moving_is_here(Service *service, const char *id, int hangup_fd)
{
    g_autoptr(Sandbox) sandbox = look_up_after_arrival(service, id);
    g_auto(Fact) fact = {0};

    if (!sandbox || !sandbox->snapshot || !holding_may_move(sandbox))
        return sandbox != NULL;
    if (drain_is_under_way())
        drain_see_off(sandbox, hangup_fd);
    else if (holding_read(service, id, &fact, NULL))
        holding_drop_if_stale(sandbox, &fact);
    return !sandbox_is_over(sandbox);
}

bool moving_locate(Service *service, const char *id, char **ret_node, GError **error)
{
    g_auto(Fact) fact = {0};

    if (holding_is_possible(service) && id_is_valid(id) && !holding_read(service, id, &fact, error))
        return false;
    *ret_node = g_strdup(field_text(fact.value, "node"));
    return true;
}

static bool fail_not_offered(const char *id, GError **error)
{
    return fail(error, ERR_NOT_FOUND, "no paused sandbox %.60s is in the cluster's storage", id);
}

static bool check_offer(const Fact *fact, const char *id, const char *holder, GError **error)
{
    const json_t *description = field_get(fact->value, "description");
    const char *node = field_text(fact->value, "node");

    if (node && !g_str_equal(node, holder))
        return fail(error, ERR_CONFLICT, "sandbox %s has moved to the node %s; try again", id,
                    node);
    if (!json_is_true(field_get(fact->value, "on_offer")) ||
        json_integer_value(field_get(description, "used_at_ms")) +
                terms_request(field_get(description, "terms")).lifecycle.keep_for_ms <
            wall_ms())
        return fail_not_offered(id, error);
    return true;
}

typedef struct {
    const char *node, *id, *holder;
    const json_t *offered;
} Claim;

static bool claim(json_t **value, void *context, GError **error)
{
    const Claim *claim = context;
    json_t *stale = field_get(*value, "stale");

    if (!check_offer(&(Fact){.value = *value}, claim->id, claim->holder, error))
        return false;
    if (!json_equal(field_get(*value, "description"), claim->offered))
        return fail(error, ERR_CONFLICT, "sandbox %s has run meanwhile; try again", claim->id);
    json_object_set_new(stale, claim->holder, json_true());
    json_object_del(stale, claim->node);
    json_object_set_new(*value, "node", json_string(claim->node));
    return true;
}

/* If this fails, the fact still has the offer, so it can be taken again. */
static bool settle_in(Service *service, json_t *description, const char *holder, GError **error)
{
    Actor owner = terms_actor(field_get(description, "terms"));
    json_auto_t *details =
        json_pack("{ss ss}", "from_node", holder, "snapshot_id", field_text(description, "id"));
    g_autoptr(Snapshot) snapshot =
        record_request(service->record, &owner, "sandbox.arrive", details, NULL, error)
            ? snapshot_import(service, description, error)
            : NULL;
    g_autoptr(Sandbox) paused = snapshot ? sandbox_from_pause(service, snapshot) : NULL;
    bool is_revoked = false;

    if (!paused)
        return false;
    paused->on_the_books = true;
    if (!registry_put(service->registry, paused, error))
        return false;
    usage_note_state(paused);
    /* Now that a later revocation finds it. A resume asks again. */
    if (owner.key_id && store_key_is_revoked(service->store, owner.key_id, &is_revoked, NULL) &&
        is_revoked)
        keys_end_revoked(service, owner.key_id);
    return true;
}

static bool take(Service *service, const char *id, const char *holder, bool *ret_is_ours,
                 GError **error)
{
    g_autoptr(Sandbox) present = registry_look_up(service->registry, id);
    g_auto(Fact) fact = {0};

    if (!holding_read(service, id, &fact, error))
        return false;
    if (present && !sandbox_is_over(present) &&
        (!present->snapshot || !holding_drop_if_stale(present, &fact)))
        return true;
    if (!check_offer(&fact, id, holder, error))
        return false;
    /* It is its own end that this node has yet to tell of. */
    if (holding_names_this_node(service, &fact) && (present || holding_is_unsettled(id)))
        return fail_not_offered(id, error);
    if (drain_is_under_way())
        return fail(error, ERR_BUSY, "this node is draining or stopping; ask another");

    Claim wish = {service->facts->node, id, holder, field_get(fact.value, "description")};
    json_auto_t *description = json_deep_copy(wish.offered);
    g_autoptr(Template) held =
        cargo_receive(service, description, field_get(fact.value, "cargo"), error);

    if (!held)
        return fail_prefix(error,
                           "sandbox %s stays with the node %s, as it cannot move to %s: ", id,
                           holder, wish.node);
    if ((*ret_is_ours = fact_update(service->facts, fact.name, claim, &wish, error)) &&
        settle_in(service, description, holder, error))
        return true;
    saved_remove(field_text(description, "id"));
    return false;
}

bool moving_take_now(Service *service, const char *id, const char *holder, GError **error)
{
    bool is_ours = false;

    if (!holding_is_possible(service) || !id_is_valid(id))
        return fail_not_offered(id, error);
    holding_lock(id);
    bool taken = take(service, id, holder, &is_ours, error);
    holding_unlock(id, is_ours);
    return taken;
}

static bool is_about_to_be_offered(Service *service, const char *id, const char *holder)
{
    g_autofree char *name = fact_name_for(STOPPING, holder);
    g_auto(Fact) notice = {0};

    return fact_read(service->facts, name, &notice, NULL) &&
           field_get(field_get(notice.value, "sandboxes"), id) &&
           json_integer_value(field_get(notice.value, "until_ms")) > wall_ms();
}

bool moving_take(Service *service, const char *id, const char *holder, int hangup_fd,
                 GError **error)
{
    if (!holding_is_possible(service) || g_str_equal(holder, service->facts->node))
        return moving_take_now(service, id, holder, error);

    Wait wait = wait_or_hangup(wait_for(OFFER_WAIT_MS), hangup_fd);
    for (int64_t grace_until = now_ms() + NOTICE_WAIT_MS; wait_goes_on(wait, NULL);
         g_usleep(OFFER_CHECK_US)) {
        bool may_come = now_ms() < grace_until || is_about_to_be_offered(service, id, holder);
        g_autoptr(GError) problem = NULL;

        if (moving_take_now(service, id, holder, &problem))
            return true;
        if (!may_come || !error_is(problem, ERR_NOT_FOUND))
            return fail(error, problem->code, "%s", problem->message);
    }
    return fail(error, ERR_BUSY, "the node %s is stopping, and has yet to pass sandbox %s on",
                holder, id);
}
