#include "sandbox/visit.h"

#include "sandbox/permit.h"

const char *visit_user(const Visit *visit)
{
    return visit->user ?: visit->sandbox->template->user ?: GUEST_USER;
}

Wait visit_wait(const Visit *visit)
{
    return wait_or_hangup(wait_or_hangup(wait_idle(GUEST_IDLE_MS), visit->client->hangup_fd),
                          visit->sandbox->machine->ended_fd);
}

Stream *visit_ask(const Visit *visit, const json_t *request, json_t **ret_reply, GError **error)
{
    Wait wait = visit_wait(visit);
    g_autoptr(Stream) connection = machine_begin(visit->sandbox->machine, request, wait, error);

    if (!connection ||
        !(*ret_reply = frame_receive_json(connection, GUEST_ENTRY_SIZE_MAX, wait, error)))
        return NULL;
    return g_steal_pointer(&connection);
}

Stream *visit_begin(const Visit *visit, const char *operation, const char *op, json_t *fields,
                    json_t **ret_reply, GError **error)
{
    json_object_set_new(fields, "user", json_from_text(visit_user(visit)));
    if (!sandbox_permit(visit->sandbox, visit->client, action_of_guest_op(op), operation, error) ||
        !record_request(visit->sandbox->service->record, visit->actor, operation, fields, NULL,
                        error))
        return NULL;
    json_object_set_new(fields, "op", json_string(op));
    return visit_ask(visit, fields, ret_reply, error);
}

void visit_finish(const Visit *visit, Stream **connection)
{
    machine_keep_spare(visit->sandbox->machine, g_steal_pointer(connection));
}

json_t *visit_call(const Visit *visit, const char *operation, const char *op, json_t *fields,
                   GError **error)
{
    json_t *reply = NULL;
    Stream *connection = visit_begin(visit, operation, op, fields, &reply, error);

    if (connection)
        visit_finish(visit, &connection);
    return reply;
}
