/* What a saved machine's folder says of itself: a line of JSON, then a line with that line's
 * SHA-256.
 *
 *   {"format", "fumehood", "protocol", "shape", "parts": {NAME: checksum}, "host"?, "processor"?,
 *    "engine"?, "engine_version"?, "init"?} */
#pragma once

#include "base/fields.h"
#include "base/units.h"

/* The two differ only so that a release without Firecracker refuses what that saved. */
#define SAVED_FORMAT 2
#define SAVED_FORMAT_BEFORE_FIRECRACKER 1
#define MANIFEST_NAME "manifest"
#define MANIFEST_SIZE_MAX (64 * KIB)
#define PART_NOTES "notes.json"
#define PARTS_MAX 16

char *manifest_to_text(const json_t *manifest);
/* ERR_UNAVAILABLE for a later format, and ERR_PROTOCOL for damage. */
MUST_CHECK json_t *manifest_parse(Cursor text, GError **error);

/* The SHA-256 of each page that is not all zeros, after its offset; and then of the file's size. So
 * holes cost nothing, and a copy that fills them has the same checksum. Those pages also go to
 * `copy_fd`, unless that is negative. */
MUST_CHECK char *part_checksum(int fd, int copy_fd, GError **error);
