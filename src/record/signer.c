#include "record/signer.h"

#include "record/files.h"
#include "record/walk.h"

/* The last segment that begins at or before that event. */
static unsigned segment_holding(const Record *record, int64_t sequence)
{
    g_autoptr(GArray) segments = segments_list(record->dir_fd, NULL);

    for (guint i = segments ? segments->len : 0; i-- > 0;) {
        unsigned number = g_array_index(segments, unsigned, i);
        int64_t first = segment_first_head(record->dir_fd, number).sequence;

        if (first > 0 && first <= sequence)
            return number;
    }
    return 0;
}

/* Only the link from the checkpoint to the head is checked. A change before the checkpoint either
 * alters that event's fingerprint, or leaves a break that no later signature mends. */
static bool check_continuity(Record *record, const ChainHead *signed_head, GError **error)
{
    /* An empty chain has its id only in the checkpoint. */
    if (record->head.sequence == 0)
        g_strlcpy(record->head.chain_id, signed_head->chain_id, sizeof record->head.chain_id);
    if (record->head.sequence == signed_head->sequence &&
        g_str_equal(record->head.fingerprint.hex, signed_head->fingerprint.hex))
        return true;

    g_auto(Walk) walk = {.from_segment = segment_holding(record, signed_head->sequence),
                         .anchors = {{*signed_head, "its checkpoint"}}};
    return walk_run(&walk, record->dir_fd, error) && walk_is_clean(&walk, error);
}

static bool take_over(Signer *signer, Record *record, bool key_is_new, GError **error)
{
    g_autoptr(GError) problem = NULL;

    if (checkpoint_load(record->dir_fd, signer->key, &signer->latest, &problem))
        return check_continuity(record, &signer->latest.head, error);
    if (error_is(problem, ERR_NOT_FOUND) && (key_is_new || record->head.sequence == 0))
        return true;
    return fail(error, ERR_INVALID, "%s%s", problem->message,
                key_is_new ? " (the private key was missing from data/)" : "");
}

static bool publish_key(const Signer *signer, int dir_fd, GError **error)
{
    g_autofree char *pem = public_key_to_pem(signer->key);
    g_autoptr(GByteArray) stored = small_file_read(dir_fd, PUBLIC_KEY_FILE, NULL);

    return (stored && cursor_equals(cursor_from_array(stored), pem)) ||
           small_file_replace(dir_fd, PUBLIC_KEY_FILE, cursor_from_string(pem), error);
}

Signer *signer_open(Record *record, int key_dir_fd, GError **error)
{
    g_autoptr(Signer) signer = g_new0(Signer, 1);
    bool key_is_new = false;

    pthread_mutex_init(&signer->lock, NULL);
    if (!(signer->key = signing_key_open(key_dir_fd, &key_is_new, error)))
        return NULL;
    if (!take_over(signer, record, key_is_new, error)) {
        g_prefix_error(error, "it is not as it was last signed. See `fumehood audit verify`; to "
                              "start a new chain, move its directory aside. ");
        return NULL;
    }

    int64_t signed_last = signer->latest.head.sequence, last = record->head.sequence;
    return publish_key(signer, record->dir_fd, error) &&
                   (last == signed_last ||
                    record_late_signing(record, signed_last + 1, last, error)) &&
                   signer_sign(signer, record, 1, error)
               ? g_steal_pointer(&signer)
               : NULL;
}

void signer_free(Signer *signer)
{
    EVP_PKEY_free(signer->key);
    pthread_mutex_destroy(&signer->lock);
    g_free(signer);
}

bool signer_sign(Signer *signer, Record *record, int64_t first, GError **error)
{
    HOLD(&signer->lock);
    Checkpoint next = {.first = MAX(first, signer->latest.first)};
    RecordPlace end = 0;

    /* Only what is on the disk, or a power cut would look like a cut tail. */
    if (!chain_sync(record, &next.head, &end, error))
        return false;
    if (next.head.sequence != signer->latest.head.sequence || next.first != signer->latest.first) {
        next.head.time_ms = wall_ms();

        json_auto_t *text = checkpoint_sign(&next, signer->key, error);
        if (!text || !checkpoint_store(record->dir_fd, text, error))
            return false;
        signer->latest = next;
    }
    signer->end = end;
    return true;
}

Checkpoint signer_latest(Signer *signer, RecordPlace *ret_end)
{
    HOLD(&signer->lock);

    if (ret_end)
        *ret_end = signer->end;
    return signer->latest;
}
