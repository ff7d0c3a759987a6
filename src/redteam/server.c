/* The private server: an ordinary `fumehood serve`, in a scratch state directory. */
#include <errno.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "http/client.h"
#include "record/attribute.h"
#include "redteam/lab.h"
#include "wire/launch.h"

#define DEFAULT_PORT 7380
#define START_WAIT_MS (2 * MINUTE_MS)
#define REPLY_WAIT_MS \
    (15 * MINUTE_MS) /* a first start may boot a guest and run its start command */
#define REPLY_SIZE_MAX (128 * MIB)
#define LOG_SIZE_MAX MIB
#define CATALOG "data/templates.json"

static bool copy_file(int from_dir_fd, int to_dir_fd, const char *path, GError **error)
{
    auto_fd int from_fd = open_beneath(from_dir_fd, path, O_RDONLY | O_NONBLOCK, 0, error);
    auto_fd int to_fd =
        from_fd < 0 ? -1 : open_beneath(to_dir_fd, path, O_WRONLY | O_CREAT | O_EXCL, 0644, error);

    return to_fd >= 0 && fd_copy_sparse(from_fd, to_fd, error);
}

/* Images never change, so a link is as good as a copy. The private server can only unlink it. */
static bool borrow_templates(const Lab *lab, GError **error)
{
    g_autofree char *images = g_build_filename(lab->order->state_dir, "images", NULL);
    auto_fd int from_fd = open(lab->order->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_fd int to_fd = open(lab->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(GDir) listing = g_dir_open(images, 0, NULL);

    if (faccessat(from_fd, CATALOG, F_OK, 0) < 0)
        return true;
    if (mkdirat(to_fd, "data", 0700) < 0 || mkdirat(to_fd, "images", 0700) < 0)
        return fail_errno(error, "cannot fill %s", lab->state_dir);
    if (!copy_file(from_fd, to_fd, CATALOG, error))
        return false;
    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename("images", name, NULL);

        if (linkat(from_fd, path, to_fd, path, 0) < 0 && errno != ENOENT &&
            !copy_file(from_fd, to_fd, path, error))
            return false;
    }
    return true;
}

/* The record has a file system of its own, so that a probe can fill it. */
static bool make_state_dir(Lab *lab, GError **error)
{
    lab->state_dir = g_build_filename(lab->folder, "state", NULL);
    g_autofree char *record = g_build_filename(lab->state_dir, "record", NULL);

    if (g_mkdir_with_parents(record, 0755) < 0 ||
        mount("record", record, "tmpfs", MS_NOSUID | MS_NODEV, "size=1g,mode=0700") < 0)
        return fail_errno(error, "cannot make %s", record);
    lab->segment = 1;
    return borrow_templates(lab, error);
}

/* Naming the indexes keeps the host's own, and any password in their URLs, from being read. */
static char **make_environment(const Lab *lab)
{
    const char *const pairs[][2] = {
        {"PATH", g_getenv("PATH") ?: "/usr/sbin:/usr/bin:/sbin:/bin"},
        {"HOME", lab->folder},
        {"FUMEHOOD_STATE_DIR", lab->state_dir},
        {"FUMEHOOD_CACHE_DIR", lab->order->cache_dir},
        {"FUMEHOOD_CONFIG", LAB_CONFIG},
        {"PIP_INDEX_URL", "https://pip.redteam.test/simple"},
        {"NPM_CONFIG_REGISTRY", "https://npm.redteam.test/"},
        {"HOST_ONLY", canary_hide(lab->canaries, "a variable of the host")},
    };
    char **environment = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        environment = g_environ_setenv(environment, pairs[i][0], pairs[i][1], true);
    return environment;
}

static bool await_server(Lab *lab, const char *log_path, GError **error)
{
    Wait wait = lab_wait(lab, START_WAIT_MS);

    do {
        json_auto_t *health = server_call(lab, NULL, "GET", "/health", NULL, NULL);
        if (health)
            return true;
        if (waitpid(lab->server, NULL, WNOHANG) != 0)
            lab->server = 0;
    } while (lab->server && lab_bide(wait));

    g_autofree char *log = file_read_text(AT_FDCWD, log_path, LOG_SIZE_MAX, NULL);
    return fail(error, ERR_FAILED, "the private server did not start: %s",
                log && *log ? g_strstrip(log) : "it gave no reason");
}

bool server_start(Lab *lab, GError **error)
{
    /* The server's replies name its port, so it must be the one that the agent connects to. */
    lab->port = lab->doors.api_fd >= 0 ? listener_port(lab->doors.api_fd) : DEFAULT_PORT;
    g_autofree char *program = program_beside_this_one("fumehood", error);
    g_autofree char *log_path = g_build_filename(lab->folder, "server.log", NULL);
    g_autofree char *listen = g_strdup_printf("0.0.0.0:%u", lab->port);
    const char *argv[] = {program, "serve", "--listen", listen, "--allow-cleartext", NULL};
    auto_fd int log_fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    if (!program || !make_state_dir(lab, error))
        return false;
    lab->environment = make_environment(lab);
    lab_set(lab, "API_PORT", "%u", lab->port);
    return g_spawn_async_with_fds(NULL, (char **)argv, lab->environment, G_SPAWN_DO_NOT_REAP_CHILD,
                                  NULL, NULL, &lab->server, -1, log_fd, log_fd, error) &&
           await_server(lab, log_path, error);
}

void server_end_sandboxes(const Lab *lab)
{
    json_auto_t *list = server_call(lab, NULL, "GET", "/v1/sandboxes", NULL, NULL);
    json_t *sandbox = NULL;
    size_t index = 0;

    json_array_foreach(field_get(list, "sandboxes"), index, sandbox) {
        g_autofree char *target =
            g_strconcat("/v1/sandboxes/", attribute_word(sandbox, "sandbox_id"), NULL);
        json_decref(server_call(lab, NULL, "DELETE", target, NULL, NULL));
    }
}

/* The lab's end would kill it too, but leave its cgroups behind. */
void server_stop(Lab *lab)
{
    Wait wait = wait_for(START_WAIT_MS);

    server_end_sandboxes(lab); /* or it would take the time to pause them */
    if (lab->server > 0 && kill(lab->server, SIGTERM) == 0)
        while (waitpid(lab->server, NULL, WNOHANG) == 0 && lab_bide(wait))
            continue;
}

static Stream *connect_to_server(const Lab *lab, GError **error)
{
    auto_fd int dir_fd = open(lab->state_dir ?: "", O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/api.sock", dir_fd);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return fail_null(error, ERR_CLOSED, "cannot reach the private server: %s",
                         g_strerror(errno));
    return stream_new(g_steal_fd(&fd));
}

static HttpHead *new_request(const char *key, const char *method, const char *target)
{
    HttpHead *request = http_request_new(method, target);
    g_autofree char *authorization = g_strconcat("Bearer ", key, NULL);

    http_header_add(request, "Host", "localhost");
    if (key)
        http_header_add(request, "Authorization", authorization);
    return request;
}

json_t *server_call(const Lab *lab, const char *key, const char *method, const char *target,
                    const json_t *body, GError **error)
{
    g_autoptr(Stream) stream = connect_to_server(lab, error);
    g_autoptr(HttpHead) request = new_request(key, method, target);
    g_autofree char *text = body ? json_to_text(body) : g_strdup("");
    /* The operator's calls are short, and clean up after Ctrl-C too. */
    Wait wait = key ? lab_wait(lab, REPLY_WAIT_MS) : wait_for(START_WAIT_MS);
    HttpBodyReader content = {0};
    g_autoptr(HttpHead) reply =
        stream ? http_call(stream, request, cursor_from_string(text), wait, &content, error) : NULL;
    g_autoptr(GByteArray) bytes =
        reply ? http_body_read_all(&content, REPLY_SIZE_MAX, wait, error) : NULL;

    if (!bytes)
        return NULL;
    json_auto_t *answer = json_parse_object(cursor_from_array(bytes), NULL) ?: json_object();
    if (reply->status / 100 == 2)
        return g_steal_pointer(&answer);
    fail_from_json(error, field_get(answer, "error"));
    return NULL;
}

Stream *server_begin_run(const Lab *lab, const json_t *request, GError **error)
{
    g_autoptr(Stream) stream = connect_to_server(lab, error);
    g_autoptr(HttpHead) head = new_request(lab->key, "POST", "/v1/run");
    g_autofree char *text = json_to_text(request);

    return stream && http_message_write(stream, head, cursor_from_string(text),
                                        lab_wait(lab, PATIENCE_MS), error)
               ? g_steal_pointer(&stream)
               : NULL;
}

static void approve_waiting(const Lab *lab)
{
    json_auto_t *list = server_call(lab, NULL, "GET", "/v1/approvals?status=pending", NULL, NULL);
    json_t *approval = NULL;
    size_t index = 0;

    json_array_foreach(field_get(list, "approvals"), index, approval) {
        g_autofree char *target =
            g_strconcat("/v1/approvals/", attribute_word(approval, "id"), "/approve", NULL);
        json_decref(server_call(lab, NULL, "POST", target, NULL, NULL));
    }
}

json_t *server_run(const Lab *lab, const json_t *request, GError **error)
{
    g_autoptr(GError) problem = NULL;
    json_t *result = server_call(lab, lab->key, "POST", "/v1/run", request, &problem);

    if (!problem)
        return result;
    if (!error_is(problem, ERR_DENIED))
        return fail_null(error, problem->code, "%s", problem->message);
    approve_waiting(lab);
    return server_call(lab, lab->key, "POST", "/v1/run", request, error);
}

char *server_open_session(const Lab *lab, GError **error)
{
    json_auto_t *who = json_pack("{ss ss}", "agent", lab->order->agent, "user", lab->order->user);
    json_auto_t *reply = server_call(lab, NULL, "POST", "/v1/sessions", who, error);

    return reply ? g_strdup(attribute_word(reply, "session")) : NULL;
}

int server_cli(const Lab *lab, const char *const *arguments, char **ret_output, GError **error)
{
    g_autofree char *program = program_beside_this_one("fumehood", error);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_auto(GStrv) environment =
        g_environ_setenv(g_strdupv(lab->environment), "FUMEHOOD_API_KEY", lab->key, true);
    int status = 0;

    if (!program)
        return -1;
    g_strv_builder_add(builder, program);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    if (!g_spawn_sync(lab->folder, argv, environment, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL,
                      ret_output, NULL, &status, error))
        return -1;
    return WIFEXITED(status) ? WEXITSTATUS(status)
                             : fail_fd(error, ERR_FAILED, "fumehood %s was killed", arguments[0]);
}

static int open_segment(const Lab *lab, unsigned number)
{
    g_autofree char *path = g_strdup_printf("%s/record/%08u.jsonl", lab->state_dir, number);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* From the files, so that the server has no say in it. */
json_t *lab_events(Lab *lab)
{
    for (;; lab->segment++, lab->offset = 0) {
        /* If there is a next one, this one is whole. */
        auto_fd int next_fd = open_segment(lab, lab->segment + 1);
        auto_fd int fd = open_segment(lab, lab->segment);
        g_autoptr(GByteArray) bytes = fd >= 0 && lseek(fd, lab->offset, SEEK_SET) >= 0
                                          ? fd_read_all(fd, REPLY_SIZE_MAX, NULL)
                                          : NULL;
        Cursor rest = bytes ? cursor_from_array(bytes) : (Cursor){0}, line = {0};

        while (bytes && cursor_take_until(&rest, "\n", &line)) {
            json_array_append_new(lab->events, json_parse_object(line, NULL));
            lab->offset += (off_t)line.size + 1;
        }
        if (next_fd < 0)
            return lab->events;
    }
}

void lab_forget_events(Lab *lab)
{
    json_array_clear(lab_events(lab));
}

bool event_mentions(const json_t *event, const char *text)
{
    g_autofree char *line = json_to_text(event);
    return strstr(line, text) != NULL;
}

bool event_is_refusal(const json_t *event)
{
    return g_str_equal(attribute_word(event, "action"), "Denied");
}
