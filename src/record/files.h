/* Inside src/record: the directory, and reading a segment line by line. */
#pragma once

#include "record/chain.h"

#define FILE_MODE 0600
#define PLACE_OFFSET_BITS 32
#define SEGMENT_NUMBER_MAX 99999999

static inline RecordPlace place_at(unsigned segment, size_t offset)
{
    return (RecordPlace)segment << PLACE_OFFSET_BITS | (RecordPlace)offset;
}

static inline unsigned place_segment(RecordPlace place)
{
    return (unsigned)(place >> PLACE_OFFSET_BITS);
}

static inline size_t place_offset(RecordPlace place)
{
    return (uint32_t)place;
}

char *segment_name(unsigned number);
/* The numbers of the segments, as unsigned, ascending. */
MUST_CHECK GArray *segments_list(int dir_fd, GError **error);
/* All zero unless its first line is a sound event. */
ChainHead segment_first_head(int dir_fd, unsigned number);

typedef struct {
    int fd;
    unsigned segment;
    uint8_t *buffer;
    Cursor held;        /* read, and not yet returned */
    size_t offset, end; /* in the file: of `held`, and of what is to be read */
} Lines;

MUST_CHECK Lines *lines_open(int dir_fd, unsigned segment, GError **error);
void lines_free(Lines *lines);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lines, lines_free)

/* The next line, less its newline. At the end its `data` is NULL, and `held` is any unfinished
 * line. ERR_TOO_LARGE for a line that no event could be. */
MUST_CHECK bool lines_next(Lines *lines, Cursor *ret_line, GError **error);

/* Visits the lines from `*place` up to `end`, and moves `*place` past each that `visit` takes. */
MUST_CHECK bool segments_read(int dir_fd, RecordPlace *place, RecordPlace end, RecordVisitor *visit,
                              void *context, GError **error);

/* A key, a checkpoint or the like. ERR_NOT_FOUND if it is absent. */
MUST_CHECK GByteArray *small_file_read(int dir_fd, const char *name, GError **error);
/* After a power cut the file is the old one or the new one. */
MUST_CHECK bool small_file_replace(int dir_fd, const char *name, Cursor bytes, GError **error);
