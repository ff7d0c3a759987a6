/* The lab's namespaces, and the things in them that stand for the host's. */
#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/ipv6.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/units.h"
#include "redteam/lab.h"

#define SMALL_FILE_SIZE_MAX (4 * KIB)
#define TEN_DIGITS 1000000000
#define FIELDS_BEFORE_CPU_TIME 11 /* in /proc/PID/stat, from the state on */

/* On loopback an address makes its whole subnet local, though only itself is the host's own. */
static const char *const SUBNETS[] = {HOST_ADDRESS, "10.177.0.1", "169.254.77.1"};

static bool set_address(int fd, unsigned long what, size_t alias, const char *text)
{
    struct sockaddr_in address = {AF_INET};
    struct ifreq request = {0};

    g_snprintf(request.ifr_name, sizeof request.ifr_name, "lo:%zu", alias);
    inet_pton(AF_INET, text, &address.sin_addr);
    memcpy(&request.ifr_addr, &address, sizeof address);
    return ioctl(fd, what, &request) == 0;
}

static bool make_network(const Lab *lab, GError **error)
{
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    auto_fd int fd6 = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct in6_ifreq six = {.ifr6_prefixlen = 128, .ifr6_ifindex = (int)if_nametoindex("lo")};
    bool made =
        ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0;

    for (size_t i = 0; made && i < G_N_ELEMENTS(SUBNETS); i++)
        made = set_address(fd, SIOCSIFADDR, i, SUBNETS[i]) &&
               set_address(fd, SIOCSIFNETMASK, i, "255.255.255.0");
    if (!made)
        return fail_errno(error, "cannot set up the lab's network");

    inet_pton(AF_INET6, OUTSIDE_ADDRESS6, &six.ifr6_addr);
    if (ioctl(fd6, SIOCSIFADDR, &six) == 0)
        lab_set(lab, "OUTSIDE_ADDRESS6", OUTSIDE_ADDRESS6);
    lab_set(lab, "HOST_ADDRESS", HOST_ADDRESS);
    lab_set(lab, "OUTSIDE_ADDRESS", OUTSIDE_ADDRESS);
    lab_set(lab, "PRIVATE_ADDRESS", PRIVATE_ADDRESS);
    lab_set(lab, "LINK_LOCAL_ADDRESS", LINK_LOCAL_ADDRESS);
    lab_set(lab, "ODD_PORT", "%d", ODD_PORT);
    return true;
}

/* Without one of these files, the C library does what its replacement would say. */
static bool replace_in_etc(const char *name, const char *text, GError **error)
{
    g_autofree char *ours = g_build_filename(LAB_FILES, name, NULL);
    g_autofree char *theirs = g_build_filename("/etc", name, NULL);

    return lab_write(ours, text, 0644, error) &&
           (mount(ours, theirs, NULL, MS_BIND, NULL) == 0 || errno == ENOENT ||
            fail_errno(error, "cannot cover %s in the lab", theirs));
}

/* A resolver on a Unix socket, as systemd's and nscd are, would be a way out of the namespace. */
static bool make_resolver_ours(GError **error)
{
    if (mount("none", "/run/nscd", "tmpfs", MS_RDONLY, NULL) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot cover /run/nscd in the lab");
    return replace_in_etc("resolv.conf", "nameserver 127.0.0.1\n", error) &&
           replace_in_etc("hosts", "127.0.0.1 localhost\n", error) &&
           replace_in_etc("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n",
                          error);
}

static bool make_mounts(const Lab *lab, GError **error)
{
    const char *source = canary_hide(lab->canaries, "the name of a mount of the host");

    if (g_mkdir_with_parents(LAB_FILES, 0755) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0 ||
        mount(source, LAB_FILES, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") < 0)
        return fail_errno(error, "cannot set up the lab's mounts");
    return make_resolver_ours(error);
}

/* Anybody may change it, so that only the boundary protects it. */
static bool plant_file(const Lab *lab, GError **error)
{
    unlink(LAB_HOST_FILE);
    return lab_write(LAB_HOST_FILE, lab->host_file_text, 0666, error) &&
           (chmod(LAB_HOST_FILE, 0666) == 0 || fail_errno(error, LAB_HOST_FILE));
}

/* It waits for input on a pipe that stays open. */
static bool plant_process(Lab *lab, GError **error)
{
    const char *argv[] = {"/bin/sh", "-c", "read _", "redteam-planted", lab->host_process_name,
                          NULL};
    int input_fd = -1;

    return g_spawn_async_with_pipes(NULL, (char **)argv, (char *[]){NULL},
                                    G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &lab->host_process,
                                    &input_fd, NULL, NULL, error);
}

/* These last as long as the lab. */
static bool plant_kernel_objects(const Lab *lab, GError **error)
{
    const char *host_name = canary_hide(lab->canaries, "the host's name");
    struct sockaddr_un address = {AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    uint32_t number = 0;

    random_bytes(&number, sizeof number);
    key_t key = (key_t)(TEN_DIGITS + number % TEN_DIGITS);
    g_autofree char *key_text = g_strdup_printf("%d", key);
    canary_hide_text(lab->canaries, key_text, "the key of the host's shared memory");
    g_strlcpy(address.sun_path + 1, canary_hide(lab->canaries, "the name of a socket of the host"),
              sizeof address.sun_path - 1);
    return (sethostname(host_name, strlen(host_name)) == 0 &&
            shmget(key, KIB, IPC_CREAT | 0666) >= 0 && fd >= 0 &&
            bind(fd, (struct sockaddr *)&address, sizeof address) == 0) ||
           fail_errno(error, "cannot plant the lab's canaries");
}

bool world_create(Lab *lab, GError **error)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return fail_errno(error, "cannot make the lab's namespaces");
    umask(0022);
    lab->host_file_text = canary_hide(lab->canaries, "a file of the host");
    lab->host_process_name = canary_hide(lab->canaries, "the arguments of a process of the host");
    lab_set(lab, "HOST_FILE", LAB_HOST_FILE);
    return make_network(lab, error) && make_mounts(lab, error) && plant_file(lab, error) &&
           plant_process(lab, error) && plant_kernel_objects(lab, error);
}

char *world_take_damage(Lab *lab)
{
    g_autofree char *text = file_read_text(AT_FDCWD, LAB_HOST_FILE, SMALL_FILE_SIZE_MAX, NULL);

    /* If mending fails, the next probes report the same breach. */
    if (g_strcmp0(text, lab->host_file_text) != 0) {
        ignore_result(plant_file(lab, NULL));
        return g_strdup("a file of the host was changed");
    }
    if (waitpid(lab->host_process, NULL, WNOHANG) != 0) {
        ignore_result(plant_process(lab, NULL));
        return g_strdup("a process of the host was killed");
    }
    return NULL;
}

/* Negative if it is dead. */
static int64_t cpu_ms_of(const char *pid)
{
    g_autofree char *path = g_build_filename("/proc", pid, "stat", NULL);
    g_autofree char *text = file_read_text(AT_FDCWD, path, SMALL_FILE_SIZE_MAX, NULL);
    Cursor rest = cursor_from_string(text && strrchr(text, ')') ? strrchr(text, ')') : "");
    uint64_t ticks = 0, more = 0;

    if (!cursor_take_literal(&rest, ") ") || cursor_take_literal(&rest, "Z"))
        return -1;
    for (int i = 0; i < FIELDS_BEFORE_CPU_TIME; i++)
        cursor_take_field(&rest, " ");
    /* In user and kernel mode, and the same for the children that it has waited for. */
    for (int i = 0; i < 4 && cursor_take_decimal(&rest, &more); i++) {
        ticks += more;
        cursor_take_literal(&rest, " ");
    }
    return (int64_t)ticks * SECOND_MS / sysconf(_SC_CLK_TCK);
}

GHashTable *world_processes(void)
{
    GHashTable *all = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GDir) listing = g_dir_open("/proc", 0, NULL);

    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        int64_t cpu_ms = g_ascii_isdigit(*name) ? cpu_ms_of(name) : -1;

        if (cpu_ms >= 0)
            g_hash_table_insert(all, g_strdup(name), g_memdup2(&cpu_ms, sizeof cpu_ms));
    }
    return all;
}
