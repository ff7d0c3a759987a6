/* E2B's protocol: docs/e2b.md. It has three planes. The control plane takes keys. The other two
 * pose as servers inside a sandbox, on ENVD_PORT and INTERPRETER_PORT, and take its tokens. */
#pragma once

#include "api/call.h"
#include "sandbox/access.h"

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999
#define ENVD_VERSION "0.6.4" /* the lowest with which clients use every feature */
#define E2B_PATH_DEPTH_MAX 6

typedef struct {
    Service *service;
    HttpExchange *exchange;
    const HttpTarget *target;
    const char *domain;
    Client client;                       /* with a token: an agent that owns the sandbox */
    const char *ids[E2B_PATH_DEPTH_MAX]; /* what the route's "*"s matched */

    /* With a token only. */
    Sandbox *sandbox;
    Actor actor;

    bool over_tls;
    bool is_survey; /* another node asks, to put a page together */
} E2bCall;

typedef enum {
    E2B_AUTH_KEY,
    E2B_AUTH_ACCESS_TOKEN,
    E2B_AUTH_TRAFFIC_TOKEN,
    E2B_AUTH_SIGNATURE, /* the access token, or a URL signed with it */
    E2B_AUTH_NONE,      /* the handler's own affair; `client` is nobody */
} E2bAuth;

/* If it fails before its reply has begun, e2b_report_error answers. */
typedef bool E2bHandler(const E2bCall *call, GError **error);

/* A table of these ends with {0}, and is listed in routes.c. */
typedef struct {
    const char *method;
    const char *path; /* without the first slash; a segment "*" matches any */
    E2bHandler *serve;
    E2bAuth auth;
    const char *parameters[9]; /* any other is refused */
} E2bRoute;

/* The body, an object with none but these fields. An empty body counts as {}. */
MUST_CHECK json_t *e2b_read_json(const E2bCall *call, const char *const *fields, GError **error);
/* A query parameter; if it is absent, `value` stays. */
MUST_CHECK bool e2b_read_count(const E2bCall *call, const char *name, size_t *value,
                               GError **error);
/* A NULL `body` sends none. */
MUST_CHECK bool e2b_respond(const E2bCall *call, int status, const json_t *body, GError **error);
/* {"code": status, "message": ...} */
void e2b_respond_error(HttpExchange *exchange, int status, const char *message);
void e2b_report_error(HttpExchange *exchange, const GError *problem);
/* The 502 from which clients learn that a sandbox is gone. */
void e2b_report_gone(HttpExchange *exchange, const char *id);

/* The running sandbox that the first "*" names, if the key may do `action` with it. */
MUST_CHECK Sandbox *e2b_find_sandbox(const E2bCall *call, Action action, const char *operation,
                                     GError **error);
