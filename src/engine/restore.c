#include "engine/restore.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "engine/guest.h"
#include "engine/microvm.h"
#include "engine/saved_folder.h"
#include "engine/vmm.h"
#include "wire/saving.h"

bool restore_check_shape(const Saved *saved, const Shape *shape, GError **error)
{
    json_auto_t *asked = saved_describe_shape(shape);
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach(asked, name, value)
        if (!json_equal(value, field_get(field_get(saved->manifest, "shape"), name)))
            return fail(error, ERR_INVALID, "its %s must be the same as when it was saved", name);
    return true;
}

static bool has_features(const json_t *needed)
{
    json_auto_t *present = processor_features();

    for (size_t i = 0; i < json_array_size(needed); i++)
        if (json_integer_value(json_array_get(needed, i)) &
            ~json_integer_value(json_array_get(present, i)))
            return false;
    return true;
}

const char *restore_find_obstacle(const Saved *saved, Boundary boundary)
{
    json_int_t protocol = json_integer_value(field_get(saved->manifest, "protocol"));

    if (!boundary_saves_memory(boundary))
        return "a container's memory is never saved";
    if (protocol < GUEST_PROTOCOL_OLDEST || protocol > GUEST_PROTOCOL)
        return "this release of fumehood does not speak the protocol of its init";
    if (!has_features(field_get(saved->manifest, "processor")))
        return "this processor lacks features of the one that it ran on";
    return NULL;
}

bool restore_host_has_changed(const Saved *saved, const char *vm_identity)
{
    return g_strcmp0(json_to_string(field_get(saved->manifest, "host")), vm_identity) != 0;
}

static Machine *restore_gvisor(int launcher_fd, const Saved *saved, const Shape *shape, Wait wait,
                               GError **error)
{
    static const char *const NAMES[] = CHECKPOINT_PARTS;
    int fds[CHECKPOINT_PART_COUNT];
    Launch launch = {fds, CHECKPOINT_PART_COUNT, true,
                     json_to_string(field_get(saved->manifest, "engine")),
                     json_to_string(field_get(saved->manifest, "init"))};

    for (size_t i = 0; i < CHECKPOINT_PART_COUNT; i++)
        if ((fds[i] = saved_part(saved, NAMES[i], error)) < 0)
            return NULL;
    return machine_launch(launcher_fd, shape, launch, wait, error);
}

/* By a descriptor of its own, as threads share the saved one's offset. */
static int reopen_part(const Saved *saved, const char *name, GError **error)
{
    int shared_fd = saved_part(saved, name, error);
    g_autofree char *path = fd_path(shared_fd);

    if (shared_fd < 0)
        return -1;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? fd : fail_errno_fd(error, "cannot open the part \"%s\"", name);
}

static Machine *restore_microvm(int launcher_fd, const Saved *saved, const Shape *shape, Wait wait,
                                GError **error)
{
    g_autoptr(GByteArray) devices = NULL;
    auto_fd int devices_fd = -1;
    int fds[2];

    if ((fds[0] = saved_part(saved, PART_MEMORY, error)) < 0 ||
        (fds[1] = saved_part(saved, PART_DISK, error)) < 0 ||
        (devices_fd = reopen_part(saved, PART_DEVICES, error)) < 0 ||
        !(devices = fd_read_all(devices_fd, PART_DEVICES_SIZE_MAX, error)))
        return NULL;

    Launch launch = {fds, 2, true, json_to_string(field_get(saved->manifest, "engine"))};
    g_autoptr(Machine) machine = machine_launch(launcher_fd, shape, launch, wait, error);
    if (!machine)
        return NULL;
    if (vmm_load_dump(machine, cursor_from_array(devices), wait_or_hangup(wait, machine->ended_fd),
                      error))
        return g_steal_pointer(&machine);
    machine_explain_failure(machine, error);
    return NULL;
}

Machine *restore_with_memory(int launcher_fd, const Saved *saved, const Shape *shape, Wait wait,
                             GError **error)
{
    Machine *machine = boundary_is_vm(shape->boundary)
                           ? restore_microvm(launcher_fd, saved, shape, wait, error)
                           : restore_gvisor(launcher_fd, saved, shape, wait, error);

    if (machine)
        machine->is_restored = true;
    return machine;
}

Machine *restore_disk(int launcher_fd, const char *vm_identity, const Saved *saved,
                      const Shape *shape, Wait wait, GError **error)
{
    auto_fd int memory_fd = memfd_create("boot", MFD_CLOEXEC);
    int fds[] = {memory_fd, saved_part(saved, PART_DISK, error)};

    if (fds[1] < 0)
        return NULL;
    if (memory_fd < 0 || ftruncate(memory_fd, vm_ram_size(&shape->limits)) < 0)
        return fail_errno_null(error, "cannot make a microVM's memory");

    Launch launch = {fds, 2, .kept_engine = vmm_choose(vm_identity, shape)};
    g_autoptr(Machine) machine = machine_launch(launcher_fd, shape, launch, wait, error);
    if (!machine)
        return NULL;
    machine->has_used_disk = true;
    if (vmm_boot(machine, shape, wait_or_hangup(wait, machine->ended_fd), error))
        return g_steal_pointer(&machine);
    machine_explain_failure(machine, error);
    return NULL;
}

typedef struct {
    int fd;
    GString *complaint;
    uint8_t chunk[FRAME_BYTES_MAX];
} Unpacking;

static bool read_files(void *context, G_GNUC_UNUSED Wait wait, Cursor *ret_bytes,
                       G_GNUC_UNUSED GError **error)
{
    Unpacking *unpacking = context;
    ssize_t size = read(unpacking->fd, unpacking->chunk, sizeof unpacking->chunk);

    /* A failure ends the input, and the guest finds the archive cut short. */
    *ret_bytes = cursor_from(unpacking->chunk, (size_t)MAX(size, 0));
    return true;
}

static bool keep_complaint(void *context, FrameType type, Cursor bytes, GError **error)
{
    return guest_keep_complaint(((Unpacking *)context)->complaint, type, bytes, error);
}

bool restore_files(Machine *machine, const Saved *saved, Wait wait, GError **error)
{
    json_auto_t *argv = json_pack("[sss]", GUEST_INIT_PATH, "step", "apply"), *env = json_object();
    auto_fd int fd = reopen_part(saved, PART_FILES, error);
    g_autoptr(GString) complaint = g_string_new(NULL);
    g_autofree Unpacking *unpacking = g_new(Unpacking, 1);
    GuestCommand command = {argv,
                            env,
                            "/",
                            .context = unpacking,
                            .read_input = read_files,
                            .write_output = keep_complaint};
    GuestExit exit = {0};

    unpacking->fd = fd;
    unpacking->complaint = complaint;
    return fd >= 0 && guest_exec(machine, &command, wait, &exit, error) &&
           (exit.exit_code == 0 ||
            fail(error, ERR_FAILED, "its files do not unpack: %s", g_strstrip(complaint->str)));
}
