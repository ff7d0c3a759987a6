#include "cli/suggest.h"

#include <stdio.h>

#include "base/host.h"

#define RULES_MAX 1000

struct Suggestions {
    json_t *agents; /* from an agent, to an object from a rule's text to its count of refusals */
    size_t rule_count;
    json_int_t beyond_rules, left_out;
};

Suggestions *suggestions_new(void)
{
    return g_memdup2(&(Suggestions){json_object()}, sizeof(Suggestions));
}

void suggestions_free(Suggestions *suggestions)
{
    json_decref(suggestions->agents);
    g_free(suggestions);
}

static const char *text_at(json_t *event, const char *outer, const char *inner)
{
    return field_text(field_get(event, outer), inner);
}

/* A guest chose these words. JSON in ASCII is YAML too, and safe on a terminal. */
static void append_quoted(GString *yaml, const char *before, const char *text)
{
    json_auto_t *value = json_from_text(text);
    char *quoted = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);

    g_string_append_printf(yaml, "%s%s", before, quoted);
    free(quoted);
}

/* NULL if no rule would have allowed it, or none that allows only this. */
static char *rule_for(json_t *event)
{
    json_t *goal = field_get(event, "dst_endpoint"), *request = field_get(event, "http_request");
    const char *reason = field_text_or_empty(event, "status_detail");
    const char *name = json_to_string(field_get(goal, "hostname") ?: field_get(goal, "ip"));
    const char *path = text_at(request, "url", "path");
    const char *method = field_text(request, "http_method") ?: field_text(event, "activity_name");
    json_int_t port = field_number(goal, "port");
    bool is_private = g_str_has_suffix(reason, " a non-public address");
    g_autoptr(GString) rule = g_string_new(NULL);
    Host host = {0};

    if (!(is_private || g_str_has_prefix(reason, "no rule allows ")) ||
        !host_parse(cursor_from_string(name ?: ""), &host, NULL) || (path && strchr(path, '*')))
        return NULL;
    append_quoted(rule, "{host: ", host.text);
    if (port && port != HTTPS_PORT && port != HTTP_PORT)
        g_string_append_printf(rule, ", port: %lld", port);
    if (path) {
        append_quoted(rule, ", methods: [", method);
        append_quoted(rule, "], paths: [", path);
        g_string_append_c(rule, ']');
    }
    return g_strconcat(rule->str, is_private ? ", private: true}" : "}", NULL);
}

void suggestions_add(Suggestions *suggestions, json_t *event)
{
    const char *agent = text_at(event, "actor", "app_name") ?: "default";
    json_int_t count = field_number(event, "count") ?: 1;

    if (!field_get(event, "firewall_rule") || g_strcmp0(field_text(event, "action"), "Denied") != 0)
        return;

    g_autofree char *rule = rule_for(event);
    json_t *known =
        rule ? json_object_get(json_object_get(suggestions->agents, agent), rule) : NULL;
    if (!rule) {
        suggestions->beyond_rules += count;
    } else if (known) {
        json_integer_set(known, json_integer_value(known) + count);
    } else if (suggestions->rule_count++ >= RULES_MAX) {
        suggestions->left_out += count;
    } else {
        json_auto_t *entry = json_pack("{s{sI}}", agent, rule, count);
        json_object_update_recursive(suggestions->agents, entry);
    }
}

void suggestions_print(const Suggestions *suggestions)
{
    g_autoptr(GString) yaml = g_string_new(NULL);
    const char *agent = NULL, *rule = NULL;
    json_t *rules = NULL, *count = NULL;

    g_string_append(yaml, suggestions->rule_count > 0
                              ? "# The code in the sandbox chose these destinations. Keep only "
                                "those that its task needs.\nagents:\n"
                              : "# Nothing was refused that a rule would allow.\n");
    json_object_foreach(suggestions->agents, agent, rules) {
        append_quoted(yaml, "  ", agent);
        g_string_append(yaml, ":\n    egress:\n");
        json_object_foreach(rules, rule, count)
            g_string_append_printf(yaml, "      - %s  # refused: %lld\n", rule,
                                   json_integer_value(count));
    }
    if (suggestions->left_out)
        g_string_append_printf(yaml, "# Refusals beyond the first %d rules: %lld\n", RULES_MAX,
                               suggestions->left_out);
    if (suggestions->beyond_rules)
        g_string_append_printf(yaml, "# Other refusals, which fumehood audit show lists: %lld\n",
                               suggestions->beyond_rules);
    fputs(yaml->str, stdout);
}
