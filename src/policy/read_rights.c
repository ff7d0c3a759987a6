#include "policy/sections.h"

#include "base/wait.h"
#include "policy/decide.h"

#define DEFAULT_TIME_CEILING_MS (24 * HOUR_MS)

const char *const RECORD_LEVEL_NAMES[] = {"requests", "steps", "reads", NULL};

/* Allows every tier and template, and no secret or egress. */
static Rights *rights_new(const char *rule)
{
    Rights *rights = g_new0(Rights, 1);

    rights->rule = g_strdup(rule);
    rights->record_level = RECORD_STEPS;
    rights->input_labels = UNLABELLED_INPUTS;
    rights->port_labels = UNLABELLED_EGRESS;
    rights->volume_labels = LABELS_ALL;
    rights->secrets = g_new0(char *, 1);
    rights->egress = egress_rules_new();
    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        rights->tiers[boundary] = true;
    return rights;
}

void rights_free(Rights *rights)
{
    for (Preset preset = 0; preset < PRESET_COUNT; preset++)
        g_free(rights->presets[preset]);
    g_ptr_array_unref(rights->egress);
    g_strfreev(rights->templates);
    g_strfreev(rights->secrets);
    g_strfreev(rights->actions);
    g_strfreev(rights->members);
    g_free(rights->group);
    g_free(rights->rule);
    g_free(rights);
}

const Rights *rights_for(GHashTable *table, const char *name)
{
    if (!table)
        return NULL;
    return g_hash_table_lookup(table, name ?: DEFAULT_ENTRY)
               ?: g_hash_table_lookup(table, DEFAULT_ENTRY);
}

static GHashTable *rights_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)rights_free);
}

static Rights *add_entry(GHashTable *table, const Node *node)
{
    g_autofree char *rule = node_path(node);
    Rights *rights = rights_new(rule);

    g_hash_table_insert(table, g_strdup(node->key), rights);
    return rights;
}

/* What agents, users and groups have in common. */
static bool read_caps(const Config *config, Rights *rights, const Node *node, GError **error)
{
    g_auto(GStrv) tiers = node_strings(node, "tiers");
    const Node *item = NULL;

    if (!policy_name_check("a name", node->key, error))
        return fail_within(node, error);
    for (Boundary boundary = 0; tiers && boundary < BOUNDARY_COUNT; boundary++)
        rights->tiers[boundary] =
            g_strv_contains((const char *const *)tiers, BOUNDARY_NAMES[boundary]);
    rights->templates = node_strings(node, "templates");
    rights->actions = node_strings(node, "actions");
    rights->concurrency = json_integer_value(node_value(node, "concurrency"));
    rights->starts_per_minute = json_integer_value(node_value(node, "starts_per_minute"));
    rights->verifies_user = json_is_true(node_value(node, "verify_user"));

    node_foreach(item, node_get(node, "egress"))
        if (!read_egress_rule(rights, item, error))
            return false;
    node_foreach(item, node_get(node, "secrets"))
        if (!read_secret_name(config, item, error))
            return false;
    if (node_value(node, "secrets")) {
        g_strfreev(rights->secrets);
        rights->secrets = node_strings(node, "secrets");
    }
    return read_size(node_get(node, "storage"), &rights->storage_max, error) &&
           read_limits(node_get(node, "limits"), &rights->ceilings, error);
}

static bool read_agent(Config *config, const Node *node, GError **error)
{
    Rights *agent = add_entry(config->agents, node);
    const Node *labels = node_get(node, "labels"), *item = NULL;

    agent->ceilings.timeout_ms = DEFAULT_TIME_CEILING_MS;
    agent->tiers[BOUNDARY_REMOTE] = false; /* code leaves this host only where `tiers` says so */
    agent->names_record_level = node_value(node, "record");
    agent->reviewed = g_strcmp0(node_text(node, "origin"), "reviewed") == 0;
    agent->egress_on_request = json_is_true(node_value(node, "egress_on_request"));
    agent->refuses_cloud_keys = g_strcmp0(node_text(node, "cloud_keys_in_env"), "refuse") == 0;
    for (RecordLevel level = 0; RECORD_LEVEL_NAMES[level]; level++)
        if (g_strcmp0(node_text(node, "record"), RECORD_LEVEL_NAMES[level]) == 0)
            agent->record_level = level;

    agent->enforces_rule_of_two = g_strcmp0(node_text(node, "rule_of_two"), "enforce") == 0;
    agent->input_labels = labels_from_json(node_value(labels, "inputs"), agent->input_labels);
    agent->port_labels = labels_from_json(node_value(labels, "public_ports"), agent->port_labels);
    agent->volume_labels = labels_from_json(node_value(labels, "volumes"), agent->volume_labels);

    node_foreach(item, node_get(node, "uids")) {
        void *uid = GUINT_TO_POINTER(json_integer_value(item->value));
        const char *other = g_hash_table_lookup(config->uids, uid);
        if (other)
            return fail_at(item, error, "this uid is already the agent \"%s\"", other);
        g_hash_table_insert(config->uids, uid, g_strdup(node->key));
    }
    return read_caps(config, agent, node, error);
}

bool read_agents(Config *config, const Node *section, GError **error)
{
    const Node *entry = NULL;

    config->agents = rights_table_new();
    config->uids = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    node_foreach(entry, section)
        if (!read_agent(config, entry, error))
            return false;

    if (!section) {
        Rights *agent = rights_new("agents." DEFAULT_ENTRY);
        agent->built_in = agent->egress_on_request = true;
        agent->tiers[BOUNDARY_REMOTE] = false;
        agent->ceilings.timeout_ms = DEFAULT_TIME_CEILING_MS;
        g_hash_table_insert(config->agents, g_strdup(DEFAULT_ENTRY), agent);
    }
    return true;
}

static bool read_user(const Config *config, Rights *user, const Node *node, GError **error)
{
    const Node *item = NULL;

    user->caps_origin = g_strcmp0(node_text(node, "origin"), "generated") == 0;
    user->caps_egress = node_value(node, "egress");
    user->lists_secrets = node_value(node, "secrets");
    node_foreach(item, node_get(node, "egress"))
        if (node_value(item, "labels"))
            return fail_at(node_get(item, "labels"), error, "labels belong on the agent's rules");
    return read_caps(config, user, node, error);
}

static bool read_group(Config *config, const Node *node, GError **error)
{
    g_autofree char *rule = node_path(node);
    Rights *group = rights_new(rule);
    const Node *item = NULL;

    g_ptr_array_add(config->groups, group);
    group->group = g_strdup(node->key);
    group->members = node_strings(node, "members");
    if (!group->members && !config->oidc)
        return fail_at(node, error, "nobody can be in it; give \"members\", or configure \"oidc\"");
    node_foreach(item, node_get(node, "members"))
        if (!policy_name_check("a name", json_string_value(item->value), error))
            return fail_within(item, error);
    return read_user(config, group, node, error);
}

bool read_users(Config *config, const Node *users, const Node *groups, GError **error)
{
    const Node *entry = NULL;

    if (!users && !groups)
        return true;
    config->users = rights_table_new();
    node_foreach(entry, users)
        if (!read_user(config, add_entry(config->users, entry), entry, error))
            return false;
    node_foreach(entry, groups)
        if (!read_group(config, entry, error))
            return false;

    if (!node_value(users, DEFAULT_ENTRY)) {
        Rights *user = rights_new("users." DEFAULT_ENTRY);
        user->built_in = true;
        g_hash_table_insert(config->users, g_strdup(DEFAULT_ENTRY), user);
    }
    return true;
}
