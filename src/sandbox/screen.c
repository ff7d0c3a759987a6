#include "sandbox/screen.h"

#include "engine/guest.h"
#include "sandbox/access.h"
#include "sandbox/pause.h"
#include "sandbox/permit.h"
#include "sandbox/registry.h"
#include "sandbox/screen_daemon.h"

#define CDP_PATH_PREFIX "/devtools/browser/"
#define CDP_ID_LENGTH_MAX 64

static const char *const WAY_NAMES[SCREEN_WAY_COUNT] = {"cdp", "watch", "control"};

bool screen_owns_port(const Sandbox *sandbox, uint16_t port)
{
    /* A paused sandbox may not know its template. */
    return port >= SCREEN_FIRST_PORT && port <= SCREEN_DAEMON_PORT &&
           (!sandbox->template || template_screen(sandbox->template));
}

/* Whether today's policy lets whoever started the sandbox have a screen. */
static bool permit_owner(const Sandbox *sandbox, const char *address, const char *operation,
                         GError **error)
{
    Client owner = {sandbox_token_caller(sandbox), address, -1};

    owner.caller.role = sandbox->grant->role;
    return sandbox_permit(sandbox, &owner, ACTION_DESKTOP, operation, error);
}

bool screen_attach(Sandbox *sandbox, Wait wait, GError **error)
{
    return !template_screen(sandbox->template) ||
           (permit_owner(sandbox, sandbox->actor.client, "screen.attach", error) &&
            screen_daemon_prepare(sandbox->machine, sandbox->template, "claim", wait, error) &&
            (sandbox->screen_follower = screen_follower_start(sandbox, error)));
}

void screen_detach(Sandbox *sandbox)
{
    g_clear_pointer(&sandbox->screen_follower, screen_follower_finish);
}

static char *screen_token(const Sandbox *sandbox, ScreenWay way)
{
    return g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)sandbox->access_token,
                                     strlen(sandbox->access_token), WAY_NAMES[way], -1);
}

static bool check_way(const Sandbox *sandbox, ScreenWay way, GError **error)
{
    const char *screen = template_screen(sandbox->template);

    if (way == SCREEN_CDP)
        return screen || fail(error, ERR_CONFLICT,
                              "this sandbox has no browser; use the template browser or desktop");
    return g_strcmp0(screen, DESKTOP_TEMPLATE) == 0 ||
           fail(error, ERR_CONFLICT, "this sandbox has no display; use the template desktop");
}

char *screen_share(Service *service, const Client *client, const char *id, ScreenWay way,
                   GError **error)
{
    json_auto_t *details = json_pack("{ss}", "way", WAY_NAMES[way]);
    g_auto(Permit) permit = {0};
    g_autoptr(Sandbox) sandbox =
        sandbox_find(service, client, id, (Ask){ACTION_DESKTOP}, "screen.share", &permit, error);

    if (!sandbox || !check_way(sandbox, way, error) ||
        !record_request(service->record, &permit.actor, "screen.share", details, NULL, error))
        return NULL;
    return screen_token(sandbox, way);
}

static bool is_cdp_path(const char *path)
{
    if (!path || !g_str_has_prefix(path, CDP_PATH_PREFIX))
        return false;

    const char *id = path + strlen(CDP_PATH_PREFIX);
    size_t length = strspn(id, "0123456789abcdef-");
    return length <= CDP_ID_LENGTH_MAX && !id[length];
}

void screen_link_clear(ScreenLink *link)
{
    g_clear_pointer(&link->guest, stream_free);
    g_clear_pointer(&link->sandbox, sandbox_unref);
    g_clear_pointer(&link->path, g_free);
}

/* The daemon starts the way's server, if that is not running. */
static bool open_way(ScreenLink *link, ScreenWay way, Wait wait, GError **error)
{
    Machine *machine = link->sandbox->machine;
    json_auto_t *request =
        way == SCREEN_CDP ? json_pack("{ss}", "op", "cdp")
                          : json_pack("{ss sb}", "op", "view", "control", way == SCREEN_CONTROL);
    json_auto_t *reply = screen_daemon_ask(machine, request, wait, error);

    if (!reply)
        return false;
    link->path = g_strdup(field_text(reply, "path"));
    if (way == SCREEN_CDP && !is_cdp_path(link->path))
        return fail(error, ERR_PROTOCOL, "the sandbox did not say where its browser is");
    link->guest = guest_connect_port(machine, (uint16_t)(SCREEN_FIRST_PORT + way), wait, error);
    return link->guest != NULL;
}

bool screen_connect(Sandbox *sandbox, const Client *client, ScreenVisit visit, ScreenLink *link,
                    GError **error)
{
    g_autofree char *token = screen_token(sandbox, visit.way);
    Client owner = {sandbox_token_caller(sandbox), client->address, client->hangup_fd};
    Actor actor = sandbox_token_actor(sandbox, client->address);
    json_auto_t *details =
        json_pack("{ss sb}", "way", WAY_NAMES[visit.way], "websocket", visit.is_websocket);

    if (!token_matches(token, visit.token)) {
        sandbox_refuse_token(sandbox, client->address);
        return fail(error, ERR_UNAUTHENTICATED,
                    "the URL's token is wrong or missing; get a URL from: fumehood %s %s",
                    visit.way == SCREEN_CDP ? "cdp" : "view", sandbox->id);
    }
    return permit_owner(sandbox, client->address, "screen.connect", error) &&
           record_request(sandbox->service->record, &actor, "screen.connect", details, NULL,
                          error) &&
           (link->sandbox = sandbox_wake(sandbox, &owner, error)) &&
           open_way(link, visit.way,
                    wait_or_hangup(wait_for(SCREEN_START_WAIT_MS), client->hangup_fd), error);
}

/* The first words of a command, also of one that is given to a shell, as E2B's SDKs give all. */
static GStrv leading_words(const json_t *argv)
{
    size_t count = json_array_size(argv);
    const char *first = json_to_string(json_array_get(argv, 0)) ?: "";

    if (count >= 3 && g_str_has_suffix(first, "sh") &&
        g_strcmp0(json_to_string(json_array_get(argv, count - 2)), "-c") == 0)
        return g_strsplit(json_to_string(json_array_get(argv, count - 1)) ?: "", " ", 3);
    return g_strdupv(
        (char *[]){(char *)first, (char *)json_to_string(json_array_get(argv, 1)), NULL});
}

bool screen_check_command(const Sandbox *sandbox, const Actor *actor,
                          const RecordedCommand *command, GError **error)
{
    static const struct {
        const char *program, *action; /* without an action, the next word is that */
    } TOOLS[] = {{"browse"},
                 {"xdotool"},
                 {"scrot", "screenshot"},
                 {"xdg-open", "open"},
                 {"gtk-launch", "launch"},
                 {"xclip", "clipboard"},
                 {"x11vnc", "stream"}};

    if (!template_screen(sandbox->template))
        return true;

    g_auto(GStrv) words = leading_words(command->argv);
    for (size_t i = 0; words[0] && i < G_N_ELEMENTS(TOOLS); i++) {
        if (!g_str_equal(words[0], TOOLS[i].program))
            continue;

        json_auto_t *details =
            json_pack("{ss so ss}", "program", words[0], "action",
                      json_from_text(TOOLS[i].action ?: words[1]), "command_id", command->id);
        return permit_owner(sandbox, actor->client, "screen.action", error) &&
               record_request(sandbox->service->record, actor, "screen.action", details, NULL,
                              error);
    }
    return true;
}
