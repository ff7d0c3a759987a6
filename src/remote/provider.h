/* HTTP calls to the provider. Whatever comes back is hostile. Any thread may use a Provider. */
#pragma once

#include "base/fields.h"
#include "http/body.h"
#include "http/tls.h"
#include "wire/remote.h"

#define IDLE_CONNECTIONS_MAX 4

typedef struct {
    const char *host, *authority;
    const char *prefix;     /* of every path */
    const TlsContext *tls;  /* NULL for cleartext */
    const char *sandbox_id; /* NULL for the control plane */
    const char *credential; /* the key, or that sandbox's token */
    int (*dial)(GError **error);

    pthread_mutex_t mutex;
    struct {
        Stream *stream;
        int64_t since;
    } idle[IDLE_CONNECTIONS_MAX];
} Provider;

/* One request and its reply. Set the first two. */
typedef struct {
    Provider *provider;
    Wait wait;
    Stream *stream; /* NULL as long as nothing can have been sent */
    HttpHead *response;
    HttpBodyReader body;
} Call;

/* Keeps the connection for another call, if the reply was read to its end. */
void call_clear(Call *call);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Call, call_clear)

/* With the credential. `user` is the guest's account; it and `content_type` may be NULL. */
HttpHead *provider_request(const Provider *provider, const char *method, const char *target,
                           const char *content_type, const char *user);

/* Fails unless the status is 2xx, and leaves the body to be read. */
MUST_CHECK bool call_send(Call *call, HttpHead *request, Cursor body, GError **error);
/* Its halves, for a body that the caller writes to `call->stream` in between. */
MUST_CHECK bool call_connect(Call *call, GError **error);
MUST_CHECK bool call_hear(Call *call, GError **error);
/* call_send with `message`, which may be NULL. Gives any JSON value; null for an empty body. */
MUST_CHECK json_t *call_json(Call *call, const char *method, const char *target, const char *user,
                             const json_t *message, GError **error);
/* 0 if no reply has come. */
int call_status(const Call *call);

/* The provider's own words, cut short and without the credential. */
char *provider_quote(const Provider *provider, Cursor words);
/* Sets `error` from the {"code", "message"} of an RPC, and returns false. */
bool fail_from_provider(const Provider *provider, const json_t *description, GError **error);
/* For an error in talking to the provider, which must not pass for one in talking to the server. */
bool blame_provider(GError **error);
