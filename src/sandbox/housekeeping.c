#include "sandbox/housekeeping.h"

#include "sandbox/holding.h"
#include "sandbox/sessions.h"
#include "sandbox/setbacks.h"
#include "store/shared.h"
#include "template/shared_images.h"

#define CHECK_EVERY_MS MINUTE_MS /* that the storage has this node's images */
#define NOMAD_CHECK_US 100000
#define TIDY_EVERY_MS (24 * HOUR_MS)
#define FIRST_TIDY_AFTER_MS (10 * MINUTE_MS)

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
            json_object_set_new(digests, field_text(entry, "digest") ?: "", json_true());
    return images_prune(service->facts, digests, error);
}

static bool tidy(Service *service, GError **error)
{
    return shared_sessions_touch(service->store, error) &&
           shared_sessions_prune(service->store, wall_ms() - SESSION_IDLE_MS, error) &&
           (!holding_is_possible(service) || tidy_storage(service, error));
}

static void *keep_house(void *context)
{
    Service *service = context;
    int64_t tidy_at = now_ms() + FIRST_TIDY_AFTER_MS;

    for (;; g_usleep(CHECK_EVERY_MS * 1000)) {
        g_autoptr(GError) error = NULL;

        while (!facts_are_fresh(service->facts, NULL))
            g_usleep(NOMAD_CHECK_US);
        setbacks_forget_old();
        if (holding_is_possible(service) && (!images_announce(service->facts, &error) ||
                                             !catalog_publish(service->catalog, &error)))
            log_line("cluster: %s", error->message);
        else if (now_ms() >= tidy_at && tidy(service, NULL))
            tidy_at = now_ms() + TIDY_EVERY_MS;
    }
    return NULL;
}

bool housekeeping_start(Service *service, GError **error)
{
    return thread_start(keep_house, service, NULL, error);
}
