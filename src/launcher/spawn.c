#include "launcher/spawn.h"

#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"

#define CHILD_ERROR_SIZE_MAX (16 * KIB)

static const char *const TOOL_DIRECTORIES[] = {"/usr/sbin", "/usr/bin", "/sbin", "/bin"};

void close_all_but(const int *kept, size_t count)
{
    for (unsigned first = STDERR_FILENO + 1;;) {
        unsigned next_kept = UINT_MAX;

        for (size_t i = 0; i < count; i++)
            if (kept[i] >= (int)first)
                next_kept = MIN(next_kept, (unsigned)kept[i]);
        if (next_kept > first && close_range(first, next_kept - 1, 0) < 0)
            abort(); /* going on would leak them into a sandbox */
        if (next_kept == UINT_MAX)
            return;
        first = next_kept + 1;
    }
}

static int move_aside(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, SPAWN_FDS_MAX);
}

static bool arrange_fds(const Spawn *plan, GError **error)
{
    int aside[SPAWN_FDS_MAX];
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

    g_assert(plan->fd_count > STDERR_FILENO && plan->fd_count <= SPAWN_FDS_MAX);
    for (size_t i = 0; i < plan->fd_count; i++)
        aside[i] = move_aside(plan->fds[i] >= 0 ? plan->fds[i] : null_fd);
    for (size_t i = 0; i < plan->fd_count; i++)
        if (dup2(aside[i], (int)i) < 0)
            return fail_errno(error, "cannot pass a descriptor");
    return close_range((unsigned)plan->fd_count, UINT_MAX, CLOSE_RANGE_CLOEXEC) == 0 ||
           fail_errno(error, "cannot close descriptors");
}

static void become(const Spawn *plan, GError **error)
{
    static const char *const NO_ENVIRONMENT[] = {NULL};
    int program_fd = move_aside(plan->program_fd);
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    if ((plan->cgroup && !cgroup_enter(plan->cgroup, error)) || !arrange_fds(plan, error) ||
        (plan->confine && !plan->confine(plan->context, error)))
        return;
    fexecve(program_fd, (char **)plan->argv, (char **)(plan->environment ?: NO_ENVIRONMENT));
    error_set_errno(error, "cannot execute it");
}

pid_t spawn(const Spawn *plan, GError **error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno_fd(error, "cannot make a pipe");
    auto_fd int read_fd = ends[0], write_fd = ends[1];

    pid_t pid = fork();
    if (pid < 0)
        return fail_errno_fd(error, "cannot fork");
    if (pid == 0) {
        GError *problem = NULL;
        int problem_fd = move_aside(write_fd);

        become(plan, &problem);
        ignore_result(fd_write_all(problem_fd, cursor_from_string(problem->message), NULL));
        _exit(EXIT_FAILURE);
    }

    fd_close(&write_fd);
    g_autoptr(GByteArray) problem = fd_read_all(read_fd, CHILD_ERROR_SIZE_MAX, error);
    if (!problem)
        return -1;
    if (problem->len > 0)
        return fail_fd(error, ERR_FAILED, "cannot start %s: %.*s", plan->argv[0], (int)problem->len,
                       problem->data);
    return pid;
}

static int open_tool(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(TOOL_DIRECTORIES); i++) {
        g_autofree char *path = g_build_filename(TOOL_DIRECTORIES[i], name, NULL);
        if (access(path, X_OK) == 0)
            return open_trusted(path, error);
    }
    return fail_fd(error, ERR_UNAVAILABLE, "%s is not installed; run: sudo fumehood setup", name);
}

bool run_tool(const char *const *argv, int file_fd, GError **error)
{
    auto_fd int program_fd = open_tool(argv[0], error);
    int fds[] = {-1, -1, STDERR_FILENO, file_fd}, status = 0;

    if (program_fd < 0)
        return false;
    pid_t pid = spawn(&(Spawn){program_fd, argv, NULL, fds, G_N_ELEMENTS(fds)}, error);
    if (pid < 0)
        return false;
    return (waitpid(pid, &status, 0) == pid && status == 0) ||
           fail(error, ERR_FAILED, "%s failed; the server's log has its message", argv[0]);
}

pid_t fork_as_init(GError **error)
{
    auto_fd int own_fd = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);

    if (own_fd < 0 || unshare(CLONE_NEWPID) < 0)
        return fail_errno_fd(error, "cannot make a pid namespace");

    pid_t pid = fork();
    if (pid < 0)
        error_set_errno(error, "cannot fork");
    if (pid != 0 && setns(own_fd, CLONE_NEWPID) < 0)
        abort(); /* later children would land in a sandbox's namespace */
    return pid;
}
