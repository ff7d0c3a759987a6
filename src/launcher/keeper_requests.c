#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/fd.h"
#include "launcher/changes.h"
#include "launcher/disk.h"
#include "launcher/gvisor_log.h"
#include "launcher/gvisor_process.h"
#include "launcher/keeper.h"
#include "launcher/save.h"
#include "launcher/volumes.h"
#include "wire/message.h"

#define DOZE_SLACK_MS_MAX SECOND_MS

/* Takes `body`. */
static bool reply(const Keeper *keeper, json_t *body, const int *fd)
{
    json_auto_t *owned = body;
    return message_send(keeper->box->channel_fd, owned, fd, fd ? 1 : 0,
                        wait_for(KEEPER_REPLY_WAIT_MS), NULL);
}

json_t *keeper_pressure(const Keeper *keeper)
{
    const Box *box = keeper->box;
    Pressure pressure = cgroup_pressure(&box->engine_cgroup);

    pressure.disk_full = !boundary_is_vm(box->boundary) && disk_is_full(BOX_DISK);
    pressure.lacked_calls = gvisor_log_lacked_calls();
    return pressure_to_json(pressure);
}

/* The engine starts at full speed. Only through a socket from here can the guest be given code,
 * so that is when its CPU limit begins. */
static bool lend_socket(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    const Box *box = keeper->box;
    auto_fd int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    keeper->cpu_is_limited = keeper->cpu_is_limited ||
                             cgroup_limit_cpu(&box->engine_cgroup, box->limits.millicpus, NULL);
    return keeper->cpu_is_limited && fd >= 0 && reply(keeper, json_object(), &fd);
}

/* Only a microVM's own kernel knows which blocks it has freed. */
static int64_t disk_used(const Box *box)
{
    struct statvfs mounted = {0};
    struct stat file = {0};

    if (boundary_is_vm(box->boundary))
        return fstat(box->disk_fd, &file) == 0 ? file.st_blocks * S_BLKSIZE : 0;
    int64_t ballast = stat(BOX_BALLAST, &file) == 0 ? file.st_blocks * S_BLKSIZE : 0;
    return statvfs(BOX_DISK, &mounted) == 0
               ? (int64_t)((mounted.f_blocks - mounted.f_bfree) * mounted.f_frsize) - ballast
               : 0;
}

json_t *keeper_consumption(const Keeper *keeper)
{
    const Box *box = keeper->box;
    Consumption used = cgroup_consumption(&box->engine_cgroup);

    used.cpu_us = MAX(used.cpu_us - keeper->cpu_us_before, 0);
    return json_pack("{sI sI sI sI}", "cpu_us", (json_int_t)used.cpu_us, "memory",
                     (json_int_t)used.memory, "cache", (json_int_t)used.cache, "disk",
                     (json_int_t)disk_used(box));
}

static bool set_frozen(Keeper *keeper, bool frozen)
{
    const Cgroup *cgroup = &keeper->box->engine_cgroup;
    g_autoptr(GError) error = NULL;

    if (frozen && keeper->frozen_fd < 0)
        keeper->frozen_fd = cgroup_freeze(cgroup, &error);
    if (!frozen && keeper->frozen_fd >= 0 && cgroup_thaw(cgroup, &error))
        fd_close(&keeper->frozen_fd);
    return reply(keeper, json_pack("{so*}", "failure", error ? error_to_json(error) : NULL), NULL);
}

static bool freeze(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    return set_frozen(keeper, true);
}

static bool thaw(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    return set_frozen(keeper, false);
}

static bool set_deadline(Keeper *keeper, const Message *request)
{
    int64_t ms = 0;
    bool valid = field_integer(request->body, "ms", 0, INT64_MAX / 2, &ms, NULL);

    keeper->deadline = now_ms() + ms;
    return valid;
}

static bool doze(G_GNUC_UNUSED Keeper *keeper, const Message *request)
{
    int64_t ms = 0;
    bool valid = field_integer(request->body, "ms", 0, DOZE_SLACK_MS_MAX, &ms, NULL);

    gvisor_set_slack(ms);
    return valid;
}

static bool start_meter(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    keeper->cpu_us_before = cgroup_cpu_us(&keeper->box->engine_cgroup);
    return true;
}

static bool note_restored(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    return disk_take_room_back(keeper->box);
}

static bool save(Keeper *keeper, const Message *request)
{
    return save_begin(keeper->box, request);
}

static bool serve_volume(Keeper *keeper, const Message *request)
{
    return volume_serve_guest(keeper->box, request);
}

static bool tell_changes(Keeper *keeper, const Message *request)
{
    return reply(keeper, changes_serve(keeper->box, request), NULL);
}

static bool tell_consumption(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    return reply(keeper, keeper_consumption(keeper), NULL);
}

static bool tell_pressure(Keeper *keeper, G_GNUC_UNUSED const Message *request)
{
    return reply(keeper, keeper_pressure(keeper), NULL);
}

/* The closed table. */
static const struct {
    const char *op;
    bool (*serve)(Keeper *keeper, const Message *request);
} REQUESTS[] = {
    {"socket", lend_socket},
    {"deadline", set_deadline},
    {"freeze", freeze},
    {"thaw", thaw},
    {"doze", doze},
    {"meter", start_meter},
    {"restored", note_restored},
    {"save", save},
    {"volume", serve_volume},
    {"changes", tell_changes},
    {"consumption", tell_consumption},
    {"pressure", tell_pressure},
};

bool keeper_serve_request(Keeper *keeper)
{
    g_auto(Message) request = {0};

    if (!message_receive(keeper->box->channel_fd, wait_for(0), &request, NULL))
        return false;

    const char *op = json_to_string(field_get(request.body, "op")) ?: "";
    for (size_t i = 0; i < G_N_ELEMENTS(REQUESTS); i++)
        if (g_str_equal(op, REQUESTS[i].op))
            return REQUESTS[i].serve(keeper, &request);
    return false;
}
