#include <unistd.h>

#include "base/fd.h"
#include "cluster/forward.h"

#define PIECE_SIZE (128 * KIB)
#define CLIENT_STALL_MS HOUR_MS /* the other node has the true limit, and hangs up then */

typedef struct {
    Stream *link, *client;
    int over_fd; /* hangs up once nothing more goes to the client */
    bool is_sent_whole;
} Tunnel;

static void *copy_to_node(void *argument)
{
    Tunnel *both = argument;
    Wait wait = wait_or_hangup(wait_unbounded(), both->over_fd);
    Cursor bytes = {0};

    while (stream_read(both->client, PIECE_SIZE, wait, &bytes, NULL) && bytes.size > 0)
        if (!stream_write(both->link, bytes, wait, NULL))
            return NULL;
    both->is_sent_whole = tls_close_write(both->link, wait, NULL);
    shutdown(stream_fd(both->link), SHUT_WR);
    return NULL;
}

/* Returns whether the node ended it in good order. */
static bool copy_to_client(Member *member, const Tunnel *both)
{
    Wait wanted = wait_or_hangup(wait_unbounded(), stream_fd(both->client));
    Wait writing = wait_idle(CLIENT_STALL_MS);
    Cursor bytes = {0};

    while (link_await_input(member, both->link, wanted, NULL))
        if (!stream_read(both->link, PIECE_SIZE, wanted, &bytes, NULL) ||
            !stream_write(both->client, bytes, writing, NULL))
            return false;
    return stream_read(both->link, PIECE_SIZE, wait_for(SECOND_MS), &bytes, NULL) &&
           bytes.size == 0 && tls_close_write(both->client, writing, NULL);
}

void tunnel(Member *member, Stream *link, Stream *client)
{
    int ends[2];
    pthread_t sender = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;

    auto_fd int read_fd = ends[0], write_fd = ends[1];
    Tunnel both = {link, client, read_fd};
    if (!thread_start(copy_to_node, &both, &sender, NULL))
        return;

    bool is_whole = copy_to_client(member, &both);
    fd_close(&write_fd);
    pthread_join(sender, NULL);
    if (!is_whole && both.is_sent_whole && fd_has_hung_up(stream_fd(client)))
        http_linger(link); /* lets the client's last words arrive */
    else if (!is_whole)
        link_abandon(link);
    http_linger(client);
}
