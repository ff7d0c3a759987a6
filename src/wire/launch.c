#include "wire/launch.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"

#define COUNTER_FILE_SIZE_MAX (16 * KIB)
#define FULL_DISK_BYTES_LEFT (1 * MIB)

#define VM_KERNEL_MEMORY ((int64_t)(96 * MIB))
#define VM_PAGE_TABLE_SHARE 40 /* the guest kernel's bookkeeping: a fortieth of its RAM */
#define VM_CPU_MEMORY ((int64_t)(2 * MIB))
#define QEMU_MEMORY ((int64_t)(192 * MIB))
#define GVISOR_MEMORY ((int64_t)(48 * MIB))
#define CONTAINER_MEMORY ((int64_t)(16 * MIB))

json_t *plan_read(GError **error)
{
    if (lseek(PLAN_FD, 0, SEEK_SET) < 0)
        return fail_null(error, ERR_INVALID, "this program is started by: fumehood serve");

    g_autoptr(GByteArray) text = fd_read_all(PLAN_FD, PLAN_SIZE_MAX, error);
    return text ? json_parse_object(cursor_from_array(text), error) : NULL;
}

char *program_beside_this_one(const char *name, GError **error)
{
    g_autofree char *own = g_file_read_link("/proc/self/exe", error);
    if (!own)
        return NULL;

    g_autofree char *directory = g_path_get_dirname(own);
    return g_build_filename(directory, name, NULL);
}

int open_trusted(const char *path, GError **error)
{
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status = {0};

    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno_fd(error, "%s", path);
    if (!S_ISREG(status.st_mode) || status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return fail_fd(error, ERR_UNAVAILABLE,
                       "%s is not a file that only root can change, so it is not used; "
                       "make it anew with: sudo fumehood setup",
                       path);
    return g_steal_fd(&fd);
}

json_t *pressure_to_json(Pressure pressure)
{
    return json_pack("{sI sI sb sI}", "oom_kills", (json_int_t)pressure.oom_kills, "forks_refused",
                     (json_int_t)pressure.forks_refused, "disk_full", pressure.disk_full,
                     "lacked_calls", (json_int_t)pressure.lacked_calls);
}

Pressure pressure_from_json(const json_t *object)
{
    return (Pressure){
        .oom_kills = CLAMP(field_number(object, "oom_kills"), 0, INT32_MAX),
        .forks_refused = CLAMP(field_number(object, "forks_refused"), 0, INT32_MAX),
        .disk_full = json_is_true(field_get(object, "disk_full")),
        .lacked_calls = (uint64_t)field_number(object, "lacked_calls"),
    };
}

bool disk_is_full(const char *path)
{
    struct statvfs status = {0};

    return statvfs(path, &status) == 0 && status.f_files > 0 &&
           (status.f_bavail * status.f_frsize < FULL_DISK_BYTES_LEFT || status.f_favail == 0);
}

int64_t cgroup_counter(const char *path, const char *key)
{
    g_autofree char *text = file_read_text(AT_FDCWD, path, COUNTER_FILE_SIZE_MAX, NULL);
    Cursor lines = cursor_from_string(text ?: "");

    while (!cursor_is_empty(&lines)) {
        Cursor line = cursor_take_field(&lines, "\n");
        uint64_t value = 0;

        if (cursor_equals(cursor_take_field(&line, " "), key) && cursor_take_decimal(&line, &value))
            return (int64_t)MIN(value, INT64_MAX / 4); /* so that a few can be added */
    }
    return 0;
}

int vm_cpu_count(const Limits *limits)
{
    return (int)((limits->millicpus + 999) / 1000);
}

int64_t vm_ram_size(const Limits *limits)
{
    int64_t size = limits->memory + limits->memory / VM_PAGE_TABLE_SHARE + VM_KERNEL_MEMORY +
                   vm_cpu_count(limits) * VM_CPU_MEMORY;

    return size - size % (int64_t)(2 * MIB);
}

int64_t sandbox_host_memory(Boundary boundary, const Limits *limits)
{
    if (boundary_is_vm(boundary))
        return vm_ram_size(limits) + QEMU_MEMORY;
    return limits->memory + (boundary == BOUNDARY_GVISOR ? GVISOR_MEMORY : CONTAINER_MEMORY);
}
