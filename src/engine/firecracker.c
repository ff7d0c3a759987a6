#include "engine/firecracker.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "http/body.h"
#include "wire/firecracker.h"
#include "wire/launch.h"
#include "wire/network.h"

#define FAULT_SIZE_MAX (4 * KIB)
#define STATUS_DONE 204

/* Its keyboard controller is only there to be asked for a reset. */
#define KERNEL_ARGUMENTS                                                                       \
    "console=ttyS0 quiet panic=-1 reboot=k pci=off cryptomgr.notests i8042.noaux i8042.nomux " \
    "i8042.dumbkbd -- vm"

/* Firecracker has no request for the devices' state alone, but writes that before it opens the file
 * for the memory. Nothing can be opened beneath a file, and only that path gives this error. */
#define NOWHERE JAILED_DEVICES "/nowhere"
#define NOWHERE_FAULT "(os error " G_STRINGIFY(ENOTDIR) ")"

/* Gives the body of a refusal in `*ret_fault`. */
static bool exchange(Stream *api, HttpHead *request, const json_t *body, Wait wait,
                     char **ret_fault, GError **error)
{
    g_autofree char *text = json_to_text(body);

    if (!http_message_write(api, request, cursor_from_string(text), wait, error))
        return false;
    g_autoptr(HttpHead) reply = http_read_response(api, wait, error);
    if (!reply || reply->status == STATUS_DONE)
        return reply != NULL;

    HttpBodyReader reader = http_body_reader(api, http_response_framing(reply, request->method));
    g_autoptr(GByteArray) fault = http_body_read_all(&reader, FAULT_SIZE_MAX, wait, error);
    if (fault)
        *ret_fault = g_utf8_make_valid(fault->len ? (const char *)fault->data : "", fault->len);
    return fault != NULL;
}

/* Takes `body`. ERR_FAILED if Firecracker refuses. */
static bool call(int api_fd, const char *method, const char *path, json_t *body, Wait wait,
                 GError **error)
{
    json_auto_t *owned = body;
    g_autoptr(HttpHead) request = http_request_new(method, path);
    g_autofree char *fault = NULL;
    int fd = fcntl(api_fd, F_DUPFD_CLOEXEC, 0);

    if (fd < 0)
        return fail_errno(error, "cannot talk to Firecracker");
    g_autoptr(Stream) api = stream_new(fd);

    http_header_add(request, "Host", "localhost");
    if (!exchange(api, request, owned, wait, &fault, error)) {
        shutdown(api_fd, SHUT_RDWR); /* a late reply must not pass for that to the next request */
        return fail_prefix(error, "Firecracker's reply to %s: ", path);
    }
    return !fault || fail(error, ERR_FAILED, "Firecracker refuses %s: %s", path, fault);
}

static json_t *describe_drive(const char *id, const char *path, bool is_read_only)
{
    return json_pack("{ss ss sb sb}", "drive_id", id, "path_on_host", path, "is_read_only",
                     is_read_only, "is_root_device", false);
}

static json_t *describe_cpuid_ecx(const char *leaf, const char *bits)
{
    return json_pack("{ss ss si s[{ss ss}]}", "leaf", leaf, "subleaf", "0x0", "flags", 0,
                     "modifiers", "register", "ecx", "bitmap", bits);
}

/* No nested virtualisation, VMX or SVM: it is a large part of KVM's attack surface. */
static json_t *describe_processor(void)
{
    return json_pack("{s[oo]}", "cpuid_modifiers", describe_cpuid_ecx("0x1", "0b0xxxxx"),
                     describe_cpuid_ecx("0x80000001", "0b0xx"));
}

/* With its writes tracked, a save costs what the guest has used, and not what it may use. */
static json_t *describe_machine(const Limits *limits)
{
    return json_pack("{si sI sb}", "vcpu_count", vm_cpu_count(limits), "mem_size_mib",
                     (json_int_t)(vm_ram_size(limits) / (int64_t)MIB), "track_dirty_pages", true);
}

bool firecracker_boot(int api_fd, const Limits *limits, Wait wait, GError **error)
{
    json_auto_t *steps =
        json_pack("{so so s{ss ss ss} so so s{ss ss ss} s{ss}}", "/machine-config",
                  describe_machine(limits), "/cpu-config", describe_processor(), "/boot-source",
                  "kernel_image_path", JAILED_KERNEL, "initrd_path", JAILED_INITRAMFS, "boot_args",
                  KERNEL_ARGUMENTS, "/drives/image", describe_drive("image", JAILED_IMAGE, true),
                  "/drives/disk", describe_drive("disk", JAILED_DISK, false),
                  "/network-interfaces/link", "iface_id", "link", "host_dev_name", LINK_NAME,
                  "guest_mac", GUEST_MAC, "/actions", "action_type", "InstanceStart");
    const char *path = NULL;
    json_t *body = NULL;

    json_object_foreach(steps, path, body)
        if (!call(api_fd, "PUT", path, json_incref(body), wait, error))
            return false;
    return true;
}

bool firecracker_load(int api_fd, Wait wait, GError **error)
{
    return call(api_fd, "PUT", "/snapshot/load",
                json_pack("{ss s{ss ss} sb}", "snapshot_path", JAILED_DEVICES, "mem_backend",
                          "backend_type", "File", "backend_path", JAILED_MEMORY, "resume_vm", true),
                wait, error);
}

static bool set_state(int api_fd, const char *state, Wait wait, GError **error)
{
    return call(api_fd, "PATCH", "/vm", json_pack("{ss}", "state", state), wait, error);
}

static bool create_snapshot(int api_fd, const char *type, const char *memory, Wait wait,
                            GError **error)
{
    return call(api_fd, "PUT", "/snapshot/create",
                json_pack("{ss ss ss}", "snapshot_type", type, "snapshot_path", JAILED_DEVICES,
                          "mem_file_path", memory),
                wait, error);
}

bool firecracker_stop_and_dump(int api_fd, bool was_booted, Wait wait, GError **error)
{
    g_autoptr(GError) problem = NULL;

    if (!set_state(api_fd, "Paused", wait, error))
        return false;
    /* Each adds what was written since the last, so the file always holds the whole. */
    if (was_booted)
        return create_snapshot(api_fd, "Diff", JAILED_MEMORY, wait, error);

    /* The keeper takes the changed pages itself, from the page map. */
    if (create_snapshot(api_fd, "Full", NOWHERE, wait, &problem) ||
        strstr(problem->message, NOWHERE_FAULT))
        return true;
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

bool firecracker_continue(int api_fd, Wait wait, GError **error)
{
    return set_state(api_fd, "Resumed", wait, error);
}

bool firecracker_refuses_state(const char *message)
{
    static const char *const LASTING[] = {"Failed to get snapshot state", "Failed to restore vCPUs",
                                          "Could not set TSC scaling"};

    for (size_t i = 0; i < G_N_ELEMENTS(LASTING); i++)
        if (strstr(message, LASTING[i]))
            return true;
    return false;
}
