/* The sockets that the server passes belong to the host's network. So besides socket and connect,
 * the list leaves out every other way to aim one somewhere new or to learn from it: bind, listen,
 * sending with MSG_FASTOPEN, socket options such as source routes, ioctl and io_uring. */
#include "base/confine.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/call_filter.h"

/* clang-format off */
static const int ALLOWED[] = {
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(close),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(pipe2), SCMP_SYS(splice), SCMP_SYS(accept4),
    SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(shutdown), SCMP_SYS(getsockopt),

    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise),

    SCMP_SYS(futex), SCMP_SYS(set_robust_list), SCMP_SYS(rseq), SCMP_SYS(sched_yield),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(restart_syscall), SCMP_SYS(exit), SCMP_SYS(exit_group),

    SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getrandom), SCMP_SYS(clock_gettime),
    SCMP_SYS(gettimeofday), SCMP_SYS(time), SCMP_SYS(clock_nanosleep),
#ifdef __SANITIZE_ADDRESS__
    SCMP_SYS(sigaltstack), SCMP_SYS(sched_getaffinity),
#endif
};

static const Allowance CONDITIONAL[] = {
    {SCMP_SYS(sendto), 1, {SENDS_PLAINLY(3)}},
    {SCMP_SYS(sendmsg), 1, {SENDS_PLAINLY(2)}},
    {SCMP_SYS(setsockopt), 2, {ARGUMENT_IS(1, IPPROTO_TCP), ARGUMENT_IS(2, TCP_NODELAY)}},
    {SCMP_SYS(setsockopt), 2, {ARGUMENT_IS(1, SOL_SOCKET), ARGUMENT_IS(2, SO_LINGER)}},
    {SCMP_SYS(fcntl), 1, {ARGUMENT_IS(1, F_GETFL)}},
    {SCMP_SYS(fcntl), 1, {ARGUMENT_IS(1, F_SETFL)}},
    {SCMP_SYS(fcntl), 1, {ARGUMENT_IS(1, F_SETPIPE_SZ)}},
    {SCMP_SYS(mmap), 1, {MAPS_NO_CODE}},
    {SCMP_SYS(mprotect), 1, {MAPS_NO_CODE}},
    {SCMP_SYS(clone), 1, {CLONES_A_THREAD}},
};

/* Libraries try these and do without: optional files, hints, and clone3 before clone. */
static const int DECLINED[] = {
    SCMP_SYS(openat), SCMP_SYS(newfstatat), SCMP_SYS(statx), SCMP_SYS(clone3), SCMP_SYS(sysinfo),
    SCMP_SYS(uname), SCMP_SYS(shmget),
};
/* clang-format on */

bool confine_to_given_sockets(GError **error)
{
    return call_filter_load(&(CallFilter){CALLS(ALLOWED), CALLS(CONDITIONAL), CALLS(DECLINED)},
                            error);
}
