/* API keys, and the tokens that say which user a caller acts for. */
#pragma once

#include "sandbox/service.h"

#define USER_TOKEN_HEADER "Fumehood-User-Token"

/* Gives an authenticated client the user of `token`, which may be NULL. The client then borrows
 * `*ret_user`. A bad token is recorded. */
MUST_CHECK bool client_take_token(Service *service, Client *client, const char *token,
                                  char **ret_user, GError **error);

typedef struct {
    const char *agent;
    const char *user, *role; /* may be NULL */
    int64_t life_ms;         /* 0 for a key that does not expire */
} KeyOrder;

/* Returns {"key", "id", "agent", "user", "role", "expires_at"}. */
MUST_CHECK json_t *keys_create(Service *service, const Client *client, const KeyOrder *order,
                               GError **error);
/* As store_key_list. */
MUST_CHECK json_t *keys_list(Service *service, const Client *client, GError **error);
/* Also ends the sandboxes that it started, and withdraws what it has asked a person for. */
MUST_CHECK bool keys_revoke(Service *service, const Client *client, const char *id, GError **error);
/* Ends what a revoked key has on this node. */
void keys_end_revoked(Service *service, const char *id);
