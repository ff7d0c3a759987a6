#include "sandbox/adoption.h"

#include "base/random.h"
#include "sandbox/drain.h"
#include "sandbox/holding.h"
#include "sandbox/moving.h"
#include "sandbox/pause.h"
#include "sandbox/setbacks.h"
#include "sandbox/shared.h"
#include "sandbox/terms.h"

#define CHECK_EVERY_US (G_USEC_PER_SEC / 2)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static json_t *waiting; /* by id */

void adoption_note(const json_t *released)
{
    HOLD(&mutex);

    json_decref(waiting);
    waiting = json_deep_copy(released);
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
    g_autofree char *name = g_strconcat(WATCHED RELEASED, id, NULL);
    g_autoptr(GError) problem = NULL;
    g_auto(Fact) hint = {0};

    if (!fact_read(service->facts, name, &hint, error))
        return false;

    const char *holder = field_text(hint.value, "node");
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
    HOLD(&mutex);
    const char *id = NULL;
    json_t *entry = NULL;
    uint32_t choice = 0;

    json_object_foreach(waiting, id, entry)
        if (!setback_is_recent(id))
            g_ptr_array_add(ids, (char *)id);
    if (ids->len == 0)
        return NULL;
    random_bytes(&choice, sizeof choice);

    char *picked = g_strdup(ids->pdata[choice % ids->len]);
    json_object_del(waiting, picked);
    return picked;
}

static void *keep_taking(void *service)
{
    for (;;) {
        g_autoptr(GError) error = NULL;
        g_autofree char *id =
            !drain_is_under_way() && shared_is_ready(service, NULL) ? pick_released() : NULL;

        if (!id)
            g_usleep(CHECK_EVERY_US);
        else if (!take_released(service, id, &error))
            setback_note(id, "not taken from a draining node", error);
    }
    return NULL;
}

bool adoption_start(Service *service, GError **error)
{
    return !holding_is_possible(service) || thread_start(keep_taking, service, NULL, error);
}
