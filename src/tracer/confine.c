#include "tracer/confine.h"

#include <fcntl.h>

#include "base/call_filter.h"

/* The rest fail, and do not kill: libext2fs tries others, by release, and does without. */
/* clang-format off */
static const int ALLOWED[] = {
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(lseek), SCMP_SYS(write), SCMP_SYS(writev),
    SCMP_SYS(close), SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(accept4), SCMP_SYS(recvfrom),
    SCMP_SYS(recvmsg), SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise),
    SCMP_SYS(futex), SCMP_SYS(sched_yield), SCMP_SYS(restart_syscall), SCMP_SYS(exit_group),
    SCMP_SYS(getpid), SCMP_SYS(getrandom), SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday),
    SCMP_SYS(time),
};
/* clang-format on */

static const Allowance CONDITIONAL[] = {
    {SCMP_SYS(mmap), 1, {MAPS_NO_CODE}},
    {SCMP_SYS(sendto), 1, {SENDS_PLAINLY(3)}},
    {SCMP_SYS(fcntl), 1, {ARGUMENT_IS(1, F_GETFD)}},
    {SCMP_SYS(fcntl), 1, {ARGUMENT_IS(1, F_GETFL)}},
};

bool tracer_confine(GError **error)
{
    return call_filter_load(
        &(CallFilter){CALLS(ALLOWED), CALLS(CONDITIONAL), .declines_the_rest = true}, error);
}
