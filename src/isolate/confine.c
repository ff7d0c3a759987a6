/* WebAssembly can make no system call. This list is for the day when something gets out of it: the
 * worker can then open no file, make no socket but a pair, and start no program. */
#include "isolate/confine.h"

#include "base/call_filter.h"

/* clang-format off */
static const int ALLOWED[] = {
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(close),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(sendto),
    SCMP_SYS(sendmsg), SCMP_SYS(fcntl), SCMP_SYS(lseek),

    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise),
    /* A module's first memory, to be mapped copy-on-write. */
    SCMP_SYS(memfd_create), SCMP_SYS(ftruncate),

    /* Wasmtime's WASI sleeps in an event loop, on a thread of its own. */
    SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait),
    SCMP_SYS(eventfd2), SCMP_SYS(futex), SCMP_SYS(set_robust_list), SCMP_SYS(rseq),
    SCMP_SYS(sched_yield), SCMP_SYS(sched_getaffinity), SCMP_SYS(sigaltstack),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(restart_syscall), SCMP_SYS(exit), SCMP_SYS(exit_group),
    /* So that an abort is reported as one. Nothing else has this worker's uid. */
    SCMP_SYS(tgkill),

    SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getrandom), SCMP_SYS(getrusage),
    SCMP_SYS(clock_gettime), SCMP_SYS(clock_getres), SCMP_SYS(gettimeofday), SCMP_SYS(time),
    SCMP_SYS(clock_nanosleep), SCMP_SYS(alarm),
};

/* Libraries try these and do without. */
static const int DECLINED[] = {
    SCMP_SYS(openat), SCMP_SYS(open), SCMP_SYS(newfstatat), SCMP_SYS(fstat), SCMP_SYS(statx),
    SCMP_SYS(clone3), SCMP_SYS(prctl), SCMP_SYS(socket), SCMP_SYS(sysinfo), SCMP_SYS(uname),
    SCMP_SYS(shmget), SCMP_SYS(readlink), SCMP_SYS(getcwd), SCMP_SYS(prlimit64),
};
/* clang-format on */

static const Allowance CONDITIONAL[] = {
    {SCMP_SYS(mmap), 1, {MAPS_NO_CODE}},
    {SCMP_SYS(mprotect), 1, {MAPS_NO_CODE}},
    {SCMP_SYS(socketpair), 1, {ARGUMENT_MASKED(0, UINT32_MAX, AF_UNIX)}},
    {SCMP_SYS(clone), 1, {CLONES_A_THREAD}},
    /* Last, as it is only for a worker that compiles. */
    {SCMP_SYS(mprotect), 1, {ARGUMENT_MASKED(2, PROT_WRITE | PROT_EXEC, PROT_EXEC)}},
};

bool worker_confine(bool compiles, GError **error)
{
    CallFilter filter = {CALLS(ALLOWED), CALLS(CONDITIONAL), CALLS(DECLINED), .has_threads = true};

    filter.conditional_count -= !compiles;
    return call_filter_load(&filter, error);
}
