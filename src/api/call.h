/* One HTTP request, on its way to a handler. Handlers only translate: sandbox/ decides. */
#pragma once

#include "cluster/origin.h"
#include "http/exchange.h"
#include "http/target.h"
#include "http/tls.h"
#include "sandbox/service.h"

#define ENV_COUNT_MAX 4096
#define RETRY_AFTER_SECONDS "1"

typedef struct Cluster Cluster;

/* How the server is reached over TCP. Never freed. */
typedef struct {
    const char *url;       /* NULL if it is not */
    const char *domain;    /* under which guests' ports have their names */
    const TlsContext *tls; /* may be NULL */
    Cluster *cluster;      /* NULL on one machine */
} Entrance;

typedef struct {
    Service *service;
    HttpExchange *exchange;
    const HttpTarget *target;
    Client client;
    bool on_socket; /* so known by uid, if there is no key */
    const Entrance *entrance;
    int64_t uid; /* on the socket, whatever key comes with it; else -1 */
    bool over_tls;
    const Origin *origin; /* if another node has passed it on */
} Call;

/* Serves a connection to its end. Takes ownership of `fd`. */
void api_serve_connection(Service *service, const Entrance *entrance, int fd);
/* Answers the request that `call.exchange` has read. */
void api_serve_request(Call call);

/* Answers a request for the native API, unless it fails before the reply has begun. */
MUST_CHECK bool native_serve(Call *call, GError **error);
void native_report_error(HttpExchange *exchange, const GError *problem);
