#include "sandbox/intents.h"

#include <errno.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"
#include "sandbox/provider.h"
#include "sandbox/terms.h"

#define INTENTS_DIR PRIVATE_DATA "/remote"
#define INTENT_FORMAT 1
#define INTENT_SIZE_MAX MIB
#define FIRST_TRY_MS (30 * SECOND_MS) /* a kill's answer waits for it */
/* How long after it was sent a create that was never answered may still take effect. */
#define CREATE_LAG_MS (10 * MINUTE_MS)
#define RETRY_MS_MIN SECOND_MS
#define RETRY_MS_MAX (5 * MINUTE_MS)

/* Its file is named for its mark: {"format", "url", "declared_at_ms", "owner", "provider_id"?}. */
struct Intent {
    Service *service;
    char *mark, *path;
    json_t *content;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    GQueue waiting; /* of Intent * */
    bool is_running;
    int64_t retry_ms;
} sweeper = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, G_QUEUE_INIT};

static Intent *intent_new(Service *service, const char *mark, json_t *content)
{
    Intent intent = {service, g_strdup(mark), g_build_filename(INTENTS_DIR, mark, NULL), content};
    return g_memdup2(&intent, sizeof intent);
}

static void intent_free(Intent *intent)
{
    g_free(intent->mark);
    g_free(intent->path);
    json_decref(intent->content);
    g_free(intent);
}

static bool store(const Intent *intent, GError **error)
{
    g_autofree char *text = json_to_text(intent->content);
    g_autoptr(GError) problem = NULL;

    if (g_mkdir_with_parents(INTENTS_DIR, 0700) < 0)
        return fail_errno(error, "cannot make data/remote/ in the state directory");
    if (!g_file_set_contents_full(intent->path, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, &problem))
        return fail(error, ERR_FAILED, "cannot note a remote sandbox: %s", problem->message);

    auto_fd int folder_fd = open(INTENTS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fsync(folder_fd) == 0 || fail_errno(error, "cannot note a remote sandbox");
}

Intent *intent_declare(Service *service, const json_t *owner, GError **error)
{
    g_autofree char *mark = random_id();
    Intent *intent = intent_new(service, mark,
                                json_pack("{si ss sI so}", "format", INTENT_FORMAT, "url",
                                          provider_url(service), "declared_at_ms",
                                          (json_int_t)wall_ms(), "owner", json_deep_copy(owner)));

    if (!store(intent, error))
        g_clear_pointer(&intent, intent_withdraw);
    return intent;
}

const char *intent_mark(const Intent *intent)
{
    return intent->mark;
}

bool intent_confirm(Intent *intent, const char *provider_id, GError **error)
{
    json_object_set_new(intent->content, "provider_id", json_string(provider_id));
    return store(intent, error);
}

void intent_withdraw(Intent *intent)
{
    unlink(intent->path); /* if it stays, the next server finds nothing to destroy */
    intent_free(intent);
}

/* A kill works even when the record does not. */
static void note(const Intent *intent, const char *outcome, const GError *problem)
{
    Actor actor = terms_actor(field_get(intent->content, "owner"));
    json_auto_t *details = json_pack("{ss ss* ss* ss*}", "outcome", outcome, "provider",
                                     terms_text(intent->content, "url"), "provider_sandbox_id",
                                     terms_text(intent->content, "provider_id"), "reason",
                                     problem ? problem->message : NULL);

    ignore_result(
        record_request(intent->service->record, &actor, "remote.destroy", details, NULL, NULL));
}

/* Returns whether it is done with. Not finding a sandbox that may yet appear sets no error. */
static bool destroy(const Intent *intent, int64_t wait_ms, GError **error)
{
    const char *id = terms_text(intent->content, "provider_id");
    int64_t age_ms = wall_ms() - json_integer_value(field_get(intent->content, "declared_at_ms"));
    json_auto_t *reply = provider_order(
        intent->service,
        json_pack("{ss ss* ss}", "op", "destroy", "sandbox_id", id, "mark", intent->mark),
        wait_for(wait_ms), error);
    bool found = json_is_true(field_get(reply, "found"));

    if (!reply || (!found && !id && age_ms < CREATE_LAG_MS))
        return false;
    note(intent, found ? "destroyed" : "absent", NULL);
    return true;
}

static Intent *next_to_sweep(size_t *left_in_round)
{
    HOLD(&sweeper.mutex);

    if (*left_in_round == 0 && sweeper.waiting.length > 0) {
        int64_t deadline = now_ms() + sweeper.retry_ms;

        sweeper.retry_ms = CLAMP(2 * sweeper.retry_ms, RETRY_MS_MIN, RETRY_MS_MAX);
        condition_wait_until(&sweeper.changed, &sweeper.mutex, deadline);
        *left_in_round = sweeper.waiting.length;
    }
    sweeper.is_running = sweeper.waiting.length > 0;
    --*left_in_round;
    return g_queue_pop_head(&sweeper.waiting);
}

static void *sweep(G_GNUC_UNUSED void *unused)
{
    size_t left_in_round = 0;

    for (Intent *intent = NULL; (intent = next_to_sweep(&left_in_round));) {
        g_autoptr(GError) error = NULL;

        if (destroy(intent, 2 * REMOTE_CALL_MS, &error)) {
            intent_withdraw(intent);
            continue;
        }
        if (error)
            log_line("cannot destroy a remote sandbox yet: %s", error->message);
        HOLD(&sweeper.mutex);
        g_queue_push_tail(&sweeper.waiting, intent);
    }
    return NULL;
}

/* If no thread can be started, the next intent tries again, and so does the next server. */
static void leave_to_sweeper(Intent *intent, int64_t retry_ms)
{
    HOLD(&sweeper.mutex);

    g_queue_push_tail(&sweeper.waiting, intent);
    sweeper.retry_ms = retry_ms;
    pthread_cond_signal(&sweeper.changed);
    sweeper.is_running = sweeper.is_running || thread_start(sweep, NULL, NULL, NULL);
}

void intent_settle(Intent *intent)
{
    g_autoptr(GError) error = NULL;

    if (destroy(intent, FIRST_TRY_MS, &error)) {
        intent_withdraw(intent);
        return;
    }
    note(intent, "pending", error);
    leave_to_sweeper(intent, RETRY_MS_MIN);
}

static void recover(Service *service, const char *mark)
{
    Intent *intent = intent_new(service, mark, NULL);
    g_autofree char *text = file_read_text(AT_FDCWD, intent->path, INTENT_SIZE_MAX, NULL);

    intent->content = json_parse_object(cursor_from_string(text ?: ""), NULL);
    if (!id_is_valid(mark)) {
        intent_withdraw(intent); /* a write that was cut short */
    } else if (json_integer_value(field_get(intent->content, "format")) != INTENT_FORMAT) {
        log_line("data/remote/%s is not in a format that this release knows", mark);
        intent_free(intent);
    } else if (g_strcmp0(terms_text(intent->content, "url"), provider_url(service)) != 0) {
        /* Today's key is not for that provider. */
        log_line("data/remote/%s is for a provider that is no longer configured; its lease has to "
                 "end that sandbox",
                 mark);
        note(intent, "left to its lease", NULL);
        intent_withdraw(intent);
    } else {
        leave_to_sweeper(intent, 0);
    }
}

void intents_recover(Service *service)
{
    g_autoptr(GDir) folder = g_dir_open(INTENTS_DIR, 0, NULL);

    for (const char *mark = NULL; folder && (mark = g_dir_read_name(folder));)
        recover(service, mark);
}
