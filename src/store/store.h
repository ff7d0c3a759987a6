/* The server's state, in SQLite. Any thread may call any of this. */
#pragma once

#include "base/fields.h"

#define API_KEY_PREFIX "e2b_"
#define API_KEY_DIGITS 40

typedef struct Store Store;

/* Makes or migrates the database; refuses one from a later release. */
MUST_CHECK Store *store_open(const char *path, GError **error);
void store_close(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_close)

typedef struct {
    char *id, *agent, *role;
    char *user;            /* may be NULL */
    int64_t expires_at_ms; /* since the epoch, or 0; only for store_key_create */
} ApiKey;

void api_key_free(ApiKey *key);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ApiKey, api_key_free)

/* Returns the secret, "e2b_" and 40 hex digits as E2B's clients demand; only its hash is kept. */
MUST_CHECK char *store_key_create(Store *store, const ApiKey *key, GError **error);
/* ERR_UNAUTHENTICATED if there is no such key, or it has expired or been revoked. */
MUST_CHECK ApiKey *store_key_find(Store *store, const char *secret, GError **error);
/* Oldest first: {"id", "prefix", "agent", "user", "role", "status", "created_at", "expires_at",
 * "revoked_at"}. A status is active, expired or revoked. */
MUST_CHECK json_t *store_key_list(Store *store, GError **error);
/* ERR_NOT_FOUND. In a cluster this asks Nomad, where the functions around it go by a copy. */
MUST_CHECK bool store_key_is_revoked(Store *store, const char *id, bool *ret_is_revoked,
                                     GError **error);
/* The same for what a caller acts under, which for a sandbox's token may be no key. */
MUST_CHECK bool store_caller_is_revoked(Store *store, const char *key_id, bool *ret_is_revoked,
                                        GError **error);
/* False also if that cannot be told. */
bool store_key_is_active(Store *store, const char *id);
MUST_CHECK bool store_key_revoke(Store *store, const char *id, GError **error);

/* Sandboxes whose start is in the record and whose end is not yet, so that the next server can
 * close the books after a crash. On every run's path, so it survives kill -9 but does not sync. */
MUST_CHECK bool store_sandbox_add(Store *store, const char *id, const char *owner,
                                  const json_t *description, GError **error);
/* This one syncs: without the entry, the last pause would pass for the sandbox's latest state. */
MUST_CHECK bool store_sandbox_note_resumed(Store *store, const char *id, const char *owner,
                                           const json_t *description, GError **error);
MUST_CHECK bool store_sandbox_remove(Store *store, const char *id, GError **error);
/* An array of the descriptions. */
MUST_CHECK json_t *store_sandbox_list(Store *store, GError **error);

/* Secrets that callers store. The gate needs their values, so those are kept as they are. */
typedef struct {
    const char *agent;
    const char *user; /* the key's; may be NULL */
} SecretOwner;

MUST_CHECK bool store_secret_add(Store *store, SecretOwner owner, const char *id, const char *name,
                                 const char *value, const json_t *metadata, GError **error);
MUST_CHECK bool store_secret_update(Store *store, const char *id, const char *value,
                                    const json_t *metadata, GError **error);
MUST_CHECK bool store_secret_remove(Store *store, const char *id, GError **error);
/* An array of {"id", "name", "metadata", "version", "created_at", "updated_at"}. */
MUST_CHECK json_t *store_secret_list(Store *store, SecretOwner owner, GError **error);
/* ERR_DENIED if the owner has none of that name. */
MUST_CHECK char *store_secret_read(Store *store, SecretOwner owner, const char *name,
                                   GError **error);
