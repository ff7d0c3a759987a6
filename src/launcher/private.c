#include "launcher/private.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/images.h"
#include "launcher/jail.h"

const char *plan_path(const Launcher *launcher, const char *name)
{
    return json_to_string(field_get(field_get(launcher->plan, "paths"), name)) ?: "";
}

int plan_open_program(const Launcher *launcher, const char *name, GError **error)
{
    if (!*plan_path(launcher, name))
        return fail_fd(error, ERR_UNAVAILABLE, "this host has no %s; see: fumehood doctor", name);
    return open_trusted(plan_path(launcher, name), error);
}

int open_own_program(const char *name, GError **error)
{
    g_autofree char *path = program_beside_this_one(name, error);
    return path ? open_trusted(path, error) : -1;
}

/* The state directory itself stays root's, so the server cannot plant links where root writes. */
static bool lend_to_server(const char *name, const char *path, GError **error)
{
    g_autofree char *real = g_build_filename(PRIVATE_STATE, name, NULL);

    if (mkdir(real, 0700) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot make %s/ in the state directory", name);

    auto_fd int fd = open(real, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchown(fd, SERVER_UID, SERVER_UID) < 0)
        return fail_errno(error, "cannot use %s/ in the state directory", name);

    g_autofree char *source = fd_path(fd);
    return mount_bind(source, path, false, error);
}

/* A copy, so that guests get the init that matches this launcher even during an upgrade. */
static bool install_guest_tools(GError **error)
{
    auto_fd int init_fd = open_own_program("fumehood-init", error);
    if (init_fd < 0)
        return false;

    auto_fd int copy_fd = -1;
    if (mkdir(PRIVATE_GUEST_TOOLS, 0755) < 0 ||
        (copy_fd = open(PRIVATE_INIT, O_WRONLY | O_CREAT | O_CLOEXEC, 0755)) < 0)
        return fail_errno(error, "cannot copy fumehood-init");
    return fd_copy_sparse(init_fd, copy_fd, error);
}

/* A host that runs code only at a provider has none. */
static bool mount_cache(const Launcher *launcher, GError **error)
{
    const char *path = plan_path(launcher, "cache");

    return (access(path, F_OK) < 0 && errno == ENOENT) ||
           mount_bind(path, PRIVATE_CACHE, true, error);
}

bool private_dir_create(const Launcher *launcher, GError **error)
{
    if (g_mkdir_with_parents(PRIVATE_DIR, 0755) < 0)
        return fail_errno(error, "cannot make %s", PRIVATE_DIR);
    if (!mounts_make_own(error) ||
        !mount_new("tmpfs", "fumehood", PRIVATE_DIR, MS_NOSUID | MS_NODEV, "mode=0755", error))
        return false;
    if (mkdir(PRIVATE_IMAGES, 0700) < 0 || mkdir(BOX_DIR, 0700) < 0)
        return fail_errno(error, "cannot fill %s", PRIVATE_DIR);
    return mount_bind(plan_path(launcher, "state"), PRIVATE_STATE, false, error) &&
           mount_cache(launcher, error) && lend_to_server("record", PRIVATE_RECORD, error) &&
           lend_to_server("data", PRIVATE_DATA, error) && images_prepare(error) &&
           install_guest_tools(error);
}
