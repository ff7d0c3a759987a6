/* Inside src/record: the files and the hash chain. docs/record.md has the format. */
#pragma once

#include <pthread.h>

#include "base/bucket.h"
#include "base/random.h"
#include "base/units.h"
#include "record/record.h"

#define SEGMENT_SIZE_MAX (64 * MIB)
/* No stored line is longer: event.h's caps, with every byte escaped, add up to less. */
#define LINE_SIZE_MAX (2 * MIB)
#define SHA256_HEX_LENGTH 64
#define FORMAT_VERSION "1"
#define DAY_MS (24 * HOUR_MS)

typedef struct {
    char hex[SHA256_HEX_LENGTH + 1];
} Digest;

/* Where the chain ends. */
typedef struct {
    char chain_id[ID_LENGTH_MAX + 1];
    int64_t sequence; /* 0 before the first event */
    Digest fingerprint;
    int64_t time_ms;
} ChainHead;

typedef struct Index Index;
typedef struct Signer Signer;
typedef struct Upkeep Upkeep;

struct Record {
    int dir_fd;

    /* Set by record_keep, before other threads have the record. */
    bool syncs_appends;
    int64_t segment_life_ms;
    Index *index;
    Signer *signer;
    Upkeep *upkeep;

    pthread_mutex_t sync_lock; /* taken before `lock` */
    int64_t synced_sequence;

    pthread_mutex_t lock; /* of all below */
    ChainHead head;
    unsigned segment;
    int segment_fd;
    size_t segment_size; /* of its whole lines */
    bool ragged;         /* part of a failed write is still there */
    int64_t segment_began_ms;
    int sync_errno;   /* once a sync has failed, the kernel may have dropped what was written */
    json_t *counts;   /* since the start: from an event code to [not refused, refused] */
    int64_t failures; /* appends that failed */
    Bucket bad_keys;
    uint64_t bad_keys_unwritten;
};

Digest digest_of(Cursor bytes);

/* `text` is a JSON object short of its closing brace. Completes it as the stored line that follows
 * `head`, and returns the new head. */
ChainHead line_seal(GString *text, const ChainHead *head, const char *operation, bool cut);
/* Whether a line, less its newline, matches its fingerprint. `ret_stated` gets that if it has one,
 * whether or not it matches. */
bool line_check(Cursor line, Digest *ret_stated);
/* The head after such a line, whose fingerprint is checked. */
MUST_CHECK bool line_read_head(Cursor line, ChainHead *ret_head, GError **error);

/* Seals and stores `text`. */
MUST_CHECK bool chain_append(Record *record, GString *text, const char *operation, bool cut,
                             GError **error);
/* Puts every event so far on the disk, and says where they end. */
MUST_CHECK bool chain_sync(Record *record, ChainHead *ret_head, RecordPlace *ret_end,
                           GError **error);
void chain_count(Record *record, const char *operation, bool refused);

/* Notes that events up to `last` were signed only after a crash. */
MUST_CHECK bool record_late_signing(Record *record, int64_t first, int64_t last, GError **error);
/* Notes that the events up to this one are about to be deleted. */
MUST_CHECK bool record_pruning(Record *record, const ChainHead *last, int64_t retention_ms,
                               GError **error);
/* Notes that a torn or garbled end was moved to `file_name`. */
MUST_CHECK bool record_recovery(Record *record, const char *file_name, Cursor torn, GError **error);
