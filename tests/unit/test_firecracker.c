/* The server's side of Firecracker's API, against replies that are written ahead. */
#include <sys/socket.h>

#include "base/fd.h"
#include "engine/firecracker.h"
#include "engine/vmm.h"
#include "http/body.h"

#define DONE "HTTP/1.1 204 \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n\r\n"

/* Gives each of `replies` to one request, and then falls silent. */
typedef struct {
    int api_fd;
    Stream *stream;
    const char *const *replies;
    GString *requests;
    pthread_t thread;
} Peer;

static void *answer(void *argument)
{
    Peer *peer = argument;
    Wait wait = wait_for(MINUTE_MS);

    for (const char *const *reply = peer->replies; *reply; reply++) {
        g_autoptr(HttpHead) head = http_read_request(peer->stream, wait, NULL);
        g_assert_nonnull(head);
        HttpBodyReader reader = http_body_reader(peer->stream, http_request_framing(head));
        g_autoptr(GByteArray) body = http_body_read_all(&reader, MIB, wait, NULL);

        g_string_append_printf(peer->requests, "%s %s %.*s\n", head->method, head->target,
                               (int)body->len, body->data);
        g_assert_true(stream_write(peer->stream, cursor_from_string(*reply), wait, NULL));
    }
    return NULL;
}

static void peer_start(Peer *peer, const char *const *replies)
{
    int pair[2];

    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), ==, 0);
    *peer = (Peer){pair[0], stream_new(pair[1]), replies, g_string_new(NULL)};
    g_assert_true(thread_start(answer, peer, &peer->thread, NULL));
}

/* Returns the requests, one a line. */
static char *peer_finish(Peer *peer)
{
    pthread_join(peer->thread, NULL);
    fd_close(&peer->api_fd);
    stream_free(peer->stream);
    return g_string_free(peer->requests, false);
}

static char *refusal(const char *fault)
{
    return g_strdup_printf("HTTP/1.1 400 \r\nContent-Length: %zu\r\n\r\n%s", strlen(fault), fault);
}

static void test_a_boot_ends_at_the_first_refusal(void)
{
    g_autofree char *no = refusal("no such \xff leaf");
    const char *replies[] = {DONE, no, NULL};
    Limits limits = {.memory = 512 * MIB, .millicpus = 2500};
    g_autoptr(GError) error = NULL;
    Peer peer;

    peer_start(&peer, replies);
    g_assert_false(firecracker_boot(peer.api_fd, &limits, wait_for(MINUTE_MS), &error));
    g_autofree char *requests = peer_finish(&peer);
    g_assert_nonnull(strstr(requests, "\"vcpu_count\":3"));
    g_assert_nonnull(strstr(error->message, "/cpu-config: no such"));
    g_assert_true(g_utf8_validate(error->message, -1, NULL));
}

static bool dump_survives(bool was_booted, const char *reply)
{
    const char *replies[] = {DONE, reply, NULL};
    Peer peer;

    peer_start(&peer, replies);
    bool is_done = firecracker_stop_and_dump(peer.api_fd, was_booted, wait_for(MINUTE_MS), NULL);
    g_autofree char *requests = peer_finish(&peer);
    g_assert_true(g_str_has_prefix(requests, "PATCH /vm {\"state\":\"Paused\"}\nPUT /snapshot/"));
    return is_done;
}

static void test_a_dump_may_fail_only_where_the_memory_is_unwanted(void)
{
    g_autofree char *nowhere = refusal("memory backing file: Not a directory (os error 20)");
    g_autofree char *full = refusal("No space left on device (os error 28)");

    g_assert_true(dump_survives(true, DONE));
    g_assert_false(dump_survives(true, nowhere));
    g_assert_true(dump_survives(false, nowhere));
    g_assert_false(dump_survives(false, full));
}

static void test_a_bad_reply_ends_the_conversation(void)
{
    static const struct {
        const char *reply;
        int64_t wait_ms;
        ErrorCode code;
    } CASES[] = {
        {"HTTP/1.1 400 \r\nContent-Length: 99999999999\r\n\r\n", MINUTE_MS, ERR_TOO_LARGE},
        {"nonsense\r\n\r\n", MINUTE_MS, ERR_PROTOCOL},
        {NULL, 50, ERR_TIMEOUT},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        const char *replies[] = {DONE, CASES[i].reply, NULL};
        g_autoptr(GError) error = NULL;
        Peer peer;

        peer_start(&peer, replies);
        g_assert_true(firecracker_continue(peer.api_fd, wait_for(MINUTE_MS), NULL));
        g_assert_false(firecracker_continue(peer.api_fd, wait_for(CASES[i].wait_ms), &error));
        g_assert_error(error, ERR_DOMAIN, (int)CASES[i].code);
        g_assert_true(fd_has_hung_up(peer.api_fd));
        g_free(peer_finish(&peer));
    }
}

static void test_firecracker_is_chosen_only_where_it_can_run(void)
{
    Shape shape = {BOUNDARY_MICROVM, .limits.millicpus = FIRECRACKER_CPUS_MAX * INT64_C(1000)};

    g_assert_cmpstr(vmm_choose("firecracker-0a", &shape), ==, "firecracker");
    g_assert_null(vmm_choose("0a", &shape));
    shape.limits.millicpus++;
    g_assert_null(vmm_choose("firecracker-0a", &shape));
    shape = (Shape){BOUNDARY_MICROVM_EMULATED, .limits.millicpus = 1000};
    g_assert_null(vmm_choose("firecracker-0a", &shape));
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/firecracker/boot", test_a_boot_ends_at_the_first_refusal);
    g_test_add_func("/firecracker/dump", test_a_dump_may_fail_only_where_the_memory_is_unwanted);
    g_test_add_func("/firecracker/bad-reply", test_a_bad_reply_ends_the_conversation);
    g_test_add_func("/firecracker/choice", test_firecracker_is_chosen_only_where_it_can_run);
    return g_test_run();
}
