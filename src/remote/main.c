/* fumehood-remote: speaks E2B's protocol to a provider on the server's behalf, as wire/remote.h
 * describes. It parses hostile bytes, so it runs in the gate's kind of jail, under its filter. */
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/fd.h"
#include "remote/adapter.h"
#include "remote/clerk.h"
#include "wire/message.h"

#define ROOTS_SIZE_MAX (16 * MIB)

static Provider provider = {.mutex = PTHREAD_MUTEX_INITIALIZER};
static int dial_fd = -1;

/* The server bounds each attempt. */
static int ask_for_socket(GError **error)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    json_auto_t *request = json_object();
    g_auto(Message) reply = {0};
    HOLD(&mutex);

    return message_send(dial_fd, request, NULL, 0, wait_unbounded(), error) &&
                   message_receive(dial_fd, wait_unbounded(), &reply, error)
               ? message_take_fd(&reply, 0)
               : -1;
}

static json_t *take_settings(Message *settings, GError **error)
{
    json_t *body = json_incref(settings->body); /* borrowed from for good */
    auto_fd int roots_fd = message_take_fd(settings, 1);

    dial_fd = message_take_fd(settings, 0);
    provider.dial = ask_for_socket;
    provider.host = json_to_string(field_get(body, "host"));
    provider.authority = json_to_string(field_get(body, "authority"));
    provider.prefix = json_to_string(field_get(body, "prefix"));
    provider.sandbox_id = json_to_string(field_get(body, "sandbox_id"));
    provider.credential = json_to_string(field_get(body, provider.sandbox_id ? "token" : "key"));
    if (!json_is_true(field_get(body, "tls")))
        return json_object();

    g_autoptr(GByteArray) roots = fd_read_all(roots_fd, ROOTS_SIZE_MAX, error);
    if (roots && (provider.tls = tls_client_context_new(false, cursor_from_array(roots), error)))
        return json_object();
    g_prefix_error(error, "the certificates to trust for the provider: ");
    return NULL;
}

static void *serve_connection(void *argument)
{
    g_autoptr(Stream) server = argument;

    adapter_serve(&provider, server);
    return NULL;
}

static void take_connection(Message *order)
{
    Stream *server = stream_new(message_take_fd(order, 0));
    g_autoptr(GError) error = NULL;

    if (thread_start(serve_connection, server, NULL, &error))
        return;
    frame_send_error(server, error, wait_for(0));
    stream_free(server);
}

static bool serve_order(GError **error)
{
    g_auto(Message) order = {0};
    g_autoptr(GError) problem = NULL;

    if (!message_receive(REMOTE_FD_SERVER, wait_unbounded(), &order, error))
        return false;
    if (provider.sandbox_id) {
        take_connection(&order);
        return true;
    }

    json_auto_t *reply = provider.dial ? clerk_serve(&provider, order.body, &problem)
                                       : take_settings(&order, &problem);
    if (!reply)
        message_send_error(REMOTE_FD_SERVER, problem, wait_unbounded());
    return !reply || message_send(REMOTE_FD_SERVER, reply, NULL, 0, wait_unbounded(), error);
}

int main(void)
{
    g_autoptr(GError) error = NULL;

    /* All that needs a system call which the filter forbids. */
    (void)signal(SIGPIPE, SIG_IGN);
    mallopt(M_ARENA_MAX, 1);
    json_object_seed(0);
    tzset();

    if (confine_to_given_sockets(&error))
        while (serve_order(&error))
            continue;
    if (!error_is(error, ERR_CLOSED))
        log_line("remote: %s", error->message);
    /* Not exit: its handlers would pull the libraries from under the other threads. */
    _exit(error_is(error, ERR_CLOSED) ? EXIT_SUCCESS : EXIT_FAILURE);
}
