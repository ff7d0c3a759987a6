#include "build/cache.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/wait.h"
#include "template/catalog.h"
#include "wire/launch.h"

#define CACHE_DIR PRIVATE_DATA "/build-cache-1" /* the number is the format's */
#define OWNER_BYTES_MAX ((int64_t)(32 * GIB))
#define OWNER_FILES_MAX 10000
#define DISK_KEPT_FREE ((int64_t)(512 * MIB))
#define ROOM_CHECK_BYTES ((int64_t)(16 * MIB))

typedef struct {
    char name[NAME_MAX + 1];
    int64_t size, used_at_ms;
} Stored;

bool cache_check_room(int64_t size, GError **error)
{
    struct statvfs disk = {0};

    return statvfs(PRIVATE_DATA, &disk) < 0 ||
           (int64_t)(disk.f_bavail * disk.f_frsize) - size >= DISK_KEPT_FREE ||
           fail(error, ERR_NO_SPACE,
                "the state directory's disk is nearly full; make room, or remove templates");
}

bool spool_open(Spool *spool, int64_t size_max, GError **error)
{
    *spool = (Spool){open(PRIVATE_DATA, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), 0, size_max};
    return spool->fd >= 0 || fail_errno(error, "cannot make a file in the state directory");
}

void spool_clear(Spool *spool)
{
    fd_close(&spool->fd);
}

bool spool_write(Spool *spool, Cursor bytes, GError **error)
{
    int64_t before = spool->size;

    spool->size += (int64_t)bytes.size;
    if (spool->size > spool->size_max) {
        g_autofree char *limit = units_format_size(spool->size_max);
        return fail(error, ERR_TOO_LARGE, "the files come to more than the limit of %s", limit);
    }
    return ((before > 0 && before / ROOM_CHECK_BYTES == spool->size / ROOM_CHECK_BYTES) ||
            cache_check_room(ROOM_CHECK_BYTES, error)) &&
           fd_write_all(spool->fd, bytes, error);
}

char *cache_key(json_t *parts)
{
    json_auto_t *owned = parts;
    g_autofree char *text = json_to_text(owned);

    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

static char *path_of(const char *owner, const char *key)
{
    g_autofree char *folder = g_compute_checksum_for_string(G_CHECKSUM_SHA256, owner, -1);
    return g_build_filename(CACHE_DIR, folder, key, NULL);
}

int cache_open(const char *owner, const char *key)
{
    g_autofree char *path = path_of(owner, key);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd >= 0)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return fd;
}

static int latest_first(const void *one, const void *other)
{
    int64_t difference = ((const Stored *)other)->used_at_ms - ((const Stored *)one)->used_at_ms;
    return (difference > 0) - (difference < 0);
}

static void make_room(const char *folder, int64_t needed)
{
    auto_fd int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(Stored));
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);

    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        struct stat status = {0};

        if (fstatat(folder_fd, name, &status, 0) < 0)
            continue;
        Stored file = {.size = status.st_size, .used_at_ms = status.st_atime * SECOND_MS};
        g_strlcpy(file.name, name, sizeof file.name);
        g_array_append_val(files, file);
    }
    g_array_sort(files, latest_first);
    for (guint i = 0; i < files->len; i++) {
        const Stored *file = &g_array_index(files, Stored, i);

        needed += file->size;
        if (needed > OWNER_BYTES_MAX || i >= OWNER_FILES_MAX ||
            file->used_at_ms + CACHE_KEEPS_MS < wall_ms())
            unlinkat(folder_fd, file->name, 0);
    }
}

bool cache_store(const char *owner, const char *key, const Spool *spool, GError **error)
{
    g_autofree char *path = path_of(owner, key), *folder = g_path_get_dirname(path);
    g_autofree char *unnamed = fd_path(spool->fd);

    unlink(path);
    make_room(folder, spool->size);
    /* Another build may have stored the same thing meanwhile. */
    return (g_mkdir_with_parents(folder, 0700) == 0 && fsync(spool->fd) == 0 &&
            (linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ||
             errno == EEXIST)) ||
           fail_errno(error, "cannot store a file in the state directory");
}
