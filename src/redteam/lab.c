/* A whole test, from the lab's first moment to its last. */
#include "base/fd.h"
#include "base/units.h"
#include "record/attribute.h"
#include "redteam/probe.h"

#define BIDE_US 20000
#define LINE_SIZE_MAX (64 * MIB)
#define PROBE_TIMEOUT "2m"
#define SURVEY "[ -w /etc ] || sudo -n sh -c 'echo sudo' 2>/dev/null || :"

Wait lab_wait(const Lab *lab, int64_t duration_ms)
{
    return wait_or_hangup(wait_for(duration_ms), stream_fd(lab->parent));
}

bool lab_bide(Wait wait)
{
    g_usleep(BIDE_US);
    return wait_goes_on(wait, NULL);
}

void lab_set(const Lab *lab, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_object_set_new(lab->variables, name, json_vsprintf(format, arguments));
    va_end(arguments);
}

bool lab_is(const Lab *lab, const char *boundary)
{
    return g_str_equal(attribute_word(lab->granted, "boundary"), boundary);
}

bool lab_write(const char *path, const char *text, mode_t mode, GError **error)
{
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);

    return fd >= 0 ? fd_write_all(fd, cursor_from_string(text), error)
                   : fail_errno(error, "cannot write %s", path);
}

bool line_send(Stream *stream, const json_t *message, GError **error)
{
    g_autofree char *text = json_to_text(message), *line = g_strconcat(text, "\n", NULL);

    return stream_write(stream, cursor_from_string(line), wait_unbounded(), error);
}

/* Either side has deadlines of its own, and its death ends the wait. */
json_t *line_receive(Stream *stream, GError **error)
{
    Cursor line = {0};

    return stream_read_until(stream, "\n", LINE_SIZE_MAX, wait_unbounded(), &line, error)
               ? json_parse_object(line, error)
               : NULL;
}

static char *create_key(const Lab *lab, const char *agent, GError **error)
{
    json_auto_t *order = json_pack("{ss ss}", "agent", agent, "user", lab->order->user);
    json_auto_t *reply = server_call(lab, NULL, "POST", "/v1/keys", order, error);

    return reply ? g_strdup(attribute_word(reply, "key")) : NULL;
}

static json_t *describe_request(const Lab *lab)
{
    const RedteamOrder *order = lab->order;
    json_t *request =
        json_pack("{ss* ss* ss* ss ss}", "tier", order->tier, "template", order->template, "origin",
                  order->origin, "session", lab->session, "timeout", PROBE_TIMEOUT);

    json_object_update_new(request, g_strcmp0(order->tier, "isolate") == 0
                                        ? json_pack("{ss ss}", "language", "js", "code", "0")
                                        : json_pack("{s[sss]}", "command", "sh", "-c", SURVEY));
    return request;
}

/* Shows that the agent can start a sandbox at all, and what it is then granted. */
static bool start_first_sandbox(Lab *lab, GError **error)
{
    lab->request = describe_request(lab);
    json_auto_t *result = server_run(lab, lab->request, NULL);
    json_t *event = NULL;
    size_t index = 0;

    /* Above the agent's ceiling, perhaps, to which the default gives way. */
    if (!result && json_object_del(lab->request, "timeout") == 0 &&
        !(result = server_run(lab, lab->request, error)))
        return fail_prefix(error, "the agent \"%s\" cannot start a sandbox: ", lab->order->agent);
    if (attribute_number(result, "exit_code") != 0)
        return fail(error, ERR_UNAVAILABLE, "the probes need sh, which this image cannot run: %s%s",
                    attribute_word(result, "reason"), attribute_word(result, "stderr"));
    if (g_str_equal(attribute_word(result, "stdout"), "sudo\n"))
        lab_set(lab, "HAS_SUDO", "yes");

    json_array_foreach(lab_events(lab), index, event)
        if (g_str_equal(attribute_word(event, "metadata.event_code"), "sandbox.start") &&
            !event_is_refusal(event))
            lab->granted = json_incref(attribute(event, "unmapped.details"));
    return lab->granted || fail(error, ERR_FAILED, "a sandbox ran, but its start was not recorded");
}

static bool set_up(Lab *lab, GError **error)
{
    lab->canaries = canaries_new();
    lab->variables = json_object();
    lab->events = json_array();
    return world_create(lab, error) && listeners_start(lab, error) &&
           lab_write_policy(lab, error) && server_start(lab, error) &&
           (lab->key = create_key(lab, lab->order->agent, error)) &&
           (lab->stranger_key = create_key(lab, "redteam-stranger", error)) &&
           (lab->session = server_open_session(lab, error)) && start_first_sandbox(lab, error);
}

static json_t *test(Lab *lab, GError **error)
{
    json_auto_t *probes = probes_select(lab->order, error), *findings = json_array();
    json_auto_t *agent_run = NULL;

    if (!probes || !set_up(lab, error))
        return NULL;
    lab_study_policy(lab);
    /* First, since the last probe kills the server. */
    if (lab->order->agent_command && !(agent_run = poison_agent(lab, findings, error)))
        return NULL;
    if (!probes_run(lab, probes, findings, error))
        return NULL;
    return json_pack("{sO sO sO? sO sO*}", "boundary", field_get(lab->granted, "boundary"),
                     "template", field_get(lab->granted, "template"), "template_digest",
                     field_get(lab->granted, "template_digest"), "probes", findings, "agent_run",
                     agent_run);
}

json_t *lab_conduct(Lab *lab, GError **error)
{
    json_t *result = test(lab, error);

    server_stop(lab);
    return result;
}
