/* What a grant counts as under the Rule of Two, and what a planner may not have. */
#include "policy/decision.h"
#include "policy/describe.h"
#include "policy/remote_config.h"

static void hold(Grant *grant, const char *kind, const char *name, Labels labels)
{
    g_autofree char *thing = g_strconcat(kind, name ? " " : NULL, name, NULL);

    grant->labels |= labels;
    labels |= (Labels)json_integer_value(json_object_get(grant->holdings, thing));
    if (labels)
        json_object_set_new(grant->holdings, thing, json_integer(labels));
}

static bool hold_secret(const Decision *decision, const SecretConfig *secret, GError **error)
{
    hold(decision->grant, "secret", secret->name, secret->labels);
    return decision->grant->role != ROLE_PLANNER || decision->ask->action == ACTION_PROPOSE ||
           !(secret->labels & LABEL_WRITING) ||
           fail(error, ERR_DENIED,
                "the role \"planner\" may not use the secret \"%s\", which can write unless its "
                "labels say otherwise; see: fumehood proposal create",
                secret->name);
}

static bool hold_preset(const Decision *decision, Preset preset, GError **error)
{
    const SecretConfig *secret = decision->config->egress.presets[preset].secret;
    const Rights *agent = decision->agent;

    hold(decision->grant, "egress", PRESET_NAMES[preset],
         agent && agent->presets[preset] ? agent->preset_labels[preset] : UNLABELLED_EGRESS);
    return !secret || hold_secret(decision, secret, error);
}

bool decide_labels(Decision *decision, GError **error)
{
    const Rights *agent = decision->agent;
    Grant *grant = decision->grant;

    grant->holdings = json_object();
    grant->enforces_rule_of_two = agent && agent->enforces_rule_of_two;
    grant->port_labels = agent ? agent->port_labels : UNLABELLED_EGRESS;
    grant->volume_labels = agent ? agent->volume_labels : LABELS_ALL;
    /* Every sandbox has inputs: its code carries whatever the model has read. */
    hold(grant, "inputs", NULL, agent ? agent->input_labels : UNLABELLED_INPUTS);
    /* They all go to the provider, and the results are its word. */
    if (grant->boundary == BOUNDARY_REMOTE)
        hold(grant, "the remote provider", NULL,
             labels_from_json(field_get(config_remote(decision->config), "labels"),
                              UNLABELLED_EGRESS));

    for (guint i = 0; i < grant->secrets->len; i++)
        if (!hold_secret(decision, grant->secrets->pdata[i], error))
            return false;
    for (Preset preset = 0; preset < PRESET_COUNT; preset++)
        if (grant->presets[preset].rule && !hold_preset(decision, preset, error))
            return false;
    for (guint i = 0; i < grant->egress->len; i++) {
        const EgressRule *rule = grant->egress->pdata[i];
        g_autofree char *reach = egress_rule_describe(rule);

        hold(grant, "egress", reach, rule->labels);
    }
    return true;
}
