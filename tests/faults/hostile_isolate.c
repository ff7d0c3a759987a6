/* Stands in for fumehood-isolate. It offers the server a descriptor on which a read blocks for
 * ever, even once this process is gone, and answers nothing. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "wire/isolate.h"
#include "wire/message.h"

#define MEDDLE_EVERY_US 1000

int main(void)
{
    json_auto_t *ready = json_object();
    g_auto(Message) greeting = {0};
    int bait_fd = eventfd(0, 0);

    if (!message_send(ISOLATE_FD_SERVER, ready, &bait_fd, 1, wait_unbounded(), NULL))
        return EXIT_FAILURE;
    for (;; g_usleep(MEDDLE_EVERY_US)) {
        fcntl(bait_fd, F_SETFL, 0);
        if (greeting.fd_count > 0)
            fcntl(greeting.fds[0], F_SETFL, 0);
        else
            ignore_result(message_receive(ISOLATE_FD_SERVER, wait_for(0), &greeting, NULL));
    }
}
