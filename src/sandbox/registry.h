/* The sandboxes that run, are on standby or are paused, and the requests that name one. */
#pragma once

#include "sandbox/sandbox.h"

Registry *registry_new(void);

/* Takes a reference, in place of any of the same id, of which the caller holds one. Once the server
 * is stopping, it takes only paused ones. */
MUST_CHECK bool registry_put(Registry *registry, Sandbox *sandbox, GError **error);
/* Returns whether it was there. The caller holds a reference. */
bool registry_remove(Registry *registry, Sandbox *sandbox);
/* New references, with no question asked. A paused one has no machine. */
GPtrArray *registry_all(Registry *registry);
Sandbox *registry_look_up(Registry *registry, const char *id);
/* Those that ran when the last server stopped abruptly. They are noted before any request. */
void registry_note_lost(Registry *registry, const char *id);
bool registry_has_lost(const Registry *registry, const char *id);
/* These count every Sandbox but the paused, from before it starts until its books are closed. */
void registry_note_made(Registry *registry);
void registry_note_freed(Registry *registry);

/* How long there has been none of those; negative while there is one. */
int64_t registry_idle_ms(Registry *registry);
void registry_close(Registry *registry);
void registry_await_empty(Registry *registry, int64_t deadline);

/* What a client was granted in a sandbox, and who that makes it in the record. */
typedef struct {
    Grant *grant;
    Actor actor; /* borrows from the grant, the client and the sandbox */
} Permit;

void permit_clear(Permit *permit);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Permit, permit_clear)

/* Whatever changes a sandbox's state does so in its turn, which one thread has at a time. Only a
 * kill waits for none. */
typedef struct {
    Registry *registry;
    char *id;
    Sandbox *sandbox; /* from turn_take: the one that has the id now */
    Permit permit;    /* from sandbox_find_in_turn */
} Turn;

void turn_clear(Turn *turn);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Turn, turn_clear)

/* ERR_NOT_FOUND if the sandbox is over by then. */
MUST_CHECK bool turn_take(Sandbox *sandbox, int hangup_fd, Turn *turn, GError **error);
/* These two look nothing up. */
bool turn_try(Sandbox *sandbox, Turn *turn);
void turn_await(Sandbox *sandbox, Turn *turn);

/* A sandbox, if the client may do what `ask` says with it. For any action but ACTION_SEE and
 * ACTION_KILL it is running, as from sandbox_wake. */
MUST_CHECK Sandbox *sandbox_find(Service *service, const Client *client, const char *id, Ask ask,
                                 const char *operation, Permit *ret_permit, GError **error);
/* The same for a lasting one, in whatever state it is, and with its turn. */
MUST_CHECK bool sandbox_find_in_turn(Service *service, const Client *client, const char *id,
                                     Ask ask, const char *operation, Turn *turn, GError **error);
/* Those that the client may see, oldest first. */
json_t *sandbox_list(Service *service, const Client *client);
/* Returns once its processes, or its pause, are gone. */
MUST_CHECK bool sandbox_kill(Service *service, const Client *client, const char *id,
                             GError **error);
/* Kills those that a key started, paused or not. */
void sandboxes_end_for_key(Service *service, const char *key_id, const char *reason);
