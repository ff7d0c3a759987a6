/* Requests, commands and files, as OCSF events. */
#include <inttypes.h>
#include <string.h>

#include "base/host.h"
#include "record/chain.h"
#include "record/event.h"

enum {
    API_CREATE = 1,
    API_DELETE = 4,
    AUTHENTICATION_LOGON = 1,
    PROCESS_LAUNCH = 1,
    PROCESS_TERMINATE = 2,
    FILE_CREATE = 1,
    FILE_READ = 2,
    EVENT_LOG_DELETE = 2,
    EVENT_LOG_RESTART = 8,
    TYPE_UNKNOWN = 0,
    TYPE_REGULAR_FILE = 1,
    TYPE_SYMBOLIC_LINK = 7,
    ALGORITHM_SHA256 = 3,
};

static json_t *sha256_list(const char *hex)
{
    return json_pack("[{si so}]", "algorithm_id", ALGORITHM_SHA256, "value", json_from_text(hex));
}

static void put_client(Event *event, const char *client)
{
    Host host = {0};
    uint16_t port = 0;

    if (client && host_parse_with_port(cursor_from_string(client), &host, &port, NULL) &&
        host.is_address)
        event_put_text(event, "src_endpoint.ip", host.text);
    event_put_text(event, "src_endpoint.name", client ?: "fumehood-server");
}

static Event api_event(const char *operation, const Actor *actor)
{
    if (g_str_has_suffix(operation, ".start") || g_str_has_suffix(operation, ".create"))
        return event_new(CLASS_API, API_CREATE, "Create", operation, actor);
    if (g_str_has_suffix(operation, ".end") || g_str_has_suffix(operation, ".kill"))
        return event_new(CLASS_API, API_DELETE, "Delete", operation, actor);
    return event_new(CLASS_API, ACTIVITY_OTHER, operation, operation, actor);
}

bool record_request(Record *record, const Actor *actor, const char *operation, json_t *details,
                    const GError *refusal, GError **error)
{
    g_auto(Event) event = api_event(operation, actor);

    put_client(&event, actor->client);
    event_put_text(&event, "api.operation", operation);
    if (details)
        event_put_details(&event, "unmapped.details", details);
    if (!refusal) {
        event_put_outcome(&event, OUTCOME_ALLOWED, NULL);
        return event_append(&event, record, error, "%s", operation);
    }

    json_auto_t *description = error_to_json(refusal);
    event_put(&event, "status_code", json_incref(json_object_get(description, "code")));
    event_put_outcome(&event, OUTCOME_DENIED, refusal->message);
    return event_append(&event, record, error, "%s refused: %s", operation, refusal->message);
}

/* A stranger must not be able to fill the disk, which would stop every sandbox. Returns how many
 * attempts an event written now stands for, or 0 if none is to be written. */
static uint64_t count_bad_key(Record *record)
{
    HOLD(&record->lock);
    uint64_t count = record->bad_keys_unwritten + 1;
    bool may_write = bucket_take(&record->bad_keys, now_ms());

    record->bad_keys_unwritten = may_write ? 0 : count;
    return may_write ? count : 0;
}

bool record_bad_key(Record *record, const Actor *actor, GError **error)
{
    uint64_t count = count_bad_key(record);
    if (count == 0)
        return true;

    g_auto(Event) event =
        event_new(CLASS_AUTHENTICATION, AUTHENTICATION_LOGON, "Logon", "key.refuse", actor);

    put_client(&event, actor->client);
    event_put_text(&event, "user.name", "unknown");
    event_put_text(&event, "service.name", "fumehood");
    if (count > 1)
        event_put_count(&event, "count", count);
    event_put_outcome(&event, OUTCOME_DENIED, "the key is missing or wrong");
    return event_append(&event, record, error, "refused %s: the key is missing or wrong",
                        actor->client ?: "a caller");
}

void command_line_add(GString *line, const char *word)
{
    static const char PLAIN[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "%+,-./:=@_";
    g_autofree char *quoted = !*word || word[strspn(word, PLAIN)] ? g_shell_quote(word) : NULL;

    g_string_append_printf(line, "%s%s", line->len ? " " : "", quoted ?: word);
}

static char *command_line(json_t *argv)
{
    GString *line = g_string_new(NULL);
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(argv, index, item)
        command_line_add(line, json_string_value(item) ?: "");
    return g_string_free(line, false);
}

static json_t *names_of(json_t *env)
{
    json_t *names = json_array(), *value = NULL;
    const char *name = NULL;

    json_object_foreach(env, name, value)
        json_array_append_new(names, json_from_text(name));
    return names;
}

bool record_command_start(Record *record, const Actor *actor, const RecordedCommand *command,
                          GError **error)
{
    g_auto(Event) event =
        event_new(CLASS_PROCESS, PROCESS_LAUNCH, "Launch", "command.start", actor);
    json_auto_t *settings =
        json_pack("{so sI ss*}", "env_names", names_of(command->env), "timeout_ms",
                  (json_int_t)command->timeout_ms, "continues", command->continues);

    event_put_outcome(&event, OUTCOME_ALLOWED, NULL);
    event_put_text(&event, "process.uid", command->id);
    event_put_text(&event, "process.user.name", command->guest_user);
    event_put_text(&event, "process.working_directory", command->cwd);
    event_put_details(&event, "unmapped.command", settings);
    if (command->argv) {
        g_autofree char *line = command_line(command->argv);
        event_put_bytes(&event, "process.cmd_line", cursor_from_string(line), CODE_SIZE_MAX);
        return event_append(&event, record, error, "run %s", line);
    }

    event_put_text(&event, "unmapped.code.language", command->language);
    event_put_bytes(&event, "unmapped.code.text", command->code, CODE_SIZE_MAX);
    event_put_count(&event, "unmapped.code.size", command->code.size);
    event_put_text(&event, "unmapped.code.sha256", digest_of(command->code).hex);
    return event_append(&event, record, error, "run %zu bytes of %s code", command->code.size,
                        command->language ?: "unknown");
}

bool record_command_end(Record *record, const Actor *actor, const RecordedCommand *command,
                        const char *ended_by, int exit_code, const char *reason,
                        int64_t duration_ms, GError **error)
{
    g_auto(Event) event =
        event_new(CLASS_PROCESS, PROCESS_TERMINATE, "Terminate", "command.end", actor);
    bool exited = strcmp(ended_by, "exit") == 0;

    event_put_outcome(&event, exited && exit_code == 0 ? OUTCOME_OBSERVED : OUTCOME_FAILED, reason);
    event_put_text(&event, "unmapped.observer", exited ? "guest" : "host");
    event_put_text(&event, "process.uid", command->id);
    event_put_text(&event, "status_code", ended_by);
    event_put(&event, "exit_code", json_integer(exit_code));
    event_put(&event, "duration", json_integer(duration_ms));
    return event_append(&event, record, error, "ended by %s, status %d, after %" PRId64 " ms%s%s",
                        ended_by, exit_code, duration_ms, reason ? ": " : "", reason ?: "");
}

bool record_file(Record *record, const Actor *actor, const RecordedFile *file, GError **error)
{
    g_auto(Event) event = file->outgoing
                              ? event_new(CLASS_FILE, FILE_READ, "Read", "file.out", actor)
                              : event_new(CLASS_FILE, FILE_CREATE, "Create", "file.in", actor);
    g_autofree char *name = g_path_get_basename(file->path);
    int type = file->target ? TYPE_SYMBOLIC_LINK : file->sha256 ? TYPE_REGULAR_FILE : TYPE_UNKNOWN;

    event_put_outcome(&event, file->withheld ? OUTCOME_DENIED : OUTCOME_ALLOWED, file->withheld);
    event_put_text(&event, "file.name", name);
    event_put_text(&event, "file.path", file->path);
    event_put(&event, "file.type_id", json_integer(type));
    event_put_text(&event, "unmapped.link_target", file->target);
    if (file->sha256) {
        event_put_count(&event, "file.size", file->size);
        event_put(&event, "file.hashes", sha256_list(file->sha256));
    }
    if (file->withheld)
        return event_append(&event, record, error, "withheld %.200s: %s", file->path,
                            file->withheld);
    return event_append(&event, record, error, "%s %s", file->outgoing ? "copied out" : "copied in",
                        file->path);
}

static Event log_event(int activity, const char *activity_name, const char *operation)
{
    Event event = event_new(CLASS_EVENT_LOG, activity, activity_name, operation, &(Actor){0});

    event_put_outcome(&event, OUTCOME_OBSERVED, NULL);
    event_put_text(&event, "log_name", "record");
    return event;
}

bool record_late_signing(Record *record, int64_t first, int64_t last, GError **error)
{
    g_auto(Event) event = log_event(EVENT_LOG_RESTART, "Restart", "record.resume");

    event_put(&event, "unmapped.details",
              json_pack("{sI sI}", "first", (json_int_t)first, "last", (json_int_t)last));
    return event_append(&event, record, error,
                        "events %" PRId64 " to %" PRId64 " were found unsigned at this start",
                        first, last);
}

bool record_pruning(Record *record, const ChainHead *last, int64_t retention_ms, GError **error)
{
    g_auto(Event) event = log_event(EVENT_LOG_DELETE, "Delete", "record.prune");
    g_autofree char *retention = units_format_duration(retention_ms);

    event_put(&event, "unmapped.details",
              json_pack("{sI ss ss}", "last", (json_int_t)last->sequence, "fingerprint",
                        last->fingerprint.hex, "retention", retention));
    return event_append(&event, record, error, "pruned events up to %" PRId64 ", older than %s",
                        last->sequence, retention);
}

bool record_recovery(Record *record, const char *file_name, Cursor torn, GError **error)
{
    g_auto(Event) event = log_event(EVENT_LOG_RESTART, "Restart", "record.recover");

    event_put_text(&event, "file.name", file_name);
    event_put(&event, "file.type_id", json_integer(TYPE_REGULAR_FILE));
    event_put_count(&event, "file.size", torn.size);
    event_put(&event, "file.hashes", sha256_list(digest_of(torn).hex));
    return event_append(&event, record, error, "moved an unfinished or garbled end to %s",
                        file_name);
}
