/* The gate's parsers and filters, and its seccomp allowlist. */
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/fd.h"
#include "gate/body_filter.h"
#include "gate/dns.h"
#include "gate/opening.h"
#include "gate/packet.h"
#include "gate/path.h"
#include "gate/scrub.h"

#define BYTES(text) cursor_from(text, sizeof(text) - 1)
#define DNS_HEAD "id\1\0\0\1\0\0\0\0\0\0"
#define A_IN "\0\0\1\0\1"

static void assert_bytes(Cursor got, Cursor wanted)
{
    g_assert_cmpmem(got.data, got.size, wanted.data, wanted.size);
}

static void assert_dns_name(Cursor message, const char *name)
{
    g_auto(DnsQuery) query = {0};

    g_assert_true(dns_parse_query(message, &query));
    g_assert_cmpstr(query.name, ==, name);
}

static void test_dns_names_have_one_reading(void)
{
    DnsQuery query = {0};

    assert_dns_name(BYTES(DNS_HEAD "\3WwW\4test" A_IN), "www.test");
    assert_dns_name(BYTES(DNS_HEAD "\10www.test" A_IN), "www\\046test");
    assert_dns_name(BYTES(DNS_HEAD "\3w\0w" A_IN), "w\\000w");
    assert_dns_name(BYTES(DNS_HEAD A_IN), ".");
    assert_dns_name(BYTES(DNS_HEAD "\3www\300\14\0\1\0\1"), NULL);
    assert_dns_name(BYTES(DNS_HEAD "\3www\0\0\1\0\3"), NULL);
    assert_dns_name(BYTES("id\1\0\0\2\0\0\0\0\0\0\1x" A_IN "\1y" A_IN), NULL);
    g_assert_false(dns_parse_query(BYTES("id\201\0\0\1\0\0\0\0\0\0\1x" A_IN), &query));
    g_assert_false(dns_parse_query(BYTES("id"), &query));
}

static void test_dns_reply_echoes_the_question(void)
{
    g_auto(DnsQuery) query = {0};

    g_assert_true(dns_parse_query(BYTES(DNS_HEAD "\1X" A_IN "options"), &query));
    g_autoptr(GByteArray) reply =
        dns_format_reply(&query, DNS_NO_ERROR, &(struct in_addr){htonl(0x01020304)});
    assert_bytes(cursor_from_array(reply), BYTES("id\205\200\0\1\0\1\0\0\0\0\1X" A_IN
                                                 "\300\14\0\1\0\1\0\0\0\74\0\4\1\2\3\4"));
}

static void assert_goal(Cursor packet, int protocol, const char *host, int port)
{
    PacketGoal goal = packet_goal(packet);

    g_assert_cmpint(goal.protocol, ==, protocol);
    g_assert_cmpstr(goal.host, ==, host);
    g_assert_cmpint(goal.port, ==, port);
}

static void test_packets_tell_their_goal(void)
{
#define ADDRESSES "\0\0\12\0\2\17\300\0\2\1"
#define IPV6_ADDRESS "\40\1\15\270\0\0\0\0\0\0\0\0\0\0\0\1"
    assert_goal(BYTES("\105\0\0\0\0\0\0\0\100\21" ADDRESSES "\0\1\0\173"), 17, "192.0.2.1", 123);
    assert_goal(BYTES("\106\0\0\0\0\0\0\0\100\21" ADDRESSES "opts\0\1\0\11"), 17, "192.0.2.1", 9);
    assert_goal(BYTES("\105\0\0\0\0\0\0\1\100\21" ADDRESSES "later"), 17, "192.0.2.1", 0);
    assert_goal(BYTES("\105\0\0\0\0\0\0\0\100\1" ADDRESSES "ping"), 1, "192.0.2.1", 0);
    assert_goal(BYTES("\140\0\0\0\0\0\6\100" IPV6_ADDRESS IPV6_ADDRESS "\0\1\0\120"), 6,
                "2001:db8::1", 80);
    assert_goal(BYTES("\104\0\0\0\0\0\0\0\100\21" ADDRESSES), PACKET_PROTOCOL_UNKNOWN, "*", 0);
    assert_goal(BYTES("\105\0"), PACKET_PROTOCOL_UNKNOWN, "*", 0);
}

static void test_openings_are_told_apart(void)
{
    g_assert_cmpint(opening_classify(BYTES("GET /a HTTP/1.1\r\n")), ==, OPENING_HTTP);
    g_assert_cmpint(opening_classify(BYTES("PROPFIND / HTTP/1.0\r\n")), ==, OPENING_HTTP);
    g_assert_cmpint(opening_classify(BYTES("GET /a HT")), ==, OPENING_UNSURE);
    g_assert_cmpint(opening_classify(BYTES("GET key\r\n")), ==, OPENING_OTHER);
    g_assert_cmpint(opening_classify(BYTES("SSH-2.0")), ==, OPENING_OTHER);
    g_assert_cmpint(opening_classify(BYTES("\0\0\0\10")), ==, OPENING_OTHER);
    g_assert_cmpint(opening_classify(BYTES("\26")), ==, OPENING_TLS);
    g_assert_cmpint(opening_classify(BYTES("\25\3")), ==, OPENING_TLS);
    g_assert_cmpint(opening_classify(BYTES("\26\0\0\0")), ==, OPENING_OTHER);
}

static GByteArray *hello_with(Cursor extensions, size_t record_size)
{
    static const uint8_t START[34 + 1 + 2 + 1] = {3, 3};
    g_autoptr(GByteArray) message = g_byte_array_new();
    GByteArray *records = g_byte_array_new();

    bytes_append_integer(message, 1, 1);
    bytes_append_integer(message, sizeof START + 2 + extensions.size, 3);
    bytes_append(message, cursor_from(START, sizeof START));
    bytes_append_integer(message, extensions.size, 2);
    bytes_append(message, extensions);
    for (Cursor rest = cursor_from_array(message); rest.size > 0;) {
        Cursor fragment = cursor_take_at_most(&rest, record_size);
        bytes_append(records, BYTES("\26\3\1"));
        bytes_append_integer(records, fragment.size, 2);
        bytes_append(records, fragment);
    }
    return records;
}

#define SERVER_NAME "\0\0\0\11\0\7\0\0\4test"

static void test_a_hello_is_read_however_it_is_cut(void)
{
    for (size_t record_size = 1; record_size < 70; record_size++) {
        g_autoptr(GByteArray) hello = hello_with(BYTES("\0\25\0\1p" SERVER_NAME), record_size);
        g_autofree char *name = NULL;
        size_t wanted = 0;

        for (size_t size = 0; size < hello->len; size++) {
            g_assert_true(hello_server_name(cursor_from(hello->data, size), &wanted, &name, NULL));
            g_assert_true(!name && wanted > size && wanted <= hello->len);
        }
        g_assert_true(hello_server_name(cursor_from_array(hello), &wanted, &name, NULL));
        g_assert_cmpuint(wanted, ==, 0);
        g_assert_cmpstr(name, ==, "test");
    }
}

static void test_an_ambiguous_hello_is_refused(void)
{
    Cursor cases[] = {BYTES(SERVER_NAME SERVER_NAME), BYTES("\0\0\0\12\0\10\0\0\1x\0\0\1y"),
                      BYTES("\0\0\0\11\0\7\0\0\4te\0t"), BYTES(SERVER_NAME "\0")};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GByteArray) hello = hello_with(cases[i], 1000);
        g_autoptr(GError) error = NULL;
        char *name = NULL;

        g_assert_false(hello_server_name(cursor_from_array(hello), &(size_t){0}, &name, &error));
        g_assert_error(error, ERR_DOMAIN, ERR_PROTOCOL);
    }
}

static void test_paths_are_made_canonical(void)
{
    static const char *const CASES[][2] = {
        {"/", "/"},
        {"/a/b/../c/./d", "/a/c/d"},
        {"/a/%2e%2E/%62", "/b"},
        {"/../../a", "/a"},
        {"/a/..", "/"},
        {"/a/b/.", "/a/b/"},
        {"/a//../b", "/a/b"},
        {"//a/...", "//a/..."},
        {"/a%2fb%20%25%7E", "/a%2fb%20%25~"},
        {"/%252e%252e/", "/%252e%252e/"},
        {"/a/..?q=/../%zz", "/?q=/../%zz"},
        {"/a%", NULL},
        {"/%2%65", NULL},
        {"/a%00", NULL},
        {"/a b", NULL},
        {"/a#/../b", NULL},
        {"*", NULL},
        {"http://a/", NULL},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *canonical = path_canonical_target(CASES[i][0], NULL);
        g_assert_cmpstr(canonical, ==, CASES[i][1]);
    }
}

static GPtrArray *some_secrets(void)
{
    GPtrArray *secrets = g_ptr_array_new();

    g_ptr_array_add(secrets, "secret");
    g_ptr_array_add(secrets, "secretary");
    return secrets;
}

static void test_secrets_are_scrubbed_wherever_pieces_are_cut(void)
{
    g_autoptr(GPtrArray) secrets = some_secrets();
    g_autoptr(Scrubber) scrubber = scrubber_new(secrets);

    for (size_t size = 1; size < 40; size++) {
        g_autoptr(GByteArray) out = g_byte_array_new();

        for (Cursor rest = BYTES("ssecret\0secretary secre\nt secret"); rest.size > 0;)
            bytes_append(out, scrubber_feed(scrubber, cursor_take_at_most(&rest, size), false));
        bytes_append(out, scrubber_feed(scrubber, (Cursor){0}, true));
        assert_bytes(cursor_from_array(out), BYTES("s******\0********* secre\nt ******"));
    }
}

static void test_what_is_held_back_tells_nothing_of_a_secret(void)
{
    g_autoptr(GPtrArray) secrets = some_secrets();
    g_autoptr(Scrubber) right = scrubber_new(secrets);
    g_autoptr(Scrubber) wrong = scrubber_new(secrets);

    assert_bytes(scrubber_feed(right, BYTES("my guess is: sec"), false), BYTES("my guess"));
    assert_bytes(scrubber_feed(wrong, BYTES("my guess is: xyz"), false), BYTES("my guess"));
    assert_bytes(scrubber_feed(right, BYTES("\n"), false), BYTES(" is: sec\n"));
}

static bool filter_frames(Cursor frames, Cursor wanted)
{
    g_autoptr(GPtrArray) secrets = some_secrets();
    g_autoptr(Stream) from = stream_new(memfd_create("from", MFD_CLOEXEC));
    g_autoptr(Stream) to = stream_new(memfd_create("to", MFD_CLOEXEC));
    BodyFilter filter = {secrets, false, wait_unbounded(), wait_unbounded()};

    g_assert_true(fd_write_all(stream_fd(from), frames, NULL));
    lseek(stream_fd(from), 0, SEEK_SET);
    bool is_sound = body_filter_websocket(&filter, from, to, NULL);
    lseek(stream_fd(to), 0, SEEK_SET);
    g_autoptr(GByteArray) out = fd_read_all(stream_fd(to), MIB, NULL);
    assert_bytes(cursor_from_array(out), wanted);
    return is_sound;
}

static void test_websocket_messages_are_scrubbed_across_fragments(void)
{
    g_assert_true(
        filter_frames(BYTES("\1\3sec\211\6secret\200\4ret!"), BYTES("\211\6******\201\7******!")));
    g_assert_false(filter_frames(BYTES("\301\2zz"), (Cursor){0}));       /* compressed */
    g_assert_false(filter_frames(BYTES("\201\202maskzz"), (Cursor){0})); /* masked */
    g_assert_false(filter_frames(BYTES("\1\3sec\201\3ret"), (Cursor){0}));
}

/* How a confined child ends that makes one call on a socket: 0, or the signal. */
static int confined_call(int which)
{
    struct sockaddr_in nowhere = {AF_UNSPEC};
    struct sockaddr *address = (struct sockaddr *)&nowhere;
    int pair[2], status = 0;

    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), ==, 0);
    auto_fd int fd = pair[0], other_fd = pair[1];
    pid_t child = fork();
    if (child == 0) {
        long result = !confine_to_given_sockets(NULL) ? -1
                      : which == 0 ? send(fd, "x", 1, MSG_NOSIGNAL) * -open("/", O_RDONLY)
                      : which == 1 ? socket(AF_UNIX, SOCK_STREAM, 0)
                      : which == 2 ? connect(fd, address, sizeof nowhere)
                      : which == 3 ? sendto(fd, "x", 1, MSG_FASTOPEN, address, sizeof nowhere)
                      : which == 4 ? sendmsg(fd, &(struct msghdr){0}, MSG_FASTOPEN)
                      : which == 5 ? setsockopt(fd, IPPROTO_IP, IP_OPTIONS, "", 0)
                      : which == 6 ? listen(fd, 1)
                      : which == 7 ? ioctl(fd, FIONREAD, &status)
                      : which == 8 ? fork()
                                   : execv("/nonexistent", (char *[]){"x", NULL});
        syscall(SYS_exit_group, result != 1);
    }
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status);
}

static void test_a_confined_process_can_send_but_not_aim_a_socket(void)
{
    g_assert_cmpint(confined_call(0), ==, 0);
    for (int which = 1; which <= 9; which++)
        g_assert_cmpint(confined_call(which), ==, SIGSYS);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/gate/dns-names-have-one-reading", test_dns_names_have_one_reading);
    g_test_add_func("/gate/dns-reply-echoes-the-question", test_dns_reply_echoes_the_question);
    g_test_add_func("/gate/packets-tell-their-goal", test_packets_tell_their_goal);
    g_test_add_func("/gate/openings-are-told-apart", test_openings_are_told_apart);
    g_test_add_func("/gate/a-hello-is-read-however-it-is-cut",
                    test_a_hello_is_read_however_it_is_cut);
    g_test_add_func("/gate/an-ambiguous-hello-is-refused", test_an_ambiguous_hello_is_refused);
    g_test_add_func("/gate/paths-are-made-canonical", test_paths_are_made_canonical);
    g_test_add_func("/gate/secrets-are-scrubbed-wherever-pieces-are-cut",
                    test_secrets_are_scrubbed_wherever_pieces_are_cut);
    g_test_add_func("/gate/what-is-held-back-tells-nothing-of-a-secret",
                    test_what_is_held_back_tells_nothing_of_a_secret);
    g_test_add_func("/gate/websocket-messages-are-scrubbed-across-fragments",
                    test_websocket_messages_are_scrubbed_across_fragments);
    g_test_add_func("/gate/a-confined-process-can-send-but-not-aim-a-socket",
                    test_a_confined_process_can_send_but_not_aim_a_socket);
    return g_test_run();
}
