/* The templates that agents have built. Each has one owner, an agent, and tags that lead to its
 * builds. A build is a description in template.json's form that also names its "image". An image
 * stays for as long as a build, the cache of pulls or a loaded Template refers to it.
 *
 * A reference is NAME or ID, and then optionally :TAG. Any thread may call any of this. */
#pragma once

#include "template/template.h"

#define BUILDER_TEMPLATE "builder"
#define DEFAULT_TAG "default"
#define CACHE_KEEPS_MS (7 * 24 * HOUR_MS) /* since the last use */

typedef struct Catalog Catalog;

MUST_CHECK Catalog *catalog_open(int launcher_fd, GError **error);
/* Removes the images that a crash left without a reference, once snapshots have loaded theirs. */
void catalog_sweep(Catalog *catalog);

/* A built-in template, or one of the owner's. */
MUST_CHECK Template *catalog_load(Catalog *catalog, const char *owner, const char *reference,
                                  GError **error);
/* For a description whose image is held by a Template that is loaded. */
MUST_CHECK Template *catalog_describe(Catalog *catalog, const char *name, const json_t *description,
                                      GError **error);
/* Has the launcher copy the image, and adds its "image", "digest" and "size" to `description`. */
MUST_CHECK Template *catalog_adopt(Catalog *catalog, const char *name, int image_fd,
                                   json_t *description, GError **error);

/* Images by the "key" in their description, which stands for all that went into them. */
Template *catalog_recall(Catalog *catalog, const char *name, const char *key);
MUST_CHECK bool catalog_remember(Catalog *catalog, const char *owner, const Template *pulled,
                                 GError **error);

/* Those that set-up can make, and whatever else root has put in the cache. */
bool template_is_built_in(const char *name);
/* Refuses the names of built-in templates. */
MUST_CHECK bool template_name_check(const char *name, GError **error);
MUST_CHECK bool template_tags_check(const json_t *tags, GError **error);
char *template_id_for(const char *owner, const char *name);

/* Points the tags at this build, which has a "build_id". Makes the template if need be. */
MUST_CHECK bool catalog_commit(Catalog *catalog, const char *owner, const char *name,
                               const json_t *build, const json_t *tags, GError **error);
/* A copy of {"template_id", "name", "agent", "created_at", "updated_at", "build_count", "tags"},
 * where "tags" maps each to its build. A tag in `reference` must exist. */
MUST_CHECK json_t *catalog_get(Catalog *catalog, const char *owner, const char *reference,
                               GError **error);
/* An array of those; everybody's for a NULL `owner`. */
json_t *catalog_list(Catalog *catalog, const char *owner);
/* Removes those tags; and the template, with its last tag or if `tags` is NULL. */
MUST_CHECK bool catalog_remove(Catalog *catalog, const char *owner, const char *name,
                               const json_t *tags, GError **error);

/* In a cluster with storage, the templates are the cluster's. catalog_list goes by this node's
 * copy, and the others ask. An image is sent before a template names it, and fetched when it is
 * loaded. */
#define SHARED_TEMPLATES "templates/" /* under WATCHED, by id */
struct Facts;
void catalog_share(Catalog *catalog, struct Facts *facts);
/* Both bring the copy up to date, the first by a listing of those facts. */
MUST_CHECK bool catalog_follow(Catalog *catalog, json_t *listed, GError **error);
MUST_CHECK bool catalog_refresh(Catalog *catalog, GError **error);
/* Gives the cluster the templates and images that it lacks. */
MUST_CHECK bool catalog_publish(Catalog *catalog, GError **error);

/* What precedes the colon, and what follows it or NULL. */
char *reference_name(const char *reference);
const char *reference_tag(const char *reference);
