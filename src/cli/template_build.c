#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "build/dockerfile.h"
#include "cli/client.h"
#include "cli/context.h"
#include "cli/request.h"
#include "cli/template.h"
#include "http/target.h"
#include "wire/frame.h"

#define CHUNK_SIZE MIB

static const Option SOURCE_OPTIONS[] = {
    {"--file", "PATH", "The Dockerfile (DIRECTORY/Dockerfile)"},
    {"--image", "IMAGE", "Start from this image, in a registry or in the archive"},
    {"--archive", "PATH", "Start from an OCI layout, or an archive from `docker save`"},
    {"--from", "TEMPLATE", "Start from a template"},
    {"--build-arg", "NAME=VALUE", "The value of an ARG; repeatable"},
    {"--no-cache", NULL, "Pull the image and run every step again"},
    {"--start", "COMMAND", "A shell command that starts with every sandbox"},
    {"--ready", "COMMAND", "A shell command that succeeds once the sandbox is ready"},
    {0},
};

static const Option BUILD_OPTIONS[] = {
    {"--memory", "SIZE", "The default for its sandboxes; a build gets at least 2G"},
    {"--cpus", "NUMBER", "The same; a build gets at least 2"},
    {"--disk", "SIZE", "The same; a build gets at least 8G"},
    {"--pids", "NUMBER", "The same; a build gets at least 1024"},
    {"--timeout", "TIME", "Time limit for each of the build's sandboxes (1h)"},
    {"--tier", "TIER", "Where to build: auto (default), microvm or gvisor"},
    {"--allow", "HOST[:PORT]", "Let the build reach a host, or pip, npm or apt; repeatable"},
    {"--secret", "NAME", "Let the build use a configured credential; repeatable"},
    {"--agent", "NAME", "The agent that owns the template"},
    {"--user", "NAME", "The person it acts for"},
    {"--session", "NAME", "A label that groups the build's sandboxes in the record"},
    {"--json", NULL, "Print the template as one JSON object"},
    {0},
};

const Usage TEMPLATE_BUILD_USAGE = {
    "template build",
    "[OPTIONS] NAME[:TAG] DIRECTORY\n[OPTIONS] NAME[:TAG] --image IMAGE | --archive PATH",
    "Builds a template from the Dockerfile in DIRECTORY, or from an image, for --template NAME.\n"
    "With a Dockerfile, --image, --archive or --from takes the place of its FROM.",
    {SOURCE_OPTIONS, BUILD_OPTIONS},
    .takes_operands = true,
};

static json_t *hash_file(int fd, GError **error)
{
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree uint8_t *chunk = g_malloc(CHUNK_SIZE);
    ssize_t size = 0;

    for (off_t offset = 0; (size = pread(fd, chunk, CHUNK_SIZE, offset)) > 0; offset += size)
        g_checksum_update(hash, chunk, size);
    return size == 0 ? json_string(g_checksum_get_string(hash))
                     : fail_errno_null(error, "cannot read it as a file");
}

/* Unless the server has it. Its name, a hash, becomes the `field` of `object`. */
static bool upload(const Arguments *arguments, int fd, json_t *object, const char *field,
                   GError **error)
{
    if (json_object_set_new(object, field, hash_file(fd, error)) < 0)
        return false;

    g_autofree char *target =
        template_target(arguments, "/v1/uploads", json_string_value(field_get(object, field)));
    json_auto_t *reply = client_call("GET", target, NULL, error);
    return reply &&
           (json_is_true(field_get(reply, "present")) || client_put_file(target, fd, error));
}

static bool add_archive(const Arguments *arguments, json_t *request, GError **error)
{
    const char *path = argument(arguments, "--archive");
    g_autoptr(Context) layout = NULL;
    auto_fd int fd = -1;

    if (!path)
        return true;
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    else if (!(layout = context_open(path, error)) ||
             (fd = context_archive(layout, ".", error)) < 0)
        return false;
    if (fd < 0)
        return fail_errno(error, "--archive %s", path);
    return upload(arguments, fd, request, "archive", error) ||
           fail_prefix(error, "--archive %s: ", path);
}

static json_t *read_dockerfile(const Arguments *arguments, const char *directory, GError **error)
{
    g_autofree char *usual = g_build_filename(directory, "Dockerfile", NULL);
    const char *path = argument(arguments, "--file") ?: usual;
    json_auto_t *values = json_object();

    for (const char *const *setting = argument_list(arguments, "--build-arg"); *setting;
         setting++) {
        g_auto(GStrv) parts = g_strsplit(*setting, "=", 2);

        if (g_strv_length(parts) != 2 ||
            json_object_set_new(values, parts[0], json_string(parts[1])))
            return fail_null(error, ERR_INVALID, "--build-arg: give NAME=VALUE, in UTF-8");
    }

    json_auto_t *text = read_typed_file(path, error);
    return text ? dockerfile_parse(json_string_value(text), path, values, error) : NULL;
}

static bool add_files(const Arguments *arguments, const Context *context, json_t *step,
                      GError **error)
{
    const char *type = json_string_value(field_get(step, "type"));
    const char *source = json_string_value(json_array_get(field_get(step, "args"), 0));

    if (!g_str_equal(type, "COPY") && !g_str_equal(type, "ADD"))
        return true;

    auto_fd int fd = context_archive(context, source, error);
    return (fd >= 0 && upload(arguments, fd, step, "files", error)) ||
           fail_prefix(error, "%s: ", json_string_value(field_get(step, "where")));
}

static bool add_dockerfile(const Arguments *arguments, const char *directory, json_t *request,
                           GError **error)
{
    json_auto_t *parsed = read_dockerfile(arguments, directory, error);
    g_autoptr(Context) context = parsed ? context_open(directory, error) : NULL;
    json_t *item = NULL;
    size_t index = 0;

    if (!context)
        return false;
    json_array_foreach(field_get(parsed, "notes"), index, item)
        log_line("%s", json_string_value(item));
    json_array_foreach(field_get(parsed, "steps"), index, item)
        if (!add_files(arguments, context, item, error))
            return false;
    if (!field_get(request, "image") && !field_get(request, "template") &&
        !argument(arguments, "--archive"))
        json_object_set(request, "image", field_get(parsed, "image"));
    json_object_set(request, "steps", field_get(parsed, "steps"));
    json_object_set_new(request, "dockerfile", json_true());
    return true;
}

static json_t *make_request(const Arguments *arguments, GError **error)
{
    const GPtrArray *operands = arguments->operands;
    const char *from = argument(arguments, "--from");
    const char *directory = operands->len > 1               ? operands->pdata[1]
                            : argument(arguments, "--file") ? "."
                                                            : NULL;

    if (operands->len < 1 || operands->len > 2 || arguments->rest ||
        (!directory && !from && !argument(arguments, "--image") &&
         !argument(arguments, "--archive")))
        return fail_null(error, ERR_INVALID,
                         "template build needs a NAME, and then a DIRECTORY with a Dockerfile, "
                         "--image, --archive or --from");
    if (!directory && argument(arguments, "--build-arg"))
        return fail_null(error, ERR_INVALID, "--build-arg needs a Dockerfile");

    json_auto_t *request = request_from_options(arguments, error);
    if (!request ||
        !arguments_copy(arguments, (const char *[]){"image", "start", "ready", NULL}, request,
                        error) ||
        json_object_set_new(request, "name", argument_to_json(operands->pdata[0], "NAME", error)) ||
        (from &&
         json_object_set_new(request, "template", argument_to_json(from, "--from", error))) ||
        (directory && !add_dockerfile(arguments, directory, request, error)) ||
        !add_archive(arguments, request, error))
        return NULL;
    json_object_set_new(request, "force", json_boolean(argument(arguments, "--no-cache")));
    return g_steal_pointer(&request);
}

static json_t *follow(Stream *stream, GError **error)
{
    for (;;) {
        json_auto_t *event = frame_receive_json(stream, REPLY_SIZE_MAX, wait_unbounded(), error);

        if (!event || field_get(event, "result"))
            return json_incref(field_get(event, "result"));

        g_autofree char *line = text_for_terminal(json_to_cursor(field_get(event, "message")));
        fprintf(stderr, "%s\n", line);
    }
}

int template_build(const Arguments *arguments, GError **error)
{
    json_auto_t *request = make_request(arguments, error);
    g_autoptr(Stream) stream = request ? client_upgrade("/v1/templates", request, error) : NULL;
    json_auto_t *template = stream ? follow(stream, error) : NULL;

    if (!template)
        return -1;
    if (argument(arguments, "--json"))
        print_json(template);
    else
        log_line("built; use it with --template %s", (char *)arguments->operands->pdata[0]);
    return 0;
}
