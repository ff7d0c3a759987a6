#include "sandbox/step_budget.h"

#include <sys/statvfs.h>

#include "base/text.h"
#include "wire/launch.h"

#define REASONS_MAX 16
#define REASON_SIZE_MAX 200
#define ESCAPED_SIZE 6 /* of a byte that the record cannot hold as it is */

bool record_disk_has_room(void)
{
    struct statvfs disk = {0};

    return statvfs(PRIVATE_RECORD, &disk) < 0 || disk.f_bavail * disk.f_frsize > STEP_DISK_RESERVE;
}

StepBudget step_budget_new(void)
{
    Bucket full = {STEP_BUDGET_PER_SECOND, STEP_BUDGET_BURST};

    return (StepBudget){full, full, full,
                        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
}

void step_budget_clear(StepBudget *budget)
{
    g_clear_pointer(&budget->lost, g_hash_table_unref);
}

void step_budget_lose(StepBudget *budget, uint64_t count, Cursor reason)
{
    char *key = g_hash_table_size(budget->lost) < REASONS_MAX
                    ? text_for_terminal(cursor_take_at_most(&reason, REASON_SIZE_MAX))
                    : g_strdup("for various reasons");
    const uint64_t *before = g_hash_table_lookup(budget->lost, key);

    count += before ? *before : 0;
    g_hash_table_replace(budget->lost, key, g_memdup2(&count, sizeof count));
}

static size_t stored_size(Cursor text)
{
    size_t size = 0;

    for (uint8_t byte = 0; cursor_take_u8(&text, &byte);)
        size += g_ascii_isprint(byte) && !strchr("\"'\\", byte) ? 1 : ESCAPED_SIZE;
    return size;
}

static bool take(StepBudget *budget, const Sighting *sighting, int64_t now)
{
    Bucket *bucket = sighting->kind <= SIGHTING_FORK   ? &budget->processes
                     : sighting->kind == SIGHTING_READ ? &budget->reads
                                                       : &budget->changes;

    if (!bucket_take(bucket, now))
        return false;
    /* The rest may be owed, so that large events are not starved by small ones. */
    bucket->spent += (int64_t)((stored_size(sighting->path) + stored_size(sighting->other)) /
                               STEP_TEXT_PER_UNIT) *
                     SECOND_MS;
    return true;
}

bool step_budget_admits(StepBudget *budget, const Sighting *sighting, bool disk_has_room,
                        int64_t now)
{
    if (disk_has_room && take(budget, sighting, now))
        return true;
    step_budget_lose(budget, 1,
                     cursor_from_string(disk_has_room ? "the sandbox has used its budget of events"
                                                      : STEP_NO_ROOM));
    return false;
}

bool step_budget_has_losses(const StepBudget *budget)
{
    return g_hash_table_size(budget->lost) > 0;
}

bool step_budget_record_losses(StepBudget *budget, Record *record, const Actor *actor,
                               const Witness *witness, GError **error)
{
    void *reason = NULL, *count = NULL;
    GHashTableIter each;

    for (g_hash_table_iter_init(&each, budget->lost);
         g_hash_table_iter_next(&each, &reason, &count); g_hash_table_iter_remove(&each))
        if (!record_lost(record, actor, witness, *(uint64_t *)count, reason, error))
            return false;
    return true;
}
