#include "sandbox/screen_daemon.h"

#include "base/bucket.h"
#include "base/fd.h"
#include "engine/guest.h"
#include "record/browser.h"
#include "sandbox/screen.h"
#include "sandbox/step_budget.h"

#define DAEMON_PATH "/usr/local/lib/screen/screen_daemon.py"
#define REPLY_SIZE_MAX (8 * KIB)
#define RECONNECT_DELAY_MS SECOND_MS
/* Beyond this pace a guest's reports wait in the guest, so that it cannot fill the disk. */
#define SIGHTINGS_PER_SECOND 10
#define SIGHTINGS_BURST 500
#define TEXT_PER_SIGHTING 256 /* a longer one counts as several */

struct ScreenFollower {
    Sandbox *sandbox;
    pthread_t thread;
    Bucket pace;
    bool lacks_room;
    uint64_t unwritten; /* for lack of room, and not yet counted in the record */
};

static Stream *begin(Machine *machine, const json_t *request, Wait wait, GError **error)
{
    g_autoptr(Stream) connection = guest_connect_port(machine, SCREEN_DAEMON_PORT, wait, error);

    return connection && frame_send_json(connection, request, wait, error)
               ? g_steal_pointer(&connection)
               : NULL;
}

json_t *screen_daemon_ask(Machine *machine, const json_t *request, Wait wait, GError **error)
{
    wait = wait_or_hangup(wait, machine->ended_fd);
    g_autoptr(Stream) connection = begin(machine, request, wait, error);
    json_auto_t *reply =
        connection ? frame_receive_json(connection, REPLY_SIZE_MAX, wait, error) : NULL;
    json_t *failure = field_get(reply, "failure");

    if (!reply)
        g_prefix_error(error, "the daemon that keeps the sandbox's screen does not answer: ");
    if (failure)
        return fail_null(error, ERR_FAILED, "%s", json_to_string(failure) ?: "the screen failed");
    return g_steal_pointer(&reply);
}

static bool start(Machine *machine, const Template *template, Wait wait, GError **error)
{
    g_autoptr(GString) complaint = g_string_new(NULL);
    json_auto_t *env = template_environment(template);
    json_auto_t *argv =
        json_pack("[ssss]", "/usr/bin/python3", "-ES", DAEMON_PATH, template_screen(template));
    GuestCommand command = {argv, env, GUEST_HOME, .context = complaint,
                            .write_output = guest_keep_complaint};
    GuestExit exit = {0};

    return guest_exec(machine, &command, wait, &exit, error) &&
           (exit.exit_code == 0 ||
            fail(error, ERR_FAILED, "the template's screen exited with status %d: %s",
                 exit.exit_code, complaint->str));
}

bool screen_daemon_prepare(Machine *machine, const Template *template, const char *op, Wait wait,
                           GError **error)
{
    if (!template_screen(template))
        return true;

    json_auto_t *request = json_pack("{ss}", "op", op);
    g_autoptr(GError) problem = NULL;

    /* The daemon is silent while a desktop starts. */
    wait.idle_ms = 0;
    wait.deadline = now_ms() + SCREEN_START_WAIT_MS;
    json_auto_t *reply = screen_daemon_ask(machine, request, wait, &problem);
    if (reply)
        return true;
    if (!error_is(problem, ERR_NOT_FOUND))
        return fail(error, problem->code, "%s", problem->message);
    return start(machine, template, wait, error) &&
           (reply = screen_daemon_ask(machine, request, wait, error));
}

/* Returns false if the machine ends first. */
static bool rest(const Machine *machine, int64_t duration_ms)
{
    g_autoptr(GError) error = NULL;
    struct pollfd nothing = {-1};

    return !wait_poll(wait_or_hangup(wait_for(duration_ms), machine->ended_fd), &nothing, 1,
                      &error) &&
           error_is(error, ERR_TIMEOUT);
}

static bool record_unwritten(ScreenFollower *follower, GError **error)
{
    const Sandbox *sandbox = follower->sandbox;
    uint64_t count = follower->unwritten;

    follower->unwritten = 0;
    return count == 0 || record_lost(sandbox->service->record, &sandbox->actor,
                                     &(Witness){"guest", "browser"}, count, STEP_NO_ROOM, error);
}

/* Within the disk's reserve only the first loss is written at once, and the rest are counted. */
static bool note_sighting(ScreenFollower *follower, const RecordedBrowsing *sighting,
                          GError **error)
{
    const Sandbox *sandbox = follower->sandbox;
    bool lacked_room = follower->lacks_room;

    follower->lacks_room = !record_disk_has_room();
    if (!follower->lacks_room)
        return record_unwritten(follower, error) &&
               record_browsing(sandbox->service->record, &sandbox->actor, sighting, error);
    follower->unwritten += 1 + sighting->dropped;
    return lacked_room || record_unwritten(follower, error);
}

static bool take_sighting(ScreenFollower *follower, Stream *connection, Wait wait)
{
    Sandbox *sandbox = follower->sandbox;
    json_auto_t *report = frame_receive_json(connection, REPLY_SIZE_MAX, wait, NULL);
    json_auto_t *receipt = json_object();
    g_autoptr(GError) error = NULL;
    RecordedBrowsing sighting = {0};
    int64_t dropped = 0;

    if (!report || !field_string(report, "url", &sighting.url, NULL) || !sighting.url ||
        !field_string(report, "name", &sighting.download, NULL) ||
        !field_integer(report, "dropped", 0, INT32_MAX, &dropped, NULL))
        return false;
    sighting.dropped = (uint64_t)dropped;

    while (!bucket_take(&follower->pace, now_ms()))
        if (!rest(sandbox->machine, SECOND_MS / SIGHTINGS_PER_SECOND))
            return false;
    size_t size = strlen(sighting.url) + strlen(sighting.download ?: "");
    follower->pace.spent += (int64_t)(size / TEXT_PER_SIGHTING) * SECOND_MS;
    if (note_sighting(follower, &sighting, &error))
        return frame_send_json(connection, receipt, wait, NULL);
    sandbox_end(sandbox, ENDED_BY_FAILURE, error->message);
    return false;
}

/* A run's processes are killed before its outputs are read, which is no loss. */
static void record_loss(Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;

    if (sandbox->lasting && !record_request(sandbox->service->record, &sandbox->actor,
                                            "screen.lost", NULL, NULL, &error))
        sandbox_end(sandbox, ENDED_BY_FAILURE, error->message);
}

/* Saving a machine cuts its connections. The daemon then sends again what had no receipt. */
static void *follow(void *argument)
{
    ScreenFollower *follower = argument;
    Machine *machine = follower->sandbox->machine;
    json_auto_t *request = json_pack("{ss}", "op", "follow");
    Wait wait = wait_or_hangup(wait_unbounded(), machine->ended_fd);

    do {
        g_autoptr(GError) problem = NULL;
        g_autoptr(Stream) connection = begin(machine, request, wait_unbounded(), &problem);

        if (error_is(problem, ERR_NOT_FOUND)) {
            record_loss(follower->sandbox);
            break;
        }
        while (connection && take_sighting(follower, connection, wait))
            continue;
    } while (rest(machine, RECONNECT_DELAY_MS));
    record_unwritten(follower, NULL); /* the sandbox is over either way */
    return NULL;
}

ScreenFollower *screen_follower_start(Sandbox *sandbox, GError **error)
{
    g_autofree ScreenFollower *follower = g_new(ScreenFollower, 1);

    *follower = (ScreenFollower){sandbox, .pace = {SIGHTINGS_PER_SECOND, SIGHTINGS_BURST}};
    return thread_start(follow, follower, &follower->thread, error) ? g_steal_pointer(&follower)
                                                                    : NULL;
}

void screen_follower_finish(ScreenFollower *follower)
{
    pthread_join(follower->thread, NULL);
    g_free(follower);
}
