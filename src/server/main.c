/* fumehood-server: the unprivileged process that decides, records and holds the secrets. The
 * launcher starts it, as wire/launch.h describes. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/cluster/routing.h"
#include "base/fd.h"
#include "base/home.h"
#include "base/text.h"
#include "cluster/members.h"
#include "policy/cluster_config.h"
#include "sandbox/audit.h"
#include "sandbox/custody.h"
#include "sandbox/isolate.h"
#include "sandbox/oversight.h"
#include "sandbox/registry.h"
#include "sandbox/usage.h"

#define EXIT_REFUSED 125
#define TCP_CONNECTIONS_MAX 4096
/* Counted apart, so that strangers on TCP cannot keep the operator from killing a sandbox. */
#define SOCKET_CONNECTIONS_MAX 2048
#define PEER_CONNECTIONS_MAX 16384
#define ON_DEMAND_IDLE_MS MINUTE_MS
#define IDLE_CHECK_MS SECOND_MS
#define RETIRE_WINDOW_MS (2 * SECOND_MS)
#define RETIRE_CHECK_MS 10
#define ACCEPT_RETRY_US 20000

typedef struct {
    Service *service;
    const Entrance *entrance;
    int fd;
    int connections_max;
    void (*serve)(Service *service, const Entrance *entrance, int fd);
    atomic_int connections;
} Listener;

typedef struct {
    Listener *listener;
    int fd;
} Accepted;

static void *serve_connection(void *argument)
{
    g_autofree Accepted *accepted = argument;

    accepted->listener->serve(accepted->listener->service, accepted->listener->entrance,
                              accepted->fd);
    accepted->listener->connections--;
    return NULL;
}

static void accept_one(Listener *listener)
{
    auto_fd int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0 && errno != EAGAIN)
        g_usleep(ACCEPT_RETRY_US); /* out of descriptors, most likely */
    if (fd < 0 || listener->connections >= listener->connections_max)
        return;

    Accepted *accepted = g_memdup2(&(Accepted){listener, fd}, sizeof(Accepted));
    listener->connections++;
    if (thread_start(serve_connection, accepted, NULL, NULL)) {
        g_steal_fd(&fd);
        return;
    }
    listener->connections--;
    g_free(accepted);
}

/* It goes on while the server stops, so that the others hear of that. */
static void *accept_peers(void *argument)
{
    Listener *listener = argument;

    for (;;)
        if (wait_ready(wait_unbounded(), listener->fd, POLLIN, NULL))
            accept_one(listener);
    return NULL;
}

static bool join_cluster(Service *service, Entrance *entrance, GError **error)
{
    static Listener listener = {.connections_max = PEER_CONNECTIONS_MAX,
                                .serve = cluster_serve_connection};

    listener.service = service;
    listener.entrance = entrance;
    return (entrance->cluster = cluster_open(service, &listener.fd, error)) &&
           thread_start(accept_peers, &listener, NULL, error) &&
           cluster_join(entrance->cluster, error);
}

/* Returns when it is time to stop. SIGUSR1 asks a server that was started on demand to make way
 * for another, if it can do so without ending anything. */
static void accept_connections(Listener listeners[static 2], int signal_fd, bool on_demand)
{
    Registry *registry = listeners[0].service->registry;
    int64_t retire_until = 0;

    for (;;) {
        struct pollfd fds[] = {
            {listeners[0].fd, POLLIN}, {listeners[1].fd, POLLIN}, {signal_fd, POLLIN}};
        struct signalfd_siginfo signal = {0};
        bool retiring = now_ms() < retire_until;
        Wait wait =
            on_demand ? wait_for(retiring ? RETIRE_CHECK_MS : IDLE_CHECK_MS) : wait_unbounded();

        if (!wait_poll(wait, fds, G_N_ELEMENTS(fds), NULL) && on_demand &&
            listeners[0].connections == 0 &&
            registry_idle_ms(registry) >= (retiring ? 0 : ON_DEMAND_IDLE_MS))
            return;
        for (int i = 0; i < 2; i++)
            if (fds[i].revents)
                accept_one(&listeners[i]);
        if (fds[2].revents && read(signal_fd, &signal, sizeof signal) > 0 &&
            signal.ssi_signo != SIGUSR1 && signal.ssi_signo != SIGHUP)
            return;
        if (signal.ssi_signo == SIGHUP)
            oversight_reload_on_signal(listeners[0].service);
        if (signal.ssi_signo == SIGUSR1)
            retire_until = now_ms() + RETIRE_WINDOW_MS;
    }
}

static int take_signals(void)
{
    static const int TAKEN[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    sigset_t signals;

    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&signals);
    for (size_t i = 0; i < G_N_ELEMENTS(TAKEN); i++)
        sigaddset(&signals, TAKEN[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static bool read_setup(const json_t *plan, ServiceSetup *setup, GError **error)
{
    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        if (!field_string(field_get(plan, "lacks"), BOUNDARY_NAMES[boundary],
                          &setup->host.lacks[boundary], error))
            return false;

    g_autoptr(GByteArray) config =
        text_from_base64(json_to_cursor(field_get(plan, "config")), error);
    return config && field_bool(plan, "on_demand", &setup->on_demand, error) &&
           field_string(plan, "vm_identity", &setup->vm_identity, error) &&
           field_string(plan, "config_name", &setup->config_name, error) &&
           (setup->config = config_parse(cursor_from_array(config), setup->config_name, error));
}

static bool prepare_node(ServiceSetup *setup, GError **error)
{
    if (setup->on_demand)
        return fail(error, ERR_INVALID,
                    "this machine's node is not running, and a node is not started on demand; see: "
                    "nomad job status fumehood");
    ids_set_home(cluster_node_name(setup->config));
    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++)
        if (!cluster_allows_tier(setup->config, boundary))
            setup->host.lacks[boundary] = "cluster.tiers leaves it out";
    return true;
}

static bool read_entrance(const json_t *plan, Entrance *entrance, GError **error)
{
    const json_t *tcp = field_get(plan, "tcp");

    entrance->url = field_text(tcp, "public_url");
    entrance->domain = field_text(tcp, "domain") ?: "localhost";
    return !field_get(tcp, "chain") ||
           (entrance->tls = tls_server_context_new(json_to_cursor(field_get(tcp, "chain")),
                                                   json_to_cursor(field_get(tcp, "key")), error)) ||
           fail_prefix(error, "--tls-cert and --tls-key: ");
}

static bool serve(GError **error)
{
    static Listener listeners[] = {{.fd = PLAN_FD_UNIX, .connections_max = SOCKET_CONNECTIONS_MAX},
                                   {.fd = PLAN_FD_TCP, .connections_max = TCP_CONNECTIONS_MAX}};
    static Entrance entrance;
    ServiceSetup setup = {.launcher_fd = PLAN_FD_LAUNCHER, .config_name = "", .vm_identity = ""};
    auto_fd int signal_fd = take_signals();
    json_t *plan = plan_read(error); /* borrowed from for good */

    if (!plan || !read_setup(plan, &setup, error) || !read_entrance(plan, &entrance, error))
        return false;
    if (setup.config->cluster && !prepare_node(&setup, error))
        return false;
    listeners[0].entrance = listeners[1].entrance = &entrance;
    listeners[0].serve = listeners[1].serve = api_serve_connection;
    /* Nothing that this process starts may inherit its descriptors, or read its memory. */
    if (signal_fd < 0 || close_range(PLAN_FD, PLAN_FD_END - 1, CLOSE_RANGE_CLOEXEC) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot set the server up");

    Service *service = listeners[0].service = listeners[1].service = service_start(&setup, error);
    if (!service || (setup.config->cluster && !join_cluster(service, &entrance, error)))
        return false;

    const char *url = field_text(plan, "url");
    if (url)
        log_line("listening on %s", url);
    else
        listeners[1].fd = -1;
    accept_connections(listeners, signal_fd, setup.on_demand);

    close(PLAN_FD_UNIX);
    close(PLAN_FD_TCP);
    if (entrance.cluster)
        cluster_leave(entrance.cluster);
    isolates_end(NULL, "the server was stopped");
    sandboxes_stop(service);
    if (entrance.cluster)
        cluster_linger();
    usage_stop();
    audit_finish(service);
    return true;
}

int main(void)
{
    g_autoptr(GError) error = NULL;
    bool served = serve(&error);

    if (!served)
        log_line("%s", error->message);
    /* Other threads are still at work, so exit handlers must not run. */
    _exit(served ? EXIT_SUCCESS : EXIT_REFUSED);
}
