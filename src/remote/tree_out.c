/* Outputs come as an archive on a command's standard output. The guest writes it, so the server
 * checks the tree again, and guards it as any other. */
#include <sys/stat.h>

#include "remote/adapter.h"
#include "remote/process.h"
#include "wire/tar.h"
#include "wire/tree.h"

#define TAR_SAW_A_CHANGE 1

/* Arguments: the directory, and the names. The server notices what is missing. */
static const char PACK[] =
    "set -o pipefail\n"
    "cd -- \"$1\" 2>/dev/null || set -- \"$1\"\n"
    "for name in \"${@:2}\"; do\n"
    "    [[ ! -e ./$name && ! -L ./$name ]] ||\n"
    "        find \"./$name\" \\( -type f -o -type d -o -type l \\) -print0 || exit 2\n"
    "done | tar -cf - --format=gnu --hard-dereference --no-recursion --no-unquote --null -T -";

typedef struct {
    Process process;
    Cursor unread;
    GError *problem;
} Source;

static ssize_t read_archive(void *context, char *buffer, size_t size)
{
    Source *source = context;

    if (source->problem ||
        (cursor_is_empty(&source->unread) &&
         !process_read_result(&source->process, &source->unread, &source->problem)))
        return -1;

    Cursor taken = cursor_take_at_most(&source->unread, size);
    if (taken.size > 0)
        memcpy(buffer, taken.data, taken.size);
    return (ssize_t)taken.size;
}

static bool pass_data(FILE *archive, uint64_t size, TreeSink *sink, GError **error)
{
    g_autofree uint8_t *chunk = g_malloc(FRAME_BYTES_MAX);
    size_t padding = -size % TAR_BLOCK_SIZE;

    for (size_t piece = 0; (piece = MIN(size, FRAME_BYTES_MAX)) > 0; size -= piece) {
        if (fread(chunk, 1, piece, archive) != piece)
            return fail(error, ERR_FAILED, "the archive is cut short");
        if (!sink->data(sink, cursor_from(chunk, piece), error))
            return false;
    }
    return fread(chunk, 1, padding, archive) == padding ||
           fail(error, ERR_FAILED, "the archive is cut short");
}

static bool pass_entry(FILE *archive, const TarEntry *header, TreeSink *sink, GError **error)
{
    Cursor name = cursor_from_string(header->path);
    bool is_file = header->kind == TAR_FILE, is_link = header->kind == TAR_SYMLINK;

    cursor_take_literal(&name, "./");
    g_autofree char *path = cursor_to_string(cursor_take_at_most(
        &name, name.size - (name.size > 0 && g_str_has_suffix(header->path, "/"))));
    TreeEntry entry = {is_file   ? ENTRY_FILE
                       : is_link ? ENTRY_SYMLINK
                                 : ENTRY_DIRECTORY,
                       path,
                       is_link ? header->target : NULL,
                       header->mode & ACCESSPERMS,
                       header->size,
                       {(time_t)MIN(header->modified, GUEST_TIME_MS_MAX / 1000)}};

    if (!is_file &&
        (header->size > 0 || (is_link ? !*header->target : header->kind != TAR_DIRECTORY)))
        return fail(error, ERR_FAILED, "the archive holds what is no file, directory or link");
    return tree_path_check(path, error) && sink->entry(sink, &entry, error) &&
           pass_data(archive, entry.size, sink, error);
}

static bool pass_entries(FILE *archive, TreeSink *sink, GError **error)
{
    for (TarEntry header; tar_read_header(archive, &header, error);) {
        if (header.kind == TAR_END)
            return true;
        if (!pass_entry(archive, &header, sink, error))
            return false;
    }
    return false;
}

/* As with init, a file that grows is sent as long as it was, and one that shrinks is an error. */
static bool has_failed(const Process *process)
{
    return process->has_ended && process->exit_code != 0 &&
           (process->exit_code != TAR_SAW_A_CHANGE || process_complains_of(process, "shrank"));
}

static bool unpack(Source *source, TreeSink *sink, GError **error)
{
    FILE *archive = fopencookie(source, "r", (cookie_io_functions_t){.read = read_archive});
    Process *process = &source->process;
    g_autoptr(GError) malformed = NULL;

    if (!archive)
        return fail_errno(error, "cannot read an archive");

    bool is_whole = pass_entries(archive, sink, &malformed);
    ignore_result(fclose(archive)); /* it was only read */
    while (is_whole && !source->problem && !process->has_ended &&
           process_read_result(process, &source->unread, &source->problem))
        continue;
    if (source->problem) {
        g_propagate_error(error, g_steal_pointer(&source->problem));
        return false;
    }
    if (has_failed(process))
        return process_fail(process, error);
    return is_whole || fail(error, ERR_FAILED, "%s", malformed->message);
}

/* As root, so that what a command made with sudo can come out too. */
bool adapt_get(const Operation *operation, GError **error)
{
    g_autoptr(TreeSink) sink = tree_sink_to_stream(operation->server, wait_unbounded());
    json_t *arguments = json_pack("[s]", operation_text(operation, "directory"));
    Source source = {{{operation->provider, operation->wait}}};

    json_array_extend(arguments, field_get(operation->request, "names"));
    json_auto_t *argv = script_argv(PACK, arguments), *env = json_pack("{ss}", "LC_ALL", "C");

    /* Whatever still runs could change the files while they are read. Root would end envd too. */
    if (json_is_true(field_get(operation->request, "last")) &&
        !script_run(operation->provider, GUEST_USER, "kill -KILL -1; :", json_array(),
                    operation->wait, error))
        return false;

    bool is_sent = process_start(&source.process, &(ProcessPlan){argv, "root", env}, error) &&
                   unpack(&source, sink, error) && sink->finish(sink, error);
    process_clear(&source.process);
    return is_sent;
}
