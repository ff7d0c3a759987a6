/* GET /v1/record over all chains. Lines pass as they are stored, so each can still be checked
 * against its own chain. If a node falls silent midway, the reply is cut short. */
#include <unistd.h>

#include "api/cluster/routers.h"
#include "base/fd.h"
#include "record/filter.h"
#include "record/glance.h"

#define LINE_SIZE_MAX (16 * MIB)
#define BATCH_SIZE (64 * KIB)

typedef struct Merge Merge;

typedef struct {
    Merge *merge;
    Answer *answer;
    Cursor unread;
    GByteArray *line; /* the next, with its newline; empty at the end */
    int64_t time_ms;
    pthread_t thread;
} Source;

struct Merge {
    HttpExchange *exchange;
    Wait wait;
    GArray *sources;
    pthread_mutex_t mutex; /* over the exchange and `going_fd`, when following */
    int going_fd;          /* closed to end all threads */
};

static void source_clear(void *source)
{
    g_byte_array_unref(((Source *)source)->line);
}

static bool advance(Source *source, GError **error)
{
    Cursor end = {0};
    Glance glance = {0};

    g_byte_array_set_size(source->line, 0);
    while (!cursor_take_until(&source->unread, "\n", &end)) {
        bytes_append(source->line, source->unread);
        if (source->line->len > LINE_SIZE_MAX)
            return fail(error, ERR_TOO_LARGE, "an event is too long");
        if (!http_body_read(&source->answer->reader, source->merge->wait, &source->unread, error))
            return false;
        if (cursor_is_empty(&source->unread))
            return source->line->len == 0 || fail(error, ERR_PROTOCOL, "an event is cut short");
    }
    bytes_append(source->line, end);
    /* A damaged line keeps its place after the one before it. */
    if (line_glance(cursor_from_array(source->line), &glance))
        source->time_ms = glance.time_ms;
    bytes_append(source->line, cursor_from_string("\n"));
    return true;
}

static Source *earliest(const Merge *merge)
{
    Source *first = NULL;

    for (guint i = 0; i < merge->sources->len; i++) {
        Source *source = &g_array_index(merge->sources, Source, i);

        if (source->line->len > 0 && (!first || source->time_ms < first->time_ms))
            first = source;
    }
    return first;
}

static bool merge_by_time(const Merge *merge, GError **error)
{
    g_autoptr(GByteArray) batch = g_byte_array_new();

    for (guint i = 0; i < merge->sources->len; i++)
        if (!advance(&g_array_index(merge->sources, Source, i), error))
            return false;
    for (Source *source = NULL; (source = earliest(merge));) {
        bytes_append(batch, cursor_from_array(source->line));
        if (!advance(source, error))
            return false;
        if (batch->len < BATCH_SIZE)
            continue;
        if (!http_exchange_write(merge->exchange, cursor_from_array(batch), error))
            return false;
        g_byte_array_set_size(batch, 0);
    }
    return http_exchange_write(merge->exchange, cursor_from_array(batch), error) &&
           http_exchange_end(merge->exchange, error);
}

static bool write_line(const Source *source)
{
    HOLD(&source->merge->mutex);
    return http_exchange_write(source->merge->exchange, cursor_from_array(source->line), NULL);
}

static void stop_following(Merge *merge)
{
    HOLD(&merge->mutex);
    fd_close(&merge->going_fd);
}

static void *follow_one(void *argument)
{
    Source *source = argument;

    while (advance(source, NULL) && source->line->len > 0 && write_line(source))
        continue;
    stop_following(source->merge);
    return NULL;
}

/* Events go out as they come, so only those of one node are in order. */
static bool follow_all(Merge *merge, GError **error)
{
    guint started = 0;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");

    auto_fd int stopped_fd = ends[0];
    merge->going_fd = ends[1];
    merge->wait = wait_or_hangup(merge->wait, stopped_fd);
    for (; started < merge->sources->len; started++) {
        Source *source = &g_array_index(merge->sources, Source, started);

        if (!thread_start(follow_one, source, &source->thread, NULL)) {
            stop_following(merge);
            break;
        }
    }
    while (started > 0)
        pthread_join(g_array_index(merge->sources, Source, --started).thread, NULL);
    return fail(error, ERR_CLOSED, "a node or the client has hung up");
}

Routed view_record(const Trip *trip, GError **error)
{
    Question question = trip_question(trip, trip->request->target);
    json_auto_t *words = json_pack(
        "{so}", "follow", json_from_text(http_target_parameter(trip->call->target, "follow")));
    Routed routed = ROUTED_FAILED;
    bool follows = false;

    question.streams = true;
    question.wait.deadline = now_ms() + RECORD_WAIT_MS;
    g_autoptr(GArray) answers = view_gather(trip, &question, &routed, error);
    if (!answers)
        return routed;

    g_autoptr(GArray) sources = g_array_new(false, false, sizeof(Source));
    Merge merge = {trip->call->exchange,
                   wait_or_hangup(wait_unbounded(), trip->call->client.hangup_fd), sources,
                   PTHREAD_MUTEX_INITIALIZER};
    g_array_set_clear_func(sources, source_clear);
    for (guint i = 0; i < answers->len; i++) {
        Answer *answer = &g_array_index(answers, Answer, i);

        if (answer_is_good(answer))
            g_array_append_vals(sources, &(Source){&merge, answer, .line = g_byte_array_new()}, 1);
    }
    return routed_away_if(record_flag_parse(words, "follow", &follows, error) &&
                          http_exchange_begin(merge.exchange, 200, "application/x-ndjson", error) &&
                          (follows ? follow_all(&merge, error) : merge_by_time(&merge, error)));
}
