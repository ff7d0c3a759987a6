/* The one path. Every entrance calls the functions of this folder, and each of those authorizes,
 * records and acts, in that order. */
#pragma once

#include <stdatomic.h>

#include "egress/egress.h"
#include "sandbox/pool.h"
#include "secrets/ca.h"
#include "secrets/oidc.h"
#include "store/store.h"
#include "template/catalog.h"

typedef struct Admissions Admissions;
typedef struct Facts Facts;
typedef struct Feeds Feeds;
typedef struct Registry Registry;
typedef struct Snapshots Snapshots;

/* One per server, and never freed. */
typedef struct {
    /* A reload replaces it. No Config is ever freed, so whatever points into one stays valid. */
    const Config *_Atomic config;
    const Config *first_config;
    GPtrArray *configs; /* those that reloads have brought */
    const char *config_name;
    HostFacts host;
    atomic_bool has_warned_of_emulation;
    Record *record;
    Feeds *feeds;
    Store *store;
    Facts *facts; /* store/facts.h; NULL outside a cluster */
    Catalog *catalog;
    int launcher_fd;
    Ca *ca;
    Broker *broker;
    Oidc *oidc;
    Admissions *admissions;
    EgressHub *egress;
    Engines *engines;
    Capacity *capacity;
    Pools *pools;
    Registry *registry;
    Snapshots *snapshots;
} Service;

/* Who is on a connection. */
typedef struct {
    Caller caller;
    const char *address; /* for the record */
    int hangup_fd;       /* their socket: work for them ends when it hangs up */
} Client;

typedef struct {
    const Config *config;
    const char *config_name;
    HostFacts host;
    int launcher_fd;
    const char *vm_identity;
    bool on_demand;
} ServiceSetup;

MUST_CHECK Service *service_start(const ServiceSetup *setup, GError **error);

/* That one of the files which the launcher opens for us. */
MUST_CHECK int service_open_file(void *service, size_t index, Wait wait, GError **error);

/* Finds the key, or records the failure. `secret` may be NULL. */
MUST_CHECK ApiKey *service_authenticate(Service *service, const char *secret, const char *address,
                                        GError **error);

/* Borrows from the key. */
MUST_CHECK bool caller_from_key(const ApiKey *key, Caller *ret_caller, GError **error);

/* The actor of a request. Without a grant, the names are the caller's own word in `ask`. */
Actor service_actor(const Service *service, const Client *client, const Ask *ask,
                    const Grant *grant);
/* `actor`, in the session and sandbox of `about`. */
Actor actor_in_sandbox(Actor actor, const Actor *about);
/* Asks today's policy, records nothing, and says which policy that was. `about` may be NULL. */
MUST_CHECK Grant *service_judge(Service *service, const Caller *caller, const Ask *ask,
                                const Actor *about, const char **ret_policy_sha256, GError **error);
/* Records `refusal`, copies it to `error`, and returns false. */
bool service_refuse(Service *service, const Actor *actor, const char *operation, json_t *details,
                    const GError *refusal, GError **error);
/* Asks the policy. A refusal is recorded here, and a grant by the caller, who knows more. */
MUST_CHECK Grant *service_decide(Service *service, const Client *client, const Ask *ask,
                                 const Actor *about, const char *operation, json_t *details,
                                 GError **error);

/* As pools_describe, for those who may read the record. */
MUST_CHECK json_t *service_list_pools(Service *service, const Client *client, GError **error);
