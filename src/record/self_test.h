/* The results of `fumehood redteam` in the record, and whether they still hold. */
#pragma once

#include "base/fields.h"

#define SELF_TEST_EVENT "redteam.result"
#define SELF_TEST_FINGERPRINTS_MAX 32
#define SELF_TEST_BREACHES_MAX 256
#define SELF_TEST_NAME_SIZE_MAX 600

/* Refuses what is not a whole result, as docs/openapi.yaml describes it. */
MUST_CHECK bool self_test_check(json_t *result, GError **error);

/* What the record says of tests, and of the policy and templates that they were tests of. */
typedef struct {
    json_t *tests;             /* from a subject to its latest event */
    json_t *digests;           /* from an agent's template to the digest at its latest start */
    char *policy_sha256;       /* the latest in the record */
    const char *todays_sha256; /* where that is known too, as it may have left no event yet */
} SelfTests;

void self_tests_clear(SelfTests *tests);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SelfTests, self_tests_clear)

/* Takes every line, of any agent's and any time: a test from before a report's period counts too.
 */
void self_tests_add(SelfTests *tests, Cursor line, const char *only_agent, int64_t until_ms);
/* "" if this event's test is of today's policy and template; else what has changed. */
const char *self_test_change(const SelfTests *tests, const json_t *event);
/* The agent, boundary and template that a test's or a start's event is about. */
char *self_test_subject(const json_t *event);
