#include "store/s3.h"

#include "http/target.h"

#define CALL_WAIT_MS (2 * MINUTE_MS)
#define COMPLAINT_SIZE_MAX (64 * KIB)
#define ATTEMPTS_MAX 3
#define FIRST_PAUSE_US 200000
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct S3 {
    Web *web;
    char *folder;
    Sigv4Plan plan;
    Sigv4Keys keys;
};

typedef struct {
    const char *method, *name;
    Cursor body;
    const char *sha256;
    size_t reply_max;
} Call;

S3 *s3_new(const S3Settings *settings, GError **error)
{
    Web *web = web_new(&settings->web, error);

    if (!web)
        return NULL;

    g_autofree char *bucket = http_percent_encode(settings->bucket);
    S3 s3 = {web,
             g_strdup_printf("/%s/%s/", bucket, settings->folder),
             {.service = "s3", .needs_body_hash = true},
             {g_strdup(settings->keys.access_key_id), g_strdup(settings->keys.secret_access_key),
              g_strdup(settings->keys.session_token)}};
    g_strlcpy(s3.plan.region, settings->region ?: "us-east-1", sizeof s3.plan.region);
    return g_memdup2(&s3, sizeof s3);
}

static GByteArray *attempt(S3 *s3, const Call *call, int *ret_status, GError **error)
{
    g_autofree char *target = g_strconcat(s3->folder, call->name, NULL);
    g_autoptr(HttpHead) request = web_request_new(s3->web, call->method, target);

    return sigv4_sign(request, &s3->plan, &s3->keys, call->sha256 ?: EMPTY_SHA256, time(NULL),
                      error)
               ? web_call(s3->web, request, call->body, MAX(call->reply_max, COMPLAINT_SIZE_MAX),
                          CALL_WAIT_MS, ret_status, error)
               : NULL;
}

/* Only the code: the rest of a complaint can quote the request, with its key's id. */
static bool check_status(const S3 *s3, int status, Cursor reply, GError **error)
{
    Cursor code = {0};

    if (status / 100 == 2)
        return true;
    if (cursor_take_until(&reply, "<Code>", &code))
        code = cursor_take_field(&reply, "<");
    if (cursor_equals(code, "NoSuchKey"))
        return fail(error, ERR_NOT_FOUND, "an object is missing");
    return web_fail(s3->web, status, code, error);
}

/* S3 asks its clients to try again after a 500 or a 503. */
static GByteArray *send_call(S3 *s3, Call call, GError **error)
{
    for (int count = 1;; count++) {
        int status = 0;
        g_autoptr(GByteArray) reply = attempt(s3, &call, &status, error);

        if (reply && status >= 500 && count < ATTEMPTS_MAX) {
            g_usleep(FIRST_PAUSE_US << count);
            continue;
        }
        if (reply && check_status(s3, status, cursor_from_array(reply), error))
            return g_steal_pointer(&reply);
        g_prefix_error(error, "cluster.storage: ");
        return NULL;
    }
}

bool s3_put(S3 *s3, const char *name, Cursor bytes, const char *sha256, GError **error)
{
    g_autoptr(GByteArray) reply = send_call(s3, (Call){"PUT", name, bytes, sha256}, error);

    return reply != NULL;
}

GByteArray *s3_get(S3 *s3, const char *name, size_t size_max, GError **error)
{
    return send_call(s3, (Call){"GET", name, .reply_max = size_max}, error);
}

bool s3_remove(S3 *s3, const char *name, GError **error)
{
    g_autoptr(GByteArray) reply = send_call(s3, (Call){"DELETE", name}, error);

    return reply != NULL;
}
