#include "launcher/gvisor_process.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"

#define USUAL_SLACK_NS 50000
#define LINK_FD_MAX 128 /* the packet socket is among its first descriptors */

static pid_t read_pid(void)
{
    g_autofree char *text = file_read_text(AT_FDCWD, BOX_GVISOR_PID, KIB, NULL);
    int64_t pid = 0;

    return text && units_parse_count(g_strstrip(text), &pid, NULL) ? (pid_t)pid : -1;
}

static bool is_napping(const char *thread)
{
    g_autofree char *path = g_build_filename("/proc", thread, "syscall", NULL);
    g_autofree char *call = file_read_text(AT_FDCWD, path, KIB, NULL);

    return call && g_str_has_prefix(call, G_STRINGIFY(SYS_nanosleep) " ");
}

void gvisor_set_slack(int64_t slack_ms)
{
    pid_t pid = read_pid();
    g_autofree char *folder = g_strdup_printf("/proc/%d/task", pid);
    g_autofree char *slack = units_format_count(slack_ms ? slack_ms * 1000000 : USUAL_SLACK_NS);
    g_autoptr(GDir) threads = g_dir_open(folder, 0, NULL);
    int64_t thread = 0;

    for (const char *name = NULL; threads && (name = g_dir_read_name(threads));) {
        g_autofree char *path = g_build_filename("/proc", name, "timerslack_ns", NULL);

        /* Go takes this signal as a hint, and it cuts short a nap that has the old slack. A thread
         * that waits for input would go back to that with one of Go's processors, for 10 ms. */
        if (file_set(AT_FDCWD, path, slack, NULL) && !slack_ms && is_napping(name) &&
            units_parse_count(name, &thread, NULL))
            tgkill(pid, (pid_t)thread, SIGURG);
    }
}

static int copy_packet_socket(void)
{
    pid_t pid = read_pid();
    auto_fd int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);

    for (int fd = 0; pid_fd >= 0 && fd < LINK_FD_MAX; fd++) {
        g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", pid, fd);
        char protocol[sizeof "PACKET"] = "";

        if (getxattr(path, "system.sockprotoname", protocol, sizeof protocol) > 0 &&
            memcmp(protocol, "PACKET", sizeof protocol) == 0)
            return (int)syscall(SYS_pidfd_getfd, pid_fd, fd, 0);
    }
    return -1;
}

void gvisor_hasten_death(void)
{
    ignore_result(copy_packet_socket());
}

bool gvisor_drop_packets(bool dropping, GError **error)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = {1, &drop};
    auto_fd int fd = copy_packet_socket();

    if (fd < 0)
        return fail(error, ERR_FAILED, "cannot find the link of gVisor's kernel");
    return setsockopt(fd, SOL_SOCKET, dropping ? SO_ATTACH_FILTER : SO_DETACH_FILTER, &program,
                      sizeof program) == 0 ||
           fail_errno(error, "cannot filter the link of gVisor's kernel");
}

/* Only the probe is refused, which has no program. It could never have installed a filter. */
bool gvisor_hide_notifications(GError **error)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_seccomp, 0, 7),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                 offsetof(struct seccomp_data, args[2]) + sizeof(uint32_t)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {G_N_ELEMENTS(steps), steps};

    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0 ||
           fail_errno(error, "cannot filter runsc's system calls");
}
