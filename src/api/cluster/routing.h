/* In a cluster, any node takes any request. These say whether it is served here, and if not, see to
 * its reply. They decide no rights: the node that serves a request does that. */
#pragma once

#include "api/call.h"

typedef enum {
    ROUTED_HERE, /* go on as on one machine */
    ROUTED_AWAY, /* it has been answered */
    ROUTED_FAILED,
} Routed;

typedef enum {
    API_NATIVE,
    API_E2B,
} Api;

/* Before the caller is known, for requests that name by id what they are about. */
MUST_CHECK Routed cluster_route_by_id(const Call *call, Api api, GError **error);
/* For the rest, once the caller is known. */
MUST_CHECK Routed cluster_route(const Call *call, Api api, GError **error);

/* Serves a connection from another node to its end. Takes ownership of `fd`. */
void cluster_serve_connection(Service *service, const Entrance *entrance, int fd);
/* Adds what this node knows of silent nodes' sandboxes, as far as the caller may see them. */
void cluster_list_lost(const Call *call, json_t *sandboxes);
