/* What QEMU's monitor says while a snapshot is restored. */
#include <sys/socket.h>

#include "engine/qmp.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    int ends[2];

    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), ==, 0);
    g_autoptr(Stream) monitor = stream_new(ends[0]);
    auto_fd int qemu_fd = ends[1];
    send(qemu_fd, data, size, MSG_DONTWAIT);
    shutdown(qemu_fd, SHUT_WR);

    bool restored = qmp_restore(monitor, cursor_from_string("devices"), wait_unbounded(), &error);
    g_assert_true(restored == !error);
    return 0;
}
