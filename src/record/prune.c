/* The order is: note it in the chain, sign the new start, delete. A verifier accepts a record that
 * begins at or before the signed start, so a crash in between does no harm, and a deletion by
 * anybody without the key shows. */
#include "record/prune.h"

#include <unistd.h>

#include "record/files.h"
#include "record/index.h"
#include "record/signer.h"
#include "record/walk.h"

typedef struct {
    const atomic_bool *stopping;
    int64_t cutoff_ms;
    int64_t signed_last;
    unsigned segment; /* the last that has expired */
    ChainHead last;   /* its last event */
} Expiry;

static int64_t cutoff(int64_t retention_ms)
{
    return wall_ms() - retention_ms;
}

bool prune_is_due(const Record *record, int64_t retention_ms)
{
    g_autoptr(GArray) segments = segments_list(record->dir_fd, NULL);

    return segments && segments->len > 1 &&
           segment_first_head(record->dir_fd, g_array_index(segments, unsigned, 0)).time_ms <
               cutoff(retention_ms);
}

static bool go_on(void *context, G_GNUC_UNUSED Cursor line, GError **error)
{
    return !*((const Expiry *)context)->stopping ||
           fail(error, ERR_CANCELLED, "the server is stopping");
}

/* Only what the checkpoint vouches for has a time that can be believed. That also spares the open
 * segment. */
static void note_expiry(const Walk *walk)
{
    Expiry *expiry = walk->context;

    if (walk->head.time_ms < expiry->cutoff_ms && walk->head.sequence < expiry->signed_last) {
        expiry->segment = walk->segment;
        expiry->last = walk->head;
    }
}

/* Oldest first, so that what is left after a crash is still one chain. */
static bool delete_through(int dir_fd, unsigned last, GError **error)
{
    g_autoptr(GArray) segments = segments_list(dir_fd, error);

    for (guint i = 0; segments && i < segments->len; i++) {
        unsigned number = g_array_index(segments, unsigned, i);
        g_autofree char *name = segment_name(number);

        if (number <= last && (unlinkat(dir_fd, name, 0) < 0 || fsync(dir_fd) < 0))
            return fail_errno(error, "cannot delete %s", name);
    }
    return segments != NULL;
}

bool prune(Record *record, int64_t retention_ms, const atomic_bool *stopping, GError **error)
{
    Checkpoint latest = signer_latest(record->signer, NULL);
    Expiry expiry = {stopping, cutoff(retention_ms), latest.head.sequence};
    g_auto(Walk) walk = {.anchors = {{latest.head, "its checkpoint"}},
                         .visit = go_on,
                         .segment_done = note_expiry,
                         .context = &expiry};

    /* Otherwise a forged date would get a segment deleted, and the deletion signed. */
    if (!walk_run(&walk, record->dir_fd, error))
        return false;
    walk_check_start(&walk, latest.first);
    if (!walk_is_clean(&walk, error))
        return fail_prefix(error, "it does not verify: ");
    if (expiry.last.sequence == 0)
        return true;
    if (!record_pruning(record, &expiry.last, retention_ms, error) ||
        !signer_sign(record->signer, record, expiry.last.sequence + 1, error) ||
        !delete_through(record->dir_fd, expiry.segment, error))
        return false;
    index_forget_before(record->index, place_at(expiry.segment + 1, 0));
    return true;
}
