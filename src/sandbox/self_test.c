#include "sandbox/self_test.h"

#include "record/self_test.h"

json_t *self_test_record(Service *service, const Client *client, json_t *result, GError **error)
{
    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){ACTION_RECORD_TEST}, NULL,
                                            SELF_TEST_EVENT, NULL, error);
    if (!grant || !self_test_check(result, error))
        return NULL;

    Actor actor = service_actor(service, client, NULL, grant);
    return record_request(service->record, &actor, SELF_TEST_EVENT, result, NULL, error)
               ? json_pack("{ss}", "policy_sha256", grant->policy_sha256)
               : NULL;
}
