#include "engine/engine.h"

#include <unistd.h>

#include "base/fd.h"
#include "engine/guest.h"
#include "engine/hold.h"
#include "engine/microvm.h"
#include "engine/observe.h"
#include "engine/restore.h"
#include "engine/saved_folder.h"
#include "engine/vmm.h"
#include "wire/message.h"

/* Enough for a cold boot under emulation, on a busy host. */
#define START_WAIT_MS (5 * MINUTE_MS)
#define RESTORE_WAIT_MS (30 * MINUTE_MS)

struct Engines {
    int launcher_fd;
    MicroVms *vms;
    char *vm_identity;
};

Engines *engines_new(int launcher_fd, const char *snapshot_dir, const char *vm_identity)
{
    Engines *engines = g_new(Engines, 1);

    *engines = (Engines){launcher_fd, microvms_new(launcher_fd, snapshot_dir, vm_identity),
                         g_strdup(vm_identity)};
    saved_tidy(launcher_fd);
    return engines;
}

/* Under an OCI runtime, init prints a line when it begins to listen. */
static bool await_init(Machine *machine, Wait wait, GError **error)
{
    if (boundary_is_vm(machine->boundary) || machine->is_restored)
        return true;

    g_autoptr(Stream) output = stream_new(g_steal_fd(&machine->monitor_fd));
    return stream_fill(output, 1, wait_or_hangup(wait, machine->ended_fd), error);
}

/* The gate reports once it has confined itself. */
static bool await_gate(const Machine *machine, Wait wait, GError **error)
{
    g_auto(Message) message = {0};

    return message_receive(machine->gate_fd, wait, &message, error) &&
           (json_is_true(field_get(message.body, "ready")) ||
            fail(error, ERR_PROTOCOL, "the gate did not report ready"));
}

/* A restored microVM closes its old connections when it is prepared, and its commands stay frozen
 * until they are observed again. */
static bool prepare(Machine *machine, const Shape *shape, Wait wait, GError **error)
{
    if (!machine->is_restored)
        return observe_connect(machine, shape, wait, error) &&
               guest_prepare(machine, &shape->limits, wait, error);
    return guest_prepare(machine, &shape->limits, wait, error) &&
           machine_note_restored(machine, error) && observe_connect(machine, shape, wait, error) &&
           machine_release(machine, error);
}

/* Takes a machine that has been launched, or NULL. */
static Machine *make_ready(const Engines *engines, Machine *launched, const Shape *shape, Wait wait,
                           GError **error)
{
    g_autoptr(Machine) machine = launched;

    if (!machine)
        return NULL;
    fd_close(&machine->disk_fd);
    fd_close(&machine->devices_fd);
    machine->vm_identity = boundary_is_vm(shape->boundary) ? engines->vm_identity : NULL;
    /* A saved guest is hostile before it has its own time limit, which replaces this one. */
    bool was_used = machine->is_restored || machine->has_used_disk;
    if ((!was_used || machine_set_deadline(machine, RESTORE_WAIT_MS, error)) &&
        await_init(machine, wait, error) && prepare(machine, shape, wait, error) &&
        await_gate(machine, wait, error))
        return g_steal_pointer(&machine);
    machine_explain_failure(machine, error);
    return NULL;
}

static Machine *start(Engines *engines, const Shape *shape, Wait wait, GError **error)
{
    Machine *machine = boundary_is_vm(shape->boundary)
                           ? microvms_start(engines->vms, shape, wait, error)
                           : machine_launch(engines->launcher_fd, shape, (Launch){0}, wait, error);

    return make_ready(engines, machine, shape, wait, error);
}

Machine *engines_start(Engines *engines, const Shape *shape, int cancel_fd, GError **error)
{
    Machine *machine =
        start(engines, shape, wait_or_hangup(wait_for(START_WAIT_MS), cancel_fd), error);

    if (!machine)
        g_prefix_error(error, "cannot start a %s sandbox: ", BOUNDARY_NAMES[shape->boundary]);
    return machine;
}

static Machine *restore_files_alone(Engines *engines, const Saved *saved, const Shape *shape,
                                    int cancel_fd, GError **error)
{
    Wait wait = wait_or_hangup(wait_for(RESTORE_WAIT_MS), cancel_fd);

    if (boundary_is_vm(shape->boundary))
        return make_ready(
            engines,
            restore_disk(engines->launcher_fd, engines->vm_identity, saved, shape, wait, error),
            shape, wait, error);

    g_autoptr(Machine) machine = start(engines, shape, wait, error);
    return machine && restore_files(machine, saved, wait, error) ? g_steal_pointer(&machine) : NULL;
}

/* Giving processes up cannot be undone, so it takes an engine that quit over the state it got,
 * on a host that has changed. A passing failure leaves the snapshot for another try. */
static Machine *restore_processes(Engines *engines, const Saved *saved, const Shape *shape,
                                  int cancel_fd, bool *ret_is_refused, GError **error)
{
    Wait wait = wait_or_hangup(wait_for(RESTORE_WAIT_MS), cancel_fd);
    g_autoptr(GError) problem = NULL;
    Machine *machine =
        make_ready(engines, restore_with_memory(engines->launcher_fd, saved, shape, wait, &problem),
                   shape, wait, &problem);

    if (machine)
        return machine;
    *ret_is_refused = boundary_is_vm(shape->boundary) &&
                      restore_host_has_changed(saved, engines->vm_identity) &&
                      vmm_refuses_state(problem->message);
    if (*ret_is_refused)
        log_line("a snapshot's memory does not restore: %s", problem->message);
    else
        g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}

static Machine *restore(Engines *engines, const Saved *saved, const Shape *shape, int cancel_fd,
                        const char **ret_obstacle, GError **error)
{
    bool is_refused = false;

    if (!restore_check_shape(saved, shape, error))
        return NULL;
    if (!(*ret_obstacle = restore_find_obstacle(saved, shape->boundary))) {
        Machine *machine = restore_processes(engines, saved, shape, cancel_fd, &is_refused, error);

        if (!is_refused)
            return machine;
        *ret_obstacle = "this engine cannot load the state that another one saved";
    }
    if (shape->boundary == BOUNDARY_GVISOR)
        return fail_null(error, ERR_UNAVAILABLE, "%s; use the release that saved it",
                         *ret_obstacle);
    return restore_files_alone(engines, saved, shape, cancel_fd, error);
}

Machine *engines_restore(Engines *engines, Saved *saved, const Shape *shape, int cancel_fd,
                         char **ret_loss, GError **error)
{
    const char *obstacle = NULL;
    Machine *machine = restore(engines, saved, shape, cancel_fd, &obstacle, error);

    if (!machine && error && shape->volumes && strstr((*error)->message, "no such file"))
        g_prefix_error(error, "a volume may have lost a file or folder that the sandbox had open; "
                              "put one in its place: ");
    else if (!machine)
        g_prefix_error(error, "cannot restore a %s sandbox: ", BOUNDARY_NAMES[shape->boundary]);
    else
        *ret_loss =
            obstacle ? g_strconcat("its files were kept, but not its processes: ", obstacle, NULL)
                     : NULL;
    return machine;
}
