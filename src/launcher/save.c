#include "launcher/save.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/kept.h"
#include "launcher/spawn.h"

#define REPLY_WAIT_MS (10 * SECOND_MS)

/* Root opens some of them again through /proc, and must gain the server nothing by that. */
static bool is_readable_file(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    struct stat status = {0};

    return flags >= 0 && !(flags & O_PATH) && (flags & O_ACCMODE) != O_WRONLY &&
           fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

static bool takes_count(const Box *box, size_t count)
{
    if (boundary_is_vm(box->boundary))
        return count == 2 || (count == 1 && !box->restore);
    return box->restore ? box->boundary == BOUNDARY_GVISOR && count == CHECKPOINT_PART_COUNT
                        : count == 0;
}

bool restore_read_request(const Message *request, Box *box, GError **error)
{
    const int *parts = request->fds + 1;
    size_t count = request->fd_count - 1;
    bool is_vm = boundary_is_vm(box->boundary);

    if (!takes_count(box, count))
        return fail(error, ERR_PROTOCOL, "wrong descriptors for this engine");
    for (size_t i = 0; i < count; i++)
        if (!is_readable_file(parts[i]))
            return fail(error, ERR_PROTOCOL, "a snapshot's part is not a file");

    box->memory_fd = is_vm ? parts[0] : -1;
    box->snapshot_disk_fd = is_vm && count == 2 ? parts[1] : -1;
    for (size_t i = 0; i < CHECKPOINT_PART_COUNT; i++)
        box->checkpoint_fds[i] = !is_vm && box->restore ? parts[i] : -1;
    box->kept_engine = box->kept_init = "";
    return field_string(request->body, "engine", &box->kept_engine, error) &&
           field_string(request->body, "init", &box->kept_init, error);
}

int save_create_part(int folder_fd, const char *name, GError **error)
{
    int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

    return fd >= 0 ? fd : fail_errno_fd(error, "cannot make the part \"%s\"", name);
}

static json_t *describe(const char *engine, const char *init)
{
    g_autofree char *version = kept_version(engine);

    return json_pack("{ss so ss*}", "engine", engine, "engine_version", json_from_text(version),
                     "init", init);
}

/* Only the runsc that wrote a checkpoint reads it, and the guest has init's file mapped. */
static json_t *save_gvisor(const Box *box, int folder_fd, GError **error)
{
    g_autofree char *engine = box->restore ? g_strdup(box->kept_engine)
                                           : kept_add_engine("runsc", box->program_fd, true, error);
    if (!engine)
        return NULL;

    g_autofree char *init = box->restore ? g_strdup(box->kept_init) : kept_add_init(error);
    g_autofree char *version = kept_version(engine);
    return init && gvisor_save(box, version, folder_fd, error) ? describe(engine, init) : NULL;
}

/* QEMU needs the host's libraries, so a copy would not last. The disk outlives it. */
static json_t *save_microvm(const Box *box, int folder_fd, GError **error)
{
    if (!vm_save(box, folder_fd, error))
        return NULL;
    if (box_is_firecracker(box))
        return describe(box->kept_engine, NULL);

    g_autofree char *engine = kept_add_engine("qemu", box->program_fd, false, error);
    return engine ? describe(engine, NULL) : NULL;
}

static json_t *save(const Box *box, int folder_fd, GError **error)
{
    struct stat status = {0};

    if (fstat(folder_fd, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != SERVER_UID)
        return fail_null(error, ERR_PROTOCOL, "a save goes into a folder of the server's");
    if (boundary_is_vm(box->boundary))
        return save_microvm(box, folder_fd, error);
    if (box->boundary == BOUNDARY_GVISOR)
        return save_gvisor(box, folder_fd, error);
    return container_save(box, folder_fd, error) ? json_object() : NULL;
}

bool save_begin(const Box *box, const Message *request)
{
    g_autoptr(GError) error = NULL;

    if (request->fd_count != 2)
        return false;

    pid_t child = fork();
    if (child > 0)
        return true;

    /* Others learn of the keeper's end from the closing of its descriptors. */
    int needed[] = {request->fds[0], request->fds[1], box->program_fd,
                    box->memory_fd,  box->disk_fd,    box->devices_fd};
    if (child == 0)
        close_all_but(needed, G_N_ELEMENTS(needed));

    json_auto_t *reply =
        child == 0 ? save(box, request->fds[1], &error) : fail_errno_null(&error, "cannot fork");
    if (!reply || !message_send(request->fds[0], reply, NULL, 0, wait_for(REPLY_WAIT_MS), &error))
        message_send_error(request->fds[0], error, wait_for(0));
    if (child == 0)
        _exit(EXIT_SUCCESS);
    return true;
}
