/* A file in storage that is not trusted. Its receipt, which is kept elsewhere, has the key that it
 * is encrypted with and the hash that it must have:
 *
 *   {"format", "id", "key", "objects", "size", "sha256"}
 *
 * The file's pages that are not all zeros are packed into the objects ID/0, ID/1 and so on, as runs
 * of an 8-byte offset, a 4-byte length and the bytes. Each object is sealed with AES-256-GCM, under
 * its number as the nonce, so nothing in it is read before it has proved to be what was sent.
 * "sha256" is over the SHA-256 of each sealed object in turn, in hex. */
#pragma once

#include "base/fields.h"
#include "store/s3.h"

/* Returns the receipt. Moves the file's offset. */
MUST_CHECK json_t *parcel_send(S3 *storage, int fd, GError **error);
/* Into an empty file, which is good for nothing after a failure. ERR_FAILED if it is damaged. */
MUST_CHECK bool parcel_fetch(S3 *storage, const json_t *receipt, int fd, GError **error);
/* A failure is only logged. `receipt` may be NULL. */
void parcel_discard(S3 *storage, const json_t *receipt);

/* Writes the runs of one opened object into a file of that size. */
MUST_CHECK bool parcel_unpack(Cursor runs, int fd, int64_t size, GError **error);
