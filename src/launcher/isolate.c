#include "launcher/isolate.h"

#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/private.h"
#include "launcher/spawn.h"
#include "wire/isolate.h"
#include "wire/message.h"
#include "wire/network.h"

static bool open_snapshot(const char *language, int *ret_fd, GError **error)
{
    bool is_python = g_str_equal(language, "python");
    g_autofree char *path = g_strdup_printf(PRIVATE_CACHE "/" ISOLATE_SNAPSHOT_FORMAT, language);

    if (g_str_equal(language, "wasm"))
        return true;
    if (!is_python && !g_str_equal(language, "js"))
        return fail(error, ERR_INVALID, "isolates have no such language");
    if (access(path, F_OK) < 0)
        return fail(error, ERR_UNAVAILABLE,
                    "%s is not prepared for isolates; run: sudo fumehood setup%s", language,
                    is_python ? " isolate-python" : "");
    return (*ret_fd = open_trusted(path, error)) >= 0;
}

int isolate_start_worker(Box *box, GError **error)
{
    const char *argv[] = {"fumehood-isolate", box->image_path, NULL};
    auto_fd int program_fd = -1, runtime_fd = -1, snapshot_fd = -1, our_fd = -1, its_fd = -1;

    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno_fd(error, "cannot make a network namespace");
    if ((program_fd = open_own_program(argv[0], error)) < 0 ||
        (runtime_fd = open_trusted(PRIVATE_CACHE "/" ISOLATE_RUNTIME, error)) < 0 ||
        !open_snapshot(box->image_path, &snapshot_fd, error) ||
        !message_channel(&our_fd, &its_fd, error) ||
        !cgroup_limit_cpu(&box->engine_cgroup, box->limits.millicpus, error))
        return -1;

    Jail jail = {box->first_uid, .with_proc = true};
    int fds[ISOLATE_FD_END] = {[STDIN_FILENO] = -1,
                               [STDOUT_FILENO] = box->log_fd,
                               [STDERR_FILENO] = box->log_fd,
                               [ISOLATE_FD_SERVER] = its_fd,
                               [ISOLATE_FD_RUNTIME] = runtime_fd,
                               [ISOLATE_FD_SNAPSHOT] = snapshot_fd};
    Spawn plan = {program_fd,          argv,       NULL, fds, ISOLATE_FD_END,
                  &box->engine_cgroup, jail_enter, &jail};

    return (box->engine = spawn(&plan, error)) < 0 ? -1 : g_steal_fd(&our_fd);
}

bool isolate_open_gate_sockets(int *fds, GError **error)
{
    int flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

    if ((fds[GATE_FD_TCP] = socket(AF_INET, SOCK_STREAM | flags, 0)) < 0 ||
        listen(fds[GATE_FD_TCP], 1) < 0 ||
        (fds[GATE_FD_DNS] = socket(AF_INET, SOCK_DGRAM | flags, 0)) < 0 ||
        (fds[GATE_FD_REFUSED] = socket(AF_INET, SOCK_DGRAM | flags, 0)) < 0)
        return fail_errno(error, "cannot open the gate's sockets");
    return true;
}
