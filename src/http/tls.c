/* OpenSSL lets one thread at a time use a connection. No call here blocks, so a mutex around each
 * is enough: the reader and the writer do their waiting outside it, in the Stream. */
#include <errno.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "http/openssl.h"
#include "http/tls_context.h"

typedef struct {
    pthread_mutex_t mutex;
    SSL *ssl;
    int fd;
    GByteArray *early; /* what the stream had read before TLS began */
    int socket_errno;  /* of the last transfer that failed; 0 at the end of input */
    GError *read_error;
    bool write_closed;
} Tls;

static int transferred(BIO *bio, ssize_t size, int direction)
{
    Tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    else if (size <= 0)
        tls->socket_errno = size < 0 ? errno : 0;
    return (int)size;
}

static int socket_read(BIO *bio, char *buffer, int size)
{
    Tls *tls = BIO_get_data(bio);
    guint early = MIN(tls->early->len, (guint)size);

    if (early == 0)
        return transferred(bio, read(tls->fd, buffer, (size_t)size), BIO_FLAGS_READ);
    memcpy(buffer, tls->early->data, early);
    g_byte_array_remove_range(tls->early, 0, early);
    return transferred(bio, early, BIO_FLAGS_READ);
}

static int socket_write(BIO *bio, const char *bytes, int size)
{
    const Tls *tls = BIO_get_data(bio);

    return transferred(bio, write(tls->fd, bytes, (size_t)size), BIO_FLAGS_WRITE);
}

static long socket_control(G_GNUC_UNUSED BIO *bio, int command, G_GNUC_UNUSED long number,
                           G_GNUC_UNUSED void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *socket_method;

static void make_socket_method(void)
{
    socket_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
    g_assert(socket_method);
    BIO_meth_set_read(socket_method, socket_read);
    BIO_meth_set_write(socket_method, socket_write);
    BIO_meth_set_ctrl(socket_method, socket_control);
}

/* Turns a call that did not succeed into events to wait for, or an error. Returns -1. */
static int explain(const Tls *tls, int result, short *ret_events, GError **error)
{
    int kind = SSL_get_error(tls->ssl, result);
    long verdict = SSL_get_verify_result(tls->ssl);

    errno = tls->socket_errno;
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        *ret_events = kind == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    else if (verdict != X509_V_OK)
        error_set(error, ERR_DENIED, "the server's certificate does not verify: %s",
                  X509_verify_cert_error_string(verdict));
    else if (kind == SSL_ERROR_SSL)
        error_set(error, ERR_PROTOCOL, "TLS failed: %s", openssl_reason());
    else if (errno)
        error_set_errno(error, "connection lost");
    else
        error_set(error, ERR_CLOSED, "the connection was cut before TLS ended");
    ERR_clear_error();
    return -1;
}

/* Takes as many records as are there and fit. What arrived before a failure is delivered first. */
static ssize_t layer_read(void *state, void *buffer, size_t size, short *ret_events, GError **error)
{
    Tls *tls = state;
    size_t total = 0;
    HOLD(&tls->mutex);

    ERR_clear_error();
    while (total < size && !tls->read_error && !*ret_events) {
        size_t added = 0;

        if (SSL_read_ex(tls->ssl, (uint8_t *)buffer + total, size - total, &added))
            total += added;
        else if (SSL_get_error(tls->ssl, 0) == SSL_ERROR_ZERO_RETURN)
            return (ssize_t)total;
        else
            explain(tls, 0, ret_events, &tls->read_error);
    }
    if (total > 0)
        return (ssize_t)total;
    if (tls->read_error)
        g_propagate_error(error, g_error_copy(tls->read_error));
    return -1;
}

static ssize_t layer_write(void *state, Cursor bytes, short *ret_events, GError **error)
{
    Tls *tls = state;
    size_t written = 0;
    HOLD(&tls->mutex);

    ERR_clear_error();
    if (SSL_write_ex(tls->ssl, bytes.data, bytes.size, &written))
        return (ssize_t)written;
    return explain(tls, 0, ret_events, error);
}

static void layer_free(void *state)
{
    Tls *tls = state;

    SSL_free(tls->ssl);
    g_byte_array_unref(tls->early);
    g_clear_error(&tls->read_error);
    pthread_mutex_destroy(&tls->mutex);
    g_free(tls);
}

static Tls *attach(Stream *stream, const TlsContext *context, GError **error)
{
    static const StreamLayer LAYER = {layer_read, layer_write, layer_free};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Tls *tls = g_new0(Tls, 1);

    pthread_once(&once, make_socket_method);
    pthread_mutex_init(&tls->mutex, NULL);
    tls->fd = stream_fd(stream);
    tls->early = g_byte_array_new();
    bytes_append(tls->early, stream_buffered(stream));
    stream_consume(stream, tls->early->len);
    stream_set_layer(stream, &LAYER, tls);

    tls->ssl = SSL_new(context->ssl);
    BIO *bio = tls->ssl ? BIO_new(socket_method) : NULL;
    if (!bio)
        return fail_null(error, ERR_FAILED, "cannot start TLS: %s", openssl_reason());
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    return tls;
}

static bool try_step(Tls *tls, int (*step)(SSL *), short *ret_events, GError **error)
{
    HOLD(&tls->mutex);

    ERR_clear_error();
    int result = step(tls->ssl);
    if (result <= 0)
        explain(tls, result, ret_events, error);
    return result > 0;
}

static bool complete(Tls *tls, int (*step)(SSL *), Wait wait, GError **error)
{
    for (;;) {
        short events = 0;

        if (try_step(tls, step, &events, error))
            return true;
        if (!events || !wait_ready(wait, tls->fd, events, error))
            return false;
    }
}

bool tls_accept(Stream *stream, const TlsContext *context, Wait wait, GError **error)
{
    Tls *tls = attach(stream, context, error);

    return tls && complete(tls, SSL_accept, wait, error);
}

static bool expect_host(SSL *ssl, const char *host)
{
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);

    if (X509_VERIFY_PARAM_set1_ip_asc(checks, host))
        return true;
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    /* To OpenSSL an empty name means no check, and a leading dot any subdomain. */
    return host[0] != '\0' && host[0] != '.' && X509_VERIFY_PARAM_set1_host(checks, host, 0) &&
           SSL_set_tlsext_host_name(ssl, host);
}

bool tls_connect(Stream *stream, const TlsContext *context, const char *host, Wait wait,
                 GError **error)
{
    Tls *tls = attach(stream, context, error);

    if (!tls)
        return false;
    if (!expect_host(tls->ssl, host))
        return fail(error, ERR_INVALID, "no certificate can be checked against this host name");
    return complete(tls, SSL_connect, wait, error);
}

const char *tls_server_name(const Stream *stream)
{
    Tls *tls = stream_layer_state(stream);
    HOLD(&tls->mutex);

    return SSL_get_servername(tls->ssl, TLSEXT_NAMETYPE_host_name);
}

char *tls_client_name_under(const Stream *stream, const char *domain, GError **error)
{
    Tls *tls = stream_layer_state(stream);
    HOLD(&tls->mutex);
    X509 *shown =
        SSL_get_verify_result(tls->ssl) == X509_V_OK ? SSL_get0_peer_certificate(tls->ssl) : NULL;
    GENERAL_NAMES *names = shown ? X509_get_ext_d2i(shown, NID_subject_alt_name, NULL, NULL) : NULL;
    g_autofree char *suffix = g_strconcat(".", domain, NULL);
    char *found = NULL;

    for (int i = 0; !found && i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        g_autofree char *text =
            name->type == GEN_DNS
                ? cursor_to_string(cursor_from(ASN1_STRING_get0_data(name->d.dNSName),
                                               (size_t)ASN1_STRING_length(name->d.dNSName)))
                : NULL;

        if (text && g_str_has_suffix(text, suffix) && strlen(text) > strlen(suffix) &&
            !strchr(text, '*'))
            found = g_strndup(text, strlen(text) - strlen(suffix));
    }
    GENERAL_NAMES_free(names);
    return found ?: fail_null(error, ERR_DENIED, "its certificate has no name under %s", domain);
}

static int send_close_notify(SSL *ssl)
{
    return SSL_shutdown(ssl) >= 0 ? 1 : -1;
}

bool tls_close_write(Stream *stream, Wait wait, GError **error)
{
    Tls *tls = stream_layer_state(stream);

    /* A second SSL_shutdown would read on for the peer's alert, and take the reader's bytes. */
    if (!tls || tls->write_closed)
        return true;
    tls->write_closed = true;
    return complete(tls, send_close_notify, wait, error);
}
