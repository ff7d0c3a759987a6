/* Checks a record's directory, with no server. */
#pragma once

#include "record/record.h"

/* What the verifier kept somewhere else. Either may have NULL for its `data`. */
typedef struct {
    Cursor public_key; /* in PEM; without it, the directory's own is taken on trust */
    Cursor checkpoint;
    const char *policy_sha256; /* of today's configuration, for a report; may be NULL */
} KeptElsewhere;

/* Returns the object that docs/record.md describes, whose "ok" is the verdict; fails only if there
 * can be none. `visit` may be NULL, and gets the very bytes that were checked. */
MUST_CHECK json_t *record_verify(int dir_fd, const KeptElsewhere *kept, RecordVisitor *visit,
                                 void *context, GError **error);
