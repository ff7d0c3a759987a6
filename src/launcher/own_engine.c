#include "launcher/own_engine.h"

#include <unistd.h>

#include "base/fd.h"
#include "launcher/kept.h"
#include "launcher/spawn.h"

static const char *const ENGINES[] = {"runsc", "qemu", "firecracker", NULL};

static char *keep_engine(const Launcher *launcher, const char *name, GError **error)
{
    if (g_str_equal(name, FIRECRACKER))
        return firecracker_keep(launcher, error);

    auto_fd int fd = plan_open_program(launcher, name, error);
    return fd < 0 ? NULL : kept_add_engine(name, fd, !g_str_equal(name, "qemu"), error);
}

static bool answer(const Launcher *launcher, const Message *request, const char *name,
                   GError **error)
{
    const char *init = json_to_string(field_get(request->body, "init"));
    g_autofree char *engine = keep_engine(launcher, name, error);
    g_autofree char *own_init = engine && init ? kept_add_init(error) : NULL;

    if (!engine || (init && !own_init))
        return false;

    auto_fd int init_fd = init ? kept_open_engine(init, "init", NULL) : -1;
    g_autofree char *version = kept_version(engine);
    json_auto_t *reply = json_pack("{ss so sb}", "engine", engine, "engine_version",
                                   json_from_text(version), "has_init", init_fd >= 0);
    return message_send(request->fds[0], reply, NULL, 0, wait_for(0), error);
}

/* A child copies, so that sandboxes go on starting meanwhile. */
bool own_engine_serve(const Launcher *launcher, const Message *request, GError **error)
{
    const char *name = json_to_string(field_get(request->body, "name")) ?: "";

    if (!g_strv_contains(ENGINES, name))
        return fail(error, ERR_UNAVAILABLE, "this release of fumehood has no such engine");

    pid_t child = fork();
    if (child != 0)
        return child > 0 || fail_errno(error, "cannot fork");

    close_all_but(request->fds, request->fd_count);
    if (!answer(launcher, request, name, error))
        message_send_error(request->fds[0], *error, wait_for(0));
    _exit(EXIT_SUCCESS);
}
