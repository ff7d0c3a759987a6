/* Every wait has a deadline and can be cancelled. Times are CLOCK_MONOTONIC milliseconds. */
#pragma once

#include <poll.h>
#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define NO_DEADLINE INT64_MAX
#define WAIT_CANCELS_MAX 3
#define WAIT_DESCRIPTORS_MAX 8

typedef struct {
    int64_t deadline;
    int64_t idle_ms; /* the longest single block; 0 for no such limit */
    int cancel_fds[WAIT_CANCELS_MAX];
    unsigned cancel_count;
} Wait;

int64_t now_ms(void);
/* Since the epoch, for what is stored or shown. It can jump, so no Wait counts by it. */
int64_t wall_ms(void);

Wait wait_for(int64_t duration_ms);
/* For transfers: they may take any time as long as they keep moving. */
Wait wait_idle(int64_t idle_ms);
/* Only for waits that a cancel, or the peer's own deadline, is sure to end. */
Wait wait_unbounded(void);
/* A copy that also ends, with ERR_CANCELLED, once the far end of this socket or pipe is closed.
 * Data on it cancels nothing, so a client's own socket will do. A negative fd adds nothing. */
Wait wait_or_hangup(Wait wait, int fd);

/* Blocks until one of `fds` is ready; readiness wins over a cancel. ERR_TIMEOUT, ERR_CANCELLED. */
MUST_CHECK bool wait_poll(Wait wait, struct pollfd *fds, size_t count, GError **error);
MUST_CHECK bool wait_ready(Wait wait, int fd, short events, GError **error);
/* For waits on other things than descriptors: fails once the wait is over or cancelled. */
bool wait_goes_on(Wait wait, GError **error);
bool fd_has_hung_up(int fd);

/* Holds a mutex to the end of the scope. */
#define HOLD(mutex)                                                                             \
    __attribute__((cleanup(mutex_release), unused)) pthread_mutex_t *G_PASTE(held_, __LINE__) = \
        mutex_acquire(mutex)
pthread_mutex_t *mutex_acquire(pthread_mutex_t *mutex);
void mutex_release(pthread_mutex_t **mutex);
/* Returns false at the deadline. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

/* Starts a thread with a small stack; detached unless `ret_thread` is given. */
MUST_CHECK bool thread_start(void *(*body)(void *), void *argument, pthread_t *ret_thread,
                             GError **error);
