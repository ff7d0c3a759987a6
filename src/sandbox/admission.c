#include "sandbox/admission.h"

#include "sandbox/approvals.h"
#include "sandbox/sessions.h"
#include "store/sessions.h"

/* A run's reply leaves before its sandbox is quite gone, and the next run may be here by then. */
#define PLACE_WAIT_MS (3 * SECOND_MS)

static const char *const WHOSE[COUNTED_BY_COUNT] = {"agent", "user"};

typedef struct {
    int64_t running;
    GArray *starts; /* the times of the last minute's, oldest first */
} Tally;

struct Admissions {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    GHashTable *tallies[COUNTED_BY_COUNT]; /* by name; "" is for requests without a user */
    GHashTable *current;                   /* a set of Admission * */
    int64_t swept_at;
};

struct Admission {
    Admissions *admissions;
    char *key_id;
    Tally *tallies[COUNTED_BY_COUNT];
    bool revoked;
};

static void tally_free(Tally *tally)
{
    g_array_unref(tally->starts);
    g_free(tally);
}

Admissions *admissions_new(void)
{
    Admissions admissions = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                             .current = g_hash_table_new(NULL, NULL)};

    for (CountedBy by = 0; by < COUNTED_BY_COUNT; by++)
        admissions.tallies[by] =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tally_free);
    return g_memdup2(&admissions, sizeof admissions);
}

static guint count_recent_starts(Tally *tally)
{
    int64_t since = now_ms() - MINUTE_MS;
    guint old = 0;

    while (old < tally->starts->len && g_array_index(tally->starts, int64_t, old) <= since)
        old++;
    return g_array_remove_range(tally->starts, 0, old)->len;
}

static gboolean is_blank(G_GNUC_UNUSED void *name, void *tally, G_GNUC_UNUSED void *context)
{
    return ((Tally *)tally)->running == 0 && count_recent_starts(tally) == 0;
}

/* Callers choose users' names, so tallies must not pile up. */
static void sweep(Admissions *admissions)
{
    if (now_ms() - admissions->swept_at < MINUTE_MS)
        return;
    admissions->swept_at = now_ms();
    for (CountedBy by = 0; by < COUNTED_BY_COUNT; by++)
        g_hash_table_foreach_remove(admissions->tallies[by], is_blank, NULL);
}

static Tally *tally_of(Admissions *admissions, const Grant *grant, CountedBy by)
{
    const char *name = by == COUNTED_BY_AGENT ? grant->agent : grant->user ?: "";
    Tally *tally = g_hash_table_lookup(admissions->tallies[by], name);

    if (!tally) {
        tally = g_memdup2(&(Tally){0, g_array_new(false, false, sizeof(int64_t))}, sizeof(Tally));
        g_hash_table_insert(admissions->tallies[by], g_strdup(name), tally);
    }
    return tally;
}

static bool check_rate(Admissions *admissions, const Grant *grant, GError **error)
{
    for (CountedBy by = 0; by < COUNTED_BY_COUNT; by++) {
        Tally *tally = tally_of(admissions, grant, by);
        Quota quota = grant->starts_per_minute[by];
        guint count = count_recent_starts(tally);

        if (!quota.most || count < quota.most)
            continue;

        int64_t free_at = g_array_index(tally->starts, int64_t, count - quota.most) + MINUTE_MS;
        return fail(error, ERR_BUSY, "%s.starts_per_minute allows this %s %d; try again in %d s",
                    quota.rule, WHOSE[by], (int)quota.most,
                    (int)((free_at - now_ms()) / SECOND_MS + 1));
    }
    return true;
}

static bool check_concurrency(Admissions *admissions, const Grant *grant, GError **error)
{
    for (CountedBy by = 0; by < COUNTED_BY_COUNT; by++) {
        Quota quota = grant->concurrency[by];

        if (quota.most && tally_of(admissions, grant, by)->running >= quota.most)
            return fail(error, ERR_BUSY,
                        "%s.concurrency allows this %s %d running at once; wait for one to end, "
                        "or see: fumehood ps",
                        quota.rule, WHOSE[by], (int)quota.most);
    }
    return true;
}

static Admission *take_place(Admissions *admissions, const Entrant *entrant, GError **error)
{
    const Grant *grant = entrant->grant;
    int64_t deadline = now_ms() + PLACE_WAIT_MS;
    HOLD(&admissions->mutex);

    sweep(admissions);
    while (!check_concurrency(admissions, grant, NULL) &&
           condition_wait_until(&admissions->released, &admissions->mutex, deadline))
        continue;
    if (!check_concurrency(admissions, grant, error) || !check_rate(admissions, grant, error))
        return NULL;

    Admission *admission = g_new(Admission, 1);
    int64_t now = now_ms();
    *admission = (Admission){admissions, g_strdup(entrant->actor->key_id)};
    for (CountedBy by = 0; by < COUNTED_BY_COUNT; by++) {
        Tally *tally = admission->tallies[by] = tally_of(admissions, grant, by);

        tally->running++;
        g_array_append_val(tally->starts, now);
    }
    g_hash_table_add(admissions->current, admission);
    return admission;
}

void admission_release(Admission *admission)
{
    if (!admission)
        return;

    Admissions *admissions = admission->admissions;
    HOLD(&admissions->mutex);
    for (CountedBy by = 0; by < COUNTED_BY_COUNT; by++)
        admission->tallies[by]->running--;
    g_hash_table_remove(admissions->current, admission);
    pthread_cond_broadcast(&admissions->released);
    g_free(admission->key_id);
    g_free(admission);
}

void admissions_revoke(Admissions *admissions, const char *key_id)
{
    HOLD(&admissions->mutex);
    g_autoptr(GList) all = g_hash_table_get_keys(admissions->current);

    for (const GList *link = all; link; link = link->next) {
        Admission *admission = link->data;

        admission->revoked |= g_strcmp0(admission->key_id, key_id) == 0;
    }
}

static bool fail_revoked(GError **error)
{
    return fail(error, ERR_UNAUTHENTICATED, "the key that asked for this sandbox has been revoked");
}

bool admission_holds(const Admission *admission, GError **error)
{
    HOLD(&admission->admissions->mutex);
    return !admission->revoked || fail_revoked(error);
}

/* After take_place, so that a revocation is either in the store by now or finds the admission. */
static bool check_key(const Service *service, const char *key_id, GError **error)
{
    bool is_revoked = false;

    if (!store_caller_is_revoked(service->store, key_id, &is_revoked, error))
        return false;
    return !is_revoked || fail_revoked(error);
}

static bool check_session(Service *service, const Entrant *entrant, GError **error)
{
    const Grant *grant = entrant->grant;
    json_auto_t *holdings = json_deep_copy(grant->holdings);

    if (entrant->public_ports && grant->port_labels)
        json_object_set_new(holdings, "public ports", json_integer(grant->port_labels));
    if (entrant->has_volumes && grant->volume_labels)
        json_object_set_new(holdings, "volumes", json_integer(grant->volume_labels));
    /* Else every run would leave a session in the store. */
    if (entrant->is_one_off && !grant->enforces_rule_of_two)
        return session_note_one_off(service, entrant->actor, grant, error);
    return session_take(service, entrant->actor, grant, holdings, error);
}

static bool refuse(Service *service, const Actor *actor, const char *operation,
                   const GError *refusal, GError **error)
{
    json_auto_t *details = json_pack("{ss*}", "approval_id", approval_awaited_by(refusal));

    return service_refuse(service, actor, operation, details, refusal, error);
}

Admission *admission_take(Service *service, const Entrant *entrant, GError **error)
{
    const Actor *actor = entrant->actor;
    g_autoptr(GError) refusal = NULL;
    g_autoptr(Admission) admission = take_place(service->admissions, entrant, &refusal);
    bool admitted = admission && check_key(service, actor->key_id, &refusal) &&
                    check_session(service, entrant, &refusal);

    /* The inventory is no control, so it stops nothing. */
    ignore_result(store_agent_note(service->store, actor->agent,
                                   admitted ? BOUNDARY_NAMES[entrant->grant->boundary] : NULL,
                                   NULL));
    if (admitted)
        return g_steal_pointer(&admission);
    refuse(service, actor, entrant->operation, refusal, error);
    return NULL;
}

bool admission_revise(Service *service, const Actor *owner, const Grant *grant, GError **error)
{
    g_autoptr(GError) refusal = NULL;

    return session_take(service, owner, grant, grant->holdings, &refusal) ||
           refuse(service, owner, "sandbox.egress", refusal, error);
}
