#include "launcher/keeper.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/disk.h"
#include "launcher/gvisor_process.h"
#include "launcher/observe.h"
#include "wire/message.h"

#define REPORTED_LOG_SIZE 1500

/* Reaps the dead, and returns "engine", "gate" or "tracer" if that is one of them. */
static const char *reap(const Keeper *keeper, int signal_fd)
{
    struct signalfd_siginfo signal = {0};
    int status = 0;

    ignore_result(read(signal_fd, &signal, sizeof signal)); /* only to clear it */
    for (pid_t dead = 0; (dead = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (dead != keeper->gate && dead != keeper->box->engine && !observe_is_tracer(dead))
            continue;
        if (WIFSIGNALED(status))
            dprintf(
                keeper->box->log_fd, "killed by SIG%s%s\n", sigabbrev_np(WTERMSIG(status)) ?: "?",
                WTERMSIG(status) == SIGSYS ? ", for a system call that its filter forbids" : "");
        return dead == keeper->gate ? "gate" : observe_is_tracer(dead) ? "tracer" : "engine";
    }
    return NULL;
}

/* Returns why the sandbox must end. */
static const char *watch(Keeper *keeper)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD); /* blocked since the launcher started */
    auto_fd int signal_fd = signalfd(-1, &children, SFD_CLOEXEC);

    while (now_ms() < keeper->deadline) {
        struct pollfd fds[] = {{keeper->box->channel_fd, POLLIN}, {signal_fd, POLLIN}};
        const char *dead = NULL;

        if (!wait_poll((Wait){.deadline = keeper->deadline}, fds, G_N_ELEMENTS(fds), NULL))
            break;
        if (fds[0].revents && !keeper_serve_request(keeper))
            return "asked";
        if (fds[1].revents && (dead = reap(keeper, signal_fd)))
            return dead;
    }
    return "timeout";
}

static void end(const Keeper *keeper, const char *cause)
{
    char log[REPORTED_LOG_SIZE];
    ssize_t log_size = pread(keeper->box->log_fd, log, sizeof log, 0);
    json_auto_t *report = keeper_pressure(keeper);

    if (keeper->frozen_fd >= 0) {
        kill(-1, SIGSTOP); /* so that nothing runs again */
        ignore_result(cgroup_thaw(&keeper->box->engine_cgroup, NULL)); /* else the launcher will */
    }
    if (keeper->box->boundary == BOUNDARY_GVISOR)
        gvisor_hasten_death();
    observe_drain(keeper->box);
    json_object_set_new(report, "used", keeper_consumption(keeper));
    kill(-1, SIGKILL); /* everything in this pid namespace but the keeper */
    while (wait(NULL) > 0)
        continue;

    json_object_set_new(report, "cause", json_string(cause));
    json_object_set_new(report, "log", json_from_bytes(cursor_from(log, (size_t)MAX(log_size, 0))));
    g_autofree char *text = json_to_text(report);
    /* The server may have gone. */
    ignore_result(fd_write_all(keeper->report_fd, cursor_from_string(text), NULL));
    close(keeper->report_fd);
}

void keeper_run(Box *box)
{
    Keeper keeper = {.box = box, .deadline = NO_DEADLINE, .frozen_fd = -1};
    GError *error = NULL;

    g_assert(getpid() == 1);
    if (!keeper_build(&keeper, &error)) {
        message_send_error(box->channel_fd, error, wait_for(KEEPER_REPLY_WAIT_MS));
        _exit(EXIT_FAILURE);
    }
    disk_stop_caching(box);
    end(&keeper, watch(&keeper));
    observe_release(box);
    _exit(EXIT_SUCCESS);
}
