/* The server's side, with the test in the place of a gate that its guest has taken over. */
#include <arpa/inet.h>
#include <glib/gstdio.h>
#include <unistd.h>

#include "base/bucket.h"
#include "base/fd.h"
#include "egress/dial.h"
#include "egress/egress.h"
#include "egress/proxy.h"
#include "wire/message.h"

#define WAIT wait_for(MINUTE_MS)

typedef struct {
    char *folder;
    int folder_fd, listener_fd, control_fd, questions_fd, broken_fds[2];
    int port;
    Config *config;
    Record *record;
    Ca *ca;
    Grant grant;
    Actor actor;
    EgressHub *hub;
    Egress *egress;
} Rig;

static void note_broken(void *context, const char *reason)
{
    const Rig *rig = context;

    g_assert_true(fd_write_all(rig->broken_fds[1], cursor_from_string(reason), NULL));
}

static void listen_on_loopback(Rig *rig)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;

    rig->listener_fd = socket(AF_INET, SOCK_STREAM, 0);
    g_assert_cmpint(bind(rig->listener_fd, (struct sockaddr *)&address, size), ==, 0);
    g_assert_cmpint(listen(rig->listener_fd, 8), ==, 0);
    getsockname(rig->listener_fd, (struct sockaddr *)&address, &size);
    rig->port = ntohs(address.sin_port);
}

/* Grants the listener's port on loopback, uninspected. */
static void rig_set_up(Rig *rig, G_GNUC_UNUSED const void *unused)
{
    static const char CONFIG[] = "egress: {proxy: '', limits: {bytes_sent: 1000}}";
    g_auto(Message) start = {0};
    HostPattern loopback = {0};
    int gate_fd = -1;

    listen_on_loopback(rig);
    rig->folder = g_dir_make_tmp("fumehood-egress-XXXXXX", NULL);
    rig->folder_fd = open(rig->folder, O_RDONLY | O_DIRECTORY);
    rig->config = config_parse(cursor_from_string(CONFIG), "test", NULL);
    rig->record = record_open(rig->folder_fd, NULL);
    rig->ca = ca_open(rig->folder_fd, NULL);
    rig->hub = egress_hub_new(rig->config, rig->record, rig->ca, NULL);

    g_assert_true(host_pattern_parse("127.0.0.1", &loopback, &(uint16_t){0}, NULL));
    EgressRule *rule = egress_rule_new("test", &loopback, (uint16_t)rig->port);
    rule->private = true;
    rig->grant = (Grant){.egress = egress_rules_new(), .secrets = g_ptr_array_new()};
    g_ptr_array_add(rig->grant.egress, rule);

    g_assert_true(pipe(rig->broken_fds) == 0 && message_channel(&rig->control_fd, &gate_fd, NULL));
    EgressClaim claim = {&rig->actor, &rig->grant, .broken = note_broken, .context = rig};
    rig->egress = egress_open(rig->hub, gate_fd, &claim, NULL);
    g_assert_true(message_receive(rig->control_fd, WAIT, &start, NULL));
    rig->questions_fd = message_take_fd(&start, 0);
}

static void rig_tear_down(Rig *rig, G_GNUC_UNUSED const void *unused)
{
    int fds[] = {rig->folder_fd,    rig->listener_fd,   rig->control_fd,
                 rig->questions_fd, rig->broken_fds[0], rig->broken_fds[1]};

    g_clear_pointer(&rig->egress, egress_close);
    egress_hub_free(rig->hub);
    ca_free(rig->ca);
    record_close(rig->record);
    config_free(rig->config);
    g_ptr_array_unref(rig->grant.egress);
    g_ptr_array_unref(rig->grant.secrets);
    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++)
        close(fds[i]);

    g_autoptr(GDir) listing = g_dir_open(rig->folder, 0, NULL);
    for (const char *name = NULL; (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(rig->folder, name, NULL);
        g_unlink(path);
    }
    g_rmdir(rig->folder);
    g_free(rig->folder);
}

static void say(int fd, const char *text)
{
    g_assert_true(fd_write_all(fd, cursor_from_string(text), NULL));
}

static bool is_blamed(const Rig *rig)
{
    char reason[256] = "";

    return wait_ready(WAIT, rig->broken_fds[0], POLLIN, NULL) &&
           read(rig->broken_fds[0], reason, sizeof reason - 1) > 0 && strstr(reason, "misbehaved");
}

/* Returns the connection's channel, and both ends of its socket. */
static int open_passage(const Rig *rig, int *ret_near_fd, int *ret_far_fd)
{
    g_autofree char *question =
        g_strdup_printf("{\"op\":\"connect\",\"host\":\"127.0.0.1\",\"port\":%d}", rig->port);
    g_auto(Message) answer = {0};
    g_auto(Message) dialled = {0};

    say(rig->questions_fd, question);
    g_assert_true(message_receive(rig->questions_fd, WAIT, &answer, NULL));
    g_assert_true(message_receive(answer.fds[0], WAIT, &dialled, NULL));
    *ret_near_fd = message_take_fd(&dialled, 0);
    *ret_far_fd = accept(rig->listener_fd, NULL, NULL);
    return message_take_fd(&answer, 0);
}

static void test_a_bad_question_ends_the_sandbox(Rig *rig, const void *question)
{
    g_autoptr(GError) error = NULL;
    Message answer = {0};

    say(rig->questions_fd, "{\"op\":\"connect\",\"host\":\"127.1\",\"port\":1}");
    g_assert_false(message_receive(rig->questions_fd, WAIT, &answer, &error));
    g_assert_error(error, ERR_DOMAIN, ERR_DENIED);

    say(rig->questions_fd, question);
    g_assert_true(is_blamed(rig));
}

static void test_a_question_out_of_turn_ends_the_sandbox(Rig *rig, const void *question)
{
    auto_fd int near_fd = -1, far_fd = -1, channel_fd = open_passage(rig, &near_fd, &far_fd);

    say(channel_fd, question);
    g_assert_true(is_blamed(rig));
}

static void test_a_socket_dies_with_its_sandbox(Rig *rig, G_GNUC_UNUSED const void *unused)
{
    auto_fd int near_fd = -1, far_fd = -1, channel_fd = open_passage(rig, &near_fd, &far_fd);

    g_assert_cmpint(send(near_fd, "x", 1, MSG_NOSIGNAL), ==, 1);
    g_clear_pointer(&rig->egress, egress_close);
    g_assert_cmpint(send(near_fd, "x", 1, MSG_NOSIGNAL), ==, -1);
}

static void test_the_byte_cap_holds_without_the_gate(Rig *rig, G_GNUC_UNUSED const void *unused)
{
    auto_fd int near_fd = -1, far_fd = -1, channel_fd = open_passage(rig, &near_fd, &far_fd);
    static const char TOO_MUCH[2000];

    g_assert_cmpint(send(near_fd, TOO_MUCH, sizeof TOO_MUCH, 0), ==, sizeof TOO_MUCH);
    g_assert_true(wait_ready(WAIT, channel_fd, POLLRDHUP, NULL));
    g_assert_cmpint(send(near_fd, "x", 1, MSG_NOSIGNAL), ==, -1);

    shutdown(rig->control_fd, SHUT_RDWR);
    json_auto_t *refusals = egress_take_refusals(rig->egress);
    g_assert_nonnull(
        strstr(json_string_value(field_get(json_array_get(refusals, 0), "reason")), "bytes_sent"));
}

static void test_a_bucket_refills_at_its_rate(void)
{
    Bucket bucket = {.per_second = 10, .burst = 2};

    g_assert_true(bucket_take(&bucket, 5000));
    g_assert_true(bucket_take(&bucket, 5000));
    g_assert_false(bucket_take(&bucket, 5099));
    g_assert_true(bucket_take(&bucket, 5100));
    g_assert_false(bucket_take(&bucket, 5100));
}

static void test_no_proxy_is_read_as_curl_reads_it(void)
{
    static const struct {
        const char *exceptions, *host;
        bool is_direct;
    } CASES[] = {
        {"", "a.test", false},
        {"*", "a.test", true},
        {"x.test, A.test", "a.test", true},
        {"a.test", "b.a.test", true},
        {".a.test", "a.test", true},
        {"*.a.test", "b.a.test", true},
        {"a.test", "ba.test", false},
        {"a.test:443", "a.test", true},
        {"a.test:80", "a.test", false},
        {"192.0.2.0/24", "192.0.2.7", true},
        {"192.0.2.8,2.7", "192.0.2.7", false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autoptr(Proxy) proxy = proxy_new("proxy.test:3128", CASES[i].exceptions);
        Host host = {0};

        g_assert_true(proxy_check(proxy, NULL));
        g_assert_true(host_parse(cursor_from_string(CASES[i].host), &host, NULL));
        g_assert_cmpint(proxy_covers(proxy, &host, 443), !=, CASES[i].is_direct);
    }
}

static void test_a_bad_proxy_url_is_not_repeated(void)
{
    g_autoptr(Proxy) proxy = proxy_new("socks5://me:canary@proxy.test", NULL);
    g_autoptr(GError) error = NULL;

    g_assert_false(proxy_check(proxy, &error));
    g_assert_null(strstr(error->message, "canary"));
}

static void add_rig_test(const char *path, const char *question, void (*test)(Rig *, const void *))
{
    g_test_add(path, Rig, question, rig_set_up, test, rig_tear_down);
}

static void test_an_end_that_waits_to_be_sent_is_not_a_byte(void)
{
    static const char BYTES[4096];
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    auto_fd int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
    uint64_t sent = 0;

    g_assert_no_errno(bind(listener, (struct sockaddr *)&address, sizeof address));
    g_assert_no_errno(listen(listener, 1));
    g_assert_no_errno(
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    g_assert_no_errno(connect(fd, (struct sockaddr *)&address, sizeof address));
    for (ssize_t size = 0; (size = send(fd, BYTES, sizeof BYTES, MSG_DONTWAIT)) > 0;)
        sent += (uint64_t)size;

    g_assert_cmpuint(socket_byte_counts(fd).out, ==, sent);
    g_assert_no_errno(shutdown(fd, SHUT_WR));
    g_assert_cmpuint(socket_byte_counts(fd).out, ==, sent);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN); /* as in the server: a look-up may outlast whoever asked */
    g_test_init(&argc, &argv, NULL);
    add_rig_test("/egress/bad/not-json", "hello", test_a_bad_question_ends_the_sandbox);
    add_rig_test("/egress/bad/no-op", "{}", test_a_bad_question_ends_the_sandbox);
    add_rig_test("/egress/bad/nul", "{\"op\":\"name\",\"name\":\"a\\u0000b\"}",
                 test_a_bad_question_ends_the_sandbox);
    add_rig_test("/egress/bad/port", "{\"op\":\"connect\",\"host\":\"a\",\"port\":65616}",
                 test_a_bad_question_ends_the_sandbox);
    add_rig_test("/egress/turn/dial", "{\"op\":\"dial\"}",
                 test_a_question_out_of_turn_ends_the_sandbox);
    add_rig_test("/egress/turn/leaf", "{\"op\":\"certificate\"}",
                 test_a_question_out_of_turn_ends_the_sandbox);
    add_rig_test("/egress/turn/request", "{\"op\":\"request\",\"method\":\"GET\",\"path\":\"/\"}",
                 test_a_question_out_of_turn_ends_the_sandbox);
    add_rig_test("/egress/socket-dies", NULL, test_a_socket_dies_with_its_sandbox);
    add_rig_test("/egress/byte-cap", NULL, test_the_byte_cap_holds_without_the_gate);
    g_test_add_func("/egress/an-unsent-end", test_an_end_that_waits_to_be_sent_is_not_a_byte);
    g_test_add_func("/egress/a-bucket-refills-at-its-rate", test_a_bucket_refills_at_its_rate);
    g_test_add_func("/egress/no-proxy-is-read-as-curl-reads-it",
                    test_no_proxy_is_read_as_curl_reads_it);
    g_test_add_func("/egress/a-bad-proxy-url-is-not-repeated",
                    test_a_bad_proxy_url_is_not_repeated);
    return g_test_run();
}
