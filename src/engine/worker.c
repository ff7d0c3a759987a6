#include "engine/worker.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "wire/isolate.h"
#include "wire/message.h"

#define IDLE_COUNT_MAX 64
#define CALLS_MAX 20000
#define SERVICE_MS (5 * MINUTE_MS) /* how long after its start it still takes calls */
#define MODULES_COUNT_MAX 1024
#define MODULES_SIZE_MAX ISOLATE_BLOB_SIZE_MAX

typedef struct {
    char *key;
    GBytes *compiled;
} Module;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static GQueue idle, modules; /* the last used first */
static size_t modules_size;

void worker_free(Worker *worker)
{
    g_clear_pointer(&worker->machine, machine_free);
    g_clear_pointer(&worker->stream, stream_free);
    g_clear_pointer(&worker->module, g_bytes_unref);
    g_free(worker->kind);
    g_free(worker);
}

/* Names are printable, so they hold no line break, and none is empty. */
static char *owner_of(const WorkerNeed *need)
{
    return g_strconcat(need->agent, "\n", need->user ?: "", "\n", NULL);
}

static bool has_served(const Worker *worker)
{
    return worker && now_ms() - worker->started_at > SERVICE_MS;
}

static Worker *take_idle(const char *kind, int64_t needed_until)
{
    HOLD(&mutex);

    for (GList *link = idle.head, *next = NULL; link; link = next) {
        Worker *worker = link->data;

        next = link->next;
        if (!g_str_equal(worker->kind, kind))
            continue;
        g_queue_delete_link(&idle, link);
        if (!has_served(worker) && worker->retires_at > needed_until &&
            !fd_has_hung_up(stream_fd(worker->stream)))
            return worker;
        worker_free(worker);
    }
    return NULL;
}

/* The stream is made here. Were it the worker's, that could keep a copy of our end and make it
 * blocking, so that no deadline would hold. */
static bool greet(Worker *worker, Wait wait, GError **error)
{
    json_auto_t *greeting = json_object();
    g_auto(Message) ready = {0};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket pair");
    auto_fd int far_fd = ends[1];
    worker->stream = stream_new(ends[0]);
    return message_send(worker->machine->monitor_fd, greeting, &far_fd, 1, wait, error) &&
           message_receive(worker->machine->monitor_fd, wait, &ready, error);
}

static bool start(Worker *worker, const WorkerNeed *need, Wait wait, GError **error)
{
    Template language = {.id = (char *)need->language};
    Shape shape = {BOUNDARY_ISOLATE, &language, need->limits, .unobserved = true};
    int64_t life_ms = SERVICE_MS + need->limits.timeout_ms;

    if (!(worker->machine = machine_launch(need->launcher_fd, &shape, (Launch){0}, wait, error)))
        return false;
    worker->started_at = now_ms();
    worker->retires_at = worker->started_at + life_ms;
    if (machine_set_deadline(worker->machine, life_ms, error) && greet(worker, wait, error))
        return true;
    machine_explain_failure(worker->machine, error);
    return false;
}

Worker *worker_take(const WorkerNeed *need, bool unused, Wait wait, GError **error)
{
    g_autofree char *owner = owner_of(need);
    g_autofree char *kind = g_strdup_printf("%s%s %" PRId64 " %" PRId64, owner, need->language,
                                            need->limits.memory, need->limits.millicpus);
    g_autoptr(Worker) worker = unused ? NULL : take_idle(kind, now_ms() + need->limits.timeout_ms);

    if (worker)
        return g_steal_pointer(&worker);
    worker = g_new0(Worker, 1);
    worker->kind = g_steal_pointer(&kind);
    if (start(worker, need, wait, error))
        return g_steal_pointer(&worker);
    g_prefix_error(error, "cannot start an isolate's worker: ");
    return NULL;
}

void worker_give_back(Worker *worker)
{
    HOLD(&mutex);

    if (++worker->calls < CALLS_MAX)
        g_queue_push_head(&idle, worker);
    else
        worker_free(worker);
    while (idle.length > IDLE_COUNT_MAX || has_served(g_queue_peek_tail(&idle)))
        worker_free(g_queue_pop_tail(&idle));
}

char *module_key(const WorkerNeed *need, Cursor code)
{
    g_autofree char *owner = owner_of(need);
    g_autofree char *hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, code.data, code.size);

    return g_strconcat(owner, hash, NULL);
}

GBytes *module_look_up(const char *key)
{
    HOLD(&mutex);

    for (GList *link = modules.head; link; link = link->next) {
        const Module *module = link->data;

        if (g_str_equal(module->key, key)) {
            g_queue_unlink(&modules, link);
            g_queue_push_head_link(&modules, link);
            return g_bytes_ref(module->compiled);
        }
    }
    return NULL;
}

void module_keep(const char *key, GBytes *compiled)
{
    Module *module = g_new(Module, 1);
    HOLD(&mutex);

    *module = (Module){g_strdup(key), g_bytes_ref(compiled)};
    g_queue_push_head(&modules, module);
    modules_size += g_bytes_get_size(compiled);
    while (modules.length > MODULES_COUNT_MAX || modules_size > MODULES_SIZE_MAX) {
        module = g_queue_pop_tail(&modules);
        modules_size -= g_bytes_get_size(module->compiled);
        g_bytes_unref(module->compiled);
        g_free(module->key);
        g_free(module);
    }
}
