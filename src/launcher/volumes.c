/* On its disk a volume's files have the ids that guests know. gVisor's gofer uses them as they are.
 * A container and a helper each get a mount that shifts them into their own user namespace. */
#include "launcher/volumes.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/oci.h"
#include "launcher/private.h"
#include "launcher/spawn.h"
#include "launcher/volume_image.h"
#include "wire/guest.h"
#include "wire/volume.h"

/* The rest of the server's range, where no other process runs and no host file has its owner. */
#define HELPER_FIRST_UID (SERVER_UID + 1)
#define HELPER_CAPABILITIES                                                           \
    (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID | \
     1U << CAP_SYS_CHROOT)
/* For all the helpers of the file API together. */
#define FILE_API_LIMITS ((CgroupLimits){.memory = GIB, .pids = 4096})
#define FILE_API_MILLICPUS 2000

typedef struct {
    const char *id, *path;
    bool read_only;
} VolumeMount;

static bool read_mount(const Box *box, size_t index, VolumeMount *ret_mount, GError **error)
{
    const json_t *entry = json_array_get(box->volumes, index);

    *ret_mount = (VolumeMount){"", ""};
    if (!entry || index >= VOLUME_MOUNTS_MAX)
        return fail(error, ERR_PROTOCOL, "the sandbox has no such volume");
    return field_string(entry, "id", &ret_mount->id, error) &&
           field_string(entry, "path", &ret_mount->path, error) &&
           field_bool(entry, "read_only", &ret_mount->read_only, error) &&
           volume_path_check(ret_mount->path, error);
}

static int map_ids(pid_t pid, uid_t first_uid, GError **error)
{
    g_autofree char *process = g_strdup_printf("/proc/%d", pid);
    g_autofree char *map = g_strdup_printf("0 %u %u", first_uid, VOLUME_ID_MAX + 1);
    auto_fd int process_fd = open(process, O_PATH | O_CLOEXEC);

    if (!file_set(process_fd, "uid_map", map, error) ||
        !file_set(process_fd, "gid_map", map, error))
        return -1;

    int fd = openat(process_fd, "ns/user", O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? fd : fail_errno_fd(error, "cannot open a user namespace");
}

/* It takes a process to make one. */
static int user_namespace_new(uid_t first_uid, GError **error)
{
    pid_t child = fork();
    int status = 0;

    if (child == 0)
        _exit(unshare(CLONE_NEWUSER) < 0 || raise(SIGSTOP) != 0);
    if (child < 0 || waitpid(child, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
        return fail_fd(error, ERR_UNAVAILABLE, "cannot make a user namespace, which volumes need");

    int fd = map_ids(child, first_uid, error);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return fd;
}

/* Where `confine` finds it: Spawn puts the descriptors in their places first. */
#define HELPER_FD_NAMESPACE VOLUME_FD_END

static bool confine_helper(G_GNUC_UNUSED const void *context, GError **error)
{
    if (!jail_enter_as_root(&(Jail){.uid = HELPER_FIRST_UID}, error))
        return false;
    if (setns(HELPER_FD_NAMESPACE, CLONE_NEWUSER) < 0 || close(HELPER_FD_NAMESPACE) < 0 ||
        setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot enter a user namespace");
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (!(HELPER_CAPABILITIES & UINT64_C(1) << capability) &&
            prctl(PR_CAPBSET_DROP, capability) < 0)
            return fail_errno(error, "cannot drop capabilities");
    return true;
}

static bool start_helper(VolumeMount mount, int connection_fd, int log_fd, const Cgroup *cgroup,
                         GError **error)
{
    static const char *const ARGV[] = {"fumehood-volume", NULL};
    auto_fd int program_fd = -1, namespace_fd = -1, mount_fd = -1;

    if ((program_fd = open_own_program(ARGV[0], error)) < 0 ||
        (namespace_fd = user_namespace_new(HELPER_FIRST_UID, error)) < 0 ||
        (mount_fd =
             volume_image_mount(mount.id, (VolumeView){mount.read_only, namespace_fd}, error)) < 0)
        return false;

    int fds[] = {-1, -1, log_fd, connection_fd, mount_fd, namespace_fd};
    return spawn(&(Spawn){program_fd, ARGV, NULL, fds, G_N_ELEMENTS(fds), cgroup, confine_helper},
                 error) > 0;
}

static bool answer(int channel_fd, json_t *body, const int *fd, GError **error)
{
    json_auto_t *owned = body;
    return message_send(channel_fd, owned, fd, fd ? 1 : 0, wait_for(0), error);
}

bool volume_serve_guest(const Box *box, const Message *request)
{
    g_autoptr(GError) error = NULL;
    int64_t index = VOLUME_MOUNTS_MAX;
    VolumeMount mount = {0};

    if (request->fd_count != 1)
        return false;
    if (field_integer(request->body, "index", 0, VOLUME_MOUNTS_MAX, &index, &error) &&
        read_mount(box, (size_t)index, &mount, &error) &&
        start_helper(mount, request->fds[0], box->log_fd, &box->engine_cgroup, &error))
        return answer(box->channel_fd, json_object(), NULL, NULL);
    return answer(box->channel_fd, json_pack("{so}", "error", error_to_json(error)), NULL, NULL);
}

/* A container's runtime may not write to the image's folders. After a resume they are as the guest
 * left them, so no link is followed. */
static bool make_mount_point(const Box *box, const char *path, GError **error)
{
    g_auto(GStrv) names = g_strsplit(path + 1, "/", -1);
    auto_fd int folder_fd = open(BOX_ROOT, O_PATH | O_CLOEXEC);
    uid_t owner = box->first_uid + GUEST_UID;

    for (char **name = names; *name; name++) {
        auto_fd int parent_fd = g_steal_fd(&folder_fd);
        bool is_new = mkdirat(parent_fd, *name, 0755) == 0;

        folder_fd = openat(parent_fd, *name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (folder_fd < 0 || (is_new && fchown(folder_fd, owner, owner) < 0))
            return fail(error, ERR_INVALID, "cannot mount a volume at %s: %s is not a directory",
                        path, *name);
    }
    return true;
}

bool volumes_add_to_spec(const Box *box, json_t *spec, GError **error)
{
    bool is_container = box->boundary == BOUNDARY_CONTAINER;
    auto_fd int namespace_fd = -1;

    if (json_array_size(box->volumes) > 0 && is_container &&
        (namespace_fd = user_namespace_new(box->first_uid, error)) < 0)
        return false;
    for (size_t i = 0; i < json_array_size(box->volumes); i++) {
        g_autofree char *source = g_strdup_printf(BOX_DIR "/volume%zu", i);
        auto_fd int mount_fd = -1;
        VolumeMount mount = {0};

        if (!read_mount(box, i, &mount, error) ||
            (mount_fd = volume_image_mount(mount.id, (VolumeView){mount.read_only, namespace_fd},
                                           error)) < 0 ||
            !mount_attach(mount_fd, source, error) ||
            (is_container && !make_mount_point(box, mount.path, error)))
            return false;
        oci_spec_add_mount(spec, "bind", source, mount.path,
                           mount.read_only ? "bind,ro,nosuid,nodev" : "bind,rw,nosuid,nodev");
    }
    return true;
}

static bool create(const char *id, const Message *request, GError **error)
{
    int64_t size = VOLUME_SIZE_MIN, inodes = VOLUME_INODES_MIN;

    return field_integer(request->body, "size", size, VOLUME_SIZE_MAX, &size, error) &&
           field_integer(request->body, "inodes", inodes, size / VOLUME_BYTES_PER_INODE_MIN,
                         &inodes, error) &&
           (inodes = volume_image_create(id, size, inodes, error)) >= 0 &&
           answer(request->fds[0], json_pack("{sI}", "inodes", (json_int_t)inodes), NULL, error);
}

static bool serve_files(const char *id, const Message *request, const Cgroup *cgroup,
                        GError **error)
{
    VolumeMount mount = {id};
    int ends[2];

    /* It gets no log: ours is the operator's, and has no bound. */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    return field_bool(request->body, "read_only", &mount.read_only, error) &&
           start_helper(mount, ends[1], -1, cgroup, error) &&
           answer(request->fds[0], json_object(), &ends[0], error);
}

static bool act(const char *action, const Message *request, const Cgroup *cgroup, GError **error)
{
    const char *id = json_to_string(field_get(request->body, "volume")) ?: "";

    if (g_str_equal(action, "create"))
        return create(id, request, error);
    if (g_str_equal(action, "serve"))
        return serve_files(id, request, cgroup, error);
    if (g_str_equal(action, "remove"))
        return volume_image_remove(id, error) &&
               answer(request->fds[0], json_object(), NULL, error);
    return fail(error, ERR_PROTOCOL, "the launcher does no such thing to a volume");
}

/* One that lasts: a helper serves one call, and the kernel keeps a removed cgroup for as long as it
 * caches a page of its files. */
static bool make_cgroup_once(const Cgroup *cgroup, GError **error)
{
    static bool is_made;

    is_made =
        is_made || (cgroup_remove(cgroup, error) && cgroup_create(cgroup, FILE_API_LIMITS, error) &&
                    cgroup_limit_cpu(cgroup, FILE_API_MILLICPUS, error));
    return is_made;
}

/* In a child, so that sandboxes go on starting meanwhile. */
bool volume_serve_request(const Launcher *launcher, const Message *request, GError **error)
{
    const char *action = json_to_string(field_get(request->body, "action")) ?: "";
    Cgroup cgroup = {&launcher->cgroups, "volumes"};

    if (g_str_equal(action, "serve") && !make_cgroup_once(&cgroup, error))
        return false;

    pid_t child = fork();
    if (child != 0)
        return child > 0 || fail_errno(error, "cannot fork");
    close_all_but(request->fds, 1);
    if (!act(action, request, &cgroup, error))
        message_send_error(request->fds[0], *error, wait_for(0));
    _exit(EXIT_SUCCESS);
}
