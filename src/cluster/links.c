#include "cluster/links.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "base/fd.h"

#define CONNECT_MS (5 * SECOND_MS)
#define IDLE_COUNT_MAX 64 /* each holds a thread of the other node */
#define IDLE_MS MINUTE_MS /* well within the other node's keep-alive */

typedef struct {
    Stream *link;
    int64_t since;
} Idle;

struct Links {
    const TlsContext *tls;
    char *certified_name;
    pthread_mutex_t mutex;
    Address address;
    uint16_t port;
    GQueue idle; /* newest first */
};

Links *links_new(const TlsContext *tls, const char *certified_name)
{
    return g_memdup2(&(Links){tls, g_strdup(certified_name), PTHREAD_MUTEX_INITIALIZER},
                     sizeof(Links));
}

void links_set_address(Links *links, const Address *address, uint16_t port)
{
    HOLD(&links->mutex);

    links->address = *address;
    links->port = port;
}

static void idle_free(void *idle)
{
    stream_free(((Idle *)idle)->link);
    g_free(idle);
}

static Stream *take_idle(Links *links)
{
    HOLD(&links->mutex);

    for (const Idle *oldest = NULL;
         (oldest = g_queue_peek_tail(&links->idle)) && now_ms() - oldest->since > IDLE_MS;)
        idle_free(g_queue_pop_tail(&links->idle));
    for (Idle *idle = NULL; (idle = g_queue_pop_head(&links->idle)); idle_free(idle)) {
        Stream *link = idle->link;

        if (!fd_has_hung_up(stream_fd(link))) {
            g_free(idle);
            return link;
        }
    }
    return NULL;
}

static socklen_t socket_address_of(Links *links, struct sockaddr_storage *ret_address)
{
    HOLD(&links->mutex);
    return address_to_socket(&links->address, links->port, ret_address);
}

static int dial(Links *links, Wait wait, GError **error)
{
    struct sockaddr_storage address = {0};
    socklen_t size = socket_address_of(links, &address), fault_size = sizeof(int);
    auto_fd int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int fault = 0;

    if (fd < 0 || (connect(fd, (struct sockaddr *)&address, size) < 0 && errno != EINPROGRESS))
        return fail_errno_fd(error, "cannot connect");
    if (!wait_ready(wait, fd, POLLOUT, error))
        return -1;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &fault_size) < 0 || (errno = fault))
        return fail_errno_fd(error, "cannot connect");
    link_tune(fd);
    return g_steal_fd(&fd);
}

Stream *links_take(Links *links, GError **error)
{
    g_autoptr(Stream) link = take_idle(links);

    if (link)
        return g_steal_pointer(&link);

    Wait wait = wait_for(CONNECT_MS);
    int fd = dial(links, wait, error);
    if (fd < 0)
        return NULL;
    link = stream_new(fd);
    return tls_connect(link, links->tls, links->certified_name, wait, error)
               ? g_steal_pointer(&link)
               : NULL;
}

void links_keep(Links *links, Stream *link)
{
    HOLD(&links->mutex);

    g_queue_push_head(&links->idle, g_memdup2(&(Idle){link, now_ms()}, sizeof(Idle)));
    if (links->idle.length > IDLE_COUNT_MAX)
        idle_free(g_queue_pop_tail(&links->idle));
}

void links_drop(Links *links)
{
    HOLD(&links->mutex);
    g_queue_clear_full(&links->idle, idle_free);
}

/* Keep-alives end a call whose other node has died, or has come back without it. */
void link_tune(int fd)
{
    static const int OPTIONS[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 10},
        {IPPROTO_TCP, TCP_KEEPINTVL, 10},
        {IPPROTO_TCP, TCP_KEEPCNT, CUT_PATIENCE_MS / SECOND_MS / 10},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(OPTIONS); i++)
        setsockopt(fd, OPTIONS[i][0], OPTIONS[i][1], &OPTIONS[i][2], sizeof(int));
}

bool link_is_delivered(const Stream *link)
{
    int unacknowledged = 0;

    return ioctl(stream_fd(link), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0;
}

void link_abandon(const Stream *link)
{
    setsockopt(stream_fd(link), SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
}
