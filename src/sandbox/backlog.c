#include "sandbox/backlog.h"

#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/text.h"

#define CHUNK_SIZE_MAX (32 * KIB)
#define CHUNK_OVERHEAD 128
#define OVERFLOW_SIZE_MAX (16 * MIB) /* more than two sockets hold */
#define STALL_MS (2 * SECOND_MS)
#define RECHECK_MS 100

typedef struct {
    FrameType type;
    uint64_t start; /* positions count bytes since the first */
    GByteArray *bytes;
} Chunk;

struct Backlog {
    pthread_mutex_t mutex;
    pthread_cond_t reader_moved;
    GQueue chunks;
    size_t held;
    uint64_t end, furthest_read;
    GPtrArray *readers;
    bool hurried, closed;
};

struct BacklogReader {
    Backlog *backlog;
    uint64_t position;
    int64_t moved_at;
    int wake_fd;
    bool is_waiting;
};

void piece_clear(Piece *piece)
{
    g_clear_pointer(&piece->bytes, g_byte_array_unref);
}

Backlog *backlog_new(void)
{
    Backlog *backlog = g_atomic_rc_box_new(Backlog);

    *backlog = (Backlog){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                         .readers = g_ptr_array_new()};
    return backlog;
}

static void drop_oldest(Backlog *backlog)
{
    g_autofree Chunk *chunk = g_queue_pop_head(&backlog->chunks);

    backlog->held -= chunk->bytes->len + CHUNK_OVERHEAD;
    g_byte_array_unref(chunk->bytes);
}

static void backlog_clear(void *data)
{
    Backlog *backlog = data;

    while (backlog->chunks.length > 0)
        drop_oldest(backlog);
    g_ptr_array_unref(backlog->readers);
}

void backlog_unref(Backlog *backlog)
{
    g_atomic_rc_box_release_full(backlog, backlog_clear);
}

static uint64_t end_of(const Chunk *chunk)
{
    return chunk->start + chunk->bytes->len;
}

static bool may_drop_oldest(Backlog *backlog)
{
    uint64_t end = end_of(g_queue_peek_head(&backlog->chunks));
    bool any_behind = false, any_ahead = backlog->hurried;
    int64_t stalled_since = now_ms() - STALL_MS;

    for (guint i = 0; i < backlog->readers->len; i++) {
        const BacklogReader *reader = backlog->readers->pdata[i];

        if (reader->position < end && reader->moved_at > stalled_since)
            return false;
        any_behind = any_behind || reader->position < end;
        any_ahead = any_ahead || reader->position >= end;
    }
    return !any_behind || any_ahead;
}

static void wake_readers(Backlog *backlog)
{
    for (guint i = 0; i < backlog->readers->len; i++) {
        BacklogReader *reader = backlog->readers->pdata[i];

        if (reader->is_waiting) {
            reader->is_waiting = false;
            reader->moved_at = now_ms();
            eventfd_write(reader->wake_fd, 1);
        }
    }
}

static void append(Backlog *backlog, FrameType type, Cursor bytes)
{
    while (!cursor_is_empty(&bytes)) {
        Chunk *last = g_queue_peek_tail(&backlog->chunks);

        if (!last || last->type != type || last->bytes->len == CHUNK_SIZE_MAX) {
            last = g_memdup2(&(Chunk){type, backlog->end, g_byte_array_new()}, sizeof(Chunk));
            g_queue_push_tail(&backlog->chunks, last);
            backlog->held += CHUNK_OVERHEAD;
        }

        Cursor part = cursor_take_at_most(&bytes, CHUNK_SIZE_MAX - last->bytes->len);
        bytes_append(last->bytes, part);
        backlog->held += part.size;
        backlog->end += part.size;
    }
    wake_readers(backlog);
}

bool backlog_add(Backlog *backlog, FrameType type, Cursor bytes, const _Atomic bool *is_saving,
                 Wait wait, GError **error)
{
    HOLD(&backlog->mutex);

    while (backlog->held > BACKLOG_SIZE_MAX) {
        if (may_drop_oldest(backlog))
            drop_oldest(backlog);
        else if (*is_saving && backlog->held < OVERFLOW_SIZE_MAX)
            break;
        else if (wait_goes_on(wait, error))
            condition_wait_until(&backlog->reader_moved, &backlog->mutex, now_ms() + RECHECK_MS);
        else
            return false;
    }
    append(backlog, type, bytes);
    return true;
}

void backlog_hurry(Backlog *backlog)
{
    HOLD(&backlog->mutex);
    backlog->hurried = true;
}

void backlog_close(Backlog *backlog, FrameType type, Cursor last_words)
{
    HOLD(&backlog->mutex);

    backlog->closed = true;
    append(backlog, type, last_words);
}

json_t *backlog_to_json(Backlog *backlog, size_t *room)
{
    HOLD(&backlog->mutex);
    uint64_t start = backlog->end;
    json_t *pieces = json_array();

    for (const GList *link = backlog->chunks.tail; link; link = link->prev) {
        const Chunk *chunk = link->data;
        Cursor unread = cursor_from_array(chunk->bytes);

        cursor_take_at_most(&unread, MAX(chunk->start, backlog->furthest_read) - chunk->start);
        if (cursor_is_empty(&unread) || unread.size + CHUNK_OVERHEAD > *room)
            break;

        g_autofree char *encoded = text_to_base64(unread);
        json_array_insert_new(
            pieces, 0,
            json_pack("{sb ss}", "stderr", chunk->type == FRAME_STDERR, "bytes", encoded));
        *room -= unread.size + CHUNK_OVERHEAD;
        start -= unread.size;
    }
    return json_pack("{sI so}", "missed", (json_int_t)(start - backlog->furthest_read), "pieces",
                     pieces);
}

void backlog_load(Backlog *backlog, const json_t *saved)
{
    HOLD(&backlog->mutex);
    size_t index = 0;
    const json_t *piece = NULL;

    backlog->end = (uint64_t)MAX(field_number(saved, "missed"), 0);
    json_array_foreach(field_get(saved, "pieces"), index, piece) {
        g_autoptr(GByteArray) bytes =
            text_from_base64(json_to_cursor(field_get(piece, "bytes")), NULL);

        if (bytes)
            append(backlog, json_is_true(field_get(piece, "stderr")) ? FRAME_STDERR : FRAME_STDOUT,
                   cursor_from_array(bytes));
    }
}

BacklogReader *backlog_reader_new(Backlog *backlog, GError **error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (fd < 0)
        return fail_errno_null(error, "cannot follow the command's output");

    HOLD(&backlog->mutex);
    BacklogReader *reader = g_new(BacklogReader, 1);
    *reader =
        (BacklogReader){g_atomic_rc_box_acquire(backlog), backlog->furthest_read, now_ms(), fd};
    g_ptr_array_add(backlog->readers, reader);
    return reader;
}

static void drop_what_all_have_read(Backlog *backlog)
{
    uint64_t lowest = backlog->furthest_read;

    for (guint i = 0; i < backlog->readers->len; i++)
        lowest = MIN(lowest, ((BacklogReader *)backlog->readers->pdata[i])->position);
    while (backlog->chunks.length > 0 && end_of(g_queue_peek_head(&backlog->chunks)) <= lowest)
        drop_oldest(backlog);
    pthread_cond_signal(&backlog->reader_moved);
}

void backlog_reader_free(BacklogReader *reader)
{
    Backlog *backlog = reader->backlog;

    pthread_mutex_lock(&backlog->mutex);
    g_ptr_array_remove_fast(backlog->readers, reader);
    drop_what_all_have_read(backlog);
    pthread_mutex_unlock(&backlog->mutex);
    backlog_unref(backlog);
    fd_close(&reader->wake_fd);
    g_free(reader);
}

/* Returns false if there is nothing yet, and then `wake_fd` will tell when there is. */
static bool take_piece(BacklogReader *reader, Piece *ret_piece)
{
    Backlog *backlog = reader->backlog;
    HOLD(&backlog->mutex);
    GList *link = backlog->chunks.head;

    while (link && end_of(link->data) <= reader->position)
        link = link->next;
    if (!link) {
        *ret_piece = (Piece){0};
        reader->is_waiting = !backlog->closed;
        return backlog->closed;
    }

    const Chunk *chunk = link->data;
    uint64_t start = MAX(chunk->start, reader->position);
    Cursor unread = cursor_from_array(chunk->bytes);

    cursor_take_at_most(&unread, start - chunk->start);
    *ret_piece = (Piece){chunk->type, g_byte_array_new(), start - reader->position};
    bytes_append(ret_piece->bytes, unread);
    reader->position = end_of(chunk);
    reader->moved_at = now_ms();
    backlog->furthest_read = MAX(backlog->furthest_read, reader->position);
    drop_what_all_have_read(backlog);
    return true;
}

bool backlog_read(BacklogReader *reader, Wait wait, Piece *ret_piece, GError **error)
{
    /* Checked first, so that a client that has gone takes nothing with it. */
    while (wait_goes_on(wait, error)) {
        eventfd_t count = 0;

        if (take_piece(reader, ret_piece))
            return true;
        if (!wait_ready(wait, reader->wake_fd, POLLIN, error))
            return false;
        eventfd_read(reader->wake_fd, &count);
    }
    return false;
}
