#include "engine/microvm.h"

#include <cpuid.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "engine/guest.h"
#include "engine/vmm.h"
#include "template/snapshot.h"

/* Each holds up to its shape's RAM. Others are read from disk again when they are needed. */
#define SNAPSHOTS_LOADED_MAX 4
#define TURN_POLL_MS 100

typedef struct {
    char *key;
    BootImage *snapshot; /* NULL while one thread loads or makes it */
} Entry;

struct MicroVms {
    int launcher_fd;
    char *directory, *identity;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    GQueue entries; /* most recently used first */
};

MicroVms *microvms_new(int launcher_fd, const char *snapshot_dir, const char *vm_identity)
{
    MicroVms *vms = g_new(MicroVms, 1);

    *vms = (MicroVms){launcher_fd,
                      g_strdup(snapshot_dir),
                      g_strdup(vm_identity),
                      PTHREAD_MUTEX_INITIALIZER,
                      PTHREAD_COND_INITIALIZER,
                      G_QUEUE_INIT};
    boot_images_tidy(snapshot_dir);
    return vms;
}

static char *key_for(const MicroVms *vms, const Shape *shape)
{
    g_autofree char *inputs = g_strdup_printf("%s %s %s %" PRId64 " %" PRId64 " %d", vms->identity,
                                              BOUNDARY_NAMES[shape->boundary],
                                              shape->template->digest, vm_ram_size(&shape->limits),
                                              shape->limits.disk, vm_cpu_count(&shape->limits));
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, inputs, -1);

    return g_strdup_printf("v%d-%.32s", SNAPSHOT_FORMAT, hash);
}

static GByteArray *boot_and_save(Machine *machine, const Shape *shape, Wait wait, GError **error)
{
    Wait for_engine = wait_or_hangup(wait, machine->ended_fd);

    if (!vmm_boot(machine, shape, for_engine, error) || !guest_warm_up(machine, wait, error))
        return NULL;
    machine_keep_spare(machine, NULL);
    return vmm_save_unused(machine, for_engine, error);
}

static bool make_snapshot(const MicroVms *vms, const Shape *asked, const char *key, Wait wait,
                          GError **error)
{
    auto_fd int memory_fd = memfd_create("boot", MFD_CLOEXEC);
    Shape shape = *asked;

    /* Only init runs here, so a fraction of a CPU need not slow the boot. */
    shape.limits.millicpus = vm_cpu_count(&asked->limits) * INT64_C(1000);
    if (memory_fd < 0 || ftruncate(memory_fd, vm_ram_size(&shape.limits)) < 0)
        return fail_errno(error, "cannot make a microVM's memory");

    Launch launch = {&memory_fd, 1, .kept_engine = vmm_choose(vms->identity, &shape)};
    g_autoptr(Machine) machine = machine_launch(vms->launcher_fd, &shape, launch, wait, error);
    if (!machine)
        return false;

    g_autoptr(GByteArray) devices = boot_and_save(machine, &shape, wait, error);
    if (!devices) {
        machine_explain_failure(machine, error);
        return fail_prefix(error, "cold boot: ");
    }
    return boot_image_store(vms->directory, key, &(BootImage){memory_fd, machine->disk_fd, devices},
                            error);
}

static Entry *find_entry(const MicroVms *vms, const char *key)
{
    for (const GList *link = vms->entries.head; link; link = link->next)
        if (g_str_equal(((Entry *)link->data)->key, key))
            return link->data;
    return NULL;
}

static void drop_entry(MicroVms *vms, Entry *entry)
{
    g_queue_remove(&vms->entries, entry);
    g_clear_pointer(&entry->snapshot, boot_image_unref);
    g_free(entry->key);
    g_free(entry);
}

/* Gives the loaded snapshot, or else an empty entry that it is the caller's turn to fill. */
static bool find_or_take_turn(MicroVms *vms, const char *key, Wait wait, BootImage **ret_snapshot,
                              Entry **ret_entry, GError **error)
{
    HOLD(&vms->mutex);
    Entry *entry = NULL;

    while ((entry = find_entry(vms, key)) && !entry->snapshot) {
        if (!wait_goes_on(wait, error))
            return false;
        condition_wait_until(&vms->changed, &vms->mutex, now_ms() + TURN_POLL_MS);
    }
    if (entry) {
        g_queue_remove(&vms->entries, entry);
        *ret_snapshot = boot_image_ref(entry->snapshot);
    } else {
        entry = *ret_entry = g_new0(Entry, 1);
        entry->key = g_strdup(key);
    }
    g_queue_push_head(&vms->entries, entry);
    return true;
}

static void finish_turn(MicroVms *vms, Entry *entry, BootImage *snapshot)
{
    HOLD(&vms->mutex);

    if (snapshot)
        entry->snapshot = boot_image_ref(snapshot);
    else
        drop_entry(vms, entry);

    for (GList *link = vms->entries.tail; link && vms->entries.length > SNAPSHOTS_LOADED_MAX;) {
        Entry *oldest = link->data;
        link = link->prev;
        if (oldest->snapshot)
            drop_entry(vms, oldest);
    }
    pthread_cond_broadcast(&vms->changed);
}

static BootImage *get_snapshot(MicroVms *vms, const Shape *shape, const char *key, Wait wait,
                               GError **error)
{
    BootImage *snapshot = NULL;
    Entry *entry = NULL;

    if (!find_or_take_turn(vms, key, wait, &snapshot, &entry, error) || !entry)
        return snapshot;

    snapshot = boot_image_load(vms->directory, key, NULL);
    if (!snapshot && make_snapshot(vms, shape, key, wait, error))
        snapshot = boot_image_load(vms->directory, key, error);
    finish_turn(vms, entry, snapshot);
    return snapshot;
}

static void discard_snapshot(MicroVms *vms, const char *key, const BootImage *snapshot)
{
    HOLD(&vms->mutex);
    Entry *entry = find_entry(vms, key);

    if (entry && entry->snapshot == snapshot) {
        drop_entry(vms, entry);
        boot_image_remove(vms->directory, key);
    }
}

static Machine *restore(MicroVms *vms, const Shape *shape, Wait wait, bool *ret_discarded,
                        GError **error)
{
    g_autofree char *key = key_for(vms, shape);
    g_autoptr(BootImage) snapshot = get_snapshot(vms, shape, key, wait, error);
    if (!snapshot)
        return NULL;

    int fds[] = {snapshot->memory_fd, snapshot->disk_fd};
    Launch launch = {fds, G_N_ELEMENTS(fds), true, vmm_choose(vms->identity, shape)};
    g_autoptr(Machine) machine = machine_launch(vms->launcher_fd, shape, launch, wait, error);
    if (!machine)
        return NULL;

    if (vmm_restore_unused(machine, cursor_from_array(snapshot->devices),
                           wait_or_hangup(wait, machine->ended_fd), error))
        return g_steal_pointer(&machine);

    if ((*ret_discarded = wait_goes_on(wait, NULL)))
        discard_snapshot(vms, key, snapshot);
    machine_explain_failure(machine, error);
    return NULL;
}

Machine *microvms_start(MicroVms *vms, const Shape *shape, Wait wait, GError **error)
{
    g_autoptr(GError) problem = NULL;
    bool discarded = false;
    Machine *machine = restore(vms, shape, wait, &discarded, &problem);

    if (machine)
        return machine;
    if (!discarded) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return NULL;
    }
    log_line("making a snapshot anew, as the stored one does not restore: %s", problem->message);
    return restore(vms, shape, wait, &discarded, error);
}

json_t *processor_features(void)
{
    unsigned unused = 0, basic[2] = {0}, structured[2] = {0}, extended = 0;

    __get_cpuid(1, &unused, &unused, &basic[0], &basic[1]);
    __get_cpuid_count(7, 0, &unused, &structured[0], &structured[1], &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    return json_pack("[IIIII]", (json_int_t)basic[0], (json_int_t)basic[1],
                     (json_int_t)structured[0], (json_int_t)structured[1], (json_int_t)extended);
}
