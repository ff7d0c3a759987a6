#include "init/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

#include "base/fd.h"
#include "wire/network.h"

#define ACCEPT_RETRY_US 10000

static int listener_fd = -1;

static bool take_connections(void)
{
    return listen(listener_fd, SOMAXCONN) == 0;
}

bool listener_open(GError **error)
{
    struct sockaddr_in address = {AF_INET, htons(INIT_PORT), {inet_addr(GUEST_ADDRESS)}};

    listener_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return (listener_fd >= 0 &&
            bind(listener_fd, (struct sockaddr *)&address, sizeof address) == 0 &&
            take_connections()) ||
           fail_errno(error, "cannot listen");
}

/* EINTR follows every restore, and EINVAL can come from listener_drop_pending. */
static bool can_retry_at_once(void)
{
    return errno == EINTR || (errno == EINVAL && take_connections());
}

int listener_accept(void)
{
    for (int yes = 1;;) {
        struct sockaddr_in peer = {0};
        socklen_t size = sizeof peer;
        auto_fd int fd = accept4(listener_fd, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);

        if (fd < 0 && !can_retry_at_once())
            g_usleep(ACCEPT_RETRY_US);
        if (fd >= 0 && peer.sin_addr.s_addr == inet_addr(GATEWAY_ADDRESS)) {
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
            return g_steal_fd(&fd);
        }
    }
}

void listener_drop_pending(void)
{
    shutdown(listener_fd, SHUT_RD);
    take_connections(); /* if this fails, listener_accept tries again */
}
