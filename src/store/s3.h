/* Objects in S3-compatible storage, addressed by path. Nothing that it returns is trusted: see
 * parcel.h. Any thread may call. */
#pragma once

#include "http/sigv4.h"
#include "store/web.h"

typedef struct {
    WebSettings web;
    const char *bucket, *folder; /* the latter begins every object's name */
    const char *region;          /* NULL for us-east-1 */
    Sigv4Keys keys;
} S3Settings;

typedef struct S3 S3;

/* Copies the settings, and connects to nothing yet. Never freed. */
MUST_CHECK S3 *s3_new(const S3Settings *settings, GError **error);

/* Names are of [a-z0-9/-]. `sha256` is that of the bytes, in hex. */
MUST_CHECK bool s3_put(S3 *s3, const char *name, Cursor bytes, const char *sha256, GError **error);
/* ERR_NOT_FOUND; ERR_TOO_LARGE. */
MUST_CHECK GByteArray *s3_get(S3 *s3, const char *name, size_t size_max, GError **error);
MUST_CHECK bool s3_remove(S3 *s3, const char *name, GError **error);
