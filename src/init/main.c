#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "init/hold.h"
#include "init/init.h"
#include "init/listener.h"
#include "init/observe.h"
#include "init/process.h"
#include "init/step/step.h"
#include "init/terminal.h"

Mode init_mode;

static const char *const MODE_NAMES[] = {"vm", "gvisor", "container"};

static const struct {
    const char *op;
    bool (*serve)(Stream *stream, json_t *request, GError **error);
    bool last; /* on its connection */
} OPERATIONS[] = {
    {"hold", serve_hold, false},       {"carry_on", serve_carry_on, false},
    {"prepare", serve_prepare, false}, {"trust", serve_trust, false},
    {"settle", serve_settle, false},   {"put", serve_put, false},
    {"get", serve_get, false},         {"exec", serve_exec, true},
    {"connect", serve_connect, true},  {"signal", serve_signal, false},
    {"stat", serve_stat, false},       {"mkdir", serve_mkdir, false},
    {"move", serve_move, false},       {"remove", serve_remove, false},
    {"list", serve_list, false},       {"read", serve_read, false},
    {"write", serve_write, false},     {"watch", serve_watch, true},
    {"volume", serve_volume, true},    {"attach", serve_attach, true},
    {"report", serve_report, true},    {"observe_reads", serve_observe_reads, false},
    {"sync", serve_sync, false},
};

/* Returns whether the connection can carry another. */
static bool serve_operation(Stream *stream, GError **error)
{
    json_auto_t *request =
        frame_receive_json(stream, GUEST_REQUEST_SIZE_MAX, wait_unbounded(), error);
    if (!request)
        return false;

    const char *op = json_to_string(field_get(request, "op")) ?: "";
    for (size_t i = 0; i < G_N_ELEMENTS(OPERATIONS); i++) {
        if (!g_str_equal(op, OPERATIONS[i].op))
            continue;
        if (!OPERATIONS[i].last)
            return hold_serve_brief(OPERATIONS[i].serve, stream, request, error);
        if (OPERATIONS[i].serve != serve_exec) /* which must be admitted first */
            hold_note_arrival(request);
        OPERATIONS[i].serve(stream, request, error);
        return false;
    }
    return fail(error, ERR_PROTOCOL, "init has no operation \"%s\"", op);
}

static void *serve_connection(void *argument)
{
    g_autoptr(Stream) stream = argument;
    g_autoptr(GError) error = NULL;
    Cursor unread = {0};

    while (serve_operation(stream, &error))
        continue;
    if (error && !error_is(error, ERR_CLOSED))
        frame_send_error(stream, error, wait_unbounded());

    /* Closing with input unread would reset the connection, and lose the last reply. */
    while (stream_read(stream, FRAME_BYTES_MAX, wait_unbounded(), &unread, NULL) && unread.size > 0)
        continue;
    return NULL;
}

static void *accept_connections(G_GNUC_UNUSED void *argument)
{
    for (;;) {
        Stream *stream = stream_new(listener_accept());

        /* A guest at its process limit leaves no room for a thread, but is still served. */
        if (!thread_start(serve_connection, stream, NULL, NULL))
            serve_connection(stream);
    }
    return NULL;
}

static bool start(const char *mode, GError **error)
{
    while (init_mode < G_N_ELEMENTS(MODE_NAMES) && g_strcmp0(mode, MODE_NAMES[init_mode]) != 0)
        init_mode++;
    if (init_mode == G_N_ELEMENTS(MODE_NAMES) || getpid() != 1)
        return fail(error, ERR_INVALID, "this program runs only as a sandbox's first process");

    /* In a container, commands share init's uid, and could otherwise trace it. */
    prctl(PR_SET_DUMPABLE, 0);
    umask(0022);
    (void)signal(SIGPIPE, SIG_IGN);
    processes_set_up();
    if (!hold_set_up(error))
        return false;

    return (init_mode != MODE_VM || (boot_vm(error) && observe_load_sensor(error))) &&
           (init_mode != MODE_GVISOR || sudo_start_service(error)) && listener_open(error) &&
           thread_start(accept_connections, NULL, NULL, error) &&
           (init_mode == MODE_VM || fd_write_all(STDOUT_FILENO, cursor_from_string("\n"), error));
}

/* Stands in for glibc's, which reads /proc/self/exe before main for the sake of dlopen. gVisor
 * would cache all of /proc/1 for that, a tenth of the objects in each checkpoint. -1 is "unknown".
 */
intptr_t origin_unknown(void) __asm__("__wrap__dl_get_origin");
intptr_t origin_unknown(void)
{
    return -1;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;

    if (argv[0] && g_str_has_suffix(argv[0], "sudo"))
        return sudo_main(argv);
    if (argc > 2 && g_str_equal(argv[1], TERMINAL_ARGUMENT))
        return terminal_main(argv + 2);
    if (argc > 2 && g_str_equal(argv[1], "step"))
        return step_main(argv + 2);
    if (argv[0] && start(argv[1], &error))
        processes_reap_forever();
    log_line("init: %s", error ? error->message : "no arguments");
    return EXIT_FAILURE;
}
