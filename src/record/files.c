#include "record/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"

#define READ_SIZE (64 * KIB)
#define SMALL_FILE_SIZE_MAX (16 * KIB)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

char *segment_name(unsigned number)
{
    return g_strdup_printf("%08u.jsonl", number);
}

static int compare_numbers(const void *one, const void *other)
{
    unsigned a = *(const unsigned *)one, b = *(const unsigned *)other;
    return (a > b) - (a < b);
}

GArray *segments_list(int dir_fd, GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(unsigned));
    auto_fd int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(DIR) dir = fd < 0 ? NULL : fdopendir(fd);

    if (!dir)
        return fail_errno_null(error, "cannot list the record's directory");
    fd = -1; /* now the DIR's */

    for (const struct dirent *entry = NULL; (errno = 0, entry = readdir(dir));) {
        unsigned number = (unsigned)g_ascii_strtoull(entry->d_name, NULL, 10);
        g_autofree char *name = segment_name(number);
        if (number <= SEGMENT_NUMBER_MAX && strcmp(name, entry->d_name) == 0)
            g_array_append_val(numbers, number);
    }
    if (errno)
        return fail_errno_null(error, "cannot list the record's directory");
    g_array_sort(numbers, compare_numbers);
    return g_steal_pointer(&numbers);
}

/* The directory may be a stranger's, with a FIFO under a segment's name. */
static int open_regular(int dir_fd, const char *name, GError **error)
{
    auto_fd int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0, error);
    struct stat status = {0};

    if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)))
        return fail_fd(error, ERR_INVALID, "%s is not a regular file", name);
    return g_steal_fd(&fd);
}

Lines *lines_open(int dir_fd, unsigned segment, GError **error)
{
    g_autofree char *name = segment_name(segment);
    Lines lines = {open_regular(dir_fd, name, error), segment, .end = SIZE_MAX};

    if (lines.fd < 0)
        return NULL;
    lines.buffer = g_malloc(LINE_SIZE_MAX + READ_SIZE);
    return g_memdup2(&lines, sizeof lines);
}

void lines_free(Lines *lines)
{
    fd_close(&lines->fd);
    g_free(lines->buffer);
    g_free(lines);
}

static void lines_select(Lines *lines, size_t offset, size_t end)
{
    lines->held = (Cursor){0};
    lines->offset = offset;
    lines->end = MAX(offset, end);
}

bool lines_next(Lines *lines, Cursor *ret_line, GError **error)
{
    while (!cursor_take_until(&lines->held, "\n", ret_line)) {
        size_t held = lines->held.size, from = lines->offset + held;

        if (held > LINE_SIZE_MAX)
            return fail(error, ERR_TOO_LARGE, "segment %u has an overlong line at byte %zu",
                        lines->segment, lines->offset);
        if (held > 0)
            memmove(lines->buffer, lines->held.data, held);

        ssize_t size =
            pread(lines->fd, lines->buffer + held, MIN(READ_SIZE, lines->end - from), (off_t)from);
        if (size < 0)
            return fail_errno(error, "cannot read segment %u", lines->segment);
        lines->held = cursor_from(lines->buffer, held + (size_t)size);
        if (size == 0) {
            *ret_line = (Cursor){0};
            return true;
        }
    }
    lines->offset += ret_line->size + 1;
    return true;
}

ChainHead segment_first_head(int dir_fd, unsigned number)
{
    g_autoptr(Lines) lines = lines_open(dir_fd, number, NULL);
    ChainHead head = {0};
    Cursor line = {0};

    return lines && lines_next(lines, &line, NULL) && line_read_head(line, &head, NULL)
               ? head
               : (ChainHead){0};
}

static bool read_segment(int dir_fd, RecordPlace *place, size_t end, RecordVisitor *visit,
                         void *context, GError **error)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(Lines) lines = lines_open(dir_fd, place_segment(*place), &problem);
    Cursor line = {0};

    /* Pruned since it was listed. Telling that from a removal is verification's job. */
    if (!lines)
        return error_is(problem, ERR_NOT_FOUND) ||
               fail(error, problem->code, "%s", problem->message);

    lines_select(lines, place_offset(*place), end);
    while (lines_next(lines, &line, error)) {
        if (!line.data)
            return cursor_is_empty(&lines->held) ||
                   fail(
                       error, ERR_FAILED,
                       "the record's segment %u is damaged at byte %zu; run: fumehood audit verify",
                       lines->segment, lines->offset);
        if (!visit(context, line, error))
            return false;
        *place = place_at(lines->segment, lines->offset);
    }
    return false;
}

bool segments_read(int dir_fd, RecordPlace *place, RecordPlace end, RecordVisitor *visit,
                   void *context, GError **error)
{
    if (*place >= end)
        return true;
    if (place_segment(*place) < place_segment(end)) {
        g_autoptr(GArray) segments = segments_list(dir_fd, error);
        if (!segments)
            return false;
        for (guint i = 0; i < segments->len; i++) {
            unsigned number = g_array_index(segments, unsigned, i);
            if (number < place_segment(*place) || number >= place_segment(end))
                continue;
            *place = MAX(*place, place_at(number, 0));
            if (!read_segment(dir_fd, place, SIZE_MAX, visit, context, error))
                return false;
        }
        *place = place_at(place_segment(end), 0);
    }
    if (!read_segment(dir_fd, place, place_offset(end), visit, context, error))
        return false;
    *place = end;
    return true;
}

GByteArray *small_file_read(int dir_fd, const char *name, GError **error)
{
    auto_fd int fd = open_regular(dir_fd, name, error);

    return fd < 0 ? NULL : fd_read_all(fd, SMALL_FILE_SIZE_MAX, error);
}

bool small_file_replace(int dir_fd, const char *name, Cursor bytes, GError **error)
{
    g_autofree char *draft = g_strconcat(name, ".new", NULL);
    auto_fd int fd = open_beneath(dir_fd, draft, O_WRONLY | O_CREAT | O_TRUNC, FILE_MODE, error);

    if (fd < 0 || !fd_write_all(fd, bytes, error))
        return false;
    return (fsync(fd) == 0 && renameat(dir_fd, draft, dir_fd, name) == 0 && fsync(dir_fd) == 0) ||
           fail_errno(error, "cannot store %s", name);
}
