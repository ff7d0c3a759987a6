#include "launcher/cgroup.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/wait.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define CPU_PERIOD_US 100000
#define REMOVE_WAIT_MS (20 * SECOND_MS)
#define REMOVE_RETRY_US 2000
#define REMOVE_ATTEMPTS_PER_THAW 25
#define FREEZE_WAIT_MS (10 * SECOND_MS)
#define FREEZE_RETRY_US 500

static const char *const V1_HIERARCHIES[] = {"cpuacct", "memory", "cpu", "pids", "freezer", NULL};
static const char *const V2_HIERARCHIES[] = {"", NULL};

static const char *const *hierarchies(const CgroupTree *tree)
{
    if (tree->unified)
        return V2_HIERARCHIES;
    /* Most hosts mount the first together with "cpu". */
    return access(CGROUP_ROOT "/cpu/cpuacct.usage", F_OK) == 0 ? V1_HIERARCHIES + 1
                                                               : V1_HIERARCHIES;
}

static char *path_of(const Cgroup *cgroup, const char *controller, const char *file)
{
    return g_build_filename(CGROUP_ROOT, cgroup->tree->unified ? "" : controller,
                            cgroup->tree->name, cgroup->name, file, NULL);
}

static bool set(const Cgroup *cgroup, const char *controller, const char *file, int64_t value,
                GError **error)
{
    g_autofree char *path = path_of(cgroup, controller, file);
    g_autofree char *text = units_format_count(value);

    return file_set(AT_FDCWD, path, text, error);
}

static bool make_directories(const Cgroup *cgroup, GError **error)
{
    for (const char *const *hierarchy = hierarchies(cgroup->tree); *hierarchy; hierarchy++) {
        g_autofree char *path = path_of(cgroup, *hierarchy, NULL);
        if (mkdir(path, 0755) < 0)
            return fail_errno(error, "cannot make the cgroup %s", path);
    }
    return true;
}

CgroupTree cgroup_tree_for(const char *state_dir)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, state_dir, -1);
    struct statfs status = {0};
    CgroupTree tree = {.unified = statfs(CGROUP_ROOT, &status) == 0 &&
                                  status.f_type == CGROUP2_SUPER_MAGIC};

    g_snprintf(tree.name, sizeof tree.name, "fumehood-%.16s", hash);
    return tree;
}

bool cgroup_tree_create(const CgroupTree *tree, GError **error)
{
    const char *controllers = "+memory +cpu +pids";
    Cgroup top = {.tree = tree};

    if (!tree->unified)
        return make_directories(&top, error);

    g_autofree char *delegation = path_of(&top, "", "cgroup.subtree_control");
    return file_set(AT_FDCWD, CGROUP_ROOT "/cgroup.subtree_control", controllers, error) &&
           make_directories(&top, error) && file_set(AT_FDCWD, delegation, controllers, error);
}

static bool remove_directory(const CgroupTree *tree, const char *path, GError **error)
{
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    int64_t deadline = now_ms() + REMOVE_WAIT_MS;

    for (const char *name = NULL; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *child = g_build_filename(path, name, NULL);
        if (g_file_test(child, G_FILE_TEST_IS_DIR) && !remove_directory(tree, child, error))
            return false;
    }
    for (int attempt = 1; rmdir(path) < 0 && errno != ENOENT; attempt++) {
        if (errno != EBUSY || now_ms() > deadline)
            return fail_errno(error, "cannot remove the cgroup %s", path);
        if (attempt % REMOVE_ATTEMPTS_PER_THAW == 0)
            cgroup_tree_thaw_abandoned(tree);
        g_usleep(REMOVE_RETRY_US);
    }
    return true;
}

bool cgroup_remove(const Cgroup *cgroup, GError **error)
{
    for (const char *const *hierarchy = hierarchies(cgroup->tree); *hierarchy; hierarchy++) {
        g_autofree char *path = path_of(cgroup, *hierarchy, NULL);
        if (!remove_directory(cgroup->tree, path, error))
            return false;
    }
    return true;
}

bool cgroup_tree_remove(const CgroupTree *tree, GError **error)
{
    return cgroup_remove(&(Cgroup){.tree = tree}, error);
}

Cgroup cgroup_named(const CgroupTree *tree, const char *kind, unsigned slot)
{
    Cgroup cgroup = {.tree = tree};

    g_snprintf(cgroup.name, sizeof cgroup.name, "%s-%u", kind, slot);
    return cgroup;
}

/* Swap would let a guest outgrow its limit. Kernels without swap accounting lack the file. */
static bool forbid_swap(const Cgroup *cgroup, int64_t memory, GError **error)
{
    const char *file = cgroup->tree->unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes";
    g_autofree char *path = path_of(cgroup, "memory", file);

    if (access(path, F_OK) == 0)
        return set(cgroup, "memory", file, cgroup->tree->unified ? 0 : memory, error);
    if (!cgroup->tree->unified)
        return set(cgroup, "memory", "memory.swappiness", 0, error);

    g_autofree char *swaps = file_read_text(AT_FDCWD, "/proc/swaps", MIB, NULL);
    return !swaps || !strchr(swaps, '/') ||
           fail(error, ERR_UNAVAILABLE,
                "this host swaps but does not account for it, so memory cannot be limited; "
                "boot with swapaccount=1, or run: sudo swapoff -a");
}

bool cgroup_create(const Cgroup *cgroup, CgroupLimits limits, GError **error)
{
    bool unified = cgroup->tree->unified;

    return make_directories(cgroup, error) &&
           set(cgroup, "memory", unified ? "memory.max" : "memory.limit_in_bytes", limits.memory,
               error) &&
           forbid_swap(cgroup, limits.memory, error) &&
           cgroup_limit_pids(cgroup, limits.pids, error);
}

bool cgroup_limit_pids(const Cgroup *cgroup, int64_t pids, GError **error)
{
    return set(cgroup, "pids", "pids.max", pids, error);
}

bool cgroup_limit_cpu(const Cgroup *cgroup, int64_t millicpus, GError **error)
{
    bool unified = cgroup->tree->unified;
    int64_t quota_us = millicpus * CPU_PERIOD_US / 1000;

    if (!set(cgroup, "cpu", unified ? "cpu.max" : "cpu.cfs_quota_us", quota_us, error))
        return false;
    /* One unused period may be spent later, which spares short work a stall and leaves the average
     * as it is. Kernels before 5.14 lack the file. */
    set(cgroup, "cpu", unified ? "cpu.max.burst" : "cpu.cfs_burst_us", quota_us, NULL);
    return true;
}

bool cgroup_enter(const Cgroup *cgroup, GError **error)
{
    /* v1's `tasks` moves one thread, and so avoids a host-wide lock that costs milliseconds. */
    const char *file = cgroup->tree->unified ? "cgroup.procs" : "tasks";

    for (const char *const *hierarchy = hierarchies(cgroup->tree); *hierarchy; hierarchy++)
        if (!set(cgroup, *hierarchy, file, 0, error))
            return false;
    return true;
}

Pressure cgroup_pressure(const Cgroup *cgroup)
{
    g_autofree char *memory =
        path_of(cgroup, "memory", cgroup->tree->unified ? "memory.events" : "memory.oom_control");
    g_autofree char *pids = path_of(cgroup, "pids", "pids.events");

    return (Pressure){.oom_kills = cgroup_counter(memory, "oom_kill"),
                      .forks_refused = cgroup_counter(pids, "max")};
}

int64_t cgroup_cpu_us(const Cgroup *cgroup)
{
    bool unified = cgroup->tree->unified;
    g_autofree char *path = path_of(cgroup, "cpuacct", unified ? "cpu.stat" : "cpuacct.usage");
    g_autofree char *total_ns = unified ? NULL : file_read_text(AT_FDCWD, path, KIB, NULL);

    return unified ? cgroup_counter(path, "usage_usec")
                   : g_ascii_strtoll(total_ns ?: "0", NULL, 10) / 1000;
}

Consumption cgroup_consumption(const Cgroup *cgroup)
{
    bool unified = cgroup->tree->unified;
    g_autofree char *memory = path_of(cgroup, "memory", "memory.stat");
    /* gVisor keeps its guest's memory in a shared file, which the kernel counts as cache. */
    int64_t shared = cgroup_counter(memory, "shmem");

    return (Consumption){
        .cpu_us = cgroup_cpu_us(cgroup),
        .memory = cgroup_counter(memory, unified ? "anon" : "rss") + shared,
        .cache = MAX(cgroup_counter(memory, unified ? "file" : "cache") - shared, 0),
    };
}

static bool set_frozen(const Cgroup *cgroup, bool frozen, GError **error)
{
    if (cgroup->tree->unified)
        return set(cgroup, "", "cgroup.freeze", frozen, error);

    g_autofree char *path = path_of(cgroup, "freezer", "freezer.state");
    return file_set(AT_FDCWD, path, frozen ? "FROZEN" : "THAWED", error);
}

static bool is_frozen(const Cgroup *cgroup)
{
    bool unified = cgroup->tree->unified;
    g_autofree char *path = path_of(cgroup, "freezer", unified ? "cgroup.events" : "freezer.state");
    g_autofree char *text = file_read_text(AT_FDCWD, path, KIB, NULL);

    return text && strstr(text, unified ? "frozen 1" : "FROZEN");
}

static int lock_freezer(const Cgroup *cgroup, int how)
{
    g_autofree char *path = path_of(cgroup, "freezer", NULL);
    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd >= 0 && flock(fd, how) == 0 ? g_steal_fd(&fd) : -1;
}

int cgroup_freeze(const Cgroup *cgroup, GError **error)
{
    auto_fd int lock_fd = lock_freezer(cgroup, LOCK_SH);
    int64_t deadline = now_ms() + FREEZE_WAIT_MS;

    if (lock_fd < 0)
        return fail_errno_fd(error, "cannot lock a cgroup");
    /* v1 tries each task only once for every write. */
    while (set_frozen(cgroup, true, error)) {
        if (is_frozen(cgroup))
            return g_steal_fd(&lock_fd);
        if (now_ms() > deadline) {
            error_set(error, ERR_BUSY, "a process of the sandbox is stuck, and does not freeze");
            break;
        }
        g_usleep(FREEZE_RETRY_US);
    }
    set_frozen(cgroup, false, NULL);
    return -1;
}

bool cgroup_thaw(const Cgroup *cgroup, GError **error)
{
    return set_frozen(cgroup, false, error);
}

void cgroup_tree_thaw_abandoned(const CgroupTree *tree)
{
    g_autofree char *path = path_of(&(Cgroup){.tree = tree}, "freezer", NULL);
    g_autoptr(GDir) listing = tree->unified ? NULL : g_dir_open(path, 0, NULL);

    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        Cgroup cgroup = {.tree = tree};

        g_strlcpy(cgroup.name, name, sizeof cgroup.name);
        auto_fd int lock_fd =
            g_str_has_prefix(name, "engine") ? lock_freezer(&cgroup, LOCK_EX | LOCK_NB) : -1;
        if (lock_fd >= 0)
            set_frozen(&cgroup, false, NULL);
    }
}

bool cgroups_make_read_only(GError **error)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};

    return syscall(SYS_mount_setattr, AT_FDCWD, CGROUP_ROOT, AT_RECURSIVE, &change,
                   sizeof change) == 0 ||
           fail_errno(error, "cannot hide the cgroups from an engine");
}
