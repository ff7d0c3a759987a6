#include "stand_ins.h"

#include <sys/socket.h>

#include "egress/dial.h"
#include "record/chain.h"
#include "wire/frame.h"
#include "wire/message.h"

#define DATAGRAMS_MAX 32

/* Declares stand_in_NAME with the type of NAME. meson.build lists the same names for --wrap. */
#define STAND_IN(name) extern typeof(name) stand_in_##name __asm__("__wrap_" #name)

STAND_IN(chain_append);
STAND_IN(chain_count);
STAND_IN(dial);
STAND_IN(frame_send);
STAND_IN(frame_send_json);
STAND_IN(machine_connect);
STAND_IN(machine_dial);
STAND_IN(machine_keep_spare);
STAND_IN(resolver_find);
STAND_IN(sandbox_end);

static Cursor unsent;

/* Whatever a peer says, an event is one object on one line of ASCII. */
bool stand_in_chain_append(G_GNUC_UNUSED Record *record, GString *text,
                           G_GNUC_UNUSED const char *operation, G_GNUC_UNUSED bool cut,
                           G_GNUC_UNUSED GError **error)
{
    g_string_append_c(text, '}');
    json_auto_t *event = json_parse_object(cursor_from(text->str, text->len), NULL);

    g_assert_nonnull(event);
    g_assert_true(g_str_is_ascii(text->str) && !strchr(text->str, '\n'));
    return true;
}

void stand_in_chain_count(G_GNUC_UNUSED Record *record, G_GNUC_UNUSED const char *operation,
                          G_GNUC_UNUSED bool refused)
{
}

int stand_in_dial(G_GNUC_UNUSED const Addresses *addresses, G_GNUC_UNUSED uint16_t port,
                  G_GNUC_UNUSED Wait wait, G_GNUC_UNUSED Address *ret_address, GError **error)
{
    return fail_fd(error, ERR_UNAVAILABLE, "a fuzzer connects to nothing");
}

bool stand_in_frame_send(G_GNUC_UNUSED Stream *stream, G_GNUC_UNUSED FrameType type,
                         G_GNUC_UNUSED Cursor bytes, G_GNUC_UNUSED Wait wait,
                         G_GNUC_UNUSED GError **error)
{
    return true;
}

bool stand_in_frame_send_json(G_GNUC_UNUSED Stream *stream, const json_t *object,
                              G_GNUC_UNUSED Wait wait, G_GNUC_UNUSED GError **error)
{
    g_assert_true(json_is_object(object));
    return true;
}

Stream *stand_in_machine_connect(G_GNUC_UNUSED Machine *machine, G_GNUC_UNUSED Wait wait,
                                 G_GNUC_UNUSED GError **error)
{
    Cursor all = cursor_take_at_most(&unsent, SIZE_MAX);
    return fuzz_stream(all.data, all.size);
}

Stream *stand_in_machine_dial(Machine *machine, Wait wait, GError **error)
{
    return stand_in_machine_connect(machine, wait, error);
}

void stand_in_machine_keep_spare(G_GNUC_UNUSED Machine *machine, Stream *connection)
{
    stream_free(connection);
}

bool stand_in_resolver_find(G_GNUC_UNUSED Resolver *resolver, const Host *host,
                            G_GNUC_UNUSED Wait wait, Addresses *ret_addresses,
                            G_GNUC_UNUSED GError **error)
{
    *ret_addresses = (Addresses){.list = {host->address}, .count = 1};
    return true;
}

void stand_in_sandbox_end(G_GNUC_UNUSED Sandbox *sandbox, G_GNUC_UNUSED EndedBy ended_by,
                          const char *reason)
{
    g_assert_nonnull(reason);
}

Sandbox *stand_in_sandbox(Cursor from_init)
{
    static Service service;
    static Grant grant = {.boundary = BOUNDARY_GVISOR, .record_level = RECORD_READS};
    static Machine machine;
    static Sandbox sandbox;
    static int ended_fd = -1;
    int peer_fd = -1;

    if (ended_fd < 0) {
        ended_fd = stand_in_channel((Cursor){0}, &peer_fd);
        fd_close(&peer_fd);
    }
    unsent = from_init;
    machine = (Machine){.boundary = grant.boundary,
                        .keeper_fd = -1,
                        .ended_fd = ended_fd,
                        .gate_fd = -1,
                        .tracer_fd = -1,
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    sandbox = (Sandbox){.service = &service, .id = "s", .grant = &grant, .machine = &machine};
    return &sandbox;
}

int stand_in_channel(Cursor pieces, int *ret_peer_fd)
{
    Cursor piece = {0};
    int fd = -1;

    g_assert_true(message_channel(&fd, ret_peer_fd, NULL));
    for (int i = 0; i < DATAGRAMS_MAX && cursor_take_prefixed16(&pieces, &piece); i++)
        send(*ret_peer_fd, piece.data, piece.size, MSG_DONTWAIT);
    shutdown(*ret_peer_fd, SHUT_WR);
    return fd;
}
