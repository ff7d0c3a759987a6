/* An append is one write to the last segment, and the page cache outlives kill -9. A
 * write that fails is cut off again, so a file holds only whole lines unless the process died
 * inside one. Opening reads back only as far as the checkpoint. */
#include "record/chain.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "record/files.h"
#include "record/tail.h"
#include "record/upkeep.h"

#define BAD_KEYS_BURST 200
#define BAD_KEYS_PER_SECOND 1

static bool start_segment(Record *record, GError **error)
{
    g_autofree char *name = segment_name(record->segment + 1);

    /* Otherwise a power cut could leave a hole in the middle of the chain. */
    if (record->segment_fd >= 0 && fdatasync(record->segment_fd) < 0) {
        record->sync_errno = errno;
        return fail_errno(error, "cannot sync the full segment");
    }

    int fd = open_beneath(record->dir_fd, name, O_WRONLY | O_APPEND | O_CREAT | O_EXCL, FILE_MODE,
                          error);
    if (fd < 0)
        return false;
    fd_close(&record->segment_fd);
    record->segment_fd = fd;
    record->segment++;
    record->segment_size = 0;
    if (fsync(record->dir_fd) < 0) {
        record->sync_errno = errno;
        return fail_errno(error, "cannot sync its directory");
    }
    return true;
}

static bool cut_to_whole_lines(Record *record, GError **error)
{
    record->ragged = ftruncate(record->segment_fd, (off_t)record->segment_size) < 0;
    return !record->ragged || fail_errno(error, "cannot remove a partly written event");
}

/* Writing on to a file that was deleted, emptied or replaced would record nothing. */
static bool check_segment(const Record *record, GError **error)
{
    struct stat status = {0};

    if (record->sync_errno)
        return fail(error, ERR_FAILED, "the disk failed to store it (%s); restart the server",
                    g_strerror(record->sync_errno));
    if (fstat(record->segment_fd, &status) < 0)
        return fail_errno(error, "cannot examine its last segment");
    if (status.st_nlink == 0 || (size_t)status.st_size != record->segment_size)
        return fail(error, ERR_FAILED,
                    "another program removed or changed its last segment; restart the server");
    return true;
}

/* Segments end with age too, so that a quiet host has some to prune. */
static bool segment_is_over(const Record *record, Cursor line, int64_t time_ms)
{
    return record->segment_size > 0 &&
           (record->segment_size + line.size > SEGMENT_SIZE_MAX ||
            time_ms - record->segment_began_ms >= record->segment_life_ms);
}

static bool write_line(Record *record, Cursor line, int64_t time_ms, GError **error)
{
    if ((record->ragged && !cut_to_whole_lines(record, error)) || !check_segment(record, error))
        return false;
    if (segment_is_over(record, line, time_ms) && !start_segment(record, error))
        return false;
    if (record->segment_size == 0)
        record->segment_began_ms = time_ms;
    if (!fd_write_all(record->segment_fd, line, error)) {
        /* If this fails too, the next append tries again. */
        cut_to_whole_lines(record, NULL);
        return false;
    }
    record->segment_size += line.size;
    return true;
}

/* Returns the event's number, or 0. */
static int64_t append(Record *record, GString *text, const char *operation, bool cut,
                      GError **error)
{
    HOLD(&record->lock);
    ChainHead next = line_seal(text, &record->head, operation, cut);

    if (!write_line(record, cursor_from(text->str, text->len), next.time_ms, error)) {
        record->failures++;
        return 0;
    }
    record->head = next;
    return next.sequence;
}

/* A descriptor of its own, since the segment can end during the sync. */
static int hold_segment(Record *record, ChainHead *ret_head, RecordPlace *ret_end, GError **error)
{
    HOLD(&record->lock);

    *ret_head = record->head;
    *ret_end = place_at(record->segment, record->segment_size);
    errno = record->sync_errno;
    int fd = errno ? -1 : fcntl(record->segment_fd, F_DUPFD_CLOEXEC, 0);
    return fd >= 0 ? fd : fail_errno_fd(error, "cannot sync its last segment");
}

/* With `sync_lock` held. Appends go on meanwhile. */
static bool sync_to_head(Record *record, ChainHead *ret_head, RecordPlace *ret_end, GError **error)
{
    auto_fd int fd = hold_segment(record, ret_head, ret_end, error);

    if (fd < 0)
        return false;
    if (ret_head->sequence > record->synced_sequence && fdatasync(fd) < 0) {
        int cause = errno;
        HOLD(&record->lock);
        errno = record->sync_errno = cause;
        return fail_errno(error, "cannot sync its last segment");
    }
    record->synced_sequence = ret_head->sequence;
    return true;
}

bool chain_sync(Record *record, ChainHead *ret_head, RecordPlace *ret_end, GError **error)
{
    HOLD(&record->sync_lock);
    return sync_to_head(record, ret_head, ret_end, error);
}

/* Threads that queue here are all served by the next sync. */
static bool sync_through(Record *record, int64_t sequence, GError **error)
{
    HOLD(&record->sync_lock);
    return record->synced_sequence >= sequence ||
           sync_to_head(record, &(ChainHead){0}, &(RecordPlace){0}, error);
}

bool chain_append(Record *record, GString *text, const char *operation, bool cut, GError **error)
{
    int64_t sequence = append(record, text, operation, cut, error);
    /* Nothing waits on the record of a step, and a sync for each would lose most of a burst. */
    bool syncs = record->syncs_appends && !g_str_has_prefix(operation, "step.");

    return (sequence > 0 && (!syncs || sync_through(record, sequence, error))) ||
           fail_prefix(error, "the record: ");
}

void chain_count(Record *record, const char *operation, bool refused)
{
    HOLD(&record->lock);

    if (!json_object_get(record->counts, operation))
        json_object_set_new(record->counts, operation, json_pack("[ii]", 0, 0));

    json_t *count = json_array_get(json_object_get(record->counts, operation), refused);
    json_integer_set(count, json_integer_value(count) + 1);
}

RecordPlace record_end(Record *record)
{
    HOLD(&record->lock);
    return place_at(record->segment, record->segment_size);
}

/* The file is mapped, so only its last pages are read. */
static GMappedFile *map_segment(const Record *record, unsigned number, Cursor *ret_bytes,
                                GError **error)
{
    g_autofree char *name = segment_name(number);
    auto_fd int fd = open_beneath(record->dir_fd, name, O_RDONLY, 0, error);
    GMappedFile *file = fd < 0 ? NULL : g_mapped_file_new_from_fd(fd, false, error);

    if (file)
        *ret_bytes = cursor_from(g_mapped_file_get_contents(file), g_mapped_file_get_length(file));
    return file;
}

/* Sets the head from the last of a segment's whole lines, if it has one. */
static bool read_head(Record *record, unsigned number, Cursor lines, GError **error)
{
    g_autofree char *name = segment_name(number);

    return cursor_is_empty(&lines) ||
           line_read_head(lines_take_last(&lines), &record->head, error) ||
           fail_prefix(error,
                       "to start a new chain, move the record's directory aside; this one cannot "
                       "go on from the last line of %s: ",
                       name);
}

/* A crash can come between making a segment and writing to it. */
static bool read_earlier_head(Record *record, const GArray *segments, GError **error)
{
    for (guint index = segments->len - 1; record->head.sequence == 0 && index-- > 0;) {
        unsigned number = g_array_index(segments, unsigned, index);
        Cursor bytes = {0};
        g_autoptr(GMappedFile) file = map_segment(record, number, &bytes, error);

        if (!file ||
            !read_head(record, number, cursor_from(bytes.data, whole_lines_size(bytes)), error))
            return false;
    }
    return true;
}

static bool set_aside(Record *record, Cursor torn, GError **error)
{
    g_autofree char *name = g_strdup_printf("%08u-%" PRId64 "-%.8s.torn", record->segment,
                                            record->head.sequence + 1, digest_of(torn).hex);
    auto_fd int fd =
        open_beneath(record->dir_fd, name, O_WRONLY | O_CREAT | O_TRUNC, FILE_MODE, error);

    if (fd < 0 || !fd_write_all(fd, torn, error))
        return false;
    if (fsync(fd) < 0 || fsync(record->dir_fd) < 0)
        return fail_errno(error, "cannot sync %s", name);
    return cut_to_whole_lines(record, error) && record_recovery(record, name, torn, error);
}

static bool resume(Record *record, const GArray *segments, GError **error)
{
    record->segment = g_array_index(segments, unsigned, segments->len - 1);

    g_autofree char *name = segment_name(record->segment);
    g_autoptr(GError) earlier_problem = NULL;
    Cursor torn = {0};
    g_autoptr(GMappedFile) file = map_segment(record, record->segment, &torn, error);

    if (!file)
        return false;
    read_earlier_head(record, segments, &earlier_problem);
    record->segment_size = tail_sound_size(
        record->dir_fd, cursor_from(torn.data, whole_lines_size(torn)), &record->head);
    if (record->segment_size == 0 && earlier_problem)
        return fail(error, earlier_problem->code, "%s", earlier_problem->message);
    if (!read_head(record, record->segment, cursor_take_at_most(&torn, record->segment_size),
                   error))
        return false;
    if (torn.size > SEGMENT_SIZE_MAX)
        return fail(error, ERR_INVALID, "%s is not a segment of a record", name);

    /* A copy, as the file is about to lose it. */
    g_autoptr(GByteArray) evidence = g_byte_array_new();
    bytes_append(evidence, torn);
    record->segment_began_ms = segment_first_head(record->dir_fd, record->segment).time_ms;
    record->segment_fd = open_beneath(record->dir_fd, name, O_WRONLY | O_APPEND, 0, error);
    return record->segment_fd >= 0 &&
           (evidence->len == 0 || set_aside(record, cursor_from_array(evidence), error));
}

Record *record_open(int dir_fd, GError **error)
{
    g_autoptr(Record) record = g_new0(Record, 1);
    g_autofree char *chain_id = random_id();

    record->segment_fd = -1;
    record->bad_keys = (Bucket){BAD_KEYS_PER_SECOND, BAD_KEYS_BURST};
    record->dir_fd = fcntl(dir_fd, F_DUPFD_CLOEXEC, 0);
    record->segment_life_ms = DAY_MS;
    record->counts = json_object();
    pthread_mutex_init(&record->lock, NULL);
    pthread_mutex_init(&record->sync_lock, NULL);
    g_strlcpy(record->head.chain_id, chain_id, sizeof record->head.chain_id);
    if (record->dir_fd < 0)
        return fail_errno_null(error, "cannot hold the record's directory open");

    g_autoptr(GArray) segments = segments_list(record->dir_fd, error);
    if (!segments ||
        !(segments->len ? resume(record, segments, error) : start_segment(record, error))) {
        g_prefix_error(error, "the record: ");
        return NULL;
    }
    return g_steal_pointer(&record);
}

void record_close(Record *record)
{
    if (!record)
        return;
    record_stop_keeping(record);
    json_decref(record->counts);
    pthread_mutex_destroy(&record->sync_lock);
    fd_close(&record->segment_fd);
    fd_close(&record->dir_fd);
    pthread_mutex_destroy(&record->lock);
    g_free(record);
}
