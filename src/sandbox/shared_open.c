/* From the configuration's `cluster` section to `facts`. */
#include "base/fd.h"
#include "policy/cluster_config.h"
#include "sandbox/named_file.h"
#include "sandbox/shared.h"
#include "store/shared.h"

#define MEMBERSHIP PRIVATE_DATA "/cluster-node" /* holds CLUSTER/NODE */
#define MEMBERSHIP_SIZE_MAX KIB

typedef struct {
    Service *service;
    GPtrArray *texts;
    GError *error;
} Reader;

/* The content of the file that `name` names, if it is given. */
static const char *read_named(Reader *reader, const json_t *section, const char *name)
{
    const char *path = field_text(section, name) ?: field_text(field_get(section, name), "file");
    char *text =
        path && !reader->error ? service_read_file(reader->service, path, &reader->error) : NULL;

    g_ptr_array_add(reader->texts, text);
    return text;
}

static WebSettings read_web(Reader *reader, const json_t *section, const char *url_name)
{
    return (WebSettings){field_text(section, url_name), read_named(reader, section, "ca"),
                         read_named(reader, section, "cert"), read_named(reader, section, "key")};
}

/* Its keys may have been revoked, and its paused sandboxes resumed, by other nodes. */
static bool check_membership(const Config *config, GError **error)
{
    g_autofree char *own =
        config->cluster ? g_strconcat(cluster_name(config), "/", cluster_node_name(config), NULL)
                        : NULL;

    if (!g_file_test(MEMBERSHIP, G_FILE_TEST_EXISTS))
        return !own || g_file_set_contents_full(MEMBERSHIP, own, -1,
                                                G_FILE_SET_CONTENTS_CONSISTENT |
                                                    G_FILE_SET_CONTENTS_DURABLE,
                                                0600, error);

    g_autofree char *known_as = file_read_text(AT_FDCWD, MEMBERSHIP, MEMBERSHIP_SIZE_MAX, error);
    return known_as &&
           (g_strcmp0(own, known_as) == 0 ||
            fail(error, ERR_UNAVAILABLE,
                 "this state directory is that of the cluster's node %s, and the configuration's "
                 "\"cluster\" does not say so; let Nomad start the server or, to leave the cluster "
                 "for good, remove data/cluster-node",
                 known_as));
}

bool shared_open(Service *service, GError **error)
{
    const Config *config = service->config;

    if (!check_membership(config, error))
        return false;
    if (!config->cluster)
        return true;

    const json_t *nomad = field_get(config->cluster, "nomad");
    const json_t *storage = field_get(config->cluster, "storage");
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    Reader reader = {service, texts};
    S3Settings s3 = {
        read_web(&reader, storage, "endpoint"),
        field_text(storage, "bucket"),
        cluster_name(config),
        field_text(storage, "region"),
        {read_named(&reader, storage, "access_key"), read_named(&reader, storage, "secret_key")}};
    FactsSettings settings = {cluster_name(config),
                              cluster_node_name(config),
                              {read_web(&reader, nomad, "address"), field_text(nomad, "node_id"),
                               read_named(&reader, nomad, "token"), field_text(nomad, "namespace")},
                              storage ? &s3 : NULL};

    if (reader.error) {
        g_propagate_prefixed_error(error, reader.error, "cluster: ");
        return false;
    }
    if (!(service->facts = facts_new(&settings, error)))
        return false;
    if (storage)
        catalog_share(service->catalog, service->facts);
    return store_share(service->store, service->facts, error);
}
