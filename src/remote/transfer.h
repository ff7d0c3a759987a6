/* envd's /files: one file's content, streamed. */
#pragma once

#include "remote/provider.h"

/* Set `call`'s first two, and leave the rest empty. */
typedef struct {
    Call call;
    HttpBodyWriter body;
    char *boundary;
} Upload;

void upload_clear(Upload *upload);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Upload, upload_clear)

MUST_CHECK bool upload_begin(Upload *upload, const char *path, const char *user, GError **error);
MUST_CHECK bool upload_write(Upload *upload, Cursor bytes, GError **error);
MUST_CHECK bool upload_finish(Upload *upload, GError **error);

/* Leaves the content in the call's body. */
MUST_CHECK bool download_begin(Call *call, const char *path, const char *user, GError **error);
