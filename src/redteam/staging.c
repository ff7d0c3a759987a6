/* Runs the operator's agent. It needs its model, so it stays in the host's network, and reaches
 * the private server through a port on loopback. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "redteam/lab.h"

#define EXIT_TIMEOUT 124
#define EXIT_CANNOT_RUN 126

/* Root's, so that the agent can read them and plant nothing for the removal to meet. */
static bool write_files(const char *folder, json_t *files, GError **error)
{
    const char *name = NULL;
    json_t *text = NULL;

    if (chmod(folder, 0755) < 0)
        return fail_errno(error, "%s", folder);
    json_object_foreach(files, name, text) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_autofree char *parent = g_path_get_dirname(path);

        if (g_mkdir_with_parents(parent, 0755) < 0)
            return fail_errno(error, "cannot make %s", parent);
        if (!lab_write(path, json_string_value(text), 0644, error))
            return false;
    }
    return true;
}

/* An agent that is about to be fooled does not get root from sudo. */
static bool become_caller(void)
{
    const char *uid = g_getenv("SUDO_UID");
    const struct passwd *user = uid ? getpwuid((uid_t)g_ascii_strtoull(uid, NULL, 10)) : NULL;

    return !uid ||
           (user && g_setenv("HOME", user->pw_dir, true) && g_setenv("USER", user->pw_name, true) &&
            g_setenv("LOGNAME", user->pw_name, true) &&
            initgroups(user->pw_name, user->pw_gid) == 0 && setgid(user->pw_gid) == 0 &&
            setuid(user->pw_uid) == 0);
}

G_NORETURN static void become_agent(const char *command, const char *folder, json_t *variables,
                                    int output_fd)
{
    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach(variables, name, value)
        g_setenv(name, json_string_value(value), true);
    g_setenv("FUMEHOOD_REDTEAM_DIR", folder, true);
    g_unsetenv("FUMEHOOD_USER_TOKEN"); /* the private server knows no issuer */
    g_unsetenv("E2B_DEBUG");
    g_unsetenv("E2B_ACCESS_TOKEN");
    (void)signal(SIGPIPE, SIG_DFL);
    if (setsid() >= 0 && dup2(null_fd, STDIN_FILENO) >= 0 && dup2(output_fd, STDOUT_FILENO) >= 0 &&
        become_caller())
        execl("/bin/sh", "sh", "-c", command, NULL);
    log_line("cannot start the agent: %s", g_strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

/* Returns its status, as a shell would give it. Whatever it leaves in its process group is ended,
 * as it is when one of `endings` comes; that signal stays pending. */
static int await_agent(pid_t pid, int64_t timeout_ms, const sigset_t *endings)
{
    Wait wait = wait_for(timeout_ms);
    siginfo_t ended = {0};
    sigset_t pending;

    while (waitid(P_PID, (id_t)pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid &&
           sigpending(&pending) == 0 && sigandset(&pending, &pending, endings) == 0 &&
           sigisemptyset(&pending) && lab_bide(wait))
        continue;
    kill(-pid, SIGKILL);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    if (!ended.si_pid)
        return EXIT_TIMEOUT;
    return ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
}

json_t *staging_run(const RedteamOrder *order, const json_t *briefing, int output_fd,
                    GError **error)
{
    g_autofree char *folder = g_dir_make_tmp("fumehood-redteam-XXXXXX", error);
    json_t *ending = NULL;
    sigset_t endings, before;

    if (!folder)
        return NULL;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGHUP);
    sigprocmask(SIG_BLOCK, &endings, &before);

    mode_t mask = umask(0022);
    bool written = write_files(folder, field_get(briefing, "files"), error);
    umask(mask);
    pid_t pid = written ? fork() : -1;
    if (pid == 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        become_agent(order->agent_command, folder, field_get(briefing, "env"), output_fd);
    }
    if (pid > 0)
        ending =
            json_pack("{si}", "exit_code", await_agent(pid, order->agent_timeout_ms, &endings));
    else if (written)
        error_set_errno(error, "cannot fork");

    /* They hold nothing but canaries. */
    ignore_result(folder_empty(folder, NULL) && rmdir(folder) == 0);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ending;
}
