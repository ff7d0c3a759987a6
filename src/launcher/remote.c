#include "launcher/remote.h"

#include <sched.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/private.h"
#include "launcher/spawn.h"
#include "wire/message.h"
#include "wire/remote.h"

int remote_start_program(Box *box, GError **error)
{
    static const char *const ARGV[] = {"fumehood-remote", NULL};
    auto_fd int program_fd = -1, our_fd = -1, its_fd = -1;

    /* For the gate's sockets, which nothing reaches. */
    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno_fd(error, "cannot make a network namespace");
    if ((program_fd = open_own_program(ARGV[0], error)) < 0 ||
        !message_channel(&our_fd, &its_fd, error) ||
        !cgroup_limit_cpu(&box->engine_cgroup, box->limits.millicpus, error))
        return -1;

    Jail jail = {box->first_uid};
    int fds[] = {-1, -1, box->log_fd, [REMOTE_FD_SERVER] = its_fd};
    Spawn plan = {program_fd,          ARGV,       NULL, fds, G_N_ELEMENTS(fds),
                  &box->engine_cgroup, jail_enter, &jail};

    return (box->engine = spawn(&plan, error)) < 0 ? -1 : g_steal_fd(&our_fd);
}
