/* Has gVisor's kernel write a checkpoint and go on. If it were told to stop, a checkpoint that
 * fails would end the sandbox.
 *
 * `runsc checkpoint` spends half of its time on starting up. So the keeper makes the call itself
 * where it knows that call, and runs the command for other releases. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/disk.h"
#include "launcher/gvisor_process.h"
#include "launcher/oci.h"
#include "launcher/save.h"
#include "launcher/save_watch.h"
#include "launcher/spawn.h"
#include "wire/runsc.h"

#define COMPLAINT_SIZE_MAX 600
#define CHECKPOINT_SIZE_FACTOR 2 /* of the memory and disk that it is made from */
#define CHECKPOINT_LET_GO_MS (30 * SECOND_MS)

/* For one whose writing can no longer be held to its limit. */
static bool end_sandbox(const Box *box, GError **error)
{
    log_line("ending a gVisor sandbox: %s", (*error)->message);
    kill(box->engine, SIGKILL); /* and the keeper ends the rest */
    return false;
}

static bool explain(const char *complaint, int folder_fd, GError **error)
{
    g_autofree char *folder = fd_path(folder_fd);

    if (disk_is_full(folder))
        return fail(error, ERR_NO_SPACE, "no space is left");
    if (strstr(complaint, "invalidated dentries"))
        return fail(error, ERR_CONFLICT,
                    "a process has a volume's file open that has been removed; close it first");
    if (strstr(complaint, "resetConnectionLocked"))
        return fail(error, ERR_CONFLICT,
                    "a connection is still being opened, which this release of gVisor cannot "
                    "save; try again when it has been made or given up");
    return fail(error, ERR_FAILED, "runsc says: %s", complaint);
}

static bool run_command(const Box *box, const SaveWatch *watch, GError **error)
{
    g_autofree char *name = oci_container_name(box);
    const char *argv[] = {"runsc",
                          ("--root=" BOX_RUNTIME_STATE),
                          "checkpoint",
                          "--leave-running",
                          "--compression=none",
                          "--image-path=/proc/self/fd/3",
                          name,
                          NULL};
    auto_fd int log_fd = memfd_create("log", MFD_CLOEXEC);
    int fds[] = {-1, -1, log_fd, watch->folder_fd}, status = -1;
    char complaint[COMPLAINT_SIZE_MAX + 1] = "";
    pid_t pid = spawn(&(Spawn){box->program_fd, argv, NULL, fds, G_N_ELEMENTS(fds)}, error);

    if (pid < 0)
        return false;

    auto_fd int exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if ((exit_fd < 0 && !fail_errno(error, "cannot watch runsc")) ||
        !save_watch_until_readable(watch, exit_fd, error) || !save_watch_until_let_go(watch, error))
        return end_sandbox(box, error);
    if (waitpid(pid, &status, 0) == pid && status == 0)
        return true;
    ignore_result(pread(log_fd, complaint, COMPLAINT_SIZE_MAX, 0)); /* else it stays empty */
    return explain(g_strstrip(complaint), watch->folder_fd, error);
}

static bool run_command_in_silence(const Box *box, const SaveWatch *watch, GError **error)
{
    if (!gvisor_drop_packets(true, error))
        return false;

    bool is_saved = run_command(box, watch, error);
    return gvisor_drop_packets(false, is_saved ? error : NULL) && is_saved;
}

/* runsc made the socket as root, in a folder that its kernel cannot reach. */
static int connect_kernel(const Box *box, GError **error)
{
    g_autofree char *name = oci_container_name(box);
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {AF_UNIX};

    g_snprintf(address.sun_path, sizeof address.sun_path, BOX_RUNTIME_STATE "/runsc-%s.sock", name);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return fail_errno_fd(error, "cannot reach gVisor's kernel");
    return g_steal_fd(&fd);
}

/* Our own descriptors are closed on return, as the watch would take them for the kernel's. */
static bool send_call(int kernel_fd, int folder_fd, GError **error)
{
    static const char *const NAMES[] = CHECKPOINT_PARTS;
    g_auto(Message) parts = {0};

    for (size_t i = 0; i < CHECKPOINT_PART_COUNT; i++) {
        if ((parts.fds[i] = save_create_part(folder_fd, NAMES[i], error)) < 0)
            return false;
        parts.fd_count++;
    }
    return socket_send_with_fds(kernel_fd, cursor_from_string(RUNSC_CHECKPOINT_CALL), parts.fds,
                                parts.fd_count, wait_for(0), error);
}

static bool call_kernel(const Box *box, const SaveWatch *watch, GError **error)
{
    auto_fd int fd = connect_kernel(box, error);
    char answer[COMPLAINT_SIZE_MAX];

    if (fd < 0 || !send_call(fd, watch->folder_fd, error))
        return false;
    if (!save_watch_until_readable(watch, fd, error))
        return end_sandbox(box, error);

    ssize_t size = read(fd, answer, sizeof answer); /* a success is written in one piece */
    fd_close(&fd); /* else it would hold the files while it tried to send all of a long refusal */
    if (!save_watch_until_let_go(watch, error))
        return end_sandbox(box, error);

    g_autofree char *complaint = runsc_read_complaint(cursor_from(answer, (size_t)MAX(size, 0)));
    return !complaint || explain(complaint, watch->folder_fd, error);
}

bool gvisor_save(const Box *box, const char *version, int folder_fd, GError **error)
{
    int64_t size = sandbox_host_memory(box->boundary, &box->limits) + box->limits.disk;
    SaveWatch watch = {folder_fd, CHECKPOINT_SIZE_FACTOR * size, CHECKPOINT_LET_GO_MS};

    if (runsc_call_is_known(version))
        return call_kernel(box, &watch, error);
    return runsc_is_unsound(runsc_release(version)) ? run_command_in_silence(box, &watch, error)
                                                    : run_command(box, &watch, error);
}
