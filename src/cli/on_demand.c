#include "cli/on_demand.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/wait.h"
#include "cli/client.h"
#include "cli/takeoff.h"

#define START_WAIT_MS (30 * SECOND_MS)
#define RETIRE_WAIT_MS (3 * SECOND_MS)
#define RETRY_US 5000
#define LOG_SIZE_MAX MIB

static bool has_started_one;

static char *read_state_file(const char *name, size_t size_max)
{
    g_autofree char *path = g_build_filename(cli_state_dir(), name, NULL);
    return file_read_text(AT_FDCWD, path, size_max, NULL);
}

static char *last_words(void)
{
    g_autofree char *log = read_state_file(STATE_LOG, LOG_SIZE_MAX);

    if (!log || !*g_strstrip(log))
        return NULL;

    const char *line = strrchr(log, '\n') ? strrchr(log, '\n') + 1 : log;
    return g_strdup(g_str_has_prefix(line, "fumehood: ") ? line + strlen("fumehood: ") : line);
}

static bool fail_to_start(GError **error)
{
    g_autofree char *words = last_words();
    return fail(error, ERR_FAILED, "the server did not start: %s", words ?: "it gave no reason");
}

bool on_demand_explain_silence(GError **error)
{
    return !has_started_one || fail_to_start(error);
}

/* Made anew, as the directory may be somebody else's, who could have left a link there. */
static int create_state_file(int state_fd, const char *name, GError **error)
{
    unlinkat(state_fd, name, 0);
    return open_beneath(state_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_APPEND, 0600, error);
}

/* The listener is made in the process that becomes the launcher, so that clients can learn its
 * pid. */
G_NORETURN static void become_server(Takeoff takeoff, int log_fd)
{
    GError *error = NULL;
    sigset_t none;

    sigemptyset(&none);
    if (setsid() < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0 ||
        dup2(log_fd, STDOUT_FILENO) < 0 || dup2(log_fd, STDERR_FILENO) < 0)
        _exit(EXIT_FAILURE);
    if ((takeoff.unix_fd = state_dir_listen(takeoff.state_fd, &error)) >= 0)
        ignore_result(take_off(&takeoff, &error));
    log_line("%s", error->message);
    _exit(EXIT_FAILURE);
}

static bool start_server(int state_fd, int lock_fd, GError **error)
{
    g_auto(Settings) settings = {0};
    auto_fd int log_fd = -1, mark_fd = -1;
    int ends[2];

    if (!settings_load(&settings, error))
        return false;
    g_autofree char *fingerprint = settings_fingerprint(&settings);
    if ((log_fd = create_state_file(state_fd, STATE_LOG, error)) < 0 ||
        (mark_fd = create_state_file(state_fd, STATE_ON_DEMAND, error)) < 0 ||
        !fd_write_all(mark_fd, cursor_from_string(fingerprint), error))
        return false;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    auto_fd int read_fd = ends[0], write_fd = ends[1];

    pid_t pid = fork();
    if (pid < 0)
        return fail_errno(error, "cannot fork");
    if (pid == 0)
        become_server((Takeoff){&settings, state_fd, lock_fd, .tcp_fd = -1}, log_fd);

    has_started_one = true;
    /* The pipe closes when the child has become the launcher, or has failed to. */
    fd_close(&write_fd);
    return wait_ready(wait_for(START_WAIT_MS), read_fd, POLLIN, error);
}

bool serve_on_demand(GError **error)
{
    auto_fd int state_fd = state_dir_open(error);
    Wait wait = wait_for(START_WAIT_MS);
    bool started = false;

    /* The lock's holder may be a server that is starting, or one that is on its way out. */
    while (state_fd >= 0) {
        g_autoptr(GError) problem = NULL;
        auto_fd int socket_fd = cli_connect_socket(NULL);
        if (socket_fd >= 0)
            return true;

        auto_fd int lock_fd = state_dir_lock(state_fd, &problem);
        if (lock_fd >= 0 && started)
            return fail_to_start(error);
        if (lock_fd >= 0 && !(started = start_server(state_fd, lock_fd, error)))
            return false;
        if (lock_fd < 0 && (!error_is(problem, ERR_CONFLICT) || !wait_goes_on(wait, NULL))) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return false;
        }
        if (lock_fd < 0)
            g_usleep(RETRY_US);
    }
    return false;
}

static void ask_to_retire(void)
{
    auto_fd int fd = cli_connect_socket(NULL);
    struct ucred launcher = {0};
    socklen_t size = sizeof launcher;

    if (fd >= 0 && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &launcher, &size) == 0 &&
        launcher.pid > 1 && launcher.uid == 0)
        kill(launcher.pid, SIGUSR1);
}

int on_demand_take_lock(int state_fd, GError **error)
{
    Wait wait = wait_for(RETIRE_WAIT_MS);
    int lock_fd = state_dir_lock(state_fd, NULL);

    if (lock_fd < 0 && faccessat(state_fd, STATE_ON_DEMAND, F_OK, 0) == 0)
        ask_to_retire();
    /* A server that was just killed holds it a moment longer, too. */
    while (lock_fd < 0 && wait_goes_on(wait, NULL)) {
        g_usleep(RETRY_US);
        lock_fd = state_dir_lock(state_fd, NULL);
    }
    return lock_fd >= 0 ? lock_fd : state_dir_lock(state_fd, error);
}

static bool is_stale(const char *fingerprint)
{
    g_autofree char *running = read_state_file(STATE_ON_DEMAND, KIB);
    return running && !g_str_equal(running, fingerprint);
}

bool on_demand_retire_if_stale(GError **error)
{
    g_autofree char *mark = geteuid() == 0 ? read_state_file(STATE_ON_DEMAND, KIB) : NULL;
    g_auto(Settings) settings = {0};

    if (!mark)
        return true;
    if (!settings_load(&settings, error))
        return false;

    g_autofree char *fingerprint = settings_fingerprint(&settings);
    if (!is_stale(fingerprint))
        return true;

    auto_fd int state_fd = state_dir_open(error);
    if (state_fd < 0)
        return false;
    auto_fd int lock_fd = on_demand_take_lock(state_fd, NULL);
    return lock_fd >= 0 || !is_stale(fingerprint) ||
           fail(
               error, ERR_CONFLICT,
               "the configuration or fumehood itself has changed, and the running server still has "
               "sandboxes; wait for them, or end them (see: fumehood ps)");
}

void on_demand_note_policy(const char *sha256)
{
    g_autofree char *mark = geteuid() == 0 ? read_state_file(STATE_ON_DEMAND, KIB) : NULL;
    g_autofree char *fingerprint = mark ? g_strconcat(sha256, strchr(mark, ' '), NULL) : NULL;
    auto_fd int state_fd = mark ? state_dir_open(NULL) : -1;
    auto_fd int mark_fd = state_fd < 0 ? -1 : create_state_file(state_fd, STATE_ON_DEMAND, NULL);

    /* If this fails, the server is only taken for out of date. */
    ignore_result(mark_fd >= 0 && fd_write_all(mark_fd, cursor_from_string(fingerprint), NULL));
}

static bool listens_on_tcp(int state_fd)
{
    auto_fd int fd =
        faccessat(state_fd, STATE_ON_DEMAND, F_OK, 0) == 0 ? -1 : cli_connect_socket(NULL);
    return fd >= 0;
}

static pid_t start_serve(const char *listen, int log_fd)
{
    char *argv[] = {"fumehood", "serve", listen ? "--listen" : NULL, (char *)listen, NULL};
    pid_t pid = fork();

    if (pid != 0)
        return pid;
    if (setsid() >= 0 && dup2(log_fd, STDOUT_FILENO) >= 0 && dup2(log_fd, STDERR_FILENO) >= 0)
        execv("/proc/self/exe", argv);
    _exit(EXIT_FAILURE);
}

bool serve_in_background(const char *listen, GError **error)
{
    if (geteuid() != 0)
        return true; /* connecting will say what is missing */

    auto_fd int state_fd = state_dir_open(error), log_fd = -1;
    if (state_fd < 0 || listens_on_tcp(state_fd))
        return state_fd >= 0;

    auto_fd int lock_fd = on_demand_take_lock(state_fd, NULL);
    if (lock_fd < 0)
        return listens_on_tcp(state_fd) ||
               fail(error, ERR_CONFLICT,
                    "the running server does not listen on TCP, and cannot make way while it has "
                    "sandboxes; wait for them, or end them (see: fumehood ps)");
    if ((log_fd = create_state_file(state_fd, STATE_LOG, error)) < 0)
        return false;
    fd_close(&lock_fd);

    pid_t pid = start_serve(listen, log_fd);
    if (pid < 0)
        return fail_errno(error, "cannot fork");
    for (Wait wait = wait_for(START_WAIT_MS); !listens_on_tcp(state_fd); g_usleep(RETRY_US))
        if (waitpid(pid, NULL, WNOHANG) != 0 || !wait_goes_on(wait, NULL))
            return fail_to_start(error);
    log_line("started a server, with its log in %s/" STATE_LOG "; to stop it: sudo kill %d",
             cli_state_dir(), pid);
    return true;
}
