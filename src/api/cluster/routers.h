/* Inside api/cluster. */
#pragma once

#include "api/cluster/routing.h"
#include "cluster/forward.h"
#include "cluster/placement.h"
#include "cluster/survey.h"

#define UNREACHABLE_HEADER "Fumehood-Unreachable"
#define SURVEY_WAIT_MS (30 * SECOND_MS)
#define RECORD_WAIT_MS (100 * SECOND_MS) /* within what the command line waits for a reply */

typedef struct {
    const Call *call;
    Cluster *cluster;
    Api api;
    const HttpHead *request;
    Origin origin;
    const char *id; /* what the route's first "*" matched */
} Trip;

typedef Routed Router(const Trip *trip, GError **error);

Router route_run, route_e2b_create, route_mcp, route_build, route_template;
Router route_volume, route_volume_create, route_checkpoint, route_secrets;
Router view_sandboxes, view_volumes, view_checkpoints, view_e2b_page, view_e2b_volumes, view_usage,
    view_record, view_report;

MUST_CHECK Routed route_to_sandbox(const Trip *trip, const char *id, bool to_guest, GError **error);
/* For a URL that only its signature ties to a sandbox. */
Router route_signed;
/* To this node, which may be our own, and no other. `what` is there, as in "the volume". */
MUST_CHECK Routed route_to(const Trip *trip, const Peer *peer, const char *what, GError **error);
/* Whether `text` is an id whose home is a known node. */
bool find_home(const Trip *trip, const char *text, Peer *ret_peer);

/* The body, which stays for whoever serves the request. It is NULL, and no failure, if it is no
 * JSON object: that is theirs to refuse. */
MUST_CHECK bool peek_json(const Trip *trip, size_t size_max, json_t **ret_body, GError **error);
/* What it takes to start that. False if no node could, which this one can say as well as any. */
bool need_for(const Trip *trip, const GArray *peers, Ask ask, Need *ret_need);
/* To the node that placement_choose gives. */
MUST_CHECK Routed route_by_need(const Trip *trip, const Need *need, GError **error);

/* What one of the caller's things goes by; NULL matches any. */
typedef struct {
    const char *name, *agent, *user;
} Wanted;

/* These leave `ret_holder->member` NULL if no node has it. They fail if a silent one might. */
MUST_CHECK bool find_volume(const Trip *trip, Wanted wanted, Peer *ret_holder, GError **error);
MUST_CHECK bool find_checkpoint(const Trip *trip, Wanted wanted, Peer *ret_holder, GError **error);
MUST_CHECK bool find_secrets(const Trip *trip, Peer *ret_holder, GError **error);

Question trip_question(const Trip *trip, const char *target);
/* Asks every node. If this one refuses, that is the reply: it returns NULL, and says in
 * `ret_routed` how that went. Else the reply will name the nodes that did not answer. */
MUST_CHECK GArray *view_gather(const Trip *trip, const Question *question, Routed *ret_routed,
                               GError **error);

static inline Routed routed_away_if(bool answered)
{
    return answered ? ROUTED_AWAY : ROUTED_FAILED;
}
