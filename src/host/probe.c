#include "host/probe.h"

#include <cpuid.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/fd.h"
#include "host/firecracker.h"
#include "template/template.h"
#include "wire/firecracker.h"
#include "wire/launch.h"
#include "wire/runsc.h"

#define RUN_SETUP "sudo fumehood setup"
#define INSTALL_RUNSC                                                                        \
    "install the makers' in /usr/local/bin, as https://gvisor.dev/docs/user_guide/install/ " \
    "shows, and it will be used"
#define KERNEL_OLDEST "5.15"
#define CPUID_SVM (1U << 2)
#define CPUID_VMX (1U << 5)

/* Never $PATH: the launcher runs these as root. */
static const char *const PROGRAM_DIRECTORIES[] = {"/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
                                                  "/usr/bin"};

#define BIT(check) (1U << (check))
#define NEEDS_ALWAYS (BIT(CHECK_KERNEL) | BIT(CHECK_CGROUPS))
#define NEEDS_VM (NEEDS_ALWAYS | BIT(CHECK_TUN) | BIT(CHECK_QEMU) | BIT(CHECK_GUEST_KERNEL))

static const unsigned NEEDS[BOUNDARY_COUNT] = {
    [BOUNDARY_MICROVM] = NEEDS_VM | BIT(CHECK_KVM),
    [BOUNDARY_MICROVM_EMULATED] = NEEDS_VM,
    [BOUNDARY_GVISOR] =
        NEEDS_ALWAYS | BIT(CHECK_LOOP) | BIT(CHECK_RUNSC) | BIT(CHECK_GVISOR_PLATFORM),
    [BOUNDARY_CONTAINER] =
        NEEDS_ALWAYS | BIT(CHECK_LOOP) | BIT(CHECK_OCI_RUNTIME) | BIT(CHECK_APPARMOR),
    [BOUNDARY_ISOLATE] = NEEDS_ALWAYS | BIT(CHECK_WASMTIME) | BIT(CHECK_ISOLATE_JS),
    [BOUNDARY_REMOTE] = NEEDS_ALWAYS,
};

static Finding check_kernel(void)
{
    struct utsname system = {0};

    uname(&system);
    return (Finding){"host kernel", g_strdup(system.release),
                     .mend = strverscmp(system.release, KERNEL_OLDEST) < 0
                                 ? "upgrade to Linux " KERNEL_OLDEST " or later"
                                 : NULL};
}

static Finding check_cgroups(void)
{
    static const char *const NEEDED[] = {"memory", "cpu", "pids"};
    static const char *const NEEDED_IN_V1[] = {"cpuacct", "freezer"};
    g_autofree char *text =
        file_read_text(AT_FDCWD, "/sys/fs/cgroup/cgroup.controllers", KIB, NULL);
    g_auto(GStrv) unified = text ? g_strsplit_set(text, " \n", -1) : NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(NEEDED); i++) {
        g_autofree char *tasks = g_build_filename("/sys/fs/cgroup", NEEDED[i], "tasks", NULL);

        if (unified ? !g_strv_contains((const char **)unified, NEEDED[i]) : access(tasks, F_OK) < 0)
            return (Finding){
                "cgroups", g_strdup_printf("no %s controller", NEEDED[i]),
                .mend = "remove any cgroup_disable= from the kernel's command line, and reboot"};
    }
    for (size_t i = 0; !unified && i < G_N_ELEMENTS(NEEDED_IN_V1); i++) {
        g_autofree char *tasks = g_build_filename("/sys/fs/cgroup", NEEDED_IN_V1[i], "tasks", NULL);

        if (access(tasks, F_OK) < 0)
            return (Finding){"cgroups", g_strdup_printf("no %s controller", NEEDED_IN_V1[i]),
                             .mend = "mount it under /sys/fs/cgroup, or boot with cgroup v2"};
    }
    if (access(unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory", W_OK) < 0 && errno == EROFS)
        return (Finding){"cgroups", g_strdup("read-only"),
                         .mend = "run on the host, not in a container"};
    return (Finding){"cgroups", g_strdup(unified ? "v2" : "v1")};
}

static Finding check_template(const char *cache_dir)
{
    g_autoptr(Template) template = template_load(cache_dir, "base", NULL);

    return (Finding){"base template", g_strdup(template ? template->id : "not built"),
                     .mend = template ? NULL : RUN_SETUP};
}

static Finding check_device(const char *name, const char *path, const char *mend)
{
    if (access(path, F_OK) == 0)
        return (Finding){name, g_strdup(path)};
    return (Finding){name, g_strconcat("no ", path, NULL), .mend = mend};
}

/* A /dev/kvm without the processor's support is paravirtual: not the boundary that we report. */
static Finding check_kvm(void)
{
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    bool intel = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & CPUID_VMX);
    bool amd = __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && (ecx & CPUID_SVM);

    if (!intel && !amd)
        return (Finding){"KVM", g_strdup("the processor offers no virtualisation"),
                         .mend = "turn VT-x or AMD-V on in the firmware, or nested virtualisation "
                                 "if this is a virtual machine"};

    auto_fd int kvm_fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm_fd < 0 && errno == EACCES && geteuid() != 0)
        return (Finding){"KVM", g_strdup("/dev/kvm"),
                         .advice = "to test it too, run: sudo fumehood doctor"};

    auto_fd int vm_fd = kvm_fd < 0 ? -1 : ioctl(kvm_fd, KVM_CREATE_VM, 0);
    if (vm_fd < 0)
        return (Finding){"KVM", g_strconcat("/dev/kvm: ", strerrordesc_np(errno), NULL),
                         .mend = intel ? "sudo modprobe kvm_intel" : "sudo modprobe kvm_amd"};
    return (Finding){"KVM", g_strdup("/dev/kvm")};
}

static char *find_program(const char *program)
{
    for (size_t i = 0; i < G_N_ELEMENTS(PROGRAM_DIRECTORIES); i++) {
        g_autofree char *path = g_build_filename(PROGRAM_DIRECTORIES[i], program, NULL);
        if (access(path, X_OK) == 0)
            return g_steal_pointer(&path);
    }
    return NULL;
}

static Finding check_engine(const char *name, const char *path, bool configured)
{
    auto_fd int fd = path ? open_trusted(path, NULL) : -1;

    if (fd >= 0)
        return (Finding){name, g_strdup(path), g_strdup(path)};
    if (!path || access(path, F_OK) < 0)
        return (Finding){name,
                         configured ? g_strconcat("no ", path, NULL) : g_strdup("not installed"),
                         .mend = configured ? "correct `engines` in the configuration" : RUN_SETUP};
    return (Finding){name, g_strconcat(path, " can be changed by others than root", NULL),
                     .mend = "give it to root with chown, and run chmod go-w on it"};
}

static Finding check_program(const char *name, const char *configured, const char *program)
{
    g_autofree char *found = configured ? NULL : find_program(program);
    return check_engine(name, configured ?: found, configured != NULL);
}

/* Optional. A configuration that names only QEMU has chosen that. */
static Finding check_firecracker(const Config *config)
{
    g_autofree char *found = config->qemu ? NULL : find_program(FIRECRACKER);

    if (!config->firecracker && !found)
        return (Finding){"Firecracker",
                         g_strconcat(config->qemu ? "not configured" : "not installed",
                                     "; QEMU runs the microVMs", NULL)};

    Finding finding = check_engine("Firecracker", config->firecracker ?: found, !found);
    if (finding.path)
        finding = firecracker_examine(finding);
    if (finding.mend && found)
        finding.advice = "until then, QEMU runs the microVMs";
    return finding;
}

static char *read_version(const char *cache_dir, const char *engine)
{
    g_autofree char *path = g_build_filename(cache_dir, "engines", engine, "version", NULL);
    char *text = file_read_text(AT_FDCWD, path, KIB, NULL);

    return text ? g_strstrip(text) : NULL;
}

static Finding check_cached(const char *name, const char *cache_dir, const char *engine,
                            const char *mend)
{
    char *version = read_version(cache_dir, engine);

    return (Finding){name, version ?: g_strdup("not installed"), .mend = version ? NULL : mend};
}

static uint64_t ask_release_date(const char *runsc)
{
    const char *argv[] = {runsc, "--version", NULL};
    g_autofree char *output = NULL;

    if (runsc)
        g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &output,
                     NULL, NULL, NULL);
    return runsc_release(output);
}

/* The configured one; else the newer of the host's and the one that set-up fetched. */
static Finding check_runsc(const char *configured, const char *cache_dir)
{
    g_autofree char *cached = g_build_filename(cache_dir, "engines", "runsc", "runsc", NULL);
    g_autofree char *cached_version = read_version(cache_dir, "runsc");
    Finding finding = check_program("gVisor", configured, "runsc");
    uint64_t date = ask_release_date(finding.path);

    if (!configured && date <= MAX(runsc_release(cached_version), RUNSC_OLDEST - 1)) {
        g_free(finding.found);
        g_free(finding.path);
        finding = check_engine("gVisor", cached, false);
        date = runsc_release(cached_version);
    }
    if (!finding.path || !date)
        return finding;

    g_free(finding.found);
    finding.found = g_strdup_printf("%s, release %" PRIu64, finding.path, date);
    if (date < RUNSC_UNSOUND_SINCE)
        finding.advice = "this release lacks later security fixes; " INSTALL_RUNSC;
    else if (runsc_is_unsound(date))
        finding.advice =
            "this release lacks later fixes, and may spoil a paused sandbox; " INSTALL_RUNSC;
    return finding;
}

static Finding check_gvisor_platform(bool on_kvm)
{
    if (!on_kvm)
        return (Finding){"gVisor platform", g_strdup("systrap")};

    Finding kvm = check_kvm();
    g_autofree char *found = kvm.found;
    return (Finding){"gVisor platform",
                     g_strconcat(kvm.mend ? "kvm, but " : "kvm, on ", found, NULL),
                     .mend = kvm.mend ? "mend KVM, or remove engines.gvisor_platform" : NULL};
}

/* With a path, which is its parser's, containers run under our profile or not at all. */
static Finding check_apparmor(void)
{
    g_autofree char *enabled =
        file_read_text(AT_FDCWD, "/sys/module/apparmor/parameters/enabled", KIB, NULL);
    g_autofree char *parser = find_program("apparmor_parser");

    if (!enabled || *enabled != 'Y')
        return (Finding){"AppArmor", g_strdup("not enabled; containers run without a profile")};
    if (!parser || access("/sys/kernel/security/apparmor", F_OK) < 0)
        return (Finding){"AppArmor", g_strdup("not set up; containers run without a profile"),
                         .advice = parser ? "mount securityfs at /sys/kernel/security"
                                          : "sudo apt-get install apparmor"};

    Finding finding = check_engine("AppArmor", parser, false);
    if (!finding.mend) {
        g_free(finding.found);
        finding.found = g_strdup("containers run under fumehood's profile");
    }
    return finding;
}

HostProbe *host_probe(const Config *config, const char *cache_dir)
{
    HostProbe *host = g_new(HostProbe, 1);

    *host = (HostProbe){
        .cache_dir = g_strdup(cache_dir),
        .findings = {
            [CHECK_KERNEL] = check_kernel(),
            [CHECK_CGROUPS] = check_cgroups(),
            [CHECK_TEMPLATE] = check_template(cache_dir),
            [CHECK_LOOP] = check_device("loop devices", "/dev/loop-control", "sudo modprobe loop"),
            [CHECK_TUN] = check_device("tap devices", "/dev/net/tun", "sudo modprobe tun"),
            [CHECK_KVM] = check_kvm(),
            [CHECK_FIRECRACKER] = check_firecracker(config),
            [CHECK_QEMU] = check_program("QEMU", config->qemu, "qemu-system-x86_64"),
            [CHECK_GUEST_KERNEL] = check_cached("guest kernel", cache_dir, "kernel", RUN_SETUP),
            [CHECK_RUNSC] = check_runsc(config->runsc, cache_dir),
            [CHECK_GVISOR_PLATFORM] = check_gvisor_platform(config->gvisor_on_kvm),
            [CHECK_OCI_RUNTIME] = check_program("OCI runtime", config->oci_runtime, "runc"),
            [CHECK_APPARMOR] = check_apparmor(),
            [CHECK_WASMTIME] = check_cached("Wasmtime", cache_dir, "wasmtime", RUN_SETUP),
            [CHECK_ISOLATE_JS] = check_cached("isolate JS", cache_dir, "isolate-js", RUN_SETUP),
            [CHECK_ISOLATE_PYTHON] = check_cached("isolate Python", cache_dir, "isolate-python",
                                                  RUN_SETUP " isolate-python"),
        }};
    host->needs_firecracker = config->firecracker || host->findings[CHECK_FIRECRACKER].path;
    return host;
}

void host_probe_free(HostProbe *host)
{
    for (Check check = 0; check < CHECK_COUNT; check++) {
        g_free(host->findings[check].found);
        g_free(host->findings[check].path);
    }
    g_free(host->cache_dir);
    g_free(host);
}

char *host_lacks(const HostProbe *host, Boundary boundary)
{
    unsigned needs = NEEDS[boundary];

    if (boundary == BOUNDARY_MICROVM && host->needs_firecracker)
        needs = (needs & ~BIT(CHECK_QEMU)) | BIT(CHECK_FIRECRACKER);
    for (Check check = 0; check < CHECK_COUNT; check++) {
        const Finding *finding = &host->findings[check];

        if ((needs & BIT(check)) && finding->mend)
            return g_strdup_printf("%s: %s; to mend: %s", finding->name, finding->found,
                                   finding->mend);
    }
    return NULL;
}
