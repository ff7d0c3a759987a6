/* fumehood-volume: serves one volume on one connection, as wire/volume.h describes.
 *
 * It starts in a jail, as root of a user namespace that owns nothing but the files of that mount.
 * Before it reads a byte it makes the volume its root and gives up every call but those on files,
 * so the kernel is what keeps paths and links inside, and what refuses writes to a read-only one.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "base/call_filter.h"
#include "volume/operations.h"

/* clang-format off */
static const int ALLOWED[] = {
    SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(close),

    SCMP_SYS(openat), SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(lseek), SCMP_SYS(getdents64),
    SCMP_SYS(fstat), SCMP_SYS(newfstatat), SCMP_SYS(statfs), SCMP_SYS(readlink), SCMP_SYS(mkdir),
    SCMP_SYS(mknodat), SCMP_SYS(symlink), SCMP_SYS(link), SCMP_SYS(rename), SCMP_SYS(renameat),
    SCMP_SYS(renameat2), SCMP_SYS(unlink), SCMP_SYS(rmdir), SCMP_SYS(lchown), SCMP_SYS(chmod),
    SCMP_SYS(utimensat), SCMP_SYS(ftruncate), SCMP_SYS(fsync),

    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
    SCMP_SYS(clock_gettime), SCMP_SYS(restart_syscall), SCMP_SYS(exit_group),
#ifdef __SANITIZE_ADDRESS__
    SCMP_SYS(sigaltstack),
#endif
};
/* clang-format on */

static const Allowance CONDITIONAL[] = {{SCMP_SYS(mmap), 1, {MAPS_NO_CODE}}};

static bool confine(GError **error)
{
    umask(0);
    if (fchdir(VOLUME_FD_ROOT) < 0 || chroot(".") < 0)
        return fail_errno(error, "cannot enter the volume");
    return call_filter_load(&(CallFilter){CALLS(ALLOWED), CALLS(CONDITIONAL)}, error);
}

int main(void)
{
    g_autoptr(Stream) connection = stream_new(VOLUME_FD_CONNECTION);
    g_autoptr(GByteArray) data = g_byte_array_new();
    g_autoptr(GError) error = NULL;
    VolumeRequest request = {0};

    if (!confine(&error)) {
        log_line("volume: %s", error->message);
        return EXIT_FAILURE;
    }
    while (volume_receive_request(connection, &request, NULL)) {
        VolumeReply reply = operation_perform(&request, data);

        if (!volume_send_reply(connection, &reply, NULL))
            break;
    }
    _exit(EXIT_SUCCESS); /* exit handlers make calls that the filter forbids */
}
