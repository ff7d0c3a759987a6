/* The gVisor engine. Its kernel runs as nobody in an empty root, can open no host file, and reads
 * the template's image itself. Its gofer serves only init, read-only. */
#include <inttypes.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/disk.h"
#include "launcher/gvisor_log.h"
#include "launcher/gvisor_process.h"
#include "launcher/jail.h"
#include "launcher/kept.h"
#include "launcher/observe.h"
#include "launcher/oci.h"

#define BOX_IMAGE BOX_DIR "/image"
#define BOX_MEMINFO BOX_DIR "/meminfo"
#define BOX_CHECKPOINT BOX_DIR "/checkpoint"

/* These are rights over gVisor's kernel, not the host's. CAP_SYS_ADMIN and CAP_SYS_RESOURCE are
 * left out, as either would lift the limit on processes. */
static const char *const ROOT_CAPABILITIES[] = {
    "CAP_AUDIT_WRITE", "CAP_CHOWN",  "CAP_DAC_OVERRIDE",     "CAP_FOWNER",     "CAP_FSETID",
    "CAP_KILL",        "CAP_MKNOD",  "CAP_NET_BIND_SERVICE", "CAP_SETFCAP",    "CAP_SETGID",
    "CAP_SETPCAP",     "CAP_SETUID", "CAP_SYS_CHROOT",       "CAP_SYS_PTRACE", NULL};

static const char *const OPTIONS[] = {
    "runsc", "--network=sandbox", "--directfs=false", "--ignore-cgroups",
    /* Some releases take the overlay's place from here, and others from the annotation. */
    ("--overlay2=root:dir=" BOX_DISK), ("--panic-log=" BOX_LOG), ("--root=" BOX_RUNTIME_STATE),
    /* Else one open connection would fail a checkpoint. */
    "--net-disconnect-ok", NULL};

/* runsc gives the guest the total from /proc/meminfo, and runtimes size their heaps by it. */
static bool show_memory_limit(const Box *box, GError **error)
{
    g_autofree char *text =
        g_strdup_printf("MemTotal: %" PRId64 " kB\n", box->limits.memory / 1024);

    return g_file_set_contents_full(BOX_MEMINFO, text, -1, G_FILE_SET_CONTENTS_NONE, 0644, error) &&
           mount_bind(BOX_MEMINFO, "/proc/meminfo", true, error);
}

/* Links to the server's descriptors, as root opens no path that the server could have planted. */
static bool lay_out_checkpoint(const Box *box, GError **error)
{
    static const char *const NAMES[] = CHECKPOINT_PARTS;

    if (mkdir(BOX_CHECKPOINT, 0700) < 0)
        return fail_errno(error, "cannot make %s", BOX_CHECKPOINT);
    for (size_t i = 0; i < CHECKPOINT_PART_COUNT; i++) {
        g_autofree char *target = g_strdup_printf("/proc/1/fd/%d", box->checkpoint_fds[i]);
        g_autofree char *path = g_build_filename(BOX_CHECKPOINT, NAMES[i], NULL);

        if (symlink(target, path) < 0)
            return fail_errno(error, "cannot make %s", path);
    }
    return true;
}

static bool choose_programs(Box *box, GError **error)
{
    if (!box->restore)
        return (box->program_fd = plan_open_program(box->launcher, "runsc", error)) >= 0;
    return (box->program_fd = kept_open_engine(box->kept_engine, "runsc", error)) >= 0 &&
           kept_mount_init(box->kept_init, error) && lay_out_checkpoint(box, error);
}

static GStrv command_line(const Box *box)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

    g_strv_builder_addv(builder, (const char **)OPTIONS);
    g_strv_builder_add(builder, json_is_true(field_get(box->launcher->plan, "gvisor_on_kvm"))
                                    ? "--platform=kvm"
                                    : "--platform=systrap");
    g_strv_builder_addv(builder, (const char **)observe_runsc_options(box));
    if (box->restore)
        g_strv_builder_add_many(builder, "restore", "--image-path=" BOX_CHECKPOINT, NULL);
    else
        g_strv_builder_add(builder, "run");
    g_strv_builder_add(builder, "--pid-file=" BOX_GVISOR_PID);
    g_strv_builder_add(builder, "--user-log=" GVISOR_LOG);
    return g_strv_builder_end(builder);
}

int gvisor_start(Box *box, GError **error)
{
    if (!choose_programs(box, error))
        return -1;

    g_auto(GStrv) argv = command_line(box);
    auto_fd int image_fd = open_trusted(box->image_path, error);
    g_autofree char *image = fd_path(image_fd);

    /* Releases before 2024-08 mistake any namespace for the host's if /proc/sys/net is there. */
    if (image_fd < 0 || !mount_bind(image, BOX_IMAGE, true, error) || !disk_mount(box, error) ||
        !show_memory_limit(box, error) || !gvisor_log_prepare(error) ||
        !mount_new("tmpfs", "empty", "/proc/sys/net", MS_RDONLY, NULL, error))
        return -1;
    if (mkdir(BOX_ROOT, 0755) < 0)
        return fail_errno_fd(error, "cannot make %s", BOX_ROOT);

    json_auto_t *spec = oci_spec_new(box, "gvisor", 0, ROOT_CAPABILITIES);
    oci_spec_add_mount(spec, "tmpfs", "shm", "/dev/shm", "nosuid,nodev,mode=1777");
    json_object_set_new(spec, "annotations",
                        json_pack("{ss ss ss}", "dev.gvisor.spec.rootfs.source", BOX_IMAGE,
                                  "dev.gvisor.spec.rootfs.type", "erofs",
                                  "dev.gvisor.spec.rootfs.overlay", "dir=" BOX_DISK));
    return oci_start(box, (const char **)argv, spec, error);
}
