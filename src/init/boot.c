#include <errno.h>
#include <glob.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "init/init.h"
#include "wire/network.h"

#define OPEN_FILES_MAX 65536

typedef struct {
    const char *type, *path;
    unsigned long flags;
    const char *options;
} Mount;

static const Mount KERNEL_MOUNTS[] = {
    {"proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"sysfs", "/sys", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"devtmpfs", "/dev", MS_NOSUID, NULL},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=0620,gid=5"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
    /* Without favordynmods, each command would wait milliseconds to enter its cgroup. */
    {"cgroup2", "/sys/fs/cgroup", MS_NOSUID | MS_NODEV | MS_NOEXEC, "favordynmods"},
};

static const char *const DEVICE_LINKS[][2] = {
    {"/proc/self/fd", "/dev/fd"},
    {"/proc/self/fd/0", "/dev/stdin"},
    {"/proc/self/fd/1", "/dev/stdout"},
    {"/proc/self/fd/2", "/dev/stderr"},
};

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(glob_t, globfree)

static bool mount_at(const char *source, Mount what, GError **error)
{
    if ((mkdir(what.path, 0755) < 0 && errno != EEXIST) ||
        mount(source ?: what.type, what.path, what.type, what.flags, what.options) < 0)
        return fail_errno(error, "cannot mount %s", what.path);
    return true;
}

static bool mount_kernel_file_systems(GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(KERNEL_MOUNTS); i++)
        if (!mount_at(NULL, KERNEL_MOUNTS[i], error))
            return false;
    return true;
}

/* Their names sort into load order. */
static bool load_modules(GError **error)
{
    g_auto(glob_t) modules = {0};

    if (glob("/modules/*.ko", 0, NULL, &modules) != 0)
        return fail(error, ERR_FAILED, "the initramfs has no modules");
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        auto_fd int fd = open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        if (fd < 0 || syscall(SYS_finit_module, fd, "", 0) < 0)
            return fail_errno(error, "cannot load %s", modules.gl_pathv[i]);
        unlink(modules.gl_pathv[i]);
    }
    return true;
}

/* Of the two, the template's image is the one that is read-only. */
static bool mount_disk(Mount what, GError **error)
{
    for (const char *letter = "ab"; *letter; letter++) {
        g_autofree char *path = g_strdup_printf("/sys/block/vd%c/ro", *letter);
        g_autofree char *found = file_read_text(AT_FDCWD, path, KIB, NULL);
        g_autofree char *device = g_strdup_printf("/dev/vd%c", *letter);

        if (g_strcmp0(found, what.flags & MS_RDONLY ? "1\n" : "0\n") == 0)
            return mount_at(device, what, error);
    }
    return fail(error, ERR_FAILED, "there is no disk for %s", what.path);
}

static bool enter_root(GError **error)
{
    const char *layers = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on";

    if (!mount_disk((Mount){"erofs", "/image", MS_RDONLY, NULL}, error) ||
        !mount_disk((Mount){"ext4", "/disk", MS_NOATIME, "nobarrier,noinit_itable"}, error))
        return false;
    if (g_mkdir_with_parents("/disk/upper", 0755) < 0 ||
        g_mkdir_with_parents("/disk/work", 0755) < 0)
        return fail_errno(error, "cannot prepare the disk");
    if (!mount_at(NULL, (Mount){"overlay", "/root", 0, layers}, error))
        return false;
    if (chdir("/root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return fail_errno(error, "cannot enter the root file system");
    return mount_kernel_file_systems(error);
}

static bool furnish(GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(DEVICE_LINKS); i++)
        if (symlink(DEVICE_LINKS[i][0], DEVICE_LINKS[i][1]) < 0)
            return fail_errno(error, "cannot make %s", DEVICE_LINKS[i][1]);
    if (sethostname(GUEST_HOSTNAME, strlen(GUEST_HOSTNAME)) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_MAX, OPEN_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0 ||
        mkdir(VM_COMMANDS_CGROUP, 0755) < 0)
        return fail_errno(error, "cannot set the guest up");
    return file_set(AT_FDCWD, "/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu",
                    error) &&
           /* As on the other tiers, memory counts when it is used, not when it is reserved. */
           file_set(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1", error) &&
           file_set(AT_FDCWD, "/proc/sys/kernel/printk", "1", error) &&
           file_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1", error) &&
           network_configure_guest("eth0", error);
}

bool boot_vm(GError **error)
{
    if (!mount_kernel_file_systems(error) || !load_modules(error) || !enter_root(error) ||
        !furnish(error))
        return false;
    /* Else every clone of the snapshot would write the same blocks out again. */
    sync();
    return true;
}
