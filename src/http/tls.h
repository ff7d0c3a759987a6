/* TLS 1.2 and 1.3 as a layer of a Stream. One thread may read while another writes. A peer that
 * closes without close_notify is ERR_CLOSED, never the end of the stream. Input may wait inside
 * the layer, so read the stream rather than poll its descriptor. Link `http_tls`. */
#pragma once

#include "base/stream.h"

/* Immutable, and shared between threads and streams; a stream may outlive it. Both kinds offer
 * only http/1.1 in ALPN. */
typedef struct TlsContext TlsContext;

MUST_CHECK TlsContext *tls_server_context_new(Cursor chain_pem, Cursor key_pem, GError **error);
/* Trusts the certificates in `roots_pem`, which may be empty, and the system's if asked. */
MUST_CHECK TlsContext *tls_client_context_new(bool system_roots, Cursor roots_pem, GError **error);

typedef struct {
    Cursor roots_pem, chain_pem, key_pem;
    const char *name; /* that the certificate must be for */
} TlsIdentity;

/* For TLS 1.3 in which both ends show a certificate under the same roots. Refuses an identity that
 * the other end would refuse. */
MUST_CHECK TlsContext *tls_mutual_context_new(const TlsIdentity *identity, bool accepts,
                                              GError **error);
void tls_context_free(TlsContext *context);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TlsContext, tls_context_free)

/* Shakes hands. What the stream has buffered, such as a ClientHello that was inspected, counts as
 * the peer's first bytes. After a failure the stream is good only for freeing. */
MUST_CHECK bool tls_accept(Stream *stream, const TlsContext *context, Wait wait, GError **error);
/* `host` is a name or an address. A certificate that does not verify for it is ERR_DENIED. */
MUST_CHECK bool tls_connect(Stream *stream, const TlsContext *context, const char *host, Wait wait,
                            GError **error);

/* The name that an accepted client asked for, or NULL. */
const char *tls_server_name(const Stream *stream);
/* NAME, if an accepted client has shown a certificate for NAME.`domain`. Else ERR_DENIED. */
MUST_CHECK char *tls_client_name_under(const Stream *stream, const char *domain, GError **error);
/* Sends close_notify; reading goes on. Freeing a stream does not, so that a failure never looks
 * like a clean end. Does nothing on a stream without TLS. */
MUST_CHECK bool tls_close_write(Stream *stream, Wait wait, GError **error);
