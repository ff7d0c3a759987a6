/* The operator's YAML file, parsed and checked. Immutable once made. */
#pragma once

#include "base/shape.h"
#include "base/units.h"
#include "policy/egress_config.h"

#define CONFIG_SIZE_MAX (4 * MIB)

typedef struct {
    char *template;
    char *tier; /* "auto", or a boundary's name */
    int size;
    Limits limits; /* those that are not given are the template's */
} PoolConfig;

typedef struct Rights Rights;

/* An agent's `record`. Each level includes those before it. */
typedef enum {
    RECORD_REQUESTS,
    RECORD_STEPS,
    RECORD_READS,
} RecordLevel;

/* Indexed by RecordLevel, and NULL-terminated. */
extern const char *const RECORD_LEVEL_NAMES[];

typedef struct {
    char *sha256; /* of the text, in hex */

    /* Of PoolConfig *. Without a `pools` key: one pool of 2, for base on auto. */
    GPtrArray *pools;

    /* `capacity`: the most that all sandboxes may hold together; 0 to derive it from the host. */
    int64_t capacity_memory, capacity_disk, capacity_sandboxes;

    /* `engines`: absolute paths of programs to use; NULL to look in the usual places. */
    char *firecracker, *qemu, *runsc, *oci_runtime;
    bool gvisor_on_kvm; /* its `gvisor_platform` */

    json_t *document; /* the whole file, which has passed the schema */
    json_t *oidc;     /* its `oidc` section; may be NULL */
    json_t *record;   /* the `record` section, which has passed the schema; may be NULL */
    json_t *cluster;  /* the same for `cluster` */

    EgressConfig egress;
    GPtrArray *secrets; /* of SecretConfig * */

    /* For decide.h alone. */
    GHashTable *agents; /* name to Rights * */
    GHashTable *users;  /* the same; NULL without `users` and `groups` */
    GPtrArray *groups;  /* of Rights *, in the order written */
    GHashTable *uids;   /* uid to the name of its agent */
} Config;

/* Empty text gives the defaults. `file_name` is for messages. */
MUST_CHECK Config *config_parse(Cursor text, const char *file_name, GError **error);
void config_free(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_free)

/* Whether a server that started with `first` can take `next` in its place. */
MUST_CHECK bool config_check_reload(const Config *first, const Config *next, GError **error);

/* NULL if there is none of that name. */
const SecretConfig *config_find_secret(const Config *config, const char *name);
/* "; did you mean ...?", for a name that config_find_secret does not find. */
char *config_suggest_secret(const Config *config, const char *name);
/* Every file that the secrets name, once each, NULL-terminated, always in the same order. */
char **config_secret_files(const Config *config);
