/* What may exist at the provider. An intent is on disk before the create is sent, and stays until
 * the provider has destroyed the sandbox. A sweeper pursues those that nobody holds: an earlier
 * server's, and those whose first try failed. */
#pragma once

#include "sandbox/service.h"

typedef struct Intent Intent;

/* `owner` is the sandbox's, as sandbox_describe gives it. */
MUST_CHECK Intent *intent_declare(Service *service, const json_t *owner, GError **error);
/* Random. The sandbox carries it at the provider, to be found by if its id never arrives. */
const char *intent_mark(const Intent *intent);
MUST_CHECK bool intent_confirm(Intent *intent, const char *provider_id, GError **error);
/* Both free it. The first is for when nothing was made; the second destroys what was. */
void intent_withdraw(Intent *intent);
void intent_settle(Intent *intent);

/* Starts the sweeper, if an earlier server left any. */
void intents_recover(Service *service);
