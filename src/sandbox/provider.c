#include "sandbox/provider.h"

#include <openssl/x509.h>

#include "base/fd.h"
#include "egress/dial.h"
#include "egress/proxy.h"
#include "http/head.h"
#include "policy/record_config.h"
#include "policy/remote_config.h"
#include "secrets/source.h"
#include "wire/message.h"

#define DIAL_WAIT_MS (15 * SECOND_MS)

/* Where one program's sockets lead: to a place in the configuration, never to one that it names. */
typedef struct {
    int channel_fd;
    Host host;
    uint16_t port;
    Proxy *proxy; /* NULL for a direct connection */
    Resolver *resolver;
} Dialler;

static void dialler_free(Dialler *dialler)
{
    fd_close(&dialler->channel_fd);
    g_clear_pointer(&dialler->proxy, proxy_free);
    resolver_free(dialler->resolver);
    g_free(dialler);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dialler, dialler_free)

static int connect_to_provider(const Dialler *dialler, GError **error)
{
    Wait wait = wait_or_hangup(wait_for(DIAL_WAIT_MS), dialler->channel_fd);
    Addresses addresses = {0};
    Address reached = {0};

    if (dialler->proxy && proxy_covers(dialler->proxy, &dialler->host, dialler->port))
        return proxy_dial(dialler->proxy, dialler->resolver, &dialler->host, dialler->port, wait,
                          error);
    return resolver_find(dialler->resolver, &dialler->host, wait, &addresses, error)
               ? dial(&addresses, dialler->port, wait, &reached, error)
               : -1;
}

static bool dial_once(const Dialler *dialler)
{
    g_auto(Message) request = {0};
    g_autoptr(GError) error = NULL;
    json_auto_t *reply = json_object();

    if (!message_receive(dialler->channel_fd, wait_unbounded(), &request, NULL))
        return false;

    auto_fd int fd = connect_to_provider(dialler, &error);
    if (fd >= 0)
        return message_send(dialler->channel_fd, reply, &fd, 1, wait_for(DIAL_WAIT_MS), NULL);

    g_autofree char *place = host_with_port(&dialler->host, dialler->port);
    g_prefix_error(&error, "%s: ", place);
    message_send_error(dialler->channel_fd, error, wait_for(DIAL_WAIT_MS));
    return true;
}

/* Until the program has gone. */
static void *keep_dialling(void *argument)
{
    g_autoptr(Dialler) dialler = argument;

    while (dial_once(dialler))
        continue;
    return NULL;
}

static Proxy *company_proxy(const EgressConfig *egress)
{
    return proxy_new(egress->proxy ?: g_getenv("https_proxy") ?: g_getenv("HTTPS_PROXY"),
                     egress->no_proxy ?: g_getenv("no_proxy") ?: g_getenv("NO_PROXY"));
}

/* Adds the place to `settings`, and returns the program's end of the channel. */
static int start_dialler(const Config *config, const char *url, json_t *settings, GError **error)
{
    g_autoptr(GUri) parts = g_uri_parse(url, G_URI_FLAGS_ENCODED, error);
    g_autoptr(Dialler) dialler = g_new(Dialler, 1);
    bool is_secure = g_str_has_prefix(url, "https:");
    auto_fd int its_fd = -1;

    *dialler = (Dialler){-1, .proxy = url_is_loopback(url) ? NULL : company_proxy(&config->egress),
                         .resolver = resolver_new()};
    if (!parts || !host_parse(cursor_from_string(g_uri_get_host(parts)), &dialler->host, error) ||
        !message_channel(&dialler->channel_fd, &its_fd, error))
        return -1;

    uint16_t named_port = (uint16_t)MAX(g_uri_get_port(parts), 0);
    g_autofree char *authority = host_with_port(&dialler->host, named_port);
    const char *path = g_uri_get_path(parts);
    dialler->port = named_port ?: is_secure ? HTTPS_PORT : HTTP_PORT;
    json_object_update_new(settings,
                           json_pack("{ss ss ss% sb}", "host", dialler->host.text, "authority",
                                     authority, "prefix", path,
                                     strlen(path) - g_str_has_suffix(path, "/"), "tls", is_secure));
    if (!thread_start(keep_dialling, dialler, NULL, error))
        return -1;
    g_steal_pointer(&dialler);
    return g_steal_fd(&its_fd);
}

static int open_roots(const Service *service, Wait wait, GError **error)
{
    const char *named = json_to_string(field_get(config_remote(service->first_config), "ca"));
    const char *system = g_getenv(X509_get_default_cert_file_env()) ?: X509_get_default_cert_file();
    g_auto(GStrv) paths = config_secret_files(service->first_config);

    for (size_t i = 0; named && paths[i]; i++)
        if (g_str_equal(paths[i], named))
            return service_open_file((void *)service, i, wait, error);

    int fd = open(system, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? fd : fail_errno_fd(error, "give remote.ca, as there is no %s", system);
}

/* Takes `settings`. */
static Machine *start_program(const Service *service, const char *url, json_t *settings, Wait wait,
                              GError **error)
{
    const Config *config = service->first_config;
    bool is_secure = g_str_has_prefix(url, "https:");
    json_auto_t *owned = settings, *ready = NULL;
    auto_fd int dial_fd = -1, roots_fd = -1;
    g_autoptr(Machine) machine = NULL;
    Shape shape = adapter_shape();

    if ((is_secure && (roots_fd = open_roots(service, wait, error)) < 0) ||
        (dial_fd = start_dialler(config, url, owned, error)) < 0 ||
        !(machine = machine_launch(service->launcher_fd, &shape, (Launch){0}, wait, error)) ||
        !(ready = adapter_ask(machine, json_incref(owned), (int[]){dial_fd, roots_fd},
                              is_secure ? 2 : 1, wait, error)))
        return NULL;
    return g_steal_pointer(&machine);
}

const char *provider_url(const Service *service)
{
    return json_to_string(field_get(config_remote(service->first_config), "url"));
}

Machine *provider_start_clerk(const Service *service, Wait wait, GError **error)
{
    Errand errand = {service->broker, &(Actor){0}, wait};
    g_autofree char *key =
        local_read_setting(&errand, config_remote(service->first_config), "key", error);

    if (!key) {
        g_prefix_error(error, "remote.");
        return NULL;
    }
    if (!g_str_is_ascii(key) || !http_is_header_value(cursor_from_string(key)))
        return fail_null(error, ERR_UNAVAILABLE, "remote.key must be one line of ASCII");
    return start_program(service, provider_url(service), json_pack("{ss}", "key", key), wait,
                         error);
}

Machine *provider_start_adapter(const Service *service, const char *sandbox_id, const char *token,
                                Wait wait, GError **error)
{
    const char *url =
        json_to_string(field_get(config_remote(service->first_config), "sandbox_url"));
    Machine *machine =
        start_program(service, url ?: provider_url(service),
                      json_pack("{ss ss}", "sandbox_id", sandbox_id, "token", token), wait, error);

    /* As engines_start does: the gate reports first. */
    g_auto(Message) ready = {0};
    if (machine && !message_receive(machine->gate_fd, wait, &ready, error))
        g_clear_pointer(&machine, machine_free);
    return machine;
}

json_t *provider_order(const Service *service, json_t *order, Wait wait, GError **error)
{
    json_auto_t *owned = order;
    g_autoptr(Machine) clerk = provider_start_clerk(service, wait, error);

    return clerk ? adapter_ask(clerk, g_steal_pointer(&owned), NULL, 0, wait, error) : NULL;
}
