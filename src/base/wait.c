#include "base/wait.h"

#include <errno.h>
#include <limits.h>
#include <time.h>

#include "base/units.h"

#define THREAD_STACK_SIZE (1 * MIB)

int64_t now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

int64_t wall_ms(void)
{
    return g_get_real_time() / 1000;
}

Wait wait_for(int64_t duration_ms)
{
    return (Wait){.deadline = now_ms() + duration_ms};
}

Wait wait_idle(int64_t idle_ms)
{
    return (Wait){.deadline = NO_DEADLINE, .idle_ms = idle_ms};
}

Wait wait_unbounded(void)
{
    return (Wait){.deadline = NO_DEADLINE};
}

Wait wait_or_hangup(Wait wait, int fd)
{
    if (fd >= 0) {
        g_assert(wait.cancel_count < WAIT_CANCELS_MAX);
        wait.cancel_fds[wait.cancel_count++] = fd;
    }
    return wait;
}

bool wait_poll(Wait wait, struct pollfd *fds, size_t count, GError **error)
{
    struct pollfd all[WAIT_DESCRIPTORS_MAX + WAIT_CANCELS_MAX];
    int64_t deadline = wait.idle_ms ? MIN(wait.deadline, now_ms() + wait.idle_ms) : wait.deadline;
    int ready = 0;

    g_assert(count <= WAIT_DESCRIPTORS_MAX);
    for (size_t i = 0; i < count; i++)
        all[i] = fds[i];
    for (size_t i = 0; i < wait.cancel_count; i++)
        all[count + i] = (struct pollfd){.fd = wait.cancel_fds[i], .events = POLLRDHUP};

    while (ready <= 0) {
        int64_t left = deadline - now_ms();
        ready = poll(all, count + wait.cancel_count, (int)CLAMP(left, 0, INT_MAX));
        if (ready < 0 && errno != EINTR)
            return fail_errno(error, "cannot wait");
        if (ready == 0 && left <= INT_MAX)
            return fail(error, ERR_TIMEOUT, "timed out");
    }

    bool any = false;
    for (size_t i = 0; i < count; i++) {
        fds[i].revents = all[i].revents;
        any = any || all[i].revents;
    }
    return any || fail(error, ERR_CANCELLED, "cancelled");
}

bool wait_ready(Wait wait, int fd, short events, GError **error)
{
    return wait_poll(wait, &(struct pollfd){.fd = fd, .events = events}, 1, error);
}

bool wait_goes_on(Wait wait, GError **error)
{
    for (unsigned i = 0; i < wait.cancel_count; i++)
        if (fd_has_hung_up(wait.cancel_fds[i]))
            return fail(error, ERR_CANCELLED, "cancelled");
    return now_ms() < wait.deadline || fail(error, ERR_TIMEOUT, "timed out");
}

bool fd_has_hung_up(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0;
}

pthread_mutex_t *mutex_acquire(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

void mutex_release(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    struct timespec until = {.tv_sec = deadline / SECOND_MS,
                             .tv_nsec = deadline % SECOND_MS * 1000000};

    if (deadline == NO_DEADLINE)
        return pthread_cond_wait(condition, mutex) == 0;
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) == 0;
}

bool thread_start(void *(*body)(void *), void *argument, pthread_t *ret_thread, GError **error)
{
    pthread_attr_t attributes;
    pthread_t thread = 0;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    if (!ret_thread)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int result = pthread_create(ret_thread ?: &thread, &attributes, body, argument);
    pthread_attr_destroy(&attributes);
    errno = result;
    return result == 0 || fail_errno(error, "cannot start a thread");
}
