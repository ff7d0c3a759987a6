#include "engine/vmm.h"

#include <unistd.h>

#include "base/fd.h"
#include "engine/firecracker.h"
#include "engine/qmp.h"
#include "wire/firecracker.h"
#include "wire/saving.h"

#define QEMU_REFUSAL "load of migration failed"

const char *vmm_choose(const char *vm_identity, const Shape *shape)
{
    return shape->boundary == BOUNDARY_MICROVM && names_firecracker(vm_identity) &&
                   vm_cpu_count(&shape->limits) <= FIRECRACKER_CPUS_MAX
               ? FIRECRACKER
               : NULL;
}

bool vmm_boot(const Machine *machine, const Shape *shape, Wait wait, GError **error)
{
    return !machine->is_firecracker ||
           firecracker_boot(machine->monitor_fd, &shape->limits, wait, error);
}

static Stream *open_monitor(const Machine *machine, GError **error)
{
    int fd = fcntl(machine->monitor_fd, F_DUPFD_CLOEXEC, 0);

    return fd >= 0 ? stream_new(fd) : fail_errno_null(error, "cannot talk to QEMU");
}

GByteArray *vmm_save_unused(const Machine *machine, Wait wait, GError **error)
{
    if (machine->is_firecracker)
        return firecracker_stop_and_dump(machine->monitor_fd, true, wait, error)
                   ? fd_read_all(machine->devices_fd, PART_DEVICES_SIZE_MAX, error)
                   : NULL;

    g_autoptr(Stream) monitor = open_monitor(machine, error);
    return monitor ? qmp_save(monitor, wait, error) : NULL;
}

bool vmm_restore_unused(const Machine *machine, Cursor devices, Wait wait, GError **error)
{
    if (machine->is_firecracker)
        return vmm_load_dump(machine, devices, wait, error);

    g_autoptr(Stream) monitor = open_monitor(machine, error);
    return monitor && qmp_restore(monitor, devices, wait, error);
}

bool vmm_stop_and_dump(const Machine *machine, Wait wait, GError **error)
{
    return machine->is_firecracker
               ? firecracker_stop_and_dump(machine->monitor_fd, machine->has_used_disk, wait, error)
               : qmp_stop_and_dump(machine->monitor_fd, wait, error);
}

bool vmm_continue(const Machine *machine, Wait wait, GError **error)
{
    return machine->is_firecracker ? firecracker_continue(machine->monitor_fd, wait, error)
                                   : qmp_continue(machine->monitor_fd, wait, error);
}

bool vmm_load_dump(const Machine *machine, Cursor devices, Wait wait, GError **error)
{
    if (!machine->is_firecracker)
        return qmp_load_dump(machine->monitor_fd, devices, wait, error);

    /* Emptied, so that no later save can take it for its own. */
    return fd_write_all(machine->devices_fd, devices, error) &&
           firecracker_load(machine->monitor_fd, wait, error) &&
           (ftruncate(machine->devices_fd, 0) == 0 ||
            fail_errno(error, "cannot empty the devices' file"));
}

bool vmm_refuses_state(const char *message)
{
    return strstr(message, QEMU_REFUSAL) || firecracker_refuses_state(message);
}
