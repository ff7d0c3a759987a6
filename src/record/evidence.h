/* Inside src/record: what a report shows, gathered from events in bounded memory. */
#pragma once

#include "record/record.h"
#include "record/self_test.h"
#include "record/table.h"

typedef enum {
    TABLE_BOUNDARIES,
    TABLE_SANDBOXES,
    TABLE_GRANTS,
    TABLE_ALLOWED,
    TABLE_BLOCKED,
    TABLE_REFUSALS,
    TABLE_KINDS,
    TABLE_COMMANDS,
    TABLE_FILES,
    TABLE_STEPS,
    TABLE_OVERSIGHT,
    TABLE_POLICIES,
    TABLE_TESTS,
    TABLE_UNTESTED,
    TABLE_COUNT,
} TableKind;

typedef struct {
    Table tables[TABLE_COUNT];
    json_t *totals; /* from a name to a number; absent for 0 */
    int64_t first_ms, last_ms;
} Evidence;

Evidence evidence_new(void);
void evidence_clear(Evidence *evidence);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Evidence, evidence_clear)

/* Takes any JSON, since the record may have been tampered with. */
void evidence_add(Evidence *evidence, const json_t *event);
/* Last: the tests, each with its standing, and what has run without one. */
void evidence_add_tests(Evidence *evidence, const SelfTests *tests);
int64_t evidence_total(const Evidence *evidence, const char *name);
