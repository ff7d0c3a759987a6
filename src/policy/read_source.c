/* What the schema cannot say of a secret's source: which settings go together, and which files. */
#include "policy/cluster_config.h"
#include "policy/sections.h"

static bool check_needs(const Node *settings, const char *key, const char *needed, GError **error)
{
    return !node_get(settings, key) || node_get(settings, needed) ||
           fail_at(node_get(settings, key), error, "needs \"%s\" beside it", needed);
}

static bool check_token_exchange(const Node *settings, GError **error)
{
    static const char *const NEEDS[][2] = {
        {"client_secret", "client_id"}, {"client_auth", "client_secret"}, {"private_key", "issuer"},
        {"issuer", "private_key"},      {"key_id", "private_key"},
    };
    const Node *key = node_get(settings, "private_key");

    for (size_t i = 0; i < G_N_ELEMENTS(NEEDS); i++)
        if (!check_needs(settings, NEEDS[i][0], NEEDS[i][1], error))
            return false;
    if (key && node_get(settings, "subject_token") && node_get(settings, "actor_token"))
        return fail_at(key, error, "has nothing to sign, as both tokens are given");
    if (!key && !node_get(settings, "subject_token"))
        return fail_at(settings, error, "give private_key or subject_token, to vouch for the user");
    return key || check_needs(settings, "actor_token_type", "actor_token", error);
}

bool secret_is_aws_keys(const SecretConfig *secret)
{
    return secret->inject->len > 0 &&
           ((const Injection *)secret->inject->pdata[0])->kind == INJECT_SIGV4;
}

/* AWS keys sign; sent in a header, they would be given away. */
static bool check_injections(const SecretConfig *secret, const Node *entry, GError **error)
{
    const Node *from = node_get(entry, "from");
    bool signs = secret_is_aws_keys(secret);

    for (guint i = 0; i < secret->inject->len; i++)
        if ((((const Injection *)secret->inject->pdata[i])->kind == INJECT_SIGV4) != signs)
            return fail_at(node_at(node_get(entry, "inject"), i), error,
                           "either all of a secret's entries are sigv4, or none");
    if (node_get(from, "aws_sts"))
        return signs || fail_at(entry, error, "aws_sts needs \"inject\" entries with sigv4");
    if (signs && !node_get(from, "file") && !node_get(from, "env") && !node_get(from, "command"))
        return fail_at(from, error, "sigv4 needs AWS keys, from aws_sts, file, env or command");
    return true;
}

bool check_source(const SecretConfig *secret, const Node *entry, GError **error)
{
    const Node *from = node_get(entry, "from"), *exchange = node_get(from, "token_exchange");
    const Node *permissions = node_get(node_get(from, "github_app"), "permissions");

    if (permissions && !node_at(permissions, 0))
        return fail_at(permissions, error, "name at least one, or GitHub gives all the app's");
    return (!exchange || check_token_exchange(exchange, error)) &&
           check_injections(secret, entry, error);
}

static void add_path(GPtrArray *paths, const json_t *from)
{
    const char *path = field_text(from, "file");

    if (path && !g_ptr_array_find_with_equal_func(paths, path, g_str_equal, NULL))
        g_ptr_array_add(paths, g_strdup(path));
}

char **config_secret_files(const Config *config)
{
    GPtrArray *paths = g_ptr_array_new();

    for (size_t i = 0; i < config->secrets->len; i++) {
        const SecretConfig *secret = config->secrets->pdata[i];
        json_t *settings = json_object_iter_value(json_object_iter(secret->from)), *setting = NULL;
        const char *name = NULL;

        add_path(paths, secret->from);
        json_object_foreach(settings, name, setting)
            if (!g_str_equal(name, "policy") && !g_str_equal(name, "permissions"))
                add_path(paths, setting);
    }

    const json_t *remote = field_get(config->document, "remote");
    json_auto_t *remote_ca = json_pack("{sO*}", "file", field_get(remote, "ca"));
    add_path(paths, field_get(remote, "key"));
    add_path(paths, remote_ca);

    json_t *feed = NULL, *header = NULL;
    const char *kind = NULL, *header_name = NULL;
    json_object_foreach(config->record, kind, feed)
        json_object_foreach(field_get(feed, "headers"), header_name, header)
            add_path(paths, header);
    cluster_list_files(config, paths);
    g_ptr_array_add(paths, NULL);
    return (char **)g_ptr_array_free(paths, false);
}
