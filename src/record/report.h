/* The auditor's report: one HTML page that loads nothing and runs nothing. */
#pragma once

#include "record/verify.h"

/* The page holds this if, and only if, the record passed verification. */
#define REPORT_VERIFIED_MARK "<body class=\"verified\">"
/* A cluster's holds this in its place if no chain has failed, but a node did not answer. */
#define REPORT_INCOMPLETE_MARK "<body class=\"incomplete\">"

/* Verifies the whole record, and reports on what `filter` selects from the same reading of it. */
MUST_CHECK char *record_report(int dir_fd, const KeptElsewhere *kept, const RecordFilter *filter,
                               GError **error);
