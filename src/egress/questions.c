/* Answers the gate's questions. The gate may have been taken over by its guest, so a question is
 * only ever a wish: each is parsed anew, and decided here. */
#include <netinet/in.h>

#include "base/fd.h"
#include "egress/passage.h"

#define PACKET_COUNT_MAX UINT32_MAX

bool question_text(json_t *question, const char *name, size_t size_max, const char **ret_text,
                   GError **error)
{
    const char *text = field_text(question, name);

    if (!text || strlen(text) > size_max)
        return fail(error, ERR_PROTOCOL, "a question has no proper \"%s\"", name);
    *ret_text = text;
    return true;
}

bool question_number(json_t *question, const char *name, int64_t max, int64_t *ret_number,
                     GError **error)
{
    return field_integer(question, name, 0, max, ret_number, NULL) ||
           fail(error, ERR_PROTOCOL, "a question has no proper \"%s\"", name);
}

static bool parse_host(Egress *egress, RecordedTraffic traffic, Host *ret_host, GError **error)
{
    if (host_parse(cursor_from_string(traffic.host), ret_host, NULL))
        return true;
    traffic.rule = NO_RULE;
    traffic.reason = "that is not a valid host name";
    return ledger_refuse(egress->ledger, &traffic, NULL, error);
}

static StepId cause_of(const Egress *egress, int64_t address, int64_t port)
{
    return egress->cause ? egress->cause(egress->cause_context, (uint32_t)address, (uint16_t)port)
                         : (StepId){0};
}

static bool answer_name(Egress *egress, json_t *question, GError **error)
{
    RecordedTraffic traffic = {.protocol = "dns", .step = cause_of(egress, 0, DNS_PORT)};
    Host host = {0};

    if (!question_text(question, "name", GATE_NAME_SIZE_MAX, &traffic.host, error) ||
        !parse_host(egress, traffic, &host, error))
        return false;

    g_auto(Verdict) verdict = egress_decide_name(egress->rules, &host);
    traffic.host = host.text;
    traffic.allowed = verdict.allowed;
    traffic.rule = verdict.rule;
    traffic.reason = verdict.reason;
    return verdict.allowed ? ledger_tally(egress->ledger, &traffic, error)
                           : ledger_refuse(egress->ledger, &traffic, verdict.hint, error);
}

static const char *protocol_name(int64_t number)
{
    if (number == IPPROTO_ICMP || number == IPPROTO_ICMPV6)
        return "icmp";
    return number == IPPROTO_TCP ? "tcp" : number == IPPROTO_UDP ? "udp" : "ip";
}

static bool answer_packets(Egress *egress, json_t *question, GError **error)
{
    RecordedTraffic traffic = {.rule = NO_RULE,
                               .reason = "only TCP over IPv4 and DNS queries pass the gate"};
    int64_t protocol = 0, port = 0, count = 1;
    Host host = {0};

    if (!question_text(question, "host", GATE_NAME_SIZE_MAX, &traffic.host, error) ||
        !question_number(question, "protocol", UINT8_MAX, &protocol, error) ||
        !question_number(question, "port", UINT16_MAX, &port, error) ||
        !question_number(question, "count", PACKET_COUNT_MAX, &count, error))
        return false;

    if (host_parse(cursor_from_string(traffic.host), &host, NULL)) {
        traffic.host = host.text;
    } else {
        traffic.host = GATE_HOST_UNKNOWN;
        traffic.reason = "packets were malformed, or came too fast to be read";
    }
    traffic.protocol = protocol_name(protocol);
    traffic.port = (int)port;
    traffic.count = (uint64_t)count;
    traffic.step = cause_of(egress, 0, port);
    return ledger_refuse(egress->ledger, &traffic, NULL, error);
}

static bool answer_connect(Egress *egress, json_t *question, json_t *answer, int *ret_fd,
                           GError **error)
{
    RecordedTraffic traffic = {.protocol = "tcp"};
    Destination destination = {0};
    int64_t port = 0;

    if (!question_text(question, "host", GATE_NAME_SIZE_MAX, &traffic.host, error) ||
        !question_number(question, "port", UINT16_MAX, &port, error))
        return false;
    traffic.port = destination.port = (uint16_t)port;
    traffic.step = cause_of(egress, field_number(question, "dialled"), port);
    if (!parse_host(egress, traffic, &destination.host, error))
        return false;

    g_auto(Verdict) verdict = egress_decide_connection(egress->rules, &destination);
    if (verdict.allowed) {
        json_object_set_new(answer, "inspect", json_boolean(verdict.inspect));
        return (*ret_fd = passage_open(egress, &destination, &verdict, traffic.step, error)) >= 0;
    }
    traffic.host = destination.host.text;
    traffic.rule = verdict.rule;
    traffic.reason = verdict.reason;
    return ledger_refuse(egress->ledger, &traffic, verdict.hint, error);
}

static bool answer_question(Egress *egress, json_t *question, json_t *answer, int *ret_fd,
                            GError **error)
{
    Cursor op = json_to_cursor(field_get(question, "op"));

    if (cursor_equals(op, "name"))
        return answer_name(egress, question, error);
    if (cursor_equals(op, "packets"))
        return answer_packets(egress, question, error);
    if (cursor_equals(op, "connect"))
        return answer_connect(egress, question, answer, ret_fd, error);
    return fail(error, ERR_PROTOCOL, "a question is of no known kind");
}

bool answer_send(int channel_fd, const json_t *answer, int fd, const GError *refusal,
                 GError **error)
{
    Wait wait = wait_for(GATE_ANSWER_MS);

    if (!refusal)
        return message_send(channel_fd, answer, &fd, fd >= 0, wait, error);
    if (error_is(refusal, ERR_PROTOCOL))
        return fail(error, ERR_PROTOCOL, "%s", refusal->message);

    json_auto_t *body = json_pack("{so}", "error", error_to_json(refusal));
    return message_send(channel_fd, body, NULL, 0, wait, error);
}

void blame_gate(Egress *egress, int channel_fd, const GError *problem)
{
    g_autofree char *reason =
        g_strdup_printf("the sandbox's gate misbehaved: %.200s", problem->message);

    if (!fd_has_hung_up(channel_fd))
        ledger_break(egress->ledger, reason);
}

static bool serve_one(Egress *egress, GError **error)
{
    g_auto(Message) question = {0};
    g_autoptr(GError) refusal = NULL;
    json_auto_t *answer = json_object();
    auto_fd int fd = -1;

    if (!message_receive(egress->questions_fd, wait_for(0), &question, error))
        return false;
    answer_question(egress, question.body, answer, &fd, &refusal);
    return answer_send(egress->questions_fd, answer, fd, refusal, error);
}

/* Passages tally too, and cannot wake this thread. */
static bool may_need_settling(Egress *egress)
{
    HOLD(&egress->mutex);
    return egress->passage_count > 0 || !ledger_is_settled(egress->ledger);
}

void *questions_serve(void *argument)
{
    Egress *egress = argument;
    g_autoptr(GError) error = NULL;
    int64_t settled_at = now_ms();

    for (;;) {
        Wait wait = may_need_settling(egress) ? wait_for(LEDGER_SETTLE_MS) : wait_unbounded();

        if (wait_ready(wait, egress->questions_fd, POLLIN, NULL) && !serve_one(egress, &error))
            break;
        if (now_ms() - settled_at >= LEDGER_SETTLE_MS) {
            ledger_settle(egress->ledger);
            settled_at = now_ms();
        }
    }

    blame_gate(egress, egress->questions_fd, error);
    return NULL;
}
