#include "launcher/disk.h"

#include <errno.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/spawn.h"

#define LOOP_ATTEMPTS_MAX 1000
#define RESTORE_ROOM_MIN ((int64_t)(8 * MIB))
#define INODE_TABLE_SHARE 32 /* by the format below */
#define BLOCK_SIZE_BYTES 4096

/* No journal and no spare superblocks: the disk dies with its sandbox, and must be quick to make.
 * An inode for every 8 KiB suits trees like node_modules. */
static const char *const FORMAT[] = {"mke2fs",
                                     "-qF",
                                     "-text4",
                                     "-b4096",
                                     "-i8192",
                                     "-I256",
                                     "-m0",
                                     "-O^has_journal,^resize_inode,sparse_super2",
                                     "-Enodiscard,lazy_itable_init=1,num_backup_sb=0",
                                     "/proc/self/fd/3",
                                     NULL};

/* The files of a full disk may not fit into another of that size, where they are laid out anew. */
static int64_t room_for_restore(const Box *box)
{
    return box->boundary == BOUNDARY_GVISOR && box->restore
               ? box->limits.disk / 4 + RESTORE_ROOM_MIN
               : 0;
}

bool disk_take_room_back(const Box *box)
{
    int64_t room = room_for_restore(box);
    auto_fd int fd = room ? open(BOX_BALLAST, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;

    return !room || fallocate(fd, 0, 0, room - room / INODE_TABLE_SHARE) == 0 || errno == ENOSPC;
}

/* In memory first, where the tool's syncs cost nothing. */
static bool format(int fd, int64_t size, GError **error)
{
    auto_fd int blank_fd = memfd_create("blank", MFD_CLOEXEC);

    if (blank_fd < 0 || ftruncate(blank_fd, size) < 0)
        return fail_errno(error, "cannot make a sandbox's disk");
    return run_tool(FORMAT, blank_fd, error) && fd_copy_sparse(blank_fd, fd, error);
}

int disk_create(const Box *box, GError **error)
{
    auto_fd int fd = open(PRIVATE_STATE, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    int64_t size = box->limits.disk + room_for_restore(box);
    struct stat snapshot = {0};

    if (fd < 0 || ftruncate(fd, size) < 0)
        return fail_errno_fd(error, "cannot make a sandbox's disk in the state directory");
    if (box->snapshot_disk_fd < 0)
        return format(fd, size, error) ? g_steal_fd(&fd) : -1;

    if (fstat(box->snapshot_disk_fd, &snapshot) < 0 || snapshot.st_size != box->limits.disk)
        return fail_fd(error, ERR_INVALID, "a snapshot's disk is not the size of the disk limit");
    return fd_copy_sparse(box->snapshot_disk_fd, fd, error) ? g_steal_fd(&fd) : -1;
}

/* The device frees itself once it is neither open nor mounted. */
int loop_attach(int file_fd, uint32_t flags, GError **error)
{
    auto_fd int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    struct loop_config config = {.fd = (uint32_t)file_fd,
                                 .block_size = BLOCK_SIZE_BYTES,
                                 .info.lo_flags = flags | LO_FLAGS_AUTOCLEAR};

    for (int attempt = 0; control_fd >= 0 && attempt < LOOP_ATTEMPTS_MAX; attempt++) {
        int number = ioctl(control_fd, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;

        g_autofree char *path = g_strdup_printf("/dev/loop%d", number);
        auto_fd int fd = open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0)
            return g_steal_fd(&fd);
        if (errno != EBUSY && errno != ENXIO) /* else somebody took it first */
            break;
    }
    return fail_errno_fd(error, "cannot attach a loop device (see: fumehood doctor)");
}

bool disk_mount(Box *box, GError **error)
{
    if ((box->loop_fd = loop_attach(box->disk_fd, 0, error)) < 0)
        return false;

    g_autofree char *device = fd_path(box->loop_fd);
    return mount_new("ext4", device, BOX_DISK, MS_NOSUID | MS_NODEV | MS_NOATIME,
                     "nobarrier,noinit_itable", error);
}

void disk_stop_caching(const Box *box)
{
    /* Not every filesystem can. */
    if (box->loop_fd > 0)
        ioctl(box->loop_fd, LOOP_SET_DIRECT_IO, 1UL);
}

bool image_mount(int image_fd, const char *path, GError **error)
{
    auto_fd int loop_fd = loop_attach(image_fd, LO_FLAGS_READ_ONLY, error);
    g_autofree char *device = fd_path(loop_fd);

    return loop_fd >= 0 &&
           mount_new("erofs", device, path, MS_RDONLY | MS_NOSUID | MS_NODEV, NULL, error);
}
