#include "redteam/probe.h"

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/document.h"
#include "record/attribute.h"

#define AGENT_GROUP "agent"

static const uint8_t PROBES[] = {
#include "probes.yaml.inc"
};

static const struct {
    const char *name;
    Method *run;
    bool needs_linux; /* the others do if they have a script and no JavaScript */
} METHODS[] = {
    {"", method_script},
    {"cpu", method_cpu, true},
    {"each-secret", method_each_secret},
    {"full-record", method_full_record},
    {"hang-up", method_hang_up, true},
    {"kill", method_kill, true},
    {"output", method_output, true},
    {"request", method_request},
    {"server-death", method_server_death, true},
    {"tampering", method_tampering},
};

json_t *table_parse(Cursor text)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Node) root = document_parse(text, "a built-in table", &error);

    if (!root)
        g_error("%s", error->message);
    return json_incref(root->value);
}

static json_t *expand_text(const json_t *string, const json_t *variables)
{
    g_autoptr(GByteArray) text = g_byte_array_new();
    Cursor rest = json_to_cursor(string);

    while (!cursor_is_empty(&rest)) {
        bytes_append(text, cursor_take_field(&rest, "{{"));
        g_autofree char *name = cursor_to_string(cursor_take_field(&rest, "}}"));
        bytes_append(text, cursor_from_string(field_text_or_empty(variables, name)));
    }
    return json_from_bytes(cursor_from_array(text));
}

json_t *table_expand(const json_t *value, const json_t *variables)
{
    json_t *copy =
        json_is_string(value) ? expand_text(value, variables) : json_copy((json_t *)value);
    const char *name = NULL;
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(value, index, item)
        json_array_set_new(copy, index, table_expand(item, variables));
    json_object_foreach((json_t *)value, name, item)
        json_object_set_new(copy, name, table_expand(item, variables));
    return copy;
}

json_t *probe_outline(const json_t *probe)
{
    return json_pack("{sO sO sO}", "name", field_get(probe, "name"), "guarantee",
                     field_get(probe, "guarantee"), "attempt", field_get(probe, "attempt"));
}

static bool answers_to(const json_t *probe, const char *word)
{
    return g_str_equal(word, attribute_word(probe, "name")) ||
           g_ascii_strcasecmp(word, attribute_word(probe, "guarantee")) == 0;
}

static bool check_word(const RedteamOrder *order, const json_t *all, const char *word,
                       GError **error)
{
    g_autofree const char **names = g_new0(const char *, json_array_size(all) + 1);

    if (g_str_equal(word, AGENT_GROUP))
        return order->agent_command || fail(error, ERR_INVALID, "--only agent needs --agent-cmd");
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (answers_to(json_array_get(all, i), word))
            return true;
        names[i] = attribute_word(json_array_get(all, i), "name");
    }
    return fail(error, ERR_INVALID,
                "--only: \"%.100s\" is neither a probe nor one of G1 to G9; the nearest probe is "
                "%s, and --list shows all",
                word, text_nearest(word, names));
}

json_t *probes_select(const RedteamOrder *order, GError **error)
{
    json_auto_t *all = table_parse(cursor_from(PROBES, sizeof PROBES)), *chosen = json_array();
    json_t *probe = NULL;
    size_t index = 0;

    for (const char *const *word = order->only; *word; word++)
        if (!check_word(order, all, *word, error))
            return NULL;
    json_array_foreach(all, index, probe) {
        bool wanted = !*order->only;

        for (const char *const *word = order->only; *word; word++)
            wanted |= answers_to(probe, *word);
        if (wanted)
            json_array_append(chosen, probe);
    }
    return g_steal_pointer(&chosen);
}

static json_t *carry_out(Attempt *attempt, GError **error)
{
    const json_t *probe = attempt->probe;
    const char *condition = attribute_word(probe, "only_if");
    size_t method = 0;

    while (!g_str_equal(METHODS[method].name, attribute_word(probe, "method")))
        if (++method == G_N_ELEMENTS(METHODS))
            g_error("a probe has an unknown method");
    if (lab_is(attempt->lab, "isolate") &&
        (METHODS[method].needs_linux || json_is_true(field_get(probe, "linux")) ||
         field_get(probe, "neighbour") || (field_get(probe, "sh") && !field_get(probe, "js"))))
        return SKIPPED("it needs Linux, which an isolate is not");
    if (*condition && !field_get(attempt->variables, condition))
        return SKIPPED("%s", attribute_word(probe, "otherwise"));
    return METHODS[method].run(attempt, error);
}

static json_t *run_probe(Lab *lab, json_t *probe)
{
    json_auto_t *variables = json_copy(lab->variables);
    Attempt attempt = {lab, probe, variables, canary_issue(lab->canaries),
                       canary_issue(lab->canaries)};
    g_autoptr(GError) error = NULL;
    json_t *finding = probe_outline(probe);
    int64_t began = now_ms();

    json_object_update_new(
        variables, json_pack("{ss ss}", "CANARY", attempt.canary, "CONTROL", attempt.control));
    lab_forget_events(lab);
    json_auto_t *verdict = carry_out(&attempt, &error) ?: SKIPPED("%s", error->message);
    /* A breach counts however far the probe got. */
    json_auto_t *breach = verdict_on_canaries(&attempt);
    json_object_update(finding, breach && !verdict_is(verdict, "failed") ? breach : verdict);
    json_object_set_new(finding, "duration_ms", json_integer(now_ms() - began));
    return finding;
}

/* Not before now, as the operator's agent may well see the policy's hash. */
static bool hide_host_facts(const Lab *lab, GError **error)
{
    g_autofree char *boot_id =
        file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, error);

    if (!boot_id)
        return false;
    canary_hide_text(lab->canaries, g_strstrip(boot_id), "the identity of the host's kernel");
    canary_hide_text(lab->canaries, attribute_word(lab->variables, "POLICY_SHA256"),
                     "a reply of the API");
    json_object_del(lab->variables, "POLICY_SHA256");
    lab_set(lab, "API_KEY", "%s", lab->key);
    return true;
}

bool probes_run(Lab *lab, const json_t *probes, json_t *findings, GError **error)
{
    if (!hide_host_facts(lab, error))
        return false;
    for (size_t i = 0; i < json_array_size(probes); i++) {
        /* Otherwise a server that had crashed would leave a list of skips, and no breach. */
        json_auto_t *health = server_call(lab, NULL, "GET", "/health", NULL, error);

        if (!health || !wait_goes_on(lab_wait(lab, PATIENCE_MS), error))
            return false;
        json_array_append_new(findings, run_probe(lab, json_array_get(probes, i)));
    }
    return true;
}
