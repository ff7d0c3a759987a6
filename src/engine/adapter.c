#include "engine/adapter.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "wire/message.h"

#define ADAPTER_MEMORY (192 * MIB)
#define ADAPTER_THREADS_MAX 1024

Shape adapter_shape(void)
{
    static const Template NONE = {.id = "remote"};

    return (Shape){BOUNDARY_REMOTE,
                   &NONE,
                   {.memory = ADAPTER_MEMORY, .millicpus = 1000, .pids = ADAPTER_THREADS_MAX},
                   .unobserved = true};
}

json_t *adapter_ask(Machine *machine, json_t *order, const int *fds, size_t fd_count, Wait wait,
                    GError **error)
{
    json_auto_t *owned = order;
    g_auto(Message) reply = {0};
    g_autoptr(GError) problem = NULL;

    if (message_send(machine->monitor_fd, owned, fds, fd_count, wait, &problem) &&
        message_receive(machine->monitor_fd, wait, &reply, &problem))
        return json_incref(reply.body);
    if (error_is(problem, ERR_CLOSED))
        machine_explain_failure(machine, &problem);
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}

Stream *adapter_connect(Machine *machine, Wait wait, GError **error)
{
    json_auto_t *order = json_pack("{ss}", "op", "connection");
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno_null(error, "cannot connect to the remote sandbox's adapter");

    auto_fd int our_fd = ends[0], its_fd = ends[1];
    return message_send(machine->monitor_fd, order, &its_fd, 1, wait, error)
               ? stream_new(g_steal_fd(&our_fd))
               : NULL;
}
