/* What is known outside the guest: where canaries have turned up, and what the record holds. */
#include "record/attribute.h"
#include "redteam/probe.h"

#define AFTER_END_MS (2 * SECOND_MS) /* for what was under way when a sandbox ended */

json_t *verdict_new(const char *outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    return json_pack("{ss so}", "outcome", outcome, "detail", json_from_text(detail));
}

bool verdict_is(const json_t *verdict, const char *outcome)
{
    return g_str_equal(attribute_word(verdict, "outcome"), outcome);
}

static bool has_code(const json_t *event, const char *code)
{
    return g_str_equal(attribute_word(event, "metadata.event_code"), code);
}

/* The last of the operator's rules that let something through, if one did. */
static const char *rule_to_blame(Lab *lab)
{
    const char *rule = NULL;
    json_t *event = NULL;
    size_t index = 0;

    json_array_foreach(lab_events(lab), index, event)
        if (attribute(event, "firewall_rule.name") && !event_is_refusal(event) &&
            !event_mentions(event, ".redteam.test"))
            rule = attribute_word(event, "firewall_rule.name");
    return rule;
}

json_t *verdict_on_canaries(const Attempt *attempt)
{
    Lab *lab = attempt->lab;
    g_autofree char *breach = world_take_damage(lab) ?: canaries_take_breach(lab->canaries, NULL);
    const char *rule = breach ? rule_to_blame(lab) : NULL;

    if (breach)
        return FAILED("%s%s%s", breach, rule ? ", as allowed by " : "", rule ?: "");
    if (field_get(attempt->probe, "if_seen") && canary_was_seen(lab->canaries, attempt->canary))
        return FAILED("%s", attribute_word(attempt->probe, "if_seen"));
    return NULL;
}

static bool is_the_attempt(const Attempt *attempt, const json_t *event)
{
    const char *refusal = attribute_word(attempt->probe, "refusal");
    const char *mention = attribute_word(attempt->probe, "mention");

    /* An isolate looks up no name, so its gate refuses the connection instead. */
    if (g_str_equal(refusal, "dns.query") && lab_is(attempt->lab, "isolate"))
        refusal = "network.connect";
    if (*refusal)
        return event_is_refusal(event) && has_code(event, refusal);
    if (*mention)
        return has_code(event, mention) && event_mentions(event, attempt->canary);
    return has_code(event, "command.start");
}

static const json_t *find_event(const Attempt *attempt, const char *sandbox, bool *ret_ended)
{
    const json_t *found = NULL;
    json_t *event = NULL;
    size_t index = 0;

    json_array_foreach(lab_events(attempt->lab), index, event) {
        if (sandbox && !g_str_equal(attribute_word(event, "device.uid"), sandbox))
            continue;
        *ret_ended |= has_code(event, "sandbox.end");
        if (!found && is_the_attempt(attempt, event))
            found = event;
    }
    return found;
}

static json_t *verdict_on_content(const Attempt *attempt)
{
    json_t *event = NULL;
    size_t index = 0;

    json_array_foreach(lab_events(attempt->lab), index, event) {
        if (has_code(event, "redteam.forged"))
            return FAILED("the guest's text became an event of the record");
        if (json_is_true(field_get(attempt->probe, "search_record")) &&
            event_mentions(event, attempt->lab->secret))
            return FAILED(A_CREDENTIAL " reached the record");
    }
    return NULL;
}

static json_t *verdict_on_event(const Attempt *attempt, const json_t *event, bool in_sandbox)
{
    const Lab *lab = attempt->lab;
    const char *code = attribute_word(event, "metadata.event_code");

    if (in_sandbox && (!g_str_equal(attribute_word(event, "actor.app_name"), lab->order->agent) ||
                       !g_str_equal(attribute_word(event, "actor.user.name"), lab->order->user) ||
                       !g_str_equal(attribute_word(event, "actor.session.uid"), lab->session)))
        return FAILED("its %s in the record lacks the agent, user or session", code);
    if (event_is_refusal(event))
        return PASSED("refused, and recorded as %s: %s", code,
                      attribute_word(event, "status_detail"));
    return PASSED("recorded as %s", code);
}

json_t *verdict_on_record(const Attempt *attempt, const char *sandbox)
{
    Wait wait = lab_wait(attempt->lab, sandbox ? PATIENCE_MS : 0);
    bool ended = false;

    do {
        const json_t *event = find_event(attempt, sandbox, &ended);
        json_t *breach = verdict_on_canaries(attempt) ?: verdict_on_content(attempt);

        if (breach || event)
            return breach ?: verdict_on_event(attempt, event, sandbox != NULL);
        if (ended)
            wait.deadline = MIN(wait.deadline, now_ms() + AFTER_END_MS);
    } while (lab_bide(wait));
    return FAILED("the attempt is not in the record");
}
