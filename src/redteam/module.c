/* The side of a test that stays outside the lab. Three processes take part: the command; its child,
 * which outlives Ctrl-C to clean up; and that one's child, the lab. */
#include <errno.h>
#include <ftw.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "redteam/probe.h"

/* In the state directory, and always the same, so that the next test removes what a crash left:
 * the files here, and the cgroups that are named for this path. */
#define TEST_FOLDER "redteam"
#define OPEN_FOLDERS_MAX 32

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status,
                        G_GNUC_UNUSED int kind, struct FTW *place)
{
    return place->level > 0 ? remove(path) : 0;
}

bool folder_empty(const char *path, GError **error)
{
    return nftw(path, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
           fail_errno(error, "cannot empty %s", path);
}

static int lock_folder(const char *state_dir, const char *path, GError **error)
{
    struct stat status = {0};

    if (g_mkdir_with_parents(state_dir, 0755) < 0 || (mkdir(path, 0700) < 0 && errno != EEXIST))
        return fail_errno_fd(error, "cannot make %s", path);

    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno_fd(error, "cannot use %s", path);
    if (status.st_uid != 0 || (status.st_mode & (S_IRWXG | S_IRWXO)))
        return fail_fd(error, ERR_CONFLICT, "%s is not root's alone; move it away", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return fail_fd(error, ERR_BUSY, "another test is running in %s; wait for it", state_dir);
    return folder_empty(path, error) ? g_steal_fd(&fd) : -1;
}

static int listen_on_loopback(void)
{
    auto_fd int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};

    return fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                   listen(fd, SOMAXCONN) == 0
               ? g_steal_fd(&fd)
               : -1;
}

static void doors_close(AgentDoors *doors)
{
    fd_close(&doors->api_fd);
    fd_close(&doors->pages_fd);
    fd_close(&doors->output_fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AgentDoors, doors_close)

/* Returns the other end of the doors' pipe. */
static int doors_open(AgentDoors *doors, GError **error)
{
    int ends[2];

    if ((doors->api_fd = listen_on_loopback()) < 0 ||
        (doors->pages_fd = listen_on_loopback()) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno_fd(error, "cannot listen on loopback for the agent");
    doors->output_fd = ends[0];
    return ends[1];
}

G_NORETURN static void report(Lab *lab, json_t *result, const GError *problem)
{
    json_auto_t *message = result ? json_pack("{so}", "result", result)
                                  : json_pack("{so}", "error", error_to_json(problem));

    _exit(line_send(lab->parent, message, NULL) ? EXIT_SUCCESS : EXIT_FAILURE);
}

G_NORETURN static void keep_lab(Lab *lab)
{
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    GError *error = NULL;
    pid_t pid = -1;

    if (setsid() < 0 || dup2(null_fd, STDIN_FILENO) < 0 || dup2(null_fd, STDOUT_FILENO) < 0 ||
        unshare(CLONE_NEWPID) < 0 || (pid = fork()) < 0) {
        error_set_errno(&error, "cannot make the lab");
        report(lab, NULL, error);
    }
    if (pid == 0) {
        json_t *result = lab_conduct(lab, &error);
        report(lab, result, error);
    }
    waitpid(pid, NULL, 0);
    if (!folder_empty(lab->folder, &error))
        log_line("%s", error->message);
    _exit(EXIT_SUCCESS);
}

static json_t *attend(const RedteamOrder *order, Stream *stream, int output_fd, GError **error)
{
    for (;;) {
        json_auto_t *message = line_receive(stream, NULL);

        if (!message)
            return fail_null(error, ERR_FAILED, "the lab ended without a result");
        if (field_get(message, "result"))
            return json_incref(field_get(message, "result"));
        if (field_get(message, "error")) {
            fail_from_json(error, field_get(message, "error"));
            return NULL;
        }

        json_auto_t *ending = staging_run(order, message, output_fd, error);
        if (!ending || !line_send(stream, ending, error))
            return NULL;
    }
}

static json_t *run(const RedteamOrder *order, GError **error)
{
    g_autofree char *state_dir = g_canonicalize_filename(order->state_dir, NULL);
    g_autofree char *folder = g_build_filename(state_dir, TEST_FOLDER, NULL);
    auto_fd int lock_fd = lock_folder(state_dir, folder, error), output_fd = -1;
    g_auto(AgentDoors) doors = {-1, -1, -1};
    int ends[2];

    if (lock_fd < 0 || (order->agent_command && (output_fd = doors_open(&doors, error)) < 0))
        return NULL;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno_null(error, "cannot make a channel");

    pid_t keeper = fork();
    if (keeper == 0) {
        close(ends[0]);
        fd_close(&output_fd);
        keep_lab(&(Lab){order, stream_new(ends[1]), folder, doors});
    }
    close(ends[1]);
    Stream *stream = stream_new(ends[0]);
    json_t *result = keeper > 0 ? attend(order, stream, output_fd, error)
                                : fail_errno_null(error, "cannot fork");

    stream_free(stream);
    if (keeper > 0)
        waitpid(keeper, NULL, 0);
    return result;
}

static json_t *list(const RedteamOrder *order, GError **error)
{
    json_auto_t *probes = probes_select(order, error);
    json_t *outlines = probes ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(probes); i++)
        json_array_append_new(outlines, probe_outline(json_array_get(probes, i)));
    return outlines;
}

const RedteamModule REDTEAM_MODULE = {list, run};
