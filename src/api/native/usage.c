#include "api/native/usage.h"

#include "sandbox/usage_report.h"

bool serve_usage(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    json_auto_t *words = call_parameters(call);
    json_auto_t *report = usage_report(call->service, &call->client, words, error);
    return report && call_respond(call, 200, report, error);
}
