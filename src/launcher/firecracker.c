/* The microVM engine on KVM, where it is installed: Firecracker, behind its jailer.
 *
 * The jailer closes every descriptor that it inherits, so the files are mounted into the folder
 * that it makes the root. That is a tmpfs in the keeper's own mounts, and goes with them. */
#include <errno.h>
#include <inttypes.h>
#include <linux/if_tun.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/kept.h"
#include "launcher/private.h"
#include "launcher/spawn.h"
#include "launcher/vm_boot.h"

#define JAILS BOX_DIR "/jails"
#define JAIL_ID "box"
#define ROOT JAILS "/" FIRECRACKER "/" JAIL_ID "/root" /* the jailer's own layout */
#define JAILED_API "/api"

#define API_WAIT_MS MINUTE_MS
#define API_POLL_US 500
#define COMPLAINT_SIZE_MAX 1000

static int open_installed_jailer(const Launcher *launcher, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(plan_path(launcher, FIRECRACKER));
    g_autofree char *path = g_build_filename(folder, FIRECRACKER_JAILER, NULL);

    return open_trusted(path, error);
}

char *firecracker_keep(const Launcher *launcher, GError **error)
{
    auto_fd int program_fd = -1, jailer_fd = -1;

    if ((program_fd = plan_open_program(launcher, FIRECRACKER, error)) < 0 ||
        (jailer_fd = open_installed_jailer(launcher, error)) < 0)
        return NULL;
    return kept_add_firecracker(program_fd, jailer_fd, error);
}

/* Only the release that saved a machine is sure to load it, so every machine runs on a kept copy.
 * A snapshot whose copy is gone is tried on the installed one. Returns the jailer. */
static int choose_release(Box *box, GError **error)
{
    if (kept_exists(box->kept_engine))
        return kept_open_engine(box->kept_engine, FIRECRACKER_JAILER, error);

    box->kept_engine = firecracker_keep(box->launcher, error);
    return box->kept_engine ? open_installed_jailer(box->launcher, error) : -1;
}

static bool add_trusted(const char *source, const char *path, GError **error)
{
    auto_fd int fd = open_trusted(source, error);
    g_autofree char *opened = fd_path(fd);

    return fd >= 0 && mount_bind(opened, path, true, error);
}

/* Only a file with a name can be mounted, so the disk has one for a moment. If the keeper dies in
 * that moment, the next one with this uid removes it. */
static bool add_disk(const Box *box, GError **error)
{
    g_autofree char *name = g_strdup_printf(PRIVATE_STATE "/disk-%u", box->first_uid);
    g_autofree char *opened = fd_path(box->disk_fd);

    unlink(name);
    if (linkat(AT_FDCWD, opened, AT_FDCWD, name, AT_SYMLINK_FOLLOW) < 0)
        return fail_errno(error, "cannot give Firecracker its disk");

    bool is_mounted = mount_bind(name, ROOT JAILED_DISK, false, error);
    unlink(name);
    return is_mounted && (fchown(box->disk_fd, box->first_uid, box->first_uid) == 0 ||
                          fail_errno(error, "cannot give Firecracker its disk"));
}

static int add_empty_file(const Box *box, const char *path, GError **error)
{
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || fchown(fd, box->first_uid, box->first_uid) < 0)
        return fail_errno_fd(error, "cannot make %s", path);
    return g_steal_fd(&fd);
}

static bool add_boot_files(const Box *box, GError **error)
{
    auto_fd int fd = add_empty_file(box, ROOT JAILED_INITRAMFS, error);

    return fd >= 0 && vm_write_initramfs(fd, error) &&
           add_trusted(VM_KERNEL, ROOT JAILED_KERNEL, error);
}

static bool furnish(Box *box, GError **error)
{
    if (!mount_new("tmpfs", "jail", JAILS, MS_NOSUID, "mode=0700,size=128m,nr_inodes=64", error))
        return false;
    if (g_mkdir_with_parents(ROOT, 0700) < 0)
        return fail_errno(error, "cannot make Firecracker's jail");
    return mount_new("proc", "proc", ROOT "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC,
                     "hidepid=invisible,subset=pid", error) &&
           add_trusted(box->image_path, ROOT JAILED_IMAGE, error) && add_disk(box, error) &&
           (box->devices_fd = add_empty_file(box, ROOT JAILED_DEVICES, error)) >= 0 &&
           (box->restore || add_boot_files(box, error));
}

/* Firecracker opens its tap by name, so it runs in the dead end. The tap goes with that. */
static bool hand_tap_over(Box *box, GError **error)
{
    if (ioctl(box->link_fd, TUNSETOWNER, (unsigned long)box->first_uid) < 0 ||
        ioctl(box->link_fd, TUNSETPERSIST, 1UL) < 0)
        return fail_errno(error, "cannot give Firecracker its tap device");
    fd_close(&box->link_fd);
    return true;
}

/* What the jailer leaves undone. */
static bool confine(G_GNUC_UNUSED const void *context, GError **error)
{
    return (unshare(CLONE_NEWIPC | CLONE_NEWUTS) == 0 &&
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 &&
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) ||
           fail_errno(error, "cannot confine the jailer");
}

static bool start_jailer(Box *box, int jailer_fd, GError **error)
{
    g_autofree char *program = kept_path(box->kept_engine, FIRECRACKER, error);
    g_autofree char *uid = units_format_count(box->first_uid);
    g_autofree char *file_size =
        g_strdup_printf("fsize=%" PRId64, MAX(box->limits.disk, vm_ram_size(&box->limits)));
    /* clang-format off */
    const char *argv[] = {
        FIRECRACKER_JAILER, "--id", JAIL_ID, "--exec-file", program, "--uid", uid, "--gid", uid,
        "--chroot-base-dir", (JAILS), "--resource-limit", file_size,
        "--", "--api-sock", JAILED_API, "--level", "Warn", NULL,
    };
    /* clang-format on */
    int fds[] = {box->memory_fd, box->log_fd, box->log_fd};
    Spawn plan = {jailer_fd, argv, NULL, fds, G_N_ELEMENTS(fds), &box->engine_cgroup, confine};

    return program && (box->engine = spawn(&plan, error)) >= 0;
}

/* Firecracker has read nothing of a guest's yet, so its folder can still be trusted. */
static int connect_api(const Box *box, GError **error)
{
    struct sockaddr_un address = {AF_UNIX, ROOT JAILED_API};
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int64_t deadline = now_ms() + API_WAIT_MS;
    char log[COMPLAINT_SIZE_MAX + 1] = "";

    while (connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
        if (errno != ENOENT && errno != ECONNREFUSED)
            return fail_errno_fd(error, "cannot connect to Firecracker");
        if (now_ms() >= deadline || waitpid(box->engine, NULL, WNOHANG) != 0) {
            ignore_result(pread(box->log_fd, log, COMPLAINT_SIZE_MAX, 0)); /* else it says less */
            return fail_fd(error, ERR_FAILED,
                           "Firecracker did not start; it must be a static build: %s",
                           g_strstrip(log));
        }
        g_usleep(API_POLL_US);
    }
    /* The jailer offers this for a way of restoring that we do not use; it helps kernel exploits.
     */
    unlink(ROOT "/dev/userfaultfd");
    unlink(address.sun_path);
    return g_steal_fd(&fd);
}

int firecracker_start(Box *box, GError **error)
{
    auto_fd int jailer_fd = choose_release(box, error);

    if (jailer_fd < 0 || !furnish(box, error) || !hand_tap_over(box, error) ||
        !start_jailer(box, jailer_fd, error))
        return -1;
    return connect_api(box, error);
}
