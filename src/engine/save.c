/* Saves a running machine. */
#include <sys/statvfs.h>

#include "base/fd.h"
#include "engine/hold.h"
#include "engine/microvm.h"
#include "engine/saved_folder.h"
#include "engine/vmm.h"
#include "wire/guest.h"
#include "wire/message.h"

#define SAVE_WAIT_MS HOUR_MS
#define MONITOR_WAIT_MS (2 * MINUTE_MS)
#define SPACE_LEFT_FREE ((int64_t)(16 * MIB))

/* A save that fills the disk would also fail the record, and every sandbox's writes. */
static bool check_space(Machine *machine, int draft_fd, GError **error)
{
    Consumption used = {0};
    struct statvfs status = {0};

    if (!machine_consumption(machine, &used, error))
        return false;
    if (fstatvfs(draft_fd, &status) < 0)
        return fail_errno(error, "cannot measure the state directory");

    int64_t available = (int64_t)(status.f_bavail * status.f_frsize);
    int64_t needed =
        (boundary_saves_memory(machine->boundary) ? used.memory : 0) + used.disk + SPACE_LEFT_FREE;
    return available >= needed ||
           fail(error, ERR_NO_SPACE, "it needs about %d MiB, and %d MiB are free",
                (int)(needed / (int64_t)MIB), (int)(available / (int64_t)MIB));
}

static Wait wait_for_monitor(const Machine *machine)
{
    return wait_or_hangup(wait_for(MONITOR_WAIT_MS), machine->ended_fd);
}

/* runsc stops its guest by itself, and cannot work while it is frozen. */
static bool stop(Machine *machine, GError **error)
{
    if (boundary_is_vm(machine->boundary))
        return vmm_stop_and_dump(machine, wait_for_monitor(machine), error);
    return machine->boundary == BOUNDARY_GVISOR || machine_freeze(machine, error);
}

void machine_carry_on(Machine *machine)
{
    g_autoptr(GError) error = NULL;

    if (machine_thaw(machine, &error) &&
        (!boundary_is_vm(machine->boundary) ||
         vmm_continue(machine, wait_for_monitor(machine), &error)) &&
        machine_release(machine, &error))
        return;
    if (!fd_has_hung_up(machine->ended_fd))
        log_line("ending a sandbox that does not go on after a save: %s", error->message);
    machine_kill(machine);
}

/* Returns what the keeper says of the engine. */
static json_t *write_parts(Machine *machine, int draft_fd, GError **error)
{
    json_auto_t *request = json_pack("{ss}", "op", "save");
    Wait wait = wait_or_hangup(wait_for(SAVE_WAIT_MS), machine->ended_fd);
    auto_fd int our_fd = -1, their_fd = -1;
    g_auto(Message) reply = {0};

    if (!message_channel(&our_fd, &their_fd, error) ||
        !message_send(machine->keeper_fd, request, (int[]){their_fd, draft_fd}, 2, wait, error))
        return NULL;
    fd_close(&their_fd);
    return message_receive(our_fd, wait, &reply, error) ? json_incref(reply.body) : NULL;
}

static json_t *manifest_for(const Machine *machine, const Shape *shape, json_t *engine)
{
    int format = machine->is_firecracker ? SAVED_FORMAT : SAVED_FORMAT_BEFORE_FIRECRACKER;
    json_t *manifest = json_pack("{si ss si so ss*}", "format", format, "fumehood",
                                 FUMEHOOD_VERSION, "protocol", machine->protocol, "shape",
                                 saved_describe_shape(shape), "host", machine->vm_identity);

    if (machine->boundary == BOUNDARY_MICROVM)
        json_object_set_new(manifest, "processor", processor_features());
    json_object_update(manifest, engine);
    return manifest;
}

static bool save(Machine *machine, const SavePlan *plan, int draft_fd, GError **error)
{
    if (!machine_thaw(machine, error) || !check_space(machine, draft_fd, error) ||
        !machine_hold(machine, error))
        return false;

    json_auto_t *engine = stop(machine, error) ? write_parts(machine, draft_fd, error) : NULL;
    if (!engine || (plan->stay_still && machine->boundary == BOUNDARY_GVISOR &&
                    !machine_freeze(machine, error))) {
        machine_carry_on(machine);
        return false;
    }

    json_auto_t *notes = plan->take_notes ? plan->take_notes(plan->context) : NULL;
    json_auto_t *manifest = manifest_for(machine, plan->shape, engine);
    if (!plan->stay_still)
        machine_carry_on(machine);
    if (saved_commit(plan->name, draft_fd, manifest, notes, error))
        return true;
    if (plan->stay_still)
        machine_carry_on(machine);
    return false;
}

bool machine_save(Machine *machine, const SavePlan *plan, GError **error)
{
    g_autoptr(GError) problem = NULL;
    auto_fd int draft_fd = saved_begin(plan->name, &problem);

    if (draft_fd >= 0 && save(machine, plan, draft_fd, &problem))
        return true;
    if (draft_fd >= 0)
        saved_discard(plan->name);
    if (fd_has_hung_up(machine->ended_fd))
        return fail(error, ERR_CONFLICT, "the sandbox ended while it was being saved");
    if (error_is(problem, ERR_NO_SPACE))
        return fail(error, ERR_NO_SPACE,
                    "cannot save the sandbox, as the state directory's disk is full (%s); "
                    "free some space, or delete checkpoints",
                    problem->message);
    return fail(error, error_is(problem, ERR_TOO_LARGE) ? ERR_TOO_LARGE : ERR_FAILED,
                "cannot save the sandbox: %s", problem->message);
}
