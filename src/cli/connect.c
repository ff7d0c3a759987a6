/* Reaching the server. */
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "cli/client.h"
#include "cli/on_demand.h"
#include "cli/tls_module.h"
#include "wire/launch.h"

#define DEFAULT_STATE_DIR "/var/lib/fumehood"
#define CONNECT_TIMEOUT_MS (15 * SECOND_MS)
#define KEEPALIVE_SECONDS 30

typedef struct addrinfo Addresses;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addresses, freeaddrinfo)

const char *cli_setting(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

const char *cli_state_dir(void)
{
    return cli_setting("FUMEHOOD_STATE_DIR") ?: DEFAULT_STATE_DIR;
}

const char *cli_server_url(void)
{
    return cli_setting("FUMEHOOD_URL");
}

int cli_connect_socket(GError **error)
{
    auto_fd int dir_fd = open(cli_state_dir(), O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int fd = dir_fd < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    /* The directory's own path may not fit. */
    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/api.sock", dir_fd);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return g_steal_fd(&fd);
    if (errno == ENOENT || errno == ECONNREFUSED)
        return fail_fd(error, ERR_NOT_FOUND, "no server is running in %s", cli_state_dir());
    return fail_errno_fd(error, "cannot connect to %s/api.sock", cli_state_dir());
}

static int connect_locally(GError **error)
{
    g_autoptr(GError) problem = NULL;
    int fd = cli_connect_socket(&problem);

    if (fd >= 0)
        return fd;
    if (geteuid() != 0) {
        g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
        g_autofree char *directory = g_shell_quote(cli_state_dir());
        bool is_default = g_str_equal(cli_state_dir(), DEFAULT_STATE_DIR);

        return fail_fd(error, ERR_UNAVAILABLE,
                       "%s; run this command with sudo, or start a server with: sudo%s%s %s serve",
                       problem->message,
                       is_default ? "" : " FUMEHOOD_STATE_DIR=", is_default ? "" : directory,
                       program ?: "fumehood");
    }
    if (!error_is(problem, ERR_NOT_FOUND))
        return fail_fd(error, problem->code, "%s", problem->message);
    return serve_on_demand(error) ? cli_connect_socket(error) : -1;
}

static int connect_address(const Addresses *address)
{
    auto_fd int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_MS / SECOND_MS};

    /* The send time-out bounds connect. Keep-alives end our long waits if the server vanishes. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        return -1;
    if (connect(fd, address->ai_addr, address->ai_addrlen) == 0)
        return g_steal_fd(&fd);
    if (errno == EINPROGRESS)
        errno = ETIMEDOUT;
    return -1;
}

static int connect_host(const char *host, int port, GError **error)
{
    g_autofree char *service = g_strdup_printf("%d", port);
    g_autoptr(Addresses) addresses = NULL;
    int status = getaddrinfo(host, service, &(Addresses){.ai_socktype = SOCK_STREAM}, &addresses);

    if (status != 0)
        return fail_fd(error, ERR_UNAVAILABLE, "FUMEHOOD_URL: %s: %s", host, gai_strerror(status));
    for (const Addresses *address = addresses; address; address = address->ai_next) {
        int fd = connect_address(address);
        if (fd >= 0)
            return fd;
    }
    return fail_errno_fd(error, "FUMEHOOD_URL: cannot connect to %s, port %d", host, port);
}

static bool start_tls(Stream *stream, const char *host, GError **error)
{
    g_autofree char *path = program_beside_this_one(TLS_MODULE_NAME, error);
    if (!path)
        return false;

    void *module = dlopen(path, RTLD_NOW);
    TlsModuleConnect *shake_hands = module ? dlsym(module, "tls_module_connect") : NULL;

    if (!shake_hands)
        return fail(error, ERR_UNAVAILABLE, "cannot use https: %s", dlerror());

    g_autoptr(GError) problem = NULL;
    return shake_hands(stream, host, wait_for(CONNECT_TIMEOUT_MS), &problem) ||
           fail(error, problem->code, "FUMEHOOD_URL: %s%s", problem->message,
                error_is(problem, ERR_DENIED)
                    ? "; if it is from a private CA, name that CA's file in SSL_CERT_FILE"
                    : "");
}

static Stream *connect_url(const char *text, HttpHead *request, GError **error)
{
    g_autoptr(GUri) url = g_uri_parse(text, G_URI_FLAGS_ENCODED_PATH, NULL);
    bool is_secure = url && g_str_equal(g_uri_get_scheme(url), "https");

    if (!url || !(is_secure || g_str_equal(g_uri_get_scheme(url), "http")) ||
        !g_uri_get_host(url) || g_uri_get_userinfo(url) || g_uri_get_query(url) ||
        g_uri_get_fragment(url))
        return fail_null(error, ERR_INVALID,
                         "FUMEHOOD_URL must be like http://127.0.0.1:7380 or https://HOST");

    const char *host = g_uri_get_host(url);
    int port = g_uri_get_port(url) >= 0 ? g_uri_get_port(url) : is_secure ? 443 : 80;
    g_autofree char *authority =
        g_strdup_printf(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    g_autofree char *target = request->target;
    request->target = g_build_path("/", "/", g_uri_get_path(url), target, NULL);
    http_header_set(request, "Host", authority);

    int fd = connect_host(host, port, error);
    g_autoptr(Stream) stream = fd < 0 ? NULL : stream_new(fd);
    return stream && (!is_secure || start_tls(stream, host, error)) ? g_steal_pointer(&stream)
                                                                    : NULL;
}

Stream *cli_connect(HttpHead *request, GError **error)
{
    if (cli_setting("FUMEHOOD_API_KEY")) {
        g_autofree char *key = g_strdup(cli_setting("FUMEHOOD_API_KEY"));
        g_autofree char *value = g_strconcat("Bearer ", g_strstrip(key), NULL);
        http_header_set(request, "Authorization", g_strchomp(value));
    }
    if (cli_setting("FUMEHOOD_USER_TOKEN")) {
        g_autofree char *token = g_strdup(cli_setting("FUMEHOOD_USER_TOKEN"));
        http_header_set(request, "Fumehood-User-Token", g_strstrip(token));
    }
    if (cli_server_url())
        return connect_url(cli_server_url(), request, error);

    bool starts_sandbox =
        g_str_equal(request->method, "POST") &&
        (g_str_has_prefix(request->target, "/v1/run") || strstr(request->target, "/mcp") ||
         g_str_equal(request->target, "/v1/sandboxes"));
    int fd = starts_sandbox && !on_demand_retire_if_stale(error) ? -1 : connect_locally(error);
    http_header_set(request, "Host", "localhost");
    return fd < 0 ? NULL : stream_new(fd);
}
