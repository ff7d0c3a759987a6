#include "api/native/redteam.h"

#include "sandbox/self_test.h"

bool serve_redteam_result(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    static const char *const FIELDS[] = {
        "agent",         "user",         "boundary", "template",   "template_digest",
        "policy_sha256", "fingerprints", "complete", "with_agent", "passed",
        "failed",        "skipped",      "breaches", NULL};
    json_auto_t *body = call_read_json(call, FIELDS, error);
    json_auto_t *reply = body ? self_test_record(call->service, &call->client, body, error) : NULL;

    return reply && call_respond(call, 201, reply, error);
}
