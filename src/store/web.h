/* Calls to one HTTP server that the operator named, over connections that are kept open. They go
 * through no proxy and follow no redirect. Any thread may call. */
#pragma once

#include "http/head.h"

typedef struct {
    const char *url; /* http://HOST[:PORT] or https://HOST[:PORT] */
    /* PEM text, each of which may be NULL. Without `ca`, the system's roots are trusted. */
    const char *ca, *certificate, *key;
} WebSettings;

typedef struct Web Web;

/* Copies the settings, and connects to nothing yet. Never freed. */
MUST_CHECK Web *web_new(const WebSettings *settings, GError **error);
/* With its Host. */
HttpHead *web_request_new(const Web *web, const char *method, const char *target);
/* Returns the reply's body, whatever its status. Without a whole reply it is ERR_UNAVAILABLE. */
MUST_CHECK GByteArray *web_call(Web *web, const HttpHead *request, Cursor body, size_t reply_max,
                                int64_t timeout_ms, int *ret_status, GError **error);
/* "HOST answered 500: WORDS". Returns false. */
bool web_fail(const Web *web, int status, Cursor words, GError **error);
