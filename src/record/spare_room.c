#include "record/spare_room.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "record/files.h"

#define SPARE_FILE "spare-room"
/* The end of every sandbox that a host can run, in the record and in the database's log. */
#define SPARE_SIZE_MAX (16 * MIB)
#define SPARE_DISK_DIVISOR 16
#define SLACK (16 * KIB) /* for the file system's own bookkeeping */

typedef struct {
    int64_t wanted, available;
} Room;

static Room measure(int dir_fd)
{
    struct statvfs disk = {0};

    if (fstatvfs(dir_fd, &disk) < 0)
        return (Room){0};
    return (Room){(int64_t)MIN(SPARE_SIZE_MAX, disk.f_blocks / SPARE_DISK_DIVISOR * disk.f_frsize),
                  (int64_t)(disk.f_bavail * disk.f_frsize)};
}

/* It is emptied and not removed, so that it keeps its inode. */
void spare_room_give_if_short(int dir_fd)
{
    Room room = measure(dir_fd);

    if (room.available >= room.wanted)
        return;

    auto_fd int fd = open_beneath(dir_fd, SPARE_FILE, O_WRONLY | O_TRUNC, 0, NULL);
    if (fd >= 0)
        fsync(fd); /* a journal frees blocks only when it commits */
}

void spare_room_take_back(int dir_fd)
{
    Room room = measure(dir_fd);
    struct stat status = {0};
    int64_t held =
        fstatat(dir_fd, SPARE_FILE, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_size : 0;
    int64_t size = MIN(room.wanted, held + room.available - (int64_t)SLACK);

    if (size <= held)
        return;

    auto_fd int fd = open_beneath(dir_fd, SPARE_FILE, O_WRONLY | O_CREAT, FILE_MODE, NULL);
    if (fd >= 0)
        ignore_result(fallocate(fd, 0, 0, size));
}
