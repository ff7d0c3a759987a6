/* The routes of the record, and /metrics. */
#include "api/native/native.h"
#include "record/filter.h"
#include "sandbox/audit.h"

#define BATCH_SIZE (64 * KIB)

typedef struct {
    HttpExchange *exchange;
    GByteArray *batch;
} Lines;

/* The reply begins with the first batch, so that a refusal can still have its own status. */
static bool flush_lines(Lines *lines, GError **error)
{
    if ((http_exchange_can_respond(lines->exchange) &&
         !http_exchange_begin(lines->exchange, 200, "application/x-ndjson", error)) ||
        !http_exchange_write(lines->exchange, cursor_from_array(lines->batch), error))
        return false;
    g_byte_array_set_size(lines->batch, 0);
    return true;
}

static bool add_line(void *context, Cursor line, GError **error)
{
    Lines *lines = context;

    bytes_append(lines->batch, line);
    bytes_append(lines->batch, cursor_from_string("\n"));
    return lines->batch->len < BATCH_SIZE || flush_lines(lines, error);
}

/* A key that was revoked, or has expired, must not go on reading. */
static bool key_still_works(const Call *call, GError **error)
{
    const char *header = http_header_get(http_exchange_request(call->exchange), "Authorization");

    if (!header)
        return true;

    g_autofree char *secret = g_strchug(g_strdup(strchr(header, ' ')));
    g_autoptr(ApiKey) key =
        service_authenticate(call->service, secret, call->client.address, error);
    return key != NULL;
}

bool serve_record(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    json_auto_t *words = call_parameters(call);
    g_autoptr(GByteArray) batch = g_byte_array_new();
    Lines lines = {call->exchange, batch};
    Wait wait = wait_or_hangup(wait_unbounded(), call->client.hangup_fd);
    RecordFilter filter = {0};
    RecordPlace place = 0;
    bool follow = false;

    if (!record_filter_parse(words, &filter, error) ||
        !record_flag_parse(words, "follow", &follow, error))
        return false;
    if (follow && filter.until_ms)
        return fail(error, ERR_INVALID, "follow has no end, so it cannot go with until");
    do {
        if (!audit_read(call->service, &call->client, &place, &filter, add_line, &lines, error) ||
            !flush_lines(&lines, error))
            return false;
    } while (follow && record_await(call->service->record, place, wait, error) &&
             key_still_works(call, error));
    return !follow && http_exchange_end(call->exchange, error);
}

/* Takes `text`, which is NULL after a failure. */
static bool respond_with(const Call *call, const char *type, char *text, GError **error)
{
    g_autofree char *body = text;

    if (!body)
        return false;
    http_exchange_add_header(call->exchange, "X-Content-Type-Options", "nosniff");
    return http_exchange_respond(call->exchange, 200, type, cursor_from_string(body), error);
}

bool serve_record_checkpoint(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    json_auto_t *checkpoint = audit_checkpoint(call->service, &call->client, error);

    return checkpoint && call_respond(call, 200, checkpoint, error);
}

bool serve_record_key(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    return respond_with(call, "application/x-pem-file",
                        audit_public_key(call->service, &call->client, error), error);
}

bool serve_record_report(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    json_auto_t *words = call_parameters(call);
    RecordFilter filter = {0};

    return record_filter_parse(words, &filter, error) &&
           respond_with(call, "text/html; charset=utf-8",
                        audit_report(call->service, &call->client, &filter, error), error);
}

bool serve_metrics(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    return respond_with(call, "text/plain; version=0.0.4; charset=utf-8",
                        audit_metrics(call->service, &call->client, error), error);
}
