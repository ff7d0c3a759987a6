#include "sandbox/setbacks.h"

#include "base/wait.h"

#define RETRY_AFTER_MS (10 * SECOND_MS)
#define FORGET_AFTER_MS MINUTE_MS

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static json_t *failed_at; /* by id */

void setback_note(const char *id, const char *what, const GError *error)
{
    HOLD(&mutex);

    failed_at = failed_at ?: json_object();
    if (!field_get(failed_at, id))
        log_line("sandbox %s: %s: %s", id, what, error->message);
    json_object_set_new(failed_at, id, json_integer(now_ms()));
}

bool setback_is_recent(const char *id)
{
    HOLD(&mutex);
    const json_t *time = field_get(failed_at, id);

    return time && now_ms() - json_integer_value(time) < RETRY_AFTER_MS;
}

void setbacks_forget_old(void)
{
    HOLD(&mutex);
    const char *id = NULL;
    json_t *time = NULL;
    void *next = NULL;

    json_object_foreach_safe(failed_at, next, id, time)
    {
        if (now_ms() - json_integer_value(time) > FORGET_AFTER_MS)
            json_object_del(failed_at, id);
    }
}
