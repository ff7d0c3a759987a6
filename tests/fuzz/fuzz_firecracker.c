/* What a compromised Firecracker may answer. */
#include <sys/socket.h>

#include "base/fd.h"
#include "base/units.h"
#include "engine/firecracker.h"
#include "fuzz.h"

#define REPLY_SIZE_MAX (64 * KIB) /* fits a socket's buffer */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    int pair[2];

    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), ==, 0);
    auto_fd int api_fd = pair[0], peer_fd = pair[1];
    g_assert_true(fd_write_all(peer_fd, cursor_from(data, MIN(size, REPLY_SIZE_MAX)), NULL));
    shutdown(peer_fd, SHUT_WR);

    if (!firecracker_load(api_fd, wait_for(MINUTE_MS), &error))
        g_assert_true(!error_is(error, ERR_TIMEOUT) && g_utf8_validate(error->message, -1, NULL));
    return 0;
}
