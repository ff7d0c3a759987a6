#include "launcher/kept.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "launcher/launcher.h"
#include "launcher/spawn.h"

#define KEPT_DIR PRIVATE_STATE "/kept"
#define INIT_FOLDER_HINT PRIVATE_DIR "/init-folder" /* a link that holds its name */
#define INIT_SIZE_MAX (64 * MIB)
#define VERSION_SIZE_MAX (4 * KIB)

char *kept_path(const char *folder, const char *name, GError **error)
{
    if (!*folder || folder[strspn(folder, G_CSET_a_2_z G_CSET_DIGITS "-")])
        return fail_null(error, ERR_INVALID, "not the name of a kept program");
    return g_build_filename(KEPT_DIR, folder, name, NULL);
}

static void remove_folder(const char *path)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);

    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        unlink(file);
    }
    rmdir(path);
}

static bool write_copy(int folder_fd, const char *name, int program_fd, GError **error)
{
    auto_fd int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);

    return (fd >= 0 || fail_errno(error, "cannot make a file")) &&
           fd_copy_sparse(program_fd, fd, error) &&
           (fsync(fd) == 0 || fail_errno(error, "cannot sync"));
}

static bool write_version(int folder_fd, const char *name, int program_fd, GError **error)
{
    auto_fd int fd = openat(folder_fd, "version", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    const char *argv[] = {name, "--version", NULL};
    int fds[] = {-1, fd, -1};

    if (fd < 0)
        return fail_errno(error, "cannot make a file");
    pid_t pid = spawn(&(Spawn){program_fd, argv, NULL, fds, G_N_ELEMENTS(fds)}, error);
    return pid > 0 &&
           ((waitpid(pid, NULL, 0) == pid && fsync(fd) == 0) || fail_errno(error, "cannot sync"));
}

static bool sync_folder(const char *path)
{
    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && fsync(fd) == 0;
}

/* Whole or not at all. Another keeper may be doing the same. `jailer_fd` may be negative. */
static bool add(const char *folder, const char *name, int program_fd, bool with_copy, int jailer_fd,
                GError **error)
{
    g_autofree char *path = g_build_filename(KEPT_DIR, folder, NULL);
    char unfinished[] = KEPT_DIR "/.XXXXXX";

    if (access(path, F_OK) == 0)
        return true;
    if ((mkdir(KEPT_DIR, 0700) < 0 && errno != EEXIST) || !g_mkdtemp_full(unfinished, 0755))
        return fail_errno(error, "cannot keep %s in the state directory", name);

    auto_fd int fd = open(unfinished, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_kept = (!with_copy || write_copy(fd, name, program_fd, error)) &&
                   (jailer_fd < 0 || write_copy(fd, FIRECRACKER_JAILER, jailer_fd, error)) &&
                   (g_str_equal(name, "init") || write_version(fd, name, program_fd, error)) &&
                   ((fsync(fd) == 0 && (rename(unfinished, path) == 0 || errno == ENOTEMPTY) &&
                     sync_folder(KEPT_DIR) && sync_folder(PRIVATE_STATE)) ||
                    fail_errno(error, "cannot sync"));

    remove_folder(unfinished);
    return is_kept || fail_prefix(error, "cannot keep %s in the state directory: ", name);
}

static char *folder_for(const char *name, Cursor identity)
{
    g_autofree char *hash =
        g_compute_checksum_for_data(G_CHECKSUM_SHA256, identity.data, identity.size);

    return g_strdup_printf("%s-%.16s", name, hash);
}

/* Not its change time, which an upgrade moves when it unlinks the file. */
static char *folder_for_engine(const char *name, int program_fd)
{
    struct stat status = {0};

    fstat(program_fd, &status);
    int64_t identity[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    return folder_for(name, cursor_from(identity, sizeof identity));
}

char *kept_add_engine(const char *name, int program_fd, bool with_copy, GError **error)
{
    g_autofree char *folder = folder_for_engine(name, program_fd);

    return add(folder, name, program_fd, with_copy, -1, error) ? g_steal_pointer(&folder) : NULL;
}

char *kept_add_firecracker(int program_fd, int jailer_fd, GError **error)
{
    g_autofree char *folder = folder_for_engine(FIRECRACKER, program_fd);

    return add(folder, FIRECRACKER, program_fd, true, jailer_fd, error) ? g_steal_pointer(&folder)
                                                                        : NULL;
}

/* A launcher's init never changes, and hashing it would add a third to each first pause. */
static char *folder_for_init(int fd, GError **error)
{
    char *folder = g_file_read_link(INIT_FOLDER_HINT, NULL);
    g_autoptr(GByteArray) content = folder ? NULL : fd_read_all(fd, INIT_SIZE_MAX, error);

    if (content) {
        folder = folder_for("init", cursor_from_array(content));
        ignore_result(symlink(folder, INIT_FOLDER_HINT)); /* another keeper may have been first */
    }
    return folder;
}

char *kept_add_init(GError **error)
{
    auto_fd int fd = open_trusted(PRIVATE_INIT, error);
    g_autofree char *folder = fd < 0 ? NULL : folder_for_init(fd, error);

    return folder && add(folder, "init", fd, true, -1, error) ? g_steal_pointer(&folder) : NULL;
}

char *kept_version(const char *folder)
{
    g_autofree char *path = g_build_filename(KEPT_DIR, folder, "version", NULL);
    g_autofree char *text = file_read_text(AT_FDCWD, path, VERSION_SIZE_MAX, NULL);

    return text ? g_strndup(text, strcspn(text, "\n")) : g_strdup("");
}

bool kept_exists(const char *folder)
{
    g_autofree char *path = kept_path(folder, "version", NULL);

    return path && access(path, F_OK) == 0;
}

int kept_open_engine(const char *folder, const char *name, GError **error)
{
    g_autofree char *path = kept_path(folder, name, error);

    if (path && access(path, F_OK) < 0)
        return fail_fd(error, ERR_UNAVAILABLE,
                       "it needs kept/%s in the state directory, which is gone; "
                       "bring that back from a backup",
                       folder);
    return path ? open_trusted(path, error) : -1;
}

bool kept_mount_init(const char *folder, GError **error)
{
    auto_fd int fd = kept_open_engine(folder, "init", error);
    g_autofree char *path = g_build_filename(KEPT_DIR, folder, NULL);

    return fd >= 0 && mount_bind(path, PRIVATE_GUEST_TOOLS, true, error);
}

bool kept_collect(const Message *request, GError **error)
{
    g_autoptr(GDir) listing = g_dir_open(KEPT_DIR, 0, NULL);
    json_auto_t *reply = json_object();
    json_t *names = NULL;

    if (!field_object(request->body, "names", &names, error))
        return false;
    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(KEPT_DIR, name, NULL);

        if (!field_get(names, name))
            remove_folder(path);
    }
    return message_send(request->fds[0], reply, NULL, 0, wait_for(0), error);
}
