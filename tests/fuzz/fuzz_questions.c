/* A gate's questions, one a line. Once it has been given a connection's channel, they go there
 * until an empty line. Only what was granted gets a channel. */
#include <glib/gstdio.h>
#include <sys/socket.h>

#include "egress/egress.h"
#include "stand_ins.h"
#include "wire/message.h"

#define GRANTED "192.0.2.1"

static EgressHub *hub;
static Grant grant;

static Ca *make_ca(void)
{
    g_autofree char *folder = g_dir_make_tmp("fumehood-fuzz-XXXXXX", NULL);
    auto_fd int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Ca *ca = ca_open(folder_fd, NULL);
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);

    for (const char *name = NULL; (name = g_dir_read_name(listing));)
        unlinkat(folder_fd, name, 0);
    g_rmdir(folder);
    return ca;
}

static void set_up(void)
{
    Config *config = config_parse(cursor_from_string("egress: {proxy: ''}"), "sample", NULL);
    HostPattern pattern = {0};

    hub = egress_hub_new(config, NULL, make_ca(), NULL);
    g_assert_true(hub && host_pattern_parse(GRANTED, &pattern, &(uint16_t){0}, NULL));
    EgressRule *rule = egress_rule_new("sample", &pattern, HTTPS_PORT);
    rule->inspect = true;
    grant = (Grant){.egress = egress_rules_new(), .secrets = g_ptr_array_new()};
    g_ptr_array_add(grant.egress, rule);
}

static void hang_up(void *fd, G_GNUC_UNUSED const char *reason)
{
    shutdown(*(int *)fd, SHUT_RDWR);
}

static void check_granted(Cursor line)
{
    json_auto_t *question = json_parse_object(line, NULL);
    Host host = {0};

    g_assert_true(host_parse(json_to_cursor(field_get(question, "host")), &host, NULL));
    g_assert_cmpstr(host.text, ==, GRANTED);
    g_assert_cmpint(json_integer_value(field_get(question, "port")), ==, HTTPS_PORT);
}

static void ask_all(Cursor lines, int questions_fd, Wait wait)
{
    auto_fd int passage_fd = -1;

    while (!cursor_is_empty(&lines) && wait_goes_on(wait, NULL)) {
        Cursor line = cursor_take_field(&lines, "\n");
        int fd = passage_fd < 0 ? questions_fd : passage_fd;
        g_auto(Message) answer = {0};

        if (cursor_is_empty(&line))
            fd_close(&passage_fd);
        else if (socket_send_with_fds(fd, line, NULL, 0, wait, NULL) &&
                 message_receive(fd, wait, &answer, NULL) && passage_fd < 0 &&
                 (passage_fd = message_take_fd(&answer, 0)) >= 0)
            check_granted(line);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd int control_fd = -1, gate_fd = -1, broken_fd = -1, breaker_fd = -1;
    EgressClaim claim = {&(Actor){0}, &grant, .broken = hang_up, .context = &breaker_fd};
    g_auto(Message) start = {0};

    if (!hub)
        set_up();
    g_assert_true(message_channel(&control_fd, &gate_fd, NULL) &&
                  message_channel(&broken_fd, &breaker_fd, NULL));
    Egress *egress = egress_open(hub, g_steal_fd(&gate_fd), &claim, NULL);
    g_assert_true(message_receive(control_fd, wait_unbounded(), &start, NULL));

    ask_all(cursor_from(data, size), start.fds[0], wait_or_hangup(wait_unbounded(), broken_fd));
    fd_close(&control_fd);
    json_auto_t *refusals = egress_take_refusals(egress);
    for (size_t i = 0; i < json_array_size(refusals); i++)
        g_free(egress_describe_refusal(json_array_get(refusals, i)));
    egress_close(egress);
    return 0;
}
