#include "cli/request.h"

#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/volume.h"

#define CODE_SIZE_MAX (8 * MIB)
#define MODULE_SIZE_MAX (32 * MIB)

const Option SANDBOX_OPTIONS[] = {
    {"--tier", "TIER", "auto (default), microvm, gvisor, isolate, container or remote"},
    {"--template", "NAME", "The image to start from (base)"},
    {"--origin", "ORIGIN", "generated (default), or reviewed: the container tier needs it"},
    {"--memory", "SIZE", "Memory limit (512M)"},
    {"--cpus", "NUMBER", "CPU limit (1)"},
    {"--disk", "SIZE", "Limit on what is written (1G)"},
    {"--pids", "NUMBER", "Limit on processes and threads (256)"},
    {"--queue-timeout", "TIME", "How long to wait if the host is full"},
    {"--allow", "HOST[:PORT]", "Allow connections to a host, or to pip, npm or apt; repeatable"},
    {"--secret", "NAME", "Use a configured credential, which stays outside; repeatable"},
    {"--volume", "NAME:PATH[:ro]", "Mount a volume; repeatable"},
    {"--agent", "NAME", "The agent that asks, for policy and the record"},
    {"--user", "NAME", "The person it acts for"},
    {"--session", "NAME", "A label that groups sandboxes in the record"},
    {0},
};

const Option TASK_OPTIONS[] = {
    {"--lang", "LANGUAGE", "Run code, from -c or FILE: python, js, bash or wasm"},
    {"-c", "CODE", "The code"},
    {"--inputs", "JSON", "An object that the code sees as the variable `inputs`"},
    {"--timeout", "TIME", "Time limit, from the command's start (30s)"},
    {"--cwd", "PATH", "The working directory (/home/user)"},
    {"--out", "NAME[:HOST_PATH]", "Bring a file or directory back; repeatable"},
    {"--out-patch", "NAME:FILE", "Bring back the changes to an input, as a diff; repeatable"},
    {"--overwrite", NULL, "Let --out replace an existing directory"},
    {0},
};

const Option INPUT_OPTIONS[] = {
    {"--in", "HOST_PATH[:NAME]", "Copy a file or directory in; repeatable"},
    {"--env", "KEY=VALUE", "Set an environment variable; repeatable"},
    {"--json", NULL, "Print the outcome as one JSON object"},
    {0},
};

static bool add_limits(json_t *request, const Arguments *arguments, GError **error)
{
    Limits limits = {0};

    for (const LimitKind *kind = LIMIT_KINDS; kind < LIMIT_KINDS + LIMIT_KIND_COUNT; kind++) {
        g_autofree char *option = g_strconcat("--", kind->name, NULL);
        const char *text = argument(arguments, option);

        if (text && !limits_parse(&limits, kind->name, text, error))
            return fail_prefix(error, "--");
    }

    json_auto_t *object = limits_to_json(&limits);
    if (limits.timeout_ms) {
        json_object_set(request, "timeout", json_object_get(object, "timeout"));
        json_object_del(object, "timeout");
    }
    if (json_object_size(object) > 0)
        json_object_set(request, "limits", object);
    return true;
}

static bool add_queue_timeout(json_t *request, const char *text, GError **error)
{
    int64_t ms = 0;

    if (!text)
        return true;
    if (!units_parse_duration(text, &ms, error))
        return fail_prefix(error, "--queue-timeout: ");
    json_object_set_new(request, "queue_timeout", json_real((double)ms / 1000));
    return true;
}

/* No values is no field: an empty `allow` would mean "none". */
static bool add_list(json_t *request, const char *field, const char *const *values,
                     const char *what, GError **error)
{
    if (*values)
        json_object_set_new(request, field, json_array());
    for (; *values; values++)
        if (json_array_append_new(json_object_get(request, field),
                                  argument_to_json(*values, what, error)) < 0)
            return false;
    return true;
}

static bool add_environment(json_t *request, const char *const *settings, GError **error)
{
    if (*settings)
        json_object_set_new(request, "env", json_object());
    for (; *settings; settings++) {
        const char *equals = strchr(*settings, '=');
        g_autofree char *name = g_strndup(*settings, strcspn(*settings, "="));

        if (!equals || !*name)
            return fail(error, ERR_INVALID,
                        "--env %s: give KEY=VALUE; nothing is taken from the host's environment",
                        name);
        if (json_object_set_new(json_object_get(request, "env"), name, json_string(equals + 1)) < 0)
            return fail(error, ERR_INVALID, "--env %s must be UTF-8 text", name);
    }
    return true;
}

static bool add_inputs(json_t *request, const char *text, GError **error)
{
    return !text ||
           json_object_set_new(request, "inputs",
                               json_parse_object(cursor_from_string(text), error)) == 0 ||
           fail_prefix(error, "--inputs: ");
}

json_t *request_from_options(const Arguments *arguments, GError **error)
{
    const char *const plain[] = {"tier", "template", "origin", "agent",
                                 "user", "session",  "cwd",    NULL};
    json_auto_t *request = json_object();

    if (!arguments_copy(arguments, plain, request, error) ||
        !add_limits(request, arguments, error) ||
        !add_queue_timeout(request, argument(arguments, "--queue-timeout"), error) ||
        !add_list(request, "allow", argument_list(arguments, "--allow"), "--allow", error) ||
        !add_list(request, "secrets", argument_list(arguments, "--secret"), "--secret", error) ||
        !request_add_volumes(request, arguments, error) ||
        !add_environment(request, argument_list(arguments, "--env"), error) ||
        !add_inputs(request, argument(arguments, "--inputs"), error))
        return NULL;
    return g_steal_pointer(&request);
}

/* Undoes what other systems' editors add: UTF-16, a byte-order mark and carriage returns. */
static json_t *decode_code(Cursor bytes, GError **error)
{
    g_autofree char *converted = NULL;
    Cursor start = bytes;
    size_t size = 0;

    if ((cursor_take_literal(&start, "\xff\xfe") || cursor_take_literal(&start, "\xfe\xff")) &&
        (converted = g_convert((const char *)bytes.data, (gssize)bytes.size, "UTF-8", "UTF-16",
                               NULL, &size, NULL)))
        bytes = cursor_from(converted, size);
    cursor_take_literal(&bytes, "\xef\xbb\xbf");

    const char *line_end = cursor_contains(bytes, '\n') ? "\n" : "\r";
    g_autoptr(GString) code = g_string_new(NULL);
    for (size_t number = 1; !cursor_is_empty(&bytes); number++) {
        Cursor line = bytes;
        bool is_whole = cursor_take_until(&bytes, line_end, &line);

        if (!g_utf8_validate_len((const char *)line.data, line.size, NULL))
            return fail_null(error, ERR_INVALID,
                             "line %zu is not UTF-8 text; save the file as UTF-8", number);
        g_string_append_len(code, (const char *)line.data, (gssize)line.size);
        if (!is_whole)
            break;
        if (code->len > 0 && code->str[code->len - 1] == '\r')
            g_string_truncate(code, code->len - 1);
        g_string_append_c(code, '\n');
    }
    return json_stringn(code->str, code->len);
}

/* A binary module travels as base64, and one in the text format as it is. */
static json_t *decode_module(Cursor bytes, GError **error)
{
    g_autofree char *encoded = text_to_base64(bytes);
    return cursor_contains(bytes, 0) ? json_string(encoded) : decode_code(bytes, error);
}

static json_t *read_code(const char *path, bool is_module, GError **error)
{
    auto_fd int fd = g_str_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                            : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno_null(error, "cannot read %s", path);

    g_autoptr(GByteArray) bytes =
        fd_read_all(fd, is_module ? MODULE_SIZE_MAX : CODE_SIZE_MAX, error);
    json_t *code =
        bytes ? (is_module ? decode_module : decode_code)(cursor_from_array(bytes), error) : NULL;
    if (!code)
        g_prefix_error(error, "%s: ", path);
    return code;
}

json_t *read_typed_file(const char *path, GError **error)
{
    return read_code(path, false, error);
}

static bool add_code(json_t *request, const Arguments *arguments, const char *const *words,
                     GError **error)
{
    const char *code = argument(arguments, "-c"), *language = argument(arguments, "--lang");

    if (code ? words[0] != NULL : !words[0] || words[1])
        return fail(error, ERR_INVALID,
                    "--lang takes either -c CODE or one FILE; to give a script "
                    "arguments, pass it with --in and run it as a command");
    return json_object_set_new(request, "language", argument_to_json(language, "--lang", error)) ==
               0 &&
           json_object_set_new(request, "code",
                               code ? argument_to_json(code, "-c", error)
                                    : read_code(words[0], g_str_equal(language, "wasm"), error)) ==
               0;
}

bool request_add_program(json_t *request, const Arguments *arguments, guint skipped, GError **error)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new();

    for (guint i = skipped; i < arguments->operands->len; i++)
        g_ptr_array_add(list, arguments->operands->pdata[i]);
    guint loose = list->len;
    for (char **word = arguments->rest; word && *word; word++)
        g_ptr_array_add(list, *word);
    g_ptr_array_add(list, NULL);

    const char *const *words = (const char *const *)list->pdata;
    if (argument(arguments, "--lang"))
        return add_code(request, arguments, words, error);
    /* Whether an option there is ours or the command's would be a guess. */
    if (loose > 0 && (arguments->rest || arguments->interleaved > skipped))
        return fail(
            error, ERR_INVALID,
            "unexpected \"%s\" among the options; put them first, then --, then the command",
            words[0]);
    if (argument(arguments, "-c") || argument(arguments, "--inputs"))
        return fail(error, ERR_INVALID, "-c and --inputs need --lang python, js or bash");
    if (!words[0])
        return fail(error, ERR_INVALID,
                    "nothing to run; give -- COMMAND, or --lang with -c CODE or a FILE");
    return add_list(request, "command", words, "the command", error);
}
