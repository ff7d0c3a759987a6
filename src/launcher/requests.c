/* The launcher's loop: checks the server's requests, forks keepers, and tidies up after them. */
#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/images.h"
#include "launcher/kept.h"
#include "launcher/observe.h"
#include "launcher/own_engine.h"
#include "launcher/save.h"
#include "launcher/spawn.h"
#include "launcher/volumes.h"
#include "wire/message.h"

#define LEASE_FILE "/run/fumehood/uids.lock"

typedef struct {
    const Launcher *launcher;
    pid_t server;
    int lease_fd;
    pid_t keepers[SANDBOXES_MAX + 1]; /* by slot; slot 0 is the server's */
} Loop;

/* A slot is a range of uids. Its lease is a lock on one byte, which dies with the launcher. */
static bool set_lease(const Loop *loop, unsigned slot, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    return fcntl(loop->lease_fd, F_OFD_SETLK, &range) == 0;
}

static unsigned lease_slot(const Loop *loop, GError **error)
{
    for (unsigned slot = 1; slot <= SANDBOXES_MAX; slot++)
        if (!loop->keepers[slot] && set_lease(loop, slot, F_WRLCK))
            return slot;
    return fail(error, ERR_BUSY, "this host already runs %d sandboxes", SANDBOXES_MAX);
}

static void release_slot(Loop *loop, unsigned slot)
{
    Cgroup engine = cgroup_named(&loop->launcher->cgroups, "engine", slot);
    Cgroup gate = cgroup_named(&loop->launcher->cgroups, "gate", slot);
    g_autoptr(GError) error = NULL;

    /* A slot that cannot be cleaned is never used again. */
    if (!cgroup_remove(&engine, &error) || !cgroup_remove(&gate, &error)) {
        log_line("%s", error->message);
        loop->keepers[slot] = -1;
        return;
    }
    loop->keepers[slot] = 0;
    set_lease(loop, slot, F_UNLCK);
}

static bool is_regular_file(int fd)
{
    struct stat status = {0};
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

static bool read_start(const Message *request, Box *box, GError **error)
{
    const char *boundary = "", *template = "";
    json_t *limits = NULL;

    if (!field_string(request->body, "boundary", &boundary, error) ||
        !field_string(request->body, "template", &template, error) ||
        !field_object(request->body, "limits", &limits, error) ||
        !field_bool(request->body, "restore", &box->restore, error) ||
        !field_bool(request->body, "observed", &box->observed, error) ||
        !boundary_parse(boundary, &box->boundary, error) ||
        !limits_from_json(&box->limits, limits, error))
        return false;
    limits_fill_defaults(&box->limits);
    box->volumes = field_get(request->body, "volumes");

    if (!restore_read_request(request, box, error))
        return false;
    box->channel_fd = request->fds[0];
    return (box->image_path = image_find(template, box->boundary, error)) != NULL;
}

static bool start_sandbox(Loop *loop, const Message *request, GError **error)
{
    Box box = {.launcher = loop->launcher};

    if (!read_start(request, &box, error))
        return false;
    g_autofree char *image_path = box.image_path;

    unsigned slot = lease_slot(loop, error);
    if (!slot)
        return false;
    box.first_uid = SERVER_UID + slot * UID_RANGE_SIZE;
    box.engine_cgroup = cgroup_named(&loop->launcher->cgroups, "engine", slot);
    box.gate_cgroup = cgroup_named(&loop->launcher->cgroups, "gate", slot);

    int observer_fds[OBSERVE_FD_COUNT];
    observe_prepare(&box, observer_fds);

    pid_t keeper = fork_as_init(error);
    if (keeper == 0) {
        int kept[] = {box.channel_fd,        box.memory_fd,         box.snapshot_disk_fd,
                      box.launcher->gate_fd, loop->lease_fd,        observer_fds[0],
                      observer_fds[1],       observer_fds[2],       box.launcher->changes_fd,
                      box.checkpoint_fds[0], box.checkpoint_fds[1], box.checkpoint_fds[2]};
        close_all_but(kept, G_N_ELEMENTS(kept));
        keeper_run(&box);
    }
    if (keeper < 0)
        release_slot(loop, slot);
    else
        loop->keepers[slot] = keeper;
    return keeper > 0;
}

/* By number, so that the server can read only the files that the configuration names. */
static bool open_secret_file(Loop *loop, const Message *request, GError **error)
{
    json_t *paths = field_get(loop->launcher->plan, "secret_files");
    json_auto_t *reply = json_object();
    int64_t index = INT32_MAX;

    if (!field_integer(request->body, "index", 0, INT32_MAX, &index, error))
        return false;
    const char *path = json_to_string(json_array_get(paths, (size_t)index));
    if (!path)
        return fail(error, ERR_PROTOCOL, "the configuration names no such file");

    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", path);
    if (!is_regular_file(fd))
        return fail(error, ERR_INVALID, "%s is not a regular file", path);
    return message_send(request->fds[0], reply, &fd, 1, wait_for(0), error);
}

static bool adopt_image(G_GNUC_UNUSED Loop *loop, const Message *request, GError **error)
{
    return image_adopt(request, error);
}

static bool remove_image(G_GNUC_UNUSED Loop *loop, const Message *request, GError **error)
{
    return image_remove(request, error);
}

static bool serve_volume(Loop *loop, const Message *request, GError **error)
{
    return volume_serve_request(loop->launcher, request, error);
}

static bool collect_kept(G_GNUC_UNUSED Loop *loop, const Message *request, GError **error)
{
    return kept_collect(request, error);
}

static bool keep_own_engine(Loop *loop, const Message *request, GError **error)
{
    return own_engine_serve(loop->launcher, request, error);
}

/* The closed table. A request's first descriptor is the channel for its answer. */
static const struct {
    const char *op;
    bool (*serve)(Loop *loop, const Message *request, GError **error);
} REQUESTS[] = {
    {"start", start_sandbox},          {"adopt", adopt_image},
    {"keep_only", collect_kept},       {"remove", remove_image},
    {"secret_file", open_secret_file}, {"volume", serve_volume},
    {"own_engine", keep_own_engine},
};

static bool dispatch(Loop *loop, const Message *request, GError **error)
{
    const char *op = json_to_string(field_get(request->body, "op")) ?: "";

    for (size_t i = 0; i < G_N_ELEMENTS(REQUESTS); i++)
        if (g_str_equal(op, REQUESTS[i].op))
            return REQUESTS[i].serve(loop, request, error);
    return fail(error, ERR_PROTOCOL, "the launcher has no such request");
}

/* Returns false once the server has closed its end or broken the protocol. */
static bool serve_request(Loop *loop, int server_fd)
{
    g_auto(Message) request = {0};
    g_autoptr(GError) error = NULL;

    if (!message_receive(server_fd, wait_for(0), &request, NULL) || request.fd_count == 0)
        return false;
    if (!dispatch(loop, &request, &error))
        message_send_error(request.fds[0], error, wait_for(0));
    return true;
}

/* Returns the server's exit status once it has one, and -1 until then. */
static int reap(Loop *loop)
{
    int status = 0;

    for (pid_t dead = 0; (dead = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (dead == loop->server && WIFSIGNALED(status))
            log_line("the server was killed by signal %d", WTERMSIG(status));
        if (dead == loop->server)
            return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
        for (unsigned slot = 1; slot <= SANDBOXES_MAX; slot++)
            if (loop->keepers[slot] == dead)
                release_slot(loop, slot);
    }
    return -1;
}

int requests_serve(const Launcher *launcher, pid_t server, int server_fd, int signal_fd)
{
    static Loop loop;
    struct pollfd fds[] = {{signal_fd, POLLIN}, {server_fd, POLLIN}};
    int status = -1;

    loop.launcher = launcher;
    loop.server = server;
    loop.lease_fd = open(LEASE_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (loop.lease_fd < 0) {
        log_line("%s: %s", LEASE_FILE, g_strerror(errno));
        return EXIT_FAILURE;
    }

    while (status < 0 && wait_poll(wait_unbounded(), fds, G_N_ELEMENTS(fds), NULL)) {
        struct signalfd_siginfo signal = {0};

        if (fds[1].revents && !serve_request(&loop, server_fd)) {
            fds[1].fd = -1;
            kill(server, SIGTERM);
        }
        if (!fds[0].revents || read(signal_fd, &signal, sizeof signal) != sizeof signal)
            continue;
        if (signal.ssi_signo == SIGCHLD)
            status = reap(&loop);
        else
            kill(server, (int)signal.ssi_signo);
    }
    return status < 0 ? EXIT_FAILURE : status;
}
