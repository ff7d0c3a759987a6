#include "sandbox/audit.h"

#include "policy/describe.h"
#include "policy/record_config.h"
#include "record/report.h"
#include "record/upkeep.h"

Record *audit_open_record(const Config *config, int dir_fd, GError **error)
{
    record_give_spare_room(dir_fd, PRIVATE_DATA);

    g_autoptr(Record) record = record_open(dir_fd, error);
    RecordKeeping keeping = {PRIVATE_DATA, json_is_true(field_get(config->record, "sync")),
                             config_retention_ms(config)};

    return record && record_keep(record, &keeping, error) ? g_steal_pointer(&record) : NULL;
}

void audit_finish(Service *service)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *checkpoint = record_checkpoint(service->record, &error);

    if (!checkpoint)
        log_line("%s", error->message);
}

void audit_note_reach(const Grant *grant, json_t *details)
{
    json_object_set_new(details, "egress", grant_describe_reach(grant));
}

void audit_note_start(const Service *service, Grant *grant, json_t *details)
{
    char *warning = record_space_warning(service->record);

    if (details)
        audit_note_reach(grant, details);
    if (warning)
        g_ptr_array_add(grant->warnings, warning);
}

bool audit_may_read(Service *service, const Client *client, const char *operation, GError **error)
{
    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){.action = ACTION_READ_RECORD},
                                            NULL, operation, NULL, error);
    return grant != NULL;
}

bool audit_read(Service *service, const Client *client, RecordPlace *place,
                const RecordFilter *filter, RecordVisitor *visit, void *context, GError **error)
{
    return audit_may_read(service, client, "record.read", error) &&
           record_read_on(service->record, place, filter, visit, context, error);
}

json_t *audit_checkpoint(Service *service, const Client *client, GError **error)
{
    return audit_may_read(service, client, "record.read", error)
               ? record_checkpoint(service->record, error)
               : NULL;
}

char *audit_public_key(Service *service, const Client *client, GError **error)
{
    return audit_may_read(service, client, "record.read", error)
               ? record_public_key(service->record)
               : NULL;
}

char *audit_report(Service *service, const Client *client, const RecordFilter *filter,
                   GError **error)
{
    if (!audit_may_read(service, client, "record.read", error))
        return NULL;

    /* If signing fails, the report says which events are unsigned. */
    json_decref(record_checkpoint(service->record, NULL));
    KeptElsewhere known = {.policy_sha256 = service->config->sha256};
    return record_report(record_directory(service->record), &known, filter, error);
}
