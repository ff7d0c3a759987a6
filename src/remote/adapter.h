/* Init's operations of wire/guest.h, done in the provider's sandbox. Each sends its own reply. The
 * server keeps the time, so waits end only when it hangs up. */
#pragma once

#include "remote/provider.h"
#include "wire/frame.h"
#include "wire/guest.h"

/* Bash: enters "$1", making it if need be, as init would: as the user, or else for the user. */
#define ENTER_DIRECTORY                                    \
    "{ [[ -d $1 ]] || mkdir -p -- \"$1\" 2>/dev/null ||\n" \
    "    sudo -n install -d -o \"$(id -u)\" -g \"$(id -g)\" -- \"$1\"; } && cd -- \"$1\""

typedef struct {
    Provider *provider;
    Stream *server;
    json_t *request;
    Wait wait;
} Operation;

/* Serves operations until the connection can carry no more. */
void adapter_serve(Provider *provider, Stream *server);

/* A string field of the request; "" if there is none. */
const char *operation_text(const Operation *operation, const char *name);
/* The guest's account that it acts as. */
const char *operation_user(const Operation *operation);
/* Takes `reply`. */
MUST_CHECK bool operation_reply(const Operation *operation, json_t *reply, GError **error);

MUST_CHECK bool adapt_exec(const Operation *operation, GError **error);
MUST_CHECK bool adapt_signal(const Operation *operation, GError **error);
MUST_CHECK bool adapt_put(const Operation *operation, GError **error);
MUST_CHECK bool adapt_get(const Operation *operation, GError **error);
MUST_CHECK bool adapt_stat(const Operation *operation, GError **error);
MUST_CHECK bool adapt_mkdir(const Operation *operation, GError **error);
MUST_CHECK bool adapt_move(const Operation *operation, GError **error);
MUST_CHECK bool adapt_remove(const Operation *operation, GError **error);
MUST_CHECK bool adapt_list(const Operation *operation, GError **error);
MUST_CHECK bool adapt_read(const Operation *operation, GError **error);
MUST_CHECK bool adapt_write(const Operation *operation, GError **error);
