/* Volumes: named folders with a quota, which an agent and its user own. A description is
 * {"volume_id", "name", "agent", "user", "size", "inodes", "created_at", "sandboxes"}. */
#pragma once

#include "sandbox/service.h"

/* Who asks about volumes. */
typedef struct {
    Service *service;
    const Client *client;
    const char *agent, *user; /* the caller's word; may be NULL */
} VolumeAsker;

/* A `size` or `inodes` of 0 is the default. */
MUST_CHECK json_t *volume_create(const VolumeAsker *asker, const char *name, int64_t size,
                                 int64_t inodes, GError **error);
MUST_CHECK json_t *volume_list(const VolumeAsker *asker, GError **error);
/* `wanted` is an id, or a name among the asker's own. */
MUST_CHECK json_t *volume_describe(const VolumeAsker *asker, const char *wanted, GError **error);
/* Adds "free_bytes" and "free_inodes" to a description, which takes mounting the volume. */
MUST_CHECK bool volume_add_space(Service *service, json_t *description, GError **error);
/* ERR_CONFLICT while a sandbox has it, also a paused one. */
MUST_CHECK bool volume_remove(const VolumeAsker *asker, const char *wanted, GError **error);

/* The sizes of an agent's volumes together. */
int64_t volumes_storage(Service *service, const char *agent);
/* Removes those that the last server was making or removing. */
void volumes_recover(Service *service);

/* The rest is for this folder, and deals in the store's form of a volume. */

/* The one of an owner's that has this name or id. Borrows from `volumes`. */
MUST_CHECK json_t *volume_pick(const json_t *volumes, const Grant *owner, const char *wanted,
                               GError **error);
/* Those that are whole. */
MUST_CHECK json_t *volumes_stored(Service *service, const char *agent, const char *id,
                                  GError **error);
/* Fails if one of a sandbox's volumes has been removed. */
MUST_CHECK bool volumes_still_exist(Service *service, const json_t *mounts, GError **error);
