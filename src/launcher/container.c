/* The container engine, for reviewed code only: it shares the host's kernel. Everything in it, init
 * too, runs as `user` in a user namespace, with no capability and under a seccomp allowlist. */
#include <ftw.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/apparmor.h"
#include "launcher/disk.h"
#include "launcher/jail.h"
#include "launcher/oci.h"
#include "launcher/private.h"
#include "wire/guest.h"

#define WALK_FDS_MAX 32
#define PID_FILE BOX_DIR "/pid"
#define INIT_THREADS 3

static const char *const NO_CAPABILITIES[] = {NULL};
/* As "rootless", the runtime leaves cgroups alone when it finds them read-only. */
static const char *const OPTIONS[] = {"runc", "--rootless=true", ("--root=" BOX_RUNTIME_STATE),
                                      "run",  "--detach",        ("--pid-file=" PID_FILE),
                                      NULL};
/* crun knows itself to be root whatever that option says, but has one of its own. */
static const char *const CRUN_OPTIONS[] = {"crun",
                                           "--cgroup-manager=disabled",
                                           ("--root=" BOX_RUNTIME_STATE),
                                           "run",
                                           "--detach",
                                           ("--pid-file=" PID_FILE),
                                           NULL};
static const char *const MASKED_PATHS[] = {
    "/proc/acpi",        "/proc/cmdline",   "/proc/interrupts", "/proc/kallsyms",
    "/proc/kcore",       "/proc/key-users", "/proc/keys",       "/proc/latency_stats",
    "/proc/sched_debug", "/proc/scsi",      "/proc/timer_list", NULL};
static const char *const READ_ONLY_PATHS[] = {
    "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", NULL};

static uid_t home_owner; /* nftw passes no context */

static int give_to_user(const char *path, G_GNUC_UNUSED const struct stat *status,
                        G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *position)
{
    return lchown(path, home_owner, home_owner);
}

/* The image's owners lie outside the user namespace, so only the home directory changes hands. */
static bool mount_root(Box *box, GError **error)
{
    /* Without those two features, the upper layer alone holds every change, for a save. */
    g_autofree char *layers =
        g_strdup_printf("lowerdir=%s,upperdir=" BOX_DISK "/upper,workdir=" BOX_DISK
                        "/work,redirect_dir=off,metacopy=off",
                        box->image_path);
    struct stat home = {0};

    if (!disk_mount(box, error))
        return false;
    if (mkdir(BOX_DISK "/upper", 0755) < 0 || mkdir(BOX_DISK "/work", 0755) < 0)
        return fail_errno(error, "cannot prepare the container's disk");
    if (!mount_new("overlay", "root", BOX_ROOT, MS_NOSUID | MS_NODEV, layers, error))
        return false;

    /* A link there would lead this walk, which is root's, into the host. */
    if (lstat(BOX_ROOT "/home", &home) < 0 || !S_ISDIR(home.st_mode))
        return fail(error, ERR_INVALID, "the template's /home is not a directory");
    home_owner = box->first_uid + GUEST_UID;
    return nftw(BOX_ROOT GUEST_HOME, give_to_user, WALK_FDS_MAX, FTW_PHYS) == 0 ||
           fail_errno(error, "cannot prepare " GUEST_HOME);
}

/* The runtime exits and leaves init to the keeper, so that only the guest counts against `pids`. */
static bool adopt_init(Box *box, GError **error)
{
    int64_t pid = 0;
    int status = 0;

    if (waitpid(box->engine, &status, 0) < 0 || status != 0) {
        g_autofree char *log = file_read_text(AT_FDCWD, BOX_LOG, MIB, NULL);
        return fail(error, ERR_FAILED, "the OCI runtime failed: %.1000s",
                    log ? g_strstrip(log) : "");
    }

    g_autofree char *text = file_read_text(AT_FDCWD, PID_FILE, KIB, error);
    if (!text || !units_parse_count(g_strstrip(text), &pid, error))
        return false;
    box->engine = (pid_t)pid;
    return apparmor_check_applied(box, error) &&
           cgroup_limit_pids(&box->engine_cgroup, box->limits.pids + INIT_THREADS, error);
}

static const char *const *runtime_options(const Box *box)
{
    g_autofree char *name = g_path_get_basename(plan_path(box->launcher, "oci_runtime"));

    return g_str_has_prefix(name, "crun") ? CRUN_OPTIONS : OPTIONS;
}

int container_start(Box *box, GError **error)
{
    if ((box->program_fd = plan_open_program(box->launcher, "oci_runtime", error)) < 0 ||
        !mount_root(box, error))
        return -1;

    json_auto_t *spec = oci_spec_new(box, "container", GUEST_UID, NO_CAPABILITIES);
    oci_spec_add_mount(spec, "proc", "proc", "/proc", "nosuid,nodev,noexec");
    oci_spec_add_mount(spec, "tmpfs", "dev", "/dev", "nosuid,mode=755,size=64k");
    oci_spec_add_mount(spec, "devpts", "devpts", "/dev/pts",
                       "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,max=256");
    oci_spec_add_mount(spec, "tmpfs", "shm", "/dev/shm", "nosuid,nodev,mode=1777");

    /* The last uid of the range is the gate's, and stays outside. */
    json_auto_t *ids =
        json_pack("[{si sI sI}]", "containerID", 0, "hostID", (json_int_t)box->first_uid, "size",
                  (json_int_t)UID_RANGE_SIZE - 1);
    json_t *platform = json_object_get(spec, "linux");
    json_array_append_new(json_object_get(platform, "namespaces"),
                          json_pack("{ss}", "type", "user"));
    json_object_update_new(platform,
                           json_pack("{sO sO so so so}", "uidMappings", ids, "gidMappings", ids,
                                     "maskedPaths", oci_names(MASKED_PATHS), "readonlyPaths",
                                     oci_names(READ_ONLY_PATHS), "seccomp", container_filter()));

    if (!apparmor_add_to_spec(box, spec, error))
        return -1;

    auto_fd int output_fd = oci_start(box, runtime_options(box), spec, error);
    return output_fd >= 0 && adopt_init(box, error) ? g_steal_fd(&output_fd) : -1;
}
