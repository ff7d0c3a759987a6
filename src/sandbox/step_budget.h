/* How many of one sandbox's events reach the record, and the count of those that do not. */
#pragma once

#include "base/bucket.h"
#include "record/steps.h"

/* Processes, changed files and reads each have this budget, so that a flood of one kind does not
 * hide another. An event costs one, plus one for each STEP_TEXT_PER_UNIT bytes of its texts. */
#define STEP_BUDGET_BURST 100000
#define STEP_BUDGET_PER_SECOND 5
#define STEP_TEXT_PER_UNIT 256
/* What is left below this is for requests and decisions. */
#define STEP_DISK_RESERVE (512 * MIB)
#define STEP_NO_ROOM "the record's disk is nearly full"

typedef struct {
    Bucket processes, changes, reads;
    GHashTable *lost; /* from a reason to its count, which is 0 if it is not known */
} StepBudget;

/* Above the reserve. */
bool record_disk_has_room(void);

StepBudget step_budget_new(void);
void step_budget_clear(StepBudget *budget);

/* Whether to record it; if not, it has been counted. */
bool step_budget_admits(StepBudget *budget, const Sighting *sighting, bool disk_has_room,
                        int64_t now);
void step_budget_lose(StepBudget *budget, uint64_t count, Cursor reason);
bool step_budget_has_losses(const StepBudget *budget);
MUST_CHECK bool step_budget_record_losses(StepBudget *budget, Record *record, const Actor *actor,
                                          const Witness *witness, GError **error);
