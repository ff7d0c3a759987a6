/* Each second, a look at the few facts that are watched. */
#include "sandbox/adoption.h"
#include "sandbox/drain.h"
#include "sandbox/housekeeping.h"
#include "sandbox/keys.h"
#include "sandbox/shared.h"
#include "store/shared.h"

#define LOOK_EVERY_US G_USEC_PER_SEC
#define FIRST_LOOK_WAIT_MS (3 * SECOND_MS)

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t looked;
    bool has_looked;
    json_t *templates; /* as last listed, until they are followed */
} known = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Those of `watched` in one folder, by the rest of their names. */
static json_t *select_folder(json_t *watched, const char *folder)
{
    json_t *selected = json_object(), *entry = NULL;
    const char *name = NULL;

    json_object_foreach(watched, name, entry)
        if (g_str_has_prefix(name, folder))
            json_object_set(selected, name + strlen(folder), entry);
    return selected;
}

typedef struct {
    Service *service;
    json_t *revoked; /* those that have been acted on */
    bool has_joined, has_failed;
} Watch;

static bool follow_revocations(Watch *watch, json_t *watched, GError **error)
{
    json_auto_t *revoked = select_folder(watched, REVOCATIONS);
    const char *id = NULL;
    json_t *entry = NULL;

    json_object_foreach(revoked, id, entry) {
        if (field_get(watch->revoked, id))
            continue;

        bool is_marked =
            shared_key_mark_revoked(watch->service->store, id,
                                    json_integer_value(field_get(entry, "changed_at_ms")), error);
        keys_end_revoked(watch->service, id);
        if (!is_marked)
            return false;
        json_object_set_new(watch->revoked, id, json_true());
    }
    return true;
}

static void note_templates(json_t *watched)
{
    json_auto_t *templates = select_folder(watched, SHARED_TEMPLATES);
    HOLD(&known.mutex);

    json_decref(known.templates);
    known.templates = json_deep_copy(templates);
}

static json_t *await_templates(void)
{
    HOLD(&known.mutex);

    while (!known.templates)
        pthread_cond_wait(&known.looked, &known.mutex);
    return g_steal_pointer(&known.templates);
}

/* Apart from the looks, as a large entry is in storage, which must not hold up a revocation. */
static void *keep_following_templates(void *context)
{
    Service *service = context;

    for (bool has_failed = false;;) {
        g_autoptr(GError) error = NULL;
        json_auto_t *listed = await_templates();

        if (!catalog_follow(service->catalog, listed, &error) && !has_failed)
            log_line("cluster: templates: %s", error->message);
        has_failed = error != NULL;
    }
    return NULL;
}

static bool look(Watch *watch, GError **error)
{
    Service *service = watch->service;
    int64_t began_at = now_ms();
    json_auto_t *watched = facts_list(service->facts, WATCHED, error);
    bool is_draining = false;

    if (!watched || !follow_revocations(watch, watched, error) ||
        !shared_policy_follow(service, watched, error) ||
        !(watch->has_joined = watch->has_joined || shared_keys_publish(service->store, error)))
        return false;
    service->facts->heard_at = began_at;
    note_templates(watched);

    json_auto_t *released = select_folder(watched, RELEASED);
    if (!nomad_is_draining(service->facts->nomad, &is_draining, error))
        return false;
    drain_note(is_draining);
    adoption_note(released);
    return true;
}

static void note_look(void)
{
    HOLD(&known.mutex);
    known.has_looked = true;
    pthread_cond_broadcast(&known.looked);
}

static void *keep_looking(void *service)
{
    Watch watch = {service, json_object()};

    for (;;) {
        g_autoptr(GError) error = NULL;
        bool has_failed = !look(&watch, &error);

        if (has_failed != watch.has_failed)
            log_line("cluster: %s", has_failed ? error->message : "the shared state is back");
        watch.has_failed = has_failed;
        note_look();
        g_usleep(LOOK_EVERY_US);
    }
    return NULL;
}

bool shared_start(Service *service, GError **error)
{
    int64_t deadline = now_ms() + FIRST_LOOK_WAIT_MS;

    if (!service->facts)
        return true;
    if (!housekeeping_start(service, error) || !drain_start(service, error) ||
        !adoption_start(service, error) || !thread_start(keep_looking, service, NULL, error) ||
        !thread_start(keep_following_templates, service, NULL, error))
        return false;

    HOLD(&known.mutex);
    while (!known.has_looked && condition_wait_until(&known.looked, &known.mutex, deadline))
        continue;
    return true;
}
