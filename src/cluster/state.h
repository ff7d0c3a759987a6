/* Inside src/cluster: what members.c and watch.c share. */
#pragma once

#include "cluster/members.h"

struct Cluster {
    Service *service;
    const char *name;
    Host host; /* where it listens */
    uint16_t port;
    TlsContext *accepting, *connecting;
    atomic_bool is_leaving;

    pthread_mutex_t mutex; /* over the rest, and over each Member */
    pthread_cond_t probed;
    GHashTable *by_hint; /* all that there have ever been */
    GPtrArray *members;  /* those that are not forgotten, by name */
    int64_t asked_at, listed_at;
};

struct Member {
    Cluster *cluster;
    Peer peer;
    bool is_probed;    /* a thread does that, and it is among the members */
    int64_t listed_at; /* when the catalogue last had it */
    json_t *sandboxes; /* if this node keeps its list */
    char *mark;
};

/* Does nothing if it was asked a moment ago. */
void cluster_read_catalogue(Cluster *cluster);
