/* A library that the soak preloads. It keeps a file up to date with what the server has allocated
 * and not freed, less SQLite's caches, which have limits of their own. Unlike the resident size,
 * that leaves out what the allocator merely holds on to. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEASURE_EVERY_US 100000

static int gauge_fd;
static int64_t (*sqlite_memory)(void);

static void *measure(void *unused)
{
    for (;; usleep(MEASURE_EVERY_US)) {
        struct mallinfo2 heap = mallinfo2();
        int64_t live = (int64_t)(heap.uordblks + heap.hblkhd) - sqlite_memory();

        if (pwrite(gauge_fd, &live, sizeof live, 0) < 0)
            return unused;
    }
}

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("HEAP_GAUGE");
    sigset_t all, before;
    pthread_t thread = 0;

    if (!path || strcmp(program_invocation_short_name, "fumehood-server") != 0)
        return;
    gauge_fd = open(path, O_WRONLY | O_CLOEXEC);
    sqlite_memory = dlsym(RTLD_DEFAULT, "sqlite3_memory_used");
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, measure, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
