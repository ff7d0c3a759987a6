/* A microVM engine: QEMU's `microvm` machine, jailed, with every file passed as a descriptor. */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/launcher.h"
#include "launcher/spawn.h"
#include "launcher/vm_boot.h"
#include "wire/network.h"

#define KERNEL_ARGUMENTS "console=ttyS0 quiet panic=-1 reboot=t pci=off cryptomgr.notests"
#define TSC_SAMPLE_US 200000

/* QEMU's descriptors, which the command line below names by number. */
enum {
    FD_QMP = 3,
    FD_TAP,
    FD_MEMORY,
    FD_KERNEL,
    FD_INITRAMFS,
    FD_IMAGE,
    FD_DISK,
    FD_DEVICES,
    FD_COUNT
};
G_STATIC_ASSERT(FD_DEVICES == QEMU_FD_DEVICES);

/* clang-format off */
static const char *const COMMON_ARGUMENTS[] = {
    "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
    "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
    "-machine", "microvm,acpi=on,pcie=off,memory-backend=ram,dump-guest-core=off,mem-merge=off",
    "-global", "virtio-mmio.force-legacy=false",
    "-chardev", "socket,id=qmp,fd=3", "-mon", "chardev=qmp,mode=control",
    "-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
    "-kernel", "/proc/self/fd/6", "-initrd", "/proc/self/fd/7",
    "-netdev", "tap,id=link,fd=4",
    "-device", ("virtio-net-device,netdev=link,mac=" GUEST_MAC),
    "-drive", "if=none,id=image,format=raw,readonly=on,file=/proc/self/fd/8,file.locking=off",
    "-device", "virtio-blk-device,drive=image,serial=image",
    "-drive", ("if=none,id=disk,format=raw,cache=unsafe,werror=report,file=/proc/self/fd/9,"
               "file.locking=off"),
    "-device", "virtio-blk-device,drive=disk,serial=disk",
    NULL,
};
/* No nested virtualisation: it is a large part of KVM's attack surface. */
static const char *const KVM_ARGUMENTS[] = {"-accel", "kvm", "-cpu", "host,-vmx,-svm", NULL};
/* x86-64-v2, which current wheels need; wider vector units only slow emulation down. */
static const char *const TCG_ARGUMENTS[] = {"-accel", "tcg,tb-size=96", "-cpu", "Nehalem-v1,+rdrand",
                                            NULL};
/* clang-format on */

/* An emulated guest reads the host's time-stamp counter, and hangs if left to calibrate it. */
static char *kernel_command_line(const Box *box)
{
    if (box->boundary == BOUNDARY_MICROVM || box->restore)
        return g_strdup(KERNEL_ARGUMENTS " -- vm");

    int64_t start_us = g_get_monotonic_time();
    uint64_t start_ticks = __builtin_ia32_rdtsc();
    g_usleep(TSC_SAMPLE_US);
    int64_t elapsed_us = g_get_monotonic_time() - start_us;
    uint64_t khz = (__builtin_ia32_rdtsc() - start_ticks) * 1000 / (uint64_t)elapsed_us;

    /* Under QEMU 7.2, a kernel has died of corrupt flags straight after a cmpxchg16b. */
    return g_strdup_printf(
        KERNEL_ARGUMENTS " clearcpuid=cx16 tsc=reliable tsc_early_khz=%" PRIu64 " -- vm", khz);
}

static GStrv command_line(const Box *box)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    int64_t ram = vm_ram_size(&box->limits);
    g_autofree char *size = g_strdup_printf("%" PRId64 "B", ram);
    g_autofree char *cpus = units_format_count(vm_cpu_count(&box->limits));
    g_autofree char *kernel = kernel_command_line(box);
    g_autofree char *memory = g_strdup_printf(
        "memory-backend-file,id=ram,mem-path=/proc/self/fd/5,size=%" PRId64 ",share=%s", ram,
        box->restore ? "off" : "on");

    g_strv_builder_addv(builder, (const char **)COMMON_ARGUMENTS);
    g_strv_builder_addv(
        builder,
        (const char **)(box->boundary == BOUNDARY_MICROVM ? KVM_ARGUMENTS : TCG_ARGUMENTS));
    g_strv_builder_add_many(builder, "-m", size, "-smp", cpus, "-object", memory, "-append", kernel,
                            NULL);
    if (box->restore)
        g_strv_builder_add_many(builder, "-incoming", "defer", NULL);
    return g_strv_builder_end(builder);
}

int qemu_start(Box *box, GError **error)
{
    auto_fd int kernel_fd = -1, image_fd = -1;
    auto_fd int initramfs_fd = memfd_create("initramfs", MFD_CLOEXEC);
    int qmp[2];

    if ((box->program_fd = plan_open_program(box->launcher, "qemu", error)) < 0 ||
        (kernel_fd = open_trusted(VM_KERNEL, error)) < 0 ||
        (image_fd = open_trusted(box->image_path, error)) < 0 ||
        !vm_write_initramfs(initramfs_fd, error))
        return -1;
    if (fchown(box->disk_fd, box->first_uid, box->first_uid) < 0 ||
        (box->devices_fd = memfd_create("devices", MFD_CLOEXEC)) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, qmp) < 0)
        return fail_errno_fd(error, "cannot prepare QEMU's descriptors");
    auto_fd int our_qmp_fd = qmp[0], its_qmp_fd = qmp[1];

    g_auto(GStrv) argv = command_line(box);
    Jail jail = {box->first_uid, .with_proc = true, .with_kvm = box->boundary == BOUNDARY_MICROVM};
    int fds[FD_COUNT] = {
        [STDIN_FILENO] = -1,      [STDOUT_FILENO] = box->log_fd,  [STDERR_FILENO] = box->log_fd,
        [FD_QMP] = its_qmp_fd,    [FD_TAP] = box->link_fd,        [FD_MEMORY] = box->memory_fd,
        [FD_KERNEL] = kernel_fd,  [FD_INITRAMFS] = initramfs_fd,  [FD_IMAGE] = image_fd,
        [FD_DISK] = box->disk_fd, [FD_DEVICES] = box->devices_fd,
    };
    Spawn plan = {box->program_fd, (const char **)argv, NULL,       fds,
                  FD_COUNT,        &box->engine_cgroup, jail_enter, &jail};

    return (box->engine = spawn(&plan, error)) < 0 ? -1 : g_steal_fd(&our_qmp_fd);
}
