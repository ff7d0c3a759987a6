/* One thread for each sandbox reads its tracer, writes the events, and wakes whoever has asked the
 * tracer something. Replies come in line with the events, so one that has been read proves that all
 * before it is in the record. */
#include "sandbox/steps.h"

#include <errno.h>
#include <sys/socket.h>

#include "engine/observe.h"
#include "engine/saved.h"
#include "sandbox/dials.h"
#include "sandbox/step_budget.h"
#include "wire/message.h"

#define REPLY_WAIT_MS (2 * MINUTE_MS)
#define LOSSES_EVERY_MS (10 * SECOND_MS)
#define REFUSAL_SIZE_MAX 500

struct Steps {
    Sandbox *sandbox;
    Witness witness;
    int fd; /* the machine's */
    pthread_t reader;

    pthread_mutex_t send_mutex; /* keeps serials in order */
    uint32_t asked;

    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t changed;
    uint32_t answered;
    char *lineage, *refusal;
    bool is_over;
    StepBudget budget;
    int64_t losses_due;
    Dials dials;
    GPtrArray *cells;
};

static Witness witness_for(Boundary boundary)
{
    if (boundary_is_vm(boundary))
        return (Witness){"guest", "guest-kernel"};
    return (Witness){"host", boundary == BOUNDARY_GVISOR ? "gvisor" : "host-kernel"};
}

/* With the mutex held. */
static bool record_losses(Steps *steps, GError **error)
{
    steps->losses_due = now_ms() + LOSSES_EVERY_MS;
    return step_budget_record_losses(&steps->budget, steps->sandbox->service->record,
                                     &steps->sandbox->actor, &steps->witness, error);
}

static StepId step_of(const Steps *steps, const Sighting *sighting)
{
    g_autofree char *named = cursor_to_string(sighting->step);
    StepId step = {0};

    if (named && id_is_valid(named))
        g_strlcpy(step.text, named, sizeof step.text);
    else if (steps->cells->len == 1)
        g_strlcpy(step.text, g_ptr_array_index(steps->cells, 0), sizeof step.text);
    return step;
}

/* Returns whether it is to be recorded. */
static bool consider(Steps *steps, const Sighting *sighting, bool has_room, StepId *ret_step)
{
    HOLD(&steps->mutex);
    Dial dial = {.port = (uint16_t)sighting->number, .at = now_ms()};
    Cursor address = sighting->path;

    *ret_step = dial.step = step_of(steps, sighting);
    if (sighting->kind == SIGHTING_LOST)
        step_budget_lose(&steps->budget, sighting->number, sighting->path);
    if (sighting->kind == SIGHTING_DIAL && cursor_take_u32(&address, &dial.address))
        dials_add(&steps->dials, dial);
    return sighting->kind <= SIGHTING_SYMLINK &&
           step_budget_admits(&steps->budget, sighting, has_room, dial.at);
}

static bool take_sightings(Steps *steps, Cursor bytes, GError **error)
{
    const Sandbox *sandbox = steps->sandbox;
    bool has_room = record_disk_has_room();

    while (!cursor_is_empty(&bytes)) {
        Sighting sighting = {0};
        StepId step = {0};

        if (!sighting_take(&bytes, &sighting))
            return fail(error, ERR_PROTOCOL, "the tracer sent a malformed event");
        if (!consider(steps, &sighting, has_room, &step))
            continue;
        sighting.step = cursor_from_string(step.text);
        if (!record_sighting(sandbox->service->record, &sandbox->actor, &steps->witness, &sighting,
                             error))
            return false;
    }
    return true;
}

static bool take_reply(Steps *steps, uint8_t news, Cursor bytes, GError **error)
{
    HOLD(&steps->mutex);

    if ((news != NEWS_REPLY && news != NEWS_REFUSAL) || !cursor_take_u32(&bytes, &steps->answered))
        return fail(error, ERR_PROTOCOL, "the tracer sent a malformed reply");
    if (news == NEWS_REFUSAL && !steps->refusal)
        steps->refusal = g_strndup((const char *)bytes.data, MIN(bytes.size, REFUSAL_SIZE_MAX));
    if (news == NEWS_REPLY && !cursor_is_empty(&bytes)) {
        g_free(steps->lineage);
        steps->lineage = cursor_to_string(bytes);
    }
    pthread_cond_broadcast(&steps->changed);
    return true;
}

/* Records the losses if it is time to, and says how long to wait for more news. */
static bool tend_losses(Steps *steps, Wait *ret_wait, GError **error)
{
    HOLD(&steps->mutex);

    if (now_ms() >= steps->losses_due && step_budget_has_losses(&steps->budget) &&
        !record_losses(steps, error))
        return false;
    *ret_wait = (Wait){step_budget_has_losses(&steps->budget) ? steps->losses_due : NO_DEADLINE};
    return true;
}

/* ERR_CLOSED if the tracer has gone without its last word. */
static bool read_to_end(Steps *steps, GError **error)
{
    g_autofree uint8_t *buffer = g_malloc(STEPS_DATAGRAM_SIZE_MAX);

    for (Wait wait = {0}; tend_losses(steps, &wait, error);) {
        if (!wait_ready(wait, steps->fd, POLLIN, NULL))
            continue;

        ssize_t size = recv(steps->fd, buffer, STEPS_DATAGRAM_SIZE_MAX, MSG_DONTWAIT);
        Cursor bytes = cursor_from(buffer, (size_t)MAX(size, 0));
        uint8_t news = 0;
        /* A peer that closed with a request unread gives ECONNRESET, before its last words. */
        if (size < 0 && (errno == ECONNRESET || errno == EAGAIN))
            continue;
        if (!cursor_take_u8(&bytes, &news))
            return fail(error, ERR_CLOSED, "the tracer stopped before it had reported everything");
        if (news == NEWS_END)
            return true;
        if (news == NEWS_SIGHTINGS ? !take_sightings(steps, bytes, error)
                                   : !take_reply(steps, news, bytes, error))
            return false;
    }
    return false;
}

static void *read_tracer(void *argument)
{
    Steps *steps = argument;
    g_autoptr(GError) problem = NULL, last_problem = NULL;

    /* A tracer's death is the keeper's to report. */
    if (!read_to_end(steps, &problem) && !error_is(problem, ERR_CLOSED))
        sandbox_end(steps->sandbox, ENDED_BY_FAILURE, problem->message);
    shutdown(steps->fd, SHUT_RDWR); /* else it would wait to be read */

    HOLD(&steps->mutex);
    if (problem && !steps->refusal)
        step_budget_lose(&steps->budget, 0, cursor_from_string(problem->message));
    if (!record_losses(steps, &last_problem))
        log_line("sandbox %s: %s", steps->sandbox->id, last_problem->message);
    steps->is_over = true;
    pthread_cond_broadcast(&steps->changed);
    return NULL;
}

static uint32_t send_request(Steps *steps, json_t *request, Wait wait)
{
    HOLD(&steps->send_mutex);

    json_object_set_new(request, "serial", json_integer(++steps->asked));
    /* If the tracer has gone, the reader is about to finish. */
    ignore_result(message_send(steps->fd, request, NULL, 0, wait, NULL));
    return steps->asked;
}

/* Takes `request`. Returns whether it was answered. */
static bool ask(Steps *steps, json_t *request)
{
    json_auto_t *owned = request;
    Wait wait = wait_for(REPLY_WAIT_MS);
    uint32_t serial = send_request(steps, owned, wait);
    HOLD(&steps->mutex);

    while ((int32_t)(steps->answered - serial) < 0) {
        if (steps->is_over)
            return false;
        if (!condition_wait_until(&steps->changed, &steps->mutex, wait.deadline)) {
            sandbox_end(steps->sandbox, ENDED_BY_FAILURE, "the sandbox's tracer does not answer");
            return false;
        }
    }
    return true;
}

static Steps *steps_new(Sandbox *sandbox)
{
    Steps *steps = g_new(Steps, 1);

    *steps = (Steps){sandbox,
                     witness_for(sandbox->grant->boundary),
                     sandbox->machine->tracer_fd,
                     .send_mutex = PTHREAD_MUTEX_INITIALIZER,
                     .mutex = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .budget = step_budget_new(),
                     .cells = g_ptr_array_new_with_free_func(g_free)};
    return steps;
}

bool steps_attach(Sandbox *sandbox, const json_t *saved, Wait wait, GError **error)
{
    RecordLevel level = sandbox->grant->record_level;
    if (level == RECORD_REQUESTS)
        return true;
    /* A container's processes are new, and what init did to restore its files is not news. */
    if (!boundary_saves_memory(sandbox->grant->boundary))
        saved = NULL;

    Steps *steps = steps_new(sandbox);
    if (!thread_start(read_tracer, steps, &steps->reader, error)) {
        steps_free(steps);
        return false;
    }
    sandbox->steps = steps;

    bool answered =
        ask(steps, json_pack("{ss sb ss*}", "op", "start", "reads", level == RECORD_READS,
                             "lineage", saved ? field_text_or_empty(saved, "lineage") : NULL));
    pthread_mutex_lock(&steps->mutex);
    const char *refusal = steps->refusal ?: answered ? NULL : "its tracer has stopped";
    pthread_mutex_unlock(&steps->mutex);
    if (refusal)
        return fail(error, ERR_UNAVAILABLE,
                    "cannot observe the sandbox's processes and files: %s; use another tier, or "
                    "give the agent \"record: requests\"",
                    refusal);
    return level != RECORD_READS || observe_reads(sandbox->machine, wait, error);
}

void steps_detach(Sandbox *sandbox)
{
    if (sandbox->steps)
        pthread_join(sandbox->steps->reader, NULL);
}

void steps_free(Steps *steps)
{
    if (!steps)
        return;
    step_budget_clear(&steps->budget);
    g_ptr_array_unref(steps->cells);
    g_free(steps->lineage);
    g_free(steps->refusal);
    g_free(steps);
}

json_t *steps_save(Sandbox *sandbox)
{
    Steps *steps = sandbox->steps;

    if (!steps || !ask(steps, json_pack("{ss}", "op", "save")))
        return json_object();
    HOLD(&steps->mutex);
    return json_pack("{so}", "lineage", json_from_text(steps->lineage ?: ""));
}

void steps_begin_cell(Sandbox *sandbox, const char *step)
{
    Steps *steps = sandbox->steps;

    if (!steps)
        return;
    HOLD(&steps->mutex);
    g_ptr_array_add(steps->cells, g_strdup(step));
}

void steps_conclude(Sandbox *sandbox, const char *step)
{
    Steps *steps = sandbox->steps;
    g_autoptr(GError) error = NULL;
    guint index = 0;

    if (!steps)
        return;
    ask(steps, json_pack("{ss}", "op", "flush"));

    HOLD(&steps->mutex);
    dials_forget(&steps->dials, step);
    if (g_ptr_array_find_with_equal_func(steps->cells, step, g_str_equal, &index))
        g_ptr_array_remove_index(steps->cells, index);
    if (!record_losses(steps, &error))
        sandbox_end(sandbox, ENDED_BY_FAILURE, error->message);
}

StepId steps_who_dialled(void *sandbox, uint32_t address, uint16_t port)
{
    Steps *steps = ((Sandbox *)sandbox)->steps;

    if (!steps || !port)
        return (StepId){0};
    ask(steps, json_pack("{ss}", "op", "flush"));
    HOLD(&steps->mutex);
    return dials_find(&steps->dials, address, port, now_ms());
}
