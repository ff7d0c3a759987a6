#include "http/tls_context.h"

#include <openssl/x509v3.h>

#include "http/openssl.h"

static const uint8_t PROTOCOLS[] = "\x08http/1.1";
#define PROTOCOLS_SIZE (sizeof PROTOCOLS - 1)

static TlsContext *context_new(const SSL_METHOD *method, GError **error)
{
    SSL_CTX *ssl = SSL_CTX_new(method);

    if (!ssl)
        return fail_null(error, ERR_FAILED, "cannot set up TLS: %s", openssl_reason());
    SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
    /* Without renegotiation a write never waits for input, which the reading thread would take. */
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(ssl, 0);
    SSL_CTX_set_read_ahead(ssl, 1);

    TlsContext *context = g_new0(TlsContext, 1);
    context->ssl = ssl;
    return context;
}

void tls_context_free(TlsContext *context)
{
    SSL_CTX_free(context->ssl);
    g_free(context);
}

static int choose_protocol(G_GNUC_UNUSED SSL *ssl, const uint8_t **ret_name, uint8_t *ret_size,
                           const uint8_t *offer, unsigned offer_size, G_GNUC_UNUSED void *unused)
{
    Cursor names = cursor_from(offer, offer_size), name = {0};

    while (cursor_take_prefixed8(&names, &name)) {
        if (cursor_equals(name, "http/1.1")) {
            *ret_name = name.data;
            *ret_size = (uint8_t)name.size;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_NOACK;
}

static bool use_identity(SSL_CTX *ssl, const GPtrArray *chain, EVP_PKEY *key, GError **error)
{
    bool used = SSL_CTX_use_certificate(ssl, chain->pdata[0]) && SSL_CTX_use_PrivateKey(ssl, key) &&
                SSL_CTX_check_private_key(ssl);

    for (size_t i = 1; used && i < chain->len; i++)
        used = SSL_CTX_add1_chain_cert(ssl, chain->pdata[i]);
    return used ||
           fail(error, ERR_INVALID, "cannot use this certificate and key: %s", openssl_reason());
}

TlsContext *tls_server_context_new(Cursor chain_pem, Cursor key_pem, GError **error)
{
    g_autoptr(GPtrArray) chain = openssl_parse_certificates(chain_pem, error);
    g_autoptr(EVP_PKEY) key = chain ? openssl_parse_key(key_pem, error) : NULL;
    g_autoptr(TlsContext) context = key ? context_new(TLS_server_method(), error) : NULL;

    if (!context || !use_identity(context->ssl, chain, key, error))
        return NULL;
    SSL_CTX_set_alpn_select_cb(context->ssl, choose_protocol, NULL);
    return g_steal_pointer(&context);
}

static bool add_roots(SSL_CTX *ssl, Cursor pem, GError **error)
{
    g_autoptr(GPtrArray) roots = openssl_parse_certificates(pem, error);

    for (size_t i = 0; roots && i < roots->len; i++)
        if (!X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), roots->pdata[i]))
            return fail_openssl(error, "cannot trust a certificate");
    return roots;
}

TlsContext *tls_client_context_new(bool system_roots, Cursor roots_pem, GError **error)
{
    g_autoptr(TlsContext) context = context_new(TLS_client_method(), error);

    if (!context || (roots_pem.size > 0 && !add_roots(context->ssl, roots_pem, error)))
        return NULL;
    if ((system_roots && !SSL_CTX_set_default_verify_paths(context->ssl)) ||
        SSL_CTX_set_alpn_protos(context->ssl, PROTOCOLS, PROTOCOLS_SIZE) != 0)
        return fail_null(error, ERR_FAILED, "cannot set up TLS: %s", openssl_reason());
    SSL_CTX_set_verify(context->ssl, SSL_VERIFY_PEER, NULL);
    /* As in curl: an operator may name an intermediate as the thing to trust. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context->ssl), X509_V_FLAG_PARTIAL_CHAIN);
    return g_steal_pointer(&context);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_STORE_CTX, X509_STORE_CTX_free)

static bool check_identity(SSL_CTX *ssl, const char *name, int purpose, GError **error)
{
    g_autoptr(X509_STORE_CTX) check = X509_STORE_CTX_new();
    X509 *own = SSL_CTX_get0_certificate(ssl);
    STACK_OF(X509) *chain = NULL;

    if (X509_check_host(own, name, 0,
                        X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT,
                        NULL) != 1)
        return fail(error, ERR_INVALID, "the certificate needs the alternative name DNS:%s", name);
    SSL_CTX_get0_chain_certs(ssl, &chain);
    if (!check || !X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(ssl), own, chain) ||
        !X509_STORE_CTX_set_purpose(check, purpose))
        return fail_openssl(error, "cannot check the certificate");
    return X509_verify_cert(check) == 1 ||
           fail(error, ERR_INVALID, "the certificate does not verify for a %s: %s",
                purpose == X509_PURPOSE_SSL_SERVER ? "server" : "client",
                X509_verify_cert_error_string(X509_STORE_CTX_get_error(check)));
}

TlsContext *tls_mutual_context_new(const TlsIdentity *identity, bool accepts, GError **error)
{
    g_autoptr(GPtrArray) chain = openssl_parse_certificates(identity->chain_pem, error);
    g_autoptr(EVP_PKEY) key = chain ? openssl_parse_key(identity->key_pem, error) : NULL;
    g_autoptr(TlsContext) context =
        key ? context_new(accepts ? TLS_server_method() : TLS_client_method(), error) : NULL;

    if (!context || !use_identity(context->ssl, chain, key, error) ||
        !add_roots(context->ssl, identity->roots_pem, error))
        return NULL;
    SSL_CTX_set_min_proto_version(context->ssl, TLS1_3_VERSION);
    SSL_CTX_set_verify(context->ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context->ssl), X509_V_FLAG_PARTIAL_CHAIN);
    return check_identity(context->ssl, identity->name,
                          accepts ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT, error)
               ? g_steal_pointer(&context)
               : NULL;
}
