/* The two TLS connections that an inspected one is made of. */
#include <openssl/ssl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "gate/ask.h"
#include "gate/exchange.h"
#include "http/tls.h"

#define HANDSHAKE_MS MINUTE_MS
#define IDENTITIES_KEPT_MAX 64

static pthread_mutex_t contexts_mutex = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *identities; /* from a host to its TlsContext; nothing is ever removed */
static TlsContext *verifier;

static TlsContext *known_identity(const char *host)
{
    HOLD(&contexts_mutex);

    if (!identities) {
        /* Not before now: most gates never need it, and they wait in pools. */
        OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
        identities = g_hash_table_new(g_str_hash, g_str_equal);
    }
    return g_hash_table_lookup(identities, host);
}

static void offer_to_keep(const char *host, TlsContext **identity)
{
    HOLD(&contexts_mutex);

    if (g_hash_table_size(identities) < IDENTITIES_KEPT_MAX &&
        !g_hash_table_contains(identities, host))
        g_hash_table_insert(identities, g_strdup(host), g_steal_pointer(identity));
}

static TlsContext *fetch_identity(const Connection *connection, GError **error)
{
    g_auto(Message) leaf = {0};

    if (!ask_on(connection->channel_fd, json_pack("{ss}", "op", "certificate"), &leaf, error))
        return NULL;
    return tls_server_context_new(json_to_cursor(field_get(leaf.body, "chain")),
                                  json_to_cursor(field_get(leaf.body, "key")), error);
}

bool inspection_accept_tls(const Inspection *inspection, GError **error)
{
    const Connection *connection = inspection->connection;
    TlsContext *identity = known_identity(connection->host.text);
    g_autoptr(TlsContext) fresh = NULL;

    if (!identity) {
        if (!(identity = fresh = fetch_identity(connection, error)))
            return false;
        offer_to_keep(connection->host.text, &fresh);
    }
    return tls_accept(connection->guest, identity, wait_for(HANDSHAKE_MS), error) ||
           fail_prefix(error, "its client must accept the gate's certificate: ");
}

static const TlsContext *load_verifier(const Connection *connection, GError **error)
{
    g_auto(Message) roots = {0};
    HOLD(&contexts_mutex);

    if (verifier ||
        !ask_on(connection->channel_fd, json_pack("{ss}", "op", "roots"), &roots, error))
        return verifier;

    auto_fd int fd = message_take_fd(&roots, 0);
    size_t size = (size_t)field_number(roots.body, "size");
    void *text = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (text == MAP_FAILED)
        return fail_errno_null(error, "cannot read the trusted certificates");
    verifier = tls_client_context_new(false, cursor_from(text, size), error);
    munmap(text, size);
    return verifier;
}

static bool secure(const Connection *connection, Stream *upstream, GError **error)
{
    const TlsContext *context = load_verifier(connection, error);

    if (!context)
        return false;
    if (tls_connect(upstream, context, connection->host.text, wait_for(HANDSHAKE_MS), error))
        return true;
    if (error_is(*error, ERR_DENIED)) {
        connection_refuse(connection, error);
        (*error)->code = ERR_FAILED; /* the server's fault, not the request's: 502 */
    }
    return false;
}

bool inspection_dial(Inspection *inspection, GError **error)
{
    const Connection *connection = inspection->connection;
    g_auto(Message) dialled = {0};

    if (inspection->upstream)
        return true;
    if (!ask_on(connection->channel_fd, json_pack("{ss}", "op", "dial"), &dialled, error))
        return false;

    g_autoptr(Stream) upstream = stream_new(message_take_fd(&dialled, 0));
    if (stream_layer_state(connection->guest) && !secure(connection, upstream, error))
        return false;
    inspection->upstream = g_steal_pointer(&upstream);
    return true;
}
