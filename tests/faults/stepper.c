/* A library that tests preload into the launcher and the server. It names each call by which they
 * change something or get a descriptor, and can hold or fail a chosen one. tests/e2e/stepper.py
 * drives it, through a file that all of them map. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_SIZE 64
#define SEEN_MAX 4096
#define HELD_CHECK_US 2000
#define WAL_FRAME_HEADER_SIZE 24
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum {
    MODE_OFF,
    MODE_LIST,
    MODE_HOLD,
    MODE_FAIL
};

typedef struct {
    atomic_int mode;
    atomic_int to_pass; /* how many steps named `target` go by first */
    atomic_int reached;
    atomic_int seen_count;
    char target[NAME_SIZE];
    char seen[SEEN_MAX][NAME_SIZE];
} Control;

static Control *control;
static const char *role;

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("STEPPER_CONTROL");
    int fd = path ? REAL(open)(path, O_RDWR | O_CLOEXEC) : -1;
    void *shared = mmap(NULL, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    role = strchr(program_invocation_short_name, '-');
    control = role && shared != MAP_FAILED ? shared : NULL;
    if (fd >= 0)
        close(fd);
}

/* Returns whether the call is to go ahead. */
static bool step_about(const char *call, const char *detail, size_t detail_size)
{
    int mode = control ? control->mode : MODE_OFF, index = 0;
    char name[NAME_SIZE] = "";

    if (mode == MODE_OFF)
        return true;
    (void)snprintf(name, sizeof name, "%s %s %.*s", role + 1, call, (int)detail_size, detail);
    if (mode == MODE_LIST && (index = control->seen_count++) < SEEN_MAX)
        memcpy(control->seen[index], name, sizeof name);
    if (mode == MODE_LIST || strcmp(name, control->target) != 0 || control->to_pass-- != 0)
        return true;
    control->reached = true;
    while (control->mode == MODE_HOLD)
        usleep(HELD_CHECK_US);
    errno = EMFILE;
    return mode != MODE_FAIL;
}

static bool step(const char *call, const char *detail)
{
    return step_about(call, detail, strlen(detail));
}

/* A step named for the text that follows `key` in `bytes`, if that is there. */
static bool step_for_field(const char *call, const void *bytes, size_t size, const char *key)
{
    const char *start = control && control->mode ? memmem(bytes, size, key, strlen(key)) : NULL;
    const char *value = start ? start + strlen(key) : NULL;
    const char *end = value ? memchr(value, '"', size - (size_t)(value - (char *)bytes)) : NULL;

    return end && step_about(call, value, (size_t)(end - value));
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t write(int fd, const void *bytes, size_t size)
{
    static const char REPLY[] = "HTTP/1.1 ";

    if (size >= strlen(REPLY) && memcmp(bytes, REPLY, strlen(REPLY)) == 0)
        step("reply", "");
    else if (!step_for_field("record", bytes, size, "\"event_code\":\""))
        step_for_field("init", bytes, size, "\"op\":\"");
    return REAL(write)(fd, bytes, size);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (!step_for_field("send", message->msg_iov->iov_base, message->msg_iov->iov_len, "\"op\":\""))
        step("answer", "");
    return REAL(sendmsg)(fd, message, flags);
}

/* The last frame of a transaction in SQLite's log gives the database's size. */
ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
    if (size == WAL_FRAME_HEADER_SIZE && memcmp((const char *)bytes + 4, "\0\0\0", 4) != 0)
        step("commit", "");
    return REAL(pwrite64)(fd, bytes, size, offset);
}

/* clang-format off */
#define CHANGE(name, detail, parameters, arguments) \
    int name parameters { step(#name, detail); return REAL(name) arguments; }
#define OPENING(name, parameters, arguments) \
    int name parameters { return step("open", #name) ? REAL(name) arguments : -1; }

CHANGE(fsync, "", (int fd), (fd))
CHANGE(rename, "", (const char *from, const char *to), (from, to))
CHANGE(mkdir, "", (const char *path, mode_t mode), (path, mode))
CHANGE(rmdir, "", (const char *path), (path))
CHANGE(unlink, "", (const char *path), (path))
CHANGE(shutdown, "", (int fd, int how), (fd, how))
CHANGE(fexecve, argv[0], (int fd, char *const argv[], char *const env[]), (fd, argv, env))
CHANGE(mount, type ?: "",
       (const char *from, const char *to, const char *type, unsigned long flags, const void *data),
       (from, to, type, flags, data))
OPENING(pipe2, (int ends[2], int flags), (ends, flags))
OPENING(socketpair, (int domain, int type, int protocol, int ends[2]),
        (domain, type, protocol, ends))
OPENING(memfd_create, (const char *name, unsigned flags), (name, flags))
/* clang-format on */

DIR *opendir(const char *path)
{
    return step("open", "opendir") ? REAL(opendir)(path) : NULL;
}

static int open_file(int dir_fd, const char *path, int flags, va_list rest)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;

    return step("open", "file") ? REAL(openat64)(dir_fd, path, flags, mode) : -1;
}

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_file(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

int openat64(int dir_fd, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_file(dir_fd, path, flags, rest);
    va_end(rest);
    return fd;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
