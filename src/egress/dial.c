#include "egress/dial.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#include "base/fd.h"

#define HEAD_START_MS 250 /* RFC 8305 section 5 */
/* The header that has the states lacks the byte counts. */
#define STATE_FIN_WAIT1 4
#define STATE_TIME_WAIT 6
#define STATE_LAST_ACK 9
#define STATE_CLOSING 11

typedef struct {
    struct pollfd fds[ADDRESSES_MAX];
    size_t started, running;
    int last_errno;
} Race;

static void race_clear(Race *race)
{
    for (size_t i = 0; i < race->started; i++)
        fd_close(&race->fds[i].fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Race, race_clear)

static void start_next(Race *race, const Addresses *addresses, uint16_t port)
{
    struct sockaddr_storage goal = {0};
    socklen_t size = address_to_socket(&addresses->list[race->started], port, &goal);
    int fd = socket(goal.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || (connect(fd, (struct sockaddr *)&goal, size) < 0 && errno != EINPROGRESS)) {
        race->last_errno = race->last_errno ?: errno;
        fd_close(&fd);
    }
    race->running += fd >= 0;
    race->fds[race->started++] = (struct pollfd){fd, POLLOUT};
}

static int take_winner(Race *race, const Addresses *addresses, Address *ret_address)
{
    for (size_t i = 0; i < race->started; i++) {
        int *fd = &race->fds[i].fd, problem = EIO;

        if (*fd < 0 || !race->fds[i].revents)
            continue;
        getsockopt(*fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
        if (problem == 0) {
            setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            setsockopt(*fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
            *ret_address = addresses->list[i];
            return g_steal_fd(fd);
        }
        race->last_errno = problem;
        race->running--;
        fd_close(fd);
    }
    return -1;
}

int dial(const Addresses *addresses, uint16_t port, Wait wait, Address *ret_address, GError **error)
{
    g_auto(Race) race = {0};

    while (race.started < addresses->count || race.running > 0) {
        g_autoptr(GError) problem = NULL;

        if (race.started < addresses->count)
            start_next(&race, addresses, port);
        if (race.running == 0)
            continue;

        wait.idle_ms = race.started < addresses->count ? HEAD_START_MS : 0;
        if (wait_poll(wait, race.fds, race.started, &problem)) {
            int fd = take_winner(&race, addresses, ret_address);
            if (fd >= 0)
                return fd;
        } else if (!error_is(problem, ERR_TIMEOUT) || !wait.idle_ms) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return -1;
        }
    }
    return fail_fd(error, ERR_FAILED, "%s", g_strerror(race.last_errno));
}

ByteCounts socket_byte_counts(int fd)
{
    struct tcp_info facts = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &facts, &(socklen_t){sizeof facts});
    /* The peer's FIN counts as a byte received, and it has come in every later state. */
    bool counts_end = facts.tcpi_state >= STATE_TIME_WAIT && facts.tcpi_bytes_received > 0;
    /* Ours counts as one too, while it waits to be sent. */
    bool has_ended = facts.tcpi_state == STATE_FIN_WAIT1 || facts.tcpi_state == STATE_LAST_ACK ||
                     facts.tcpi_state == STATE_CLOSING;
    uint32_t waiting = facts.tcpi_notsent_bytes - (has_ended && facts.tcpi_notsent_bytes > 0);

    return (ByteCounts){facts.tcpi_bytes_sent - facts.tcpi_bytes_retrans + waiting,
                        facts.tcpi_bytes_received - counts_end};
}

void socket_revoke(int fd, bool abort)
{
    struct linger linger = {0};

    getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger});
    if (abort || linger.l_onoff) /* on TCP this disconnects, with a reset */
        ignore_result(connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    shutdown(fd, SHUT_RDWR);
}
