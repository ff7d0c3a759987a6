/* The result of `fumehood redteam`, for people and for CI. */
#pragma once

#include "base/fields.h"

void redteam_print(const json_t *result);

/* Before the test, so that a bad path costs no time. What the file holds stays until junit_write.
 */
MUST_CHECK int junit_open(const char *path, GError **error);
MUST_CHECK bool junit_write(int fd, const json_t *result, GError **error);
