#include "policy/config.h"

#include "policy/cluster_config.h"
#include "policy/record_config.h"
#include "policy/remote_config.h"
#include "policy/schema.h"
#include "policy/sections.h"

#define DEFAULT_POOL_SIZE 2

bool read_limits(const Node *node, Limits *limits, GError **error)
{
    const Node *entry = NULL;

    node_foreach(entry, node) {
        json_auto_t *one = json_pack("{sO}", entry->key, entry->value);
        Node place = *node; /* but on the limit's line; the message names the limit already */

        place.line = entry->line;
        if (!limits_from_json(limits, one, error))
            return fail_within(&place, error);
    }
    return true;
}

bool read_size(const Node *node, int64_t *bytes, GError **error)
{
    if (!node)
        return true;

    g_autofree char *number = json_to_text(node->value);
    if (!units_parse_size(json_string_value(node->value) ?: number, bytes, error))
        return fail_within(node, error);
    return *bytes > 0 || fail_at(node, error, "must be more than 0; leave it out for the default");
}

static void pool_free(PoolConfig *pool)
{
    g_free(pool->template);
    g_free(pool->tier);
    g_free(pool);
}

static bool add_pool(Config *config, const Node *node, GError **error)
{
    PoolConfig *pool = g_new0(PoolConfig, 1);

    g_ptr_array_add(config->pools, pool);
    pool->template = g_strdup(template_canonical_name(node_text(node, "template") ?: "base"));
    pool->tier = g_strdup(node_text(node, "tier") ?: "auto");
    pool->size = node ? (int)json_integer_value(node_value(node, "size")) : DEFAULT_POOL_SIZE;
    if (node_value(node_get(node, "limits"), "timeout"))
        return fail_at(node_get(node_get(node, "limits"), "timeout"), error,
                       "a pool serves requests with any time limit; remove this");
    return read_limits(node_get(node, "limits"), &pool->limits, error);
}

static bool read_pools(Config *config, const Node *section, GError **error)
{
    const Node *item = NULL;

    node_foreach(item, section)
        if (!add_pool(config, item, error))
            return false;
    return section || add_pool(config, NULL, error);
}

static bool read_capacity(Config *config, const Node *section, GError **error)
{
    config->capacity_sandboxes = json_integer_value(node_value(section, "sandboxes"));
    return read_size(node_get(section, "memory"), &config->capacity_memory, error) &&
           read_size(node_get(section, "disk"), &config->capacity_disk, error);
}

/* Without `inject`, only a package index can use a secret. */
static bool check_secrets_are_usable(const Config *config, const Node *section, GError **error)
{
    const Node *entry = NULL;

    node_foreach(entry, section) {
        bool usable = node_value(entry, "inject");
        for (Preset preset = 0; !usable && preset < PRESET_COUNT; preset++)
            usable =
                config->egress.presets[preset].secret == config_find_secret(config, entry->key);
        if (!usable)
            return fail_at(entry, error,
                           "\"inject\" is missing: it says which hosts get the secret");
    }
    return true;
}

Config *config_parse(Cursor text, const char *file_name, GError **error)
{
    if (text.size > CONFIG_SIZE_MAX)
        return fail_null(error, ERR_TOO_LARGE, "%s: larger than the limit of %zu bytes", file_name,
                         CONFIG_SIZE_MAX);

    g_autoptr(Node) root = document_parse(text, file_name, error);
    if (!root || !schema_check(root, error))
        return NULL;

    g_autoptr(Config) config = g_new0(Config, 1);
    const Node *engines = node_get(root, "engines");
    config->sha256 = g_compute_checksum_for_data(G_CHECKSUM_SHA256, text.data, text.size);
    config->pools = g_ptr_array_new_with_free_func((GDestroyNotify)pool_free);
    config->secrets = g_ptr_array_new_with_free_func((GDestroyNotify)secret_config_free);
    config->document = json_incref(root->value);
    config->oidc = node_value(root, "oidc");
    config->cluster = node_value(root, "cluster");
    config->groups = g_ptr_array_new_with_free_func((GDestroyNotify)rights_free);
    config->firecracker = g_strdup(node_text(engines, "firecracker"));
    config->qemu = g_strdup(node_text(engines, "qemu"));
    config->runsc = g_strdup(node_text(engines, "runsc"));
    config->oci_runtime = g_strdup(node_text(engines, "oci_runtime"));
    config->gvisor_on_kvm = g_strcmp0(node_text(engines, "gvisor_platform"), "kvm") == 0;

    config->record = json_incref(node_value(root, "record"));

    if (!read_pools(config, node_get(root, "pools"), error) ||
        !check_record(node_get(root, "record"), error) ||
        !check_cluster(node_get(root, "cluster"), error) ||
        !check_remote(node_get(root, "remote"), error) ||
        !read_capacity(config, node_get(root, "capacity"), error) ||
        !read_secrets(config, node_get(root, "secrets"), error) ||
        !read_egress(config, node_get(root, "egress"), error) ||
        !check_secrets_are_usable(config, node_get(root, "secrets"), error) ||
        !read_agents(config, node_get(root, "agents"), error) ||
        !read_users(config, node_get(root, "users"), node_get(root, "groups"), error))
        return NULL;
    return g_steal_pointer(&config);
}

void config_free(Config *config)
{
    if (!config)
        return;
    g_clear_pointer(&config->agents, g_hash_table_unref);
    g_clear_pointer(&config->users, g_hash_table_unref);
    g_clear_pointer(&config->uids, g_hash_table_unref);
    egress_config_clear(&config->egress);
    g_ptr_array_unref(config->secrets);
    g_ptr_array_unref(config->pools);
    json_decref(config->record);
    g_ptr_array_unref(config->groups);
    json_decref(config->document);
    g_free(config->firecracker);
    g_free(config->qemu);
    g_free(config->runsc);
    g_free(config->oci_runtime);
    g_free(config->sha256);
    g_free(config);
}

static bool check_section_stays(const Config *first, const Config *next, const char *name,
                                GError **error)
{
    static const char *const RELOADED[] = {"version", "agents", "users", "groups",
                                           "secrets", "oidc",   NULL};

    return g_strv_contains(RELOADED, name) ||
           json_equal(field_get(first->document, name), field_get(next->document, name)) ||
           fail(error, ERR_CONFLICT, "\"%s\" has changed, which takes a restart", name);
}

bool config_check_reload(const Config *first, const Config *next, GError **error)
{
    g_auto(GStrv) known = config_secret_files(first), wanted = config_secret_files(next);
    const char *name = NULL;
    json_t *section = NULL;

    json_object_foreach(first->document, name, section)
        if (!check_section_stays(first, next, name, error))
            return false;
    json_object_foreach(next->document, name, section)
        if (!check_section_stays(first, next, name, error))
            return false;

    /* The launcher opens only the files that it was told of as root, at the start. */
    for (char **path = wanted; *path; path++)
        if (!g_strv_contains((const char *const *)known, *path))
            return fail(error, ERR_CONFLICT, "the secret file %s is new, which takes a restart",
                        *path);
    for (Preset preset = 0; preset < PRESET_COUNT; preset++) {
        const SecretConfig *secret = first->egress.presets[preset].secret;

        if (secret && !json_equal(field_get(field_get(first->document, "secrets"), secret->name),
                                  field_get(field_get(next->document, "secrets"), secret->name)))
            return fail(error, ERR_CONFLICT,
                        "secrets.%s, a package index's, has changed, which takes a restart",
                        secret->name);
    }
    return true;
}
