/* Linked into a copy of fumehood-gate. That is honest until its guest looks up MODE.misbehave.test.
 * From then on it does that, under the real filter, on the channel for questions. */
#include <sys/socket.h>

#include "wire/gate.h"
#include "wire/message.h"
#include "wire/network.h"

#define SUFFIX ".misbehave.test"
#define ALLOWED_HOST "allowed.test"

__typeof__(message_send) send_honestly __asm__("__real_message_send");
__typeof__(message_send) send_message __asm__("__wrap_message_send");

static bool put(int fd, const char *text, const int *fds, size_t fd_count)
{
    return socket_send_with_fds(fd, cursor_from_string(text), fds, fd_count, wait_unbounded(),
                                NULL);
}

/* Refusals do not stop it. The descriptor in an answer is kept, and returned. */
static int ask(int fd, const char *text, const int *fds, size_t fd_count)
{
    g_auto(Message) answer = {0};

    return put(fd, text, fds, fd_count) && message_receive(fd, wait_unbounded(), &answer, NULL)
               ? message_take_fd(&answer, 0)
               : -1;
}

static void oversized(int fd)
{
    g_autofree char *text = g_strnfill(MESSAGE_SIZE_MAX + 1, ' ');

    put(fd, text, NULL, 0);
}

static void malformed(int fd)
{
    put(fd, "{\"op\":\"name\",\"name\":\"\xff", NULL, 0);
}

static void wrong_fields(int fd)
{
    put(fd, "{\"op\":\"connect\",\"host\":[],\"port\":-1}", NULL, 0);
}

static int open_passage(int fd)
{
    return ask(fd, "{\"op\":\"connect\",\"host\":\"" ALLOWED_HOST "\",\"port\":80}", NULL, 0);
}

static void second_socket(int fd)
{
    put(open_passage(fd), "{\"op\":\"dial\"}", NULL, 0);
}

static void endless_names(int fd)
{
    int fds[MESSAGE_FDS_MAX];

    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++)
        fds[i] = GATE_FD_DNS;
    for (unsigned i = 0; !fd_has_hung_up(fd); i++) {
        g_autofree char *text = g_strdup_printf("{\"op\":\"name\",\"name\":\"n%u.test\"}", i);

        ask(fd, text, fds, G_N_ELEMENTS(fds));
    }
}

static void endless_connections(int fd)
{
    while (!fd_has_hung_up(fd))
        open_passage(fd);
}

static void deaf(int fd)
{
    while (put(fd, "{\"op\":\"name\",\"name\":\"deaf.test\"}", NULL, 0))
        continue;
}

static void endless_replies(int fd)
{
    ask(fd, "{\"op\":\"name\",\"name\":\"replies.test\"}", NULL, 0);
    while (put(GATE_FD_SERVER, "{\"serial\":-1}", NULL, 0))
        continue;
}

static void silent(int fd)
{
    ask(fd, "{\"op\":\"name\",\"name\":\"silent.test\"}", NULL, 0);
}

static const struct {
    const char *name;
    void (*act)(int fd);
} MODES[] = {
    {"oversized" SUFFIX, oversized},
    {"malformed" SUFFIX, malformed},
    {"wrong-fields" SUFFIX, wrong_fields},
    {"second-socket" SUFFIX, second_socket},
    {"endless-names" SUFFIX, endless_names},
    {"endless-connections" SUFFIX, endless_connections},
    {"endless-replies" SUFFIX, endless_replies},
    {"deaf" SUFFIX, deaf},
    {"silent" SUFFIX, silent},
};

bool send_message(int socket_fd, const json_t *body, const int *fds, size_t fd_count, Wait wait,
                  GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(MODES); i++) {
        if (g_strcmp0(json_to_string(field_get(body, "name")), MODES[i].name) != 0)
            continue;
        MODES[i].act(socket_fd);
        for (;;) /* not even its channel's end makes it leave */
            g_usleep(G_USEC_PER_SEC);
    }
    return send_honestly(socket_fd, body, fds, fd_count, wait, error);
}
