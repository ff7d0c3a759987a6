/* fumehood-tracer: reads what an engine says of its sandbox's processes and files, which is
 * hostile, and gives the server plain sightings with their steps. It runs in a jail, with one
 * thread. wire/steps.h has its protocol. */
#include <unistd.h>

#include "tracer/confine.h"
#include "tracer/feed.h"
#include "tracer/lineage.h"
#include "tracer/outbox.h"
#include "wire/message.h"

/* Waking for each event would cost the sandbox more than reporting it does. */
#define NAP_MS 2
#define GUEST_ANSWER_MS (10 * SECOND_MS)
#define HELD_SIZE_MAX MIB
#define LINEAGE_SIZE_MAX (96 * KIB)

typedef struct {
    uint32_t serial;
    bool saves;
    uint64_t ticket;
    int64_t deadline;
} Flush;

typedef struct {
    const char *argument;
    Sink in, out;
    Feed feed;
    Outbox outbox;
    Lineage *lineage; /* NULL until the sandbox has an owner */
    GByteArray *held; /* until then */
    uint32_t held_lost;
    GQueue flushes;
} Tracer;

static void take_in(void *context, const Sighting *sighting)
{
    Tracer *tracer = context;

    if (tracer->lineage)
        lineage_take(tracer->lineage, sighting);
    else if (tracer->held->len < HELD_SIZE_MAX)
        sighting_append(tracer->held, sighting);
    else
        tracer->held_lost++;
}

static void take_out(void *outbox, const Sighting *sighting)
{
    outbox_add(outbox, sighting);
}

static void start(Tracer *tracer, json_t *request, uint32_t serial)
{
    json_t *saved = field_get(request, "lineage");
    const Feed *feed = &tracer->feed;

    feed_read(&tracer->feed);
    if (feed->fd < 0 || (feed->kind == FEED_GVISOR && !feed->has_greeted)) {
        const char *why = feed->kind == FEED_NONE ? tracer->argument : "its engine reports nothing";
        outbox_add_news(&tracer->outbox, NEWS_REFUSAL, serial, cursor_from_string(why));
        return;
    }
    tracer->in.wants_reads = tracer->out.wants_reads = json_is_true(field_get(request, "reads"));
    tracer->lineage = lineage_new(&tracer->out);
    if (saved) {
        Sighting sighting = {0};

        lineage_load(tracer->lineage, json_to_cursor(saved));
        for (Cursor rest = cursor_from_array(tracer->held); sighting_take(&rest, &sighting);)
            lineage_take(tracer->lineage, &sighting);
        if (tracer->held_lost)
            sink_lose(&tracer->out, tracer->held_lost, "they came while the sandbox was resumed");
    }
    g_clear_pointer(&tracer->held, g_byte_array_unref);
    outbox_add_news(&tracer->outbox, NEWS_REPLY, serial, (Cursor){0});
}

static bool serve_request(Tracer *tracer)
{
    g_auto(Message) request = {0};

    if (!message_receive(TRACER_FD_SERVER, wait_for(0), &request, NULL))
        return false;

    const char *op = field_text_or_empty(request.body, "op");
    uint32_t serial = (uint32_t)field_number(request.body, "serial");
    if (g_str_equal(op, "guest")) {
        feed_connect(&tracer->feed, message_take_fd(&request, 0));
    } else if (g_str_equal(op, "start") && !tracer->lineage) {
        start(tracer, request.body, serial);
    } else {
        /* A microVM that was just saved may stand still. What it has not reported, it keeps. */
        bool saves = g_str_equal(op, "save");
        Flush flush = {serial, saves, saves ? 0 : feed_ask(&tracer->feed),
                       now_ms() + GUEST_ANSWER_MS};
        g_queue_push_tail(&tracer->flushes, g_memdup2(&flush, sizeof flush));
    }
    return true;
}

static void answer_flushes(Tracer *tracer)
{
    for (const Flush *flush = NULL; (flush = g_queue_peek_head(&tracer->flushes));
         g_free(g_queue_pop_head(&tracer->flushes))) {
        g_autoptr(GString) saved = NULL;

        if (!feed_has_answered(&tracer->feed, flush->ticket)) {
            if (now_ms() < flush->deadline)
                return;
            sink_lose(&tracer->in, 0, "the guest did not report in time");
        }
        if (tracer->lineage)
            lineage_flush(tracer->lineage);
        if (tracer->lineage && flush->saves)
            saved = lineage_save(tracer->lineage, LINEAGE_SIZE_MAX);
        outbox_add_news(&tracer->outbox, NEWS_REPLY, flush->serial,
                        saved ? cursor_from_text(saved) : (Cursor){0});
    }
}

/* Returns whether the sandbox has stopped, as against the server having gone. */
static bool serve(Tracer *tracer)
{
    for (bool naps = false;;) {
        const Flush *flush = g_queue_peek_head(&tracer->flushes);
        struct pollfd fds[] = {
            {TRACER_FD_SERVER, POLLIN | (tracer->outbox.size ? POLLOUT : 0)},
            {TRACER_FD_KEEPER, POLLIN},
            {naps ? -1 : tracer->feed.fd, POLLIN},
            {naps ? -1 : tracer->feed.log_fd, POLLIN},
        };
        Wait wait = naps ? wait_for(NAP_MS) : (Wait){flush ? flush->deadline : NO_DEADLINE};

        ignore_result(wait_poll(wait, fds, G_N_ELEMENTS(fds), NULL)); /* a time-out is no error */
        if (fds[1].revents)
            return true;
        if ((fds[0].revents & ~POLLOUT) && !serve_request(tracer))
            return false;
        feed_read(&tracer->feed);
        answer_flushes(tracer);
        if (!outbox_send(&tracer->outbox))
            return false;
        naps = (fds[2].revents || fds[3].revents) && tracer->flushes.length == 0 &&
               (tracer->feed.kind != FEED_GVISOR || tracer->feed.has_greeted);
    }
}

static void finish(Tracer *tracer)
{
    if (!tracer->lineage)
        return;
    feed_finish(&tracer->feed);
    lineage_flush(tracer->lineage);
    outbox_add_news(&tracer->outbox, NEWS_END, 0, (Cursor){0});
    /* The keeper ends this if it takes too long. */
    while (outbox_send(&tracer->outbox) && tracer->outbox.size > 0 &&
           wait_ready(wait_unbounded(), TRACER_FD_SERVER, POLLOUT, NULL))
        continue;
}

int main(int argc, char **argv)
{
    static Tracer tracer;
    g_autoptr(GError) error = NULL;

    tracer = (Tracer){argc == 2 ? argv[1] : NULL,
                      {take_in, &tracer},
                      {take_out, &tracer.outbox},
                      .outbox = {TRACER_FD_SERVER},
                      .held = g_byte_array_new()};
    if (!tracer.argument || !feed_open(&tracer.feed, tracer.argument, &tracer.in, &error) ||
        !tracer_confine(&error)) {
        log_line("tracer: %s", error ? error->message : "this program is started by the launcher");
        return EXIT_FAILURE;
    }
    /* Its exit would end the sandbox, which is for the server to do. */
    if (serve(&tracer))
        finish(&tracer);
    else
        ignore_result(wait_ready(wait_unbounded(), TRACER_FD_KEEPER, POLLIN, NULL));
    _exit(EXIT_SUCCESS);
}
