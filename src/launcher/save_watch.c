#include "launcher/save_watch.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"
#include "base/wait.h"

#define MEASURE_EVERY_MS 10
#define LET_GO_CHECK_US 500

static GStrv list_parts(int folder_fd, GError **error)
{
    g_autofree char *path = fd_path(folder_fd);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();

    if (!listing)
        return fail_errno_null(error, "cannot list the checkpoint");
    for (const char *name = NULL; (name = g_dir_read_name(listing));)
        g_strv_builder_add(names, name);
    return g_strv_builder_end(names);
}

/* Holes count, as the server reads them; so do blocks that are allocated beyond the end. */
static bool check_size(const SaveWatch *watch, GError **error)
{
    g_auto(GStrv) names = list_parts(watch->folder_fd, error);
    int64_t room = watch->size_max;

    for (char **name = names; names && *name; name++) {
        struct stat status = {0};

        if (fstatat(watch->folder_fd, *name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            (room -= MAX(status.st_size, status.st_blocks * S_BLKSIZE)) < 0)
            return fail(error, ERR_TOO_LARGE, "its checkpoint grew beyond %" PRId64 " MiB",
                        watch->size_max / (int64_t)MIB);
    }
    return names != NULL;
}

/* The kernel refuses a read lease on a file that is open for writing anywhere, be it only in a
 * mapping or in a message on its way. */
static bool has_a_writer(int folder_fd)
{
    g_auto(GStrv) names = list_parts(folder_fd, NULL);

    for (char **name = names; names && *name; name++) {
        auto_fd int fd = open_beneath(folder_fd, *name, O_RDONLY | O_NONBLOCK, 0, NULL);

        if (fd < 0 || (fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN))
            return true;
    }
    return !names;
}

bool save_watch_until_readable(const SaveWatch *watch, int done_fd, GError **error)
{
    while (!wait_ready(wait_for(MEASURE_EVERY_MS), done_fd, POLLIN, NULL))
        if (!check_size(watch, error))
            return false;
    return true;
}

bool save_watch_until_let_go(const SaveWatch *watch, GError **error)
{
    for (int64_t deadline = now_ms() + watch->let_go_ms; has_a_writer(watch->folder_fd);
         g_usleep(LET_GO_CHECK_US)) {
        if (!check_size(watch, error))
            return false;
        if (now_ms() >= deadline)
            return fail(error, ERR_PROTOCOL, "it kept its checkpoint open for writing");
    }
    return check_size(watch, error);
}
