#include "launcher/oci.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/gvisor_process.h"
#include "launcher/spawn.h"
#include "launcher/volumes.h"
#include "wire/guest.h"

#define GUEST_OPEN_FILES_MAX 65536

json_t *oci_names(const char *const *names)
{
    json_t *array = json_array();

    for (; *names; names++)
        json_array_append_new(array, json_string(*names));
    return array;
}

json_t *oci_spec_new(const Box *box, const char *mode, uid_t uid, const char *const *capabilities)
{
    g_autofree char *network = g_strdup_printf("/proc/1/fd/%d", box->link_fd);
    json_auto_t *held = oci_names(capabilities);
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    json_int_t files_max = (json_int_t)MIN(files.rlim_max, GUEST_OPEN_FILES_MAX);

    json_t *process =
        json_pack("{s[ss] ss s[] s{sI sI} s{sO sO sO} s[{ss sI sI} {ss si si}] sb}", "args",
                  GUEST_INIT_PATH, mode, "cwd", "/", "env", "user", "uid", (json_int_t)uid, "gid",
                  (json_int_t)uid, "capabilities", "bounding", held, "effective", held, "permitted",
                  held, "rlimits", "type", "RLIMIT_NOFILE", "soft", files_max, "hard", files_max,
                  "type", "RLIMIT_CORE", "soft", 0, "hard", 0, "noNewPrivileges", true);
    json_t *namespaces =
        json_pack("[{ss} {ss} {ss} {ss} {ss ss}]", "type", "pid", "type", "mount", "type", "ipc",
                  "type", "uts", "type", "network", "path", network);

    json_t *spec = json_pack("{ss ss s{ss} so s[] s{so}}", "ociVersion", "1.0.2", "hostname",
                             GUEST_HOSTNAME, "root", "path", BOX_ROOT, "process", process, "mounts",
                             "linux", "namespaces", namespaces);
    oci_spec_add_mount(spec, "bind", PRIVATE_GUEST_TOOLS, GUEST_TOOLS_DIR, "bind,ro,nosuid,nodev");
    return spec;
}

void oci_spec_add_mount(json_t *spec, const char *type, const char *source, const char *path,
                        const char *comma_separated_options)
{
    g_auto(GStrv) options = g_strsplit(comma_separated_options, ",", -1);

    json_array_append_new(json_object_get(spec, "mounts"),
                          json_pack("{ss ss ss so}", "type", type, "source", source, "destination",
                                    path, "options", oci_names((const char **)options)));
}

static bool confine_runtime(const void *context, GError **error)
{
    const Box *box = context;

    if (unshare(CLONE_NEWNS) < 0 || chdir(BOX_DIR) < 0)
        return fail_errno(error, "cannot enter the bundle");
    return cgroups_make_read_only(error) &&
           (box->boundary != BOUNDARY_GVISOR || gvisor_hide_notifications(error));
}

char *oci_container_name(const Box *box)
{
    return g_strconcat("fumehood-", box->engine_cgroup.name, NULL);
}

int oci_start(Box *box, const char *const *options, json_t *spec, GError **error)
{
    static const char *const ENVIRONMENT[] = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin",
                                              "TMPDIR=" BOX_DIR, NULL};
    int output[2];

    if (!volumes_add_to_spec(box, spec, error))
        return -1;
    if (json_dump_file(spec, BOX_DIR "/config.json", JSON_COMPACT) < 0 ||
        pipe2(output, O_CLOEXEC) < 0)
        return fail_errno_fd(error, "cannot prepare the bundle");
    auto_fd int read_fd = output[0], write_fd = output[1];

    g_autofree char *name = oci_container_name(box);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)options);
    g_strv_builder_add(builder, name);
    g_auto(GStrv) argv = g_strv_builder_end(builder);

    int fds[] = {-1, write_fd, box->log_fd};
    Spawn plan = {box->program_fd,   (const char **)argv, ENVIRONMENT,     fds,
                  G_N_ELEMENTS(fds), &box->engine_cgroup, confine_runtime, box};
    return (box->engine = spawn(&plan, error)) < 0 ? -1 : g_steal_fd(&read_fd);
}
