/* What a server does for its record beside appending: signing, indexing, pruning and watching the
 * disk, in threads that no append waits for. */
#pragma once

#include "record/record.h"

typedef struct {
    const char *private_dir; /* for the signing key and the index */
    bool sync;               /* an append returns only once it is on the disk */
    int64_t retention_ms;    /* 0 for ever */
} RecordKeeping;

/* Once, before other threads have the record. What follows needs it. */
MUST_CHECK bool record_keep(Record *record, const RecordKeeping *keeping, GError **error);
/* See spare_room.h. A server gives it before it opens the record, and keeps it once started. */
void record_give_spare_room(int dir_fd, const char *private_dir);
void record_keep_spare_room(Record *record);
/* For record_close. */
void record_stop_keeping(Record *record);

/* Signs what is new, and returns the checkpoint. */
MUST_CHECK json_t *record_checkpoint(Record *record, GError **error);
/* In PEM. */
char *record_public_key(const Record *record);
/* Borrowed. */
int record_directory(const Record *record);
/* NULL unless the disk is nearly full. */
char *record_space_warning(const Record *record);

typedef struct {
    int64_t sequence, signed_sequence;
    int64_t indexed_sequence; /* 0 until the index has caught up */
    int64_t failures;         /* appends that failed since the start */
    int64_t free_bytes;
    bool is_low_on_space;
    json_t *counts; /* since the start: from an event code to [not refused, refused] */
} RecordHealth;

/* The caller owns `counts`. */
RecordHealth record_health(Record *record);

/* A follower's place, kept over restarts in a file of the private directory. Without one for this
 * chain, it is the record's end; -1 for one of a later release. */
MUST_CHECK RecordPlace record_bookmark_load(Record *record, const char *name, GError **error);
MUST_CHECK bool record_bookmark_store(Record *record, const char *name, RecordPlace place,
                                      GError **error);
