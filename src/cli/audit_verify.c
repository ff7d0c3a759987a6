/* `audit verify` and `audit report`, which read the record's directory itself. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/audit.h"
#include "cli/audit_module.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/settings.h"
#include "record/attribute.h"
#include "wire/launch.h"

#define KEPT_SIZE_MAX (16 * KIB)

typedef struct {
    const AuditModule *module;
    char *path;
    int dir_fd;
    char *key, *checkpoint;
    KeptElsewhere kept;
} Source;

static void source_clear(Source *source)
{
    fd_close(&source->dir_fd);
    g_free(source->path);
    g_free(source->key);
    g_free(source->checkpoint);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Source, source_clear)

static const AuditModule *load_module(GError **error)
{
    g_autofree char *path = program_beside_this_one(AUDIT_MODULE_NAME, error);
    if (!path)
        return NULL;

    void *library = dlopen(path, RTLD_NOW);
    const AuditModule *module = library ? dlsym(library, "AUDIT_MODULE") : NULL;
    return module ?: fail_null(error, ERR_UNAVAILABLE, "cannot verify: %s", dlerror());
}

static bool read_kept(const Arguments *arguments, const char *option, char **text, Cursor *bytes,
                      GError **error)
{
    const char *path = argument(arguments, option);

    if (!path)
        return true;
    if (!(*text = file_read_text(AT_FDCWD, path, KEPT_SIZE_MAX, error)))
        return fail_prefix(error, "%s: ", option);
    *bytes = cursor_from_string(*text);
    return true;
}

static bool source_open(Source *source, const Arguments *arguments, GError **error)
{
    const GPtrArray *operands = arguments->operands;

    if (operands->len > 1)
        return fail(error, ERR_INVALID, "name one directory: the one that holds the segments");
    source->path = operands->len ? g_strdup(operands->pdata[0])
                                 : g_build_filename(cli_state_dir(), "record", NULL);
    source->dir_fd = open(source->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (source->dir_fd < 0)
        return fail_errno(error, "cannot open %s%s", source->path,
                          operands->len || geteuid() == 0 ? "" : " (use sudo, or name a copy)");
    return read_kept(arguments, "--key", &source->key, &source->kept.public_key, error) &&
           read_kept(arguments, "--checkpoint", &source->checkpoint, &source->kept.checkpoint,
                     error) &&
           (source->module = load_module(error));
}

static void print_verdict(const json_t *verdict, const char *path)
{
    g_autofree char *shown = text_for_terminal(cursor_from_string(path));
    json_t *problems = field_get(verdict, "problems"), *item = NULL;
    long long more =
        attribute_number(verdict, "problem_count") - (long long)json_array_size(problems);
    size_t index = 0;

    printf("%s: %s. Events: %lld, of chain %s.\n", shown,
           json_is_true(field_get(verdict, "ok")) ? "verified" : "FAILED verification",
           (long long)attribute_number(verdict, "events"), attribute_word(verdict, "chain"));
    json_array_foreach(problems, index, item) {
        g_autofree char *message = text_for_terminal(json_to_cursor(field_get(item, "message")));

        printf("  %s: ", attribute_word(item, "kind"));
        if (field_get(item, "file"))
            printf("%s:%lld: ", attribute_word(item, "file"),
                   (long long)attribute_number(item, "line"));
        puts(message);
    }
    if (more > 0)
        printf("  and %lld more\n", more);
    json_array_foreach(field_get(verdict, "notes"), index, item)
        printf("  %s\n", json_string_value(item));
}

int audit_verify(const Arguments *arguments, GError **error)
{
    g_auto(Source) source = {.dir_fd = -1};
    json_auto_t *verdict = source_open(&source, arguments, error)
                               ? source.module->verify(source.dir_fd, &source.kept, error)
                               : NULL;

    if (!verdict)
        return EXIT_REFUSED;
    if (argument(arguments, "--json"))
        print_json(verdict);
    else
        print_verdict(verdict, source.path);
    return json_is_true(field_get(verdict, "ok")) ? 0 : EXIT_NOT_VERIFIED;
}

/* Then the files here are only one node's. */
static bool is_in_cluster(void)
{
    auto_fd int fd = cli_connect_socket(NULL);
    json_auto_t *reply = fd < 0 ? NULL : client_call("GET", "/v1/nodes", NULL, NULL);

    return json_array_size(field_get(reply, "nodes")) > 0;
}

/* Root reads the files, which works even when the server refuses to start on them. */
static char *obtain_report(const Arguments *arguments, GError **error)
{
    g_auto(Source) source = {.dir_fd = -1};
    bool has_kept = argument(arguments, "--key") || argument(arguments, "--checkpoint");

    if (arguments->operands->len > 0 ||
        (!cli_server_url() && geteuid() == 0 && (has_kept || !is_in_cluster()))) {
        json_auto_t *words = audit_filter_words(arguments, error);
        g_auto(Settings) settings = {0};

        if (arguments->operands->len == 0 && settings_load(&settings, NULL))
            source.kept.policy_sha256 = settings.config->sha256;
        return words && source_open(&source, arguments, error)
                   ? source.module->report(source.dir_fd, &source.kept, words, error)
                   : NULL;
    }
    if (has_kept)
        return fail_null(error, ERR_INVALID,
                         "--key and --checkpoint need the record's files; name their directory");

    g_autoptr(GString) target = audit_target("/v1/record/report", arguments, error);
    return target ? audit_fetch(target->str, error) : NULL;
}

/* It is as private as the record. */
static bool write_report(const char *path, const char *html, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path), *name = g_path_get_basename(path);
    auto_fd int dir_fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    auto_fd int fd = dir_fd < 0 ? -1 : openat(dir_fd, name, flags | O_EXCL, 0600);
    bool is_new = fd >= 0;

    if (dir_fd < 0 || (!is_new && (fd = openat(dir_fd, name, flags | O_TRUNC, 0600)) < 0))
        return fail_errno(error, "cannot write %s", path);
    return fd_write_all(fd, cursor_from_string(html), error) &&
           (!is_new || give_to_caller(dir_fd, name, error));
}

int audit_report(const Arguments *arguments, GError **error)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *dated = g_date_time_format(now, "fumehood-report-%Y%m%d-%H%M%S.html");
    g_autofree char *html = obtain_report(arguments, error);
    const char *path = argument(arguments, "--out") ?: dated;
    bool to_stdout = g_str_equal(path, "-");

    if (!html || (!to_stdout && !write_report(path, html, error)))
        return EXIT_REFUSED;
    printf(to_stdout ? "%s" : "%s\n", to_stdout ? html : path);
    if (strstr(html, REPORT_VERIFIED_MARK))
        return 0;
    log_line(strstr(html, REPORT_INCOMPLETE_MARK)
                 ? "not every node's record could be verified; the report says which"
                 : "the record FAILED verification; the report says where");
    return EXIT_NOT_VERIFIED;
}
