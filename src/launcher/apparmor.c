#include "launcher/apparmor.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/private.h"
#include "launcher/spawn.h"

/* Profiles are host-wide, and two releases may run side by side: new rules take a new number. */
#define PROFILE_NAME "fumehood-container-1"
#define LOADED_PROFILES "/sys/kernel/security/apparmor/profiles"
#define LOADED_PROFILES_SIZE_MAX (16 * MIB)

/* A second lock behind seccomp, the empty capability set and the read-only mounts. What it does not
 * name is denied: capabilities, mounts, tracing and changes of profile. Signals, sockets and files
 * are left to the namespaces, but for what /proc tells of the host's kernel. */
static const char PROFILE[] =
    "profile " PROFILE_NAME " flags=(attach_disconnected,mediate_deleted) {\n"
    "  file,\n"
    "  network,\n"
    "  signal,\n"
    "  ptrace (read, readby, tracedby),\n"
    "  deny /proc/{sysrq-trigger,kcore,kmsg,kpagecount,kpageflags,kpagecgroup} rwkl,\n"
    "  deny /proc/{modules,iomem,ioports,slabinfo,vmallocinfo,config.gz} rwkl,\n"
    "  deny /proc/{sys,bus,fs,irq}/** wkl,\n"
    "}\n";

static bool is_wanted(const Box *box)
{
    return *plan_path(box->launcher, "apparmor_parser");
}

static bool is_enforced(void)
{
    g_autofree char *loaded =
        file_read_text(AT_FDCWD, LOADED_PROFILES, LOADED_PROFILES_SIZE_MAX, NULL);
    g_auto(GStrv) lines = g_strsplit(loaded ?: "", "\n", -1);

    return g_strv_contains((const char **)lines, PROFILE_NAME " (enforce)");
}

static bool load(const Box *box, GError **error)
{
    static const char *const ARGV[] = {"apparmor_parser", "--replace", "--skip-cache", "--quiet",
                                       NULL};
    auto_fd int parser_fd = plan_open_program(box->launcher, "apparmor_parser", error);
    auto_fd int profile_fd = memfd_create("profile", MFD_CLOEXEC);
    int fds[] = {profile_fd, -1, STDERR_FILENO}, status = 0;

    if (parser_fd < 0)
        return false;
    if (pwrite(profile_fd, PROFILE, strlen(PROFILE), 0) != (ssize_t)strlen(PROFILE))
        return fail_errno(error, "cannot write the AppArmor profile");

    pid_t pid = spawn(&(Spawn){parser_fd, ARGV, NULL, fds, G_N_ELEMENTS(fds)}, error);
    if (pid < 0)
        return false;
    return (waitpid(pid, &status, 0) == pid && status == 0 && is_enforced()) ||
           fail(error, ERR_UNAVAILABLE,
                "the AppArmor profile " PROFILE_NAME " cannot be loaded and enforced, so no "
                "container runs; the server's log has apparmor_parser's message");
}

bool apparmor_add_to_spec(const Box *box, json_t *spec, GError **error)
{
    if (!is_wanted(box))
        return true;
    json_object_set_new(json_object_get(spec, "process"), "apparmorProfile",
                        json_string(PROFILE_NAME));
    return is_enforced() || load(box, error);
}

static bool attribute_names_profile(pid_t pid, const char *attribute)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/attr/apparmor/%s", pid, attribute);
    g_autofree char *label = file_read_text(AT_FDCWD, path, KIB, NULL);

    return label && strstr(label, PROFILE_NAME); /* it may be stacked with the runtime's own */
}

bool apparmor_check_applied(const Box *box, GError **error)
{
    /* In this order: the runtime may be about to execute init, which moves the one to the other. */
    return !is_wanted(box) || attribute_names_profile(box->engine, "exec") ||
           attribute_names_profile(box->engine, "current") ||
           fail(error, ERR_UNAVAILABLE,
                "the OCI runtime did not apply the AppArmor profile; name one that does, such as "
                "runc, as engines.oci_runtime");
}
