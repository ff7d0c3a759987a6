/* fumehood-isolate: runs calls, one at a time, each in a new WebAssembly instance.
 *
 *   fumehood-isolate LANGUAGE                           a worker, as a keeper starts it
 *   fumehood-isolate LANGUAGE RUNTIME MODULE SNAPSHOT   makes a snapshot, for scripts/setup
 *
 * An instance is thrown away, and the next one made, after the answer has left. So a caller that
 * pauses between calls waits for neither. */
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "isolate/confine.h"
#include "isolate/language.h"
#include "isolate/runtime.h"
#include "isolate/server.h"

#define REQUEST_SIZE_MAX (512 * MIB) /* the server has checked its parts */
#define EXIT_TRAPPED 134             /* as after an abort */

static const Language *const LANGUAGES[] = {&JAVASCRIPT, &PYTHON, &WASM};

typedef struct {
    const Language *language;
    Stream *stream;
    Instance *next;
    int64_t cpu_us; /* reported so far */
} Worker;

static void add_usage(Worker *worker, json_t *end)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage);
    int64_t cpu_us = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * G_USEC_PER_SEC +
                     usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
    json_object_set_new(end, "cpu_us", json_integer(cpu_us - worker->cpu_us));
    json_object_set_new(end, "memory", json_integer(usage.ru_maxrss * (json_int_t)KIB));
    worker->cpu_us = cpu_us;
}

static bool add_value(json_t *end, const GString *text, GError **error)
{
    if (text->len == 0)
        return true;
    if (text->len > ISOLATE_VALUE_SIZE_MAX)
        return fail(error, ERR_TOO_LARGE, "the code's value is over %zu MiB; return less",
                    ISOLATE_VALUE_SIZE_MAX / MIB);

    json_auto_t *wrapper = json_parse_object(cursor_from(text->str, text->len), error);
    if (!wrapper)
        return fail_prefix(error, "the code's value is ");
    json_object_set(end, "value", field_get(wrapper, "value"));
    return true;
}

static bool run(Worker *worker, json_t *request, GError **error)
{
    json_auto_t *call = json_pack("{sO sO*}", "env", field_get(request, "env"), "inputs",
                                  field_get(request, "inputs"));
    json_auto_t *end = json_pack("{ss}", "op", "end");
    g_autoptr(GString) value = g_string_new(NULL);
    g_autoptr(GError) trap = NULL;
    Exit exit = {0, value};

    if (!worker->language->run(worker->next, json_to_cursor(field_get(request, "code")), call,
                               &exit, &trap)) {
        exit.exit_code = EXIT_TRAPPED;
        json_object_set_new(end, "reason", json_from_text(trap->message));
    }
    json_object_set_new(end, "exit_code", json_integer(exit.exit_code));
    add_usage(worker, end);
    alarm(0);
    if (!add_value(end, value, error) ||
        !frame_send_json(worker->stream, end, wait_unbounded(), error))
        return false;

    server_drop_input();
    worker->language->discard(worker->next);
    return (worker->next = worker->language->instantiate(error));
}

static bool compile(const Worker *worker, GError **error)
{
    g_autoptr(GByteArray) code = blob_receive(worker->stream, wait_unbounded(), error);
    g_autoptr(GBytes) compiled = code ? wasm_compile(cursor_from_array(code), error) : NULL;

    return compiled &&
           blob_send(worker->stream,
                     cursor_from(g_bytes_get_data(compiled, NULL), g_bytes_get_size(compiled)),
                     wait_unbounded(), error);
}

static bool load(const Worker *worker, GError **error)
{
    g_autoptr(GByteArray) compiled = blob_receive(worker->stream, wait_unbounded(), error);
    json_auto_t *done = json_object();

    return compiled && wasm_load(cursor_from_array(compiled), error) &&
           frame_send_json(worker->stream, done, wait_unbounded(), error);
}

static bool serve_request(Worker *worker, GError **error)
{
    json_auto_t *request =
        frame_receive_json(worker->stream, REQUEST_SIZE_MAX, wait_unbounded(), error);
    Cursor op = json_to_cursor(field_get(request, "op"));

    if (!request)
        server_lost();
    alarm((unsigned)field_number(request, "alarm_s"));
    if (cursor_equals(op, "run"))
        return run(worker, request, error);
    if (worker->language != &WASM)
        return fail(error, ERR_PROTOCOL, "this worker takes no modules");
    return cursor_equals(op, "compile") ? compile(worker, error) : load(worker, error);
}

/* All that needs a system call which the filter forbids. */
static bool open_language(const Language *language, GError **error)
{
    g_autofree char *runtime = fd_path(ISOLATE_FD_RUNTIME),
                    *snapshot = fd_path(ISOLATE_FD_SNAPSHOT);

    signal(SIGPIPE, SIG_IGN);
    signal(SIGALRM, SIG_DFL);
    mallopt(M_ARENA_MAX, 1);
    json_object_seed(0);
    tzset();
    g_setenv("TOKIO_WORKER_THREADS", "1", true);
    return (wasmtime_load(runtime, error) && language->open(snapshot, error)) ||
           fail_prefix(error, "to mend this, run sudo fumehood setup%s: ",
                       language == &PYTHON ? " isolate-python" : "");
}

static bool report_ready(Worker *worker, GError **error)
{
    json_auto_t *ready = json_object();
    g_auto(Message) greeting = {0};

    if (!message_receive(ISOLATE_FD_SERVER, wait_unbounded(), &greeting, error))
        return false;
    worker->stream = server_attach(message_take_fd(&greeting, 0));
    return message_send(ISOLATE_FD_SERVER, ready, NULL, 0, wait_unbounded(), error);
}

static G_NORETURN void work(const Language *language)
{
    Worker worker = {language};
    GError *error = NULL;

    if (!open_language(language, &error) || !worker_confine(language == &WASM, &error) ||
        !(worker.next = language->instantiate(&error)) || !report_ready(&worker, &error)) {
        log_line("%s", error->message);
        _exit(EXIT_FAILURE);
    }
    while (serve_request(&worker, &error))
        continue;
    frame_send_error(worker.stream, error, wait_unbounded());
    /* To exit now would race with the error, as the cause of the call's end. */
    ignore_result(wait_ready(wait_unbounded(), stream_fd(worker.stream), 0, NULL));
    server_lost();
}

static bool make_snapshot(const Language *language, char **paths, GError **error)
{
    g_autoptr(GMappedFile) module = NULL;
    g_autoptr(GBytes) snapshot = NULL;

    return wasmtime_load(paths[0], error) && (module = g_mapped_file_new(paths[1], false, error)) &&
           (snapshot = language->prepare(
                cursor_from(g_mapped_file_get_contents(module), g_mapped_file_get_length(module)),
                error)) &&
           g_file_set_contents(paths[2], g_bytes_get_data(snapshot, NULL),
                               (gssize)g_bytes_get_size(snapshot), error);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    const Language *language = NULL;

    for (size_t i = 0; argc > 1 && i < G_N_ELEMENTS(LANGUAGES); i++)
        if (g_str_equal(argv[1], LANGUAGES[i]->name))
            language = LANGUAGES[i];
    if (language && argc == 2)
        work(language);
    if (language && language->prepare && argc == 5 && make_snapshot(language, argv + 2, &error))
        return EXIT_SUCCESS;
    log_line("%s", error ? error->message : "this program is started by: fumehood serve");
    return EXIT_FAILURE;
}
