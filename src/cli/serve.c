#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/host.h"
#include "cli/commands.h"
#include "cli/on_demand.h"
#include "cli/options.h"
#include "cli/takeoff.h"

#define DEFAULT_LISTEN "127.0.0.1:7380"
#define PEM_SIZE_MAX MIB

static const Option OPTIONS[] = {
    {"--listen", "ADDRESS:PORT", "Where to take requests with a key (" DEFAULT_LISTEN ")"},
    {"--domain", "NAME[:PORT]", "Serve guests' ports at PORT-ID.NAME (localhost)"},
    {"--tls-cert", "FILE", "Speak TLS, with this chain of certificates (PEM)"},
    {"--tls-key", "FILE", "The certificate's private key (PEM)"},
    {"--allow-cleartext", NULL, "Listen beyond loopback, though keys and code travel unencrypted"},
    {0},
};

static const Usage USAGE = {
    "serve",
    "[OPTIONS]",
    "Runs the server in the foreground, until it is interrupted. Its lasting sandboxes are then\n"
    "paused, and the others end.\n"
    "It reads FUMEHOOD_CONFIG, and keeps its socket, keys and record in FUMEHOOD_STATE_DIR.",
    {OPTIONS},
};

typedef struct addrinfo Addresses;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addresses, freeaddrinfo)

static Addresses *parse_address(const char *text, GError **error)
{
    Cursor rest = cursor_from_string(text);
    bool bracketed = cursor_take_literal(&rest, "[");
    Cursor host = cursor_take_field(&rest, bracketed ? "]:" : ":");
    g_autofree char *name = cursor_to_string(host), *service = cursor_to_string(rest);
    Addresses hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    Addresses *addresses = NULL;
    uint64_t port = 0;

    if (!cursor_take_decimal(&rest, &port) || port > UINT16_MAX ||
        getaddrinfo(g_str_equal(name, "localhost") ? "127.0.0.1" : name, service, &hints,
                    &addresses) != 0)
        return fail_null(
            error, ERR_INVALID,
            "--listen: \"%s\" is not an address and a port; write it like " DEFAULT_LISTEN, text);
    return addresses;
}

static bool is_loopback(const Addresses *address)
{
    if (address->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((struct sockaddr_in6 *)address->ai_addr)->sin6_addr);
    return ntohl(((struct sockaddr_in *)address->ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static int listen_on(Addresses *address, GError **error)
{
    auto_fd int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, address->ai_addr, &address->ai_addrlen) < 0)
        return fail_errno_fd(error, "cannot listen (choose another place with --listen)");
    return g_steal_fd(&fd);
}

static bool add_pem(json_t *tcp, const char *name, const char *path, GError **error)
{
    g_autofree char *text = file_read_text(AT_FDCWD, path, PEM_SIZE_MAX, error);

    return text && json_object_set_new(tcp, name, json_from_text(text)) == 0;
}

static bool read_tls(const Arguments *arguments, const Addresses *address, json_t *tcp,
                     GError **error)
{
    const char *chain = argument(arguments, "--tls-cert"), *key = argument(arguments, "--tls-key");

    if (!chain != !key)
        return fail(error, ERR_INVALID, "--tls-cert and --tls-key go together");
    if (chain)
        return add_pem(tcp, "chain", chain, error) && add_pem(tcp, "key", key, error);
    return is_loopback(address) || argument(arguments, "--allow-cleartext") ||
           fail(error, ERR_INVALID,
                "%s is open to other machines, and keys would cross the network unencrypted; give "
                "--tls-cert and --tls-key, or add --allow-cleartext",
                argument(arguments, "--listen"));
}

static bool read_domain(const Arguments *arguments, Host *ret_name, uint16_t *ret_port,
                        GError **error)
{
    const char *text = argument(arguments, "--domain") ?: "localhost";

    return (host_parse_with_port(cursor_from_string(text), ret_name, ret_port, NULL) &&
            !ret_name->is_address) ||
           fail(error, ERR_INVALID, "--domain: \"%s\" is not a name like sandboxes.example.com",
                text);
}

/* Adds the names by which clients reach the listener, and returns the URL of its own address. */
static char *name_listener(const Addresses *address, const Host *name, uint16_t named_port,
                           json_t *tcp)
{
    bool secure = field_get(tcp, "chain"), is_local = g_str_equal(name->text, "localhost");
    char host[NI_MAXHOST] = "", service[NI_MAXSERV] = "";

    getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof host, service, sizeof service,
                NI_NUMERICHOST | NI_NUMERICSERV);
    char *url = g_strdup_printf(strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
                                secure ? "https" : "http", host, service);

    /* Without TLS of our own, a real domain leads to a proxy, whose port only --domain knows. */
    uint16_t port = named_port ?: secure || is_local ? g_ascii_strtoull(service, NULL, 10) : 0;
    g_autofree char *domain = host_with_port(name, secure && port == 443 ? 0 : port);
    json_object_set_new(tcp, "domain", json_string(domain));
    json_object_set_new(tcp, "public_url",
                        secure ? json_sprintf("https://%s%s", is_local ? "" : "api.", domain)
                               : json_string(url));
    return url;
}

/* sd_notify(3). Both listeners are bound by now, so whoever connects from here on is served. */
static void tell_service_manager(void)
{
    const char *path = g_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    Cursor ready = cursor_from_string("READY=1");

    if (!path ||
        g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path)
        return;
    if (*path == '@')
        address.sun_path[0] = '\0';

    auto_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, ready.data, ready.size, 0, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + strlen(path));
    g_unsetenv("NOTIFY_SOCKET");
}

static bool serve(const Arguments *arguments, GError **error)
{
    g_autoptr(Addresses) address =
        parse_address(argument(arguments, "--listen") ?: DEFAULT_LISTEN, error);
    auto_fd int state_fd = -1, lock_fd = -1, unix_fd = -1, tcp_fd = -1;
    g_auto(Settings) settings = {0};
    json_auto_t *tcp = json_object();
    Host domain = {0};
    uint16_t port = 0;

    if (!address || !read_tls(arguments, address, tcp, error) ||
        !read_domain(arguments, &domain, &port, error) || !settings_load(&settings, error) ||
        (state_fd = state_dir_open(error)) < 0 ||
        (lock_fd = on_demand_take_lock(state_fd, error)) < 0 ||
        (tcp_fd = listen_on(address, error)) < 0)
        return false;
    unlinkat(state_fd, STATE_ON_DEMAND, 0);
    if ((unix_fd = state_dir_listen(state_fd, error)) < 0)
        return false;

    g_autofree char *url = name_listener(address, &domain, port, tcp);
    tell_service_manager();
    return take_off(&(Takeoff){&settings, state_fd, lock_fd, unix_fd, tcp_fd, url, tcp}, error);
}

int serve_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    if (arguments_parse(&arguments, &USAGE, argc, argv, &error) && serve(&arguments, &error))
        return EXIT_SUCCESS;
    return exit_refused(error);
}
