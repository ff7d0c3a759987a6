#include "record/evidence.h"

#include <inttypes.h>

#include "base/text.h"
#include "record/attribute.h"
#include "record/event.h"

#define ROWS_MAX 200
#define VALUE_SIZE_MAX 600
#define CELL_SIZE_MAX 2400
#define MORE "\n[and more, in the event]"

Evidence evidence_new(void)
{
    Evidence evidence = {.totals = json_object()};

    for (TableKind kind = 0; kind < TABLE_COUNT; kind++)
        evidence.tables[kind].rows = json_object();
    return evidence;
}

void evidence_clear(Evidence *evidence)
{
    for (TableKind kind = 0; kind < TABLE_COUNT; kind++)
        json_decref(evidence->tables[kind].rows);
    json_decref(evidence->totals);
}

int64_t evidence_total(const Evidence *evidence, const char *name)
{
    return json_integer_value(json_object_get(evidence->totals, name));
}

static void add_to(json_t *object, const char *name, int64_t amount)
{
    int64_t before = json_integer_value(json_object_get(object, name));

    json_object_set_new(object, name, json_integer(before + CLAMP(amount, 0, INT64_MAX - before)));
}

/* Adds a line to a cell, cut short and with nothing invisible in it but line breaks. */
static void put_bytes(json_t *row, const char *column, const char *label, Cursor bytes)
{
    g_autoptr(GString) cell = g_string_new(json_string_value(json_object_get(row, column)));
    Cursor kept = cursor_take_at_most(&bytes, VALUE_SIZE_MAX);

    if (cursor_is_empty(&kept) || (cell->len > CELL_SIZE_MAX && g_str_has_suffix(cell->str, MORE)))
        return;
    if (cell->len > CELL_SIZE_MAX) {
        json_object_set_new(row, column, json_sprintf("%s" MORE, cell->str));
        return;
    }
    do {
        g_autofree char *line = text_for_terminal(cursor_take_field(&kept, "\n"));
        g_string_append_printf(cell, "%s%s%s", cell->len ? "\n" : "", label, line);
        label = "";
    } while (!cursor_is_empty(&kept));
    if (!cursor_is_empty(&bytes))
        g_string_append_printf(cell, " [%zu more bytes]", bytes.size);
    json_object_set_new(row, column, json_string(cell->str));
}

static void put_text(json_t *row, const char *column, const char *text)
{
    put_bytes(row, column, "", cursor_from_string(text));
}

/* An array gets a line for each item. */
static void put_value(json_t *row, const char *column, const char *label, const json_t *value)
{
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(value, index, item)
        put_value(row, column, label, item);
    if (!value || json_is_array(value))
        return;

    g_autofree char *text = json_is_string(value) ? NULL : json_to_text(value);
    put_bytes(row, column, label, text ? cursor_from_string(text) : json_to_cursor(value));
}

#define PUT(column, label, path) put_value(row, column, label, attribute(event, path))

static int64_t times(const json_t *event)
{
    return MAX(attribute_number(event, "count"), 1);
}

/* Consumes `key`. */
static char *row_name(json_t *key)
{
    g_autofree char *text = json_to_text(key);

    json_decref(key);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text ?: "", -1);
}

/* The row for `key`, which is consumed, or NULL if the table is full. A new one is empty. */
static json_t *row_for(Evidence *evidence, TableKind kind, json_t *key)
{
    Table *table = &evidence->tables[kind];
    g_autofree char *name = row_name(key);

    if (!json_object_get(table->rows, name) && json_object_size(table->rows) < ROWS_MAX)
        json_object_set_new(table->rows, name, json_object());

    json_t *row = json_object_get(table->rows, name);
    table->left_out += !row;
    return row;
}

static bool is_new(const json_t *row)
{
    return row && json_object_size(row) == 0;
}

static void put_when(json_t *row, const json_t *event)
{
    g_autofree char *time = units_format_time(MAX(attribute_number(event, "time"), 0));
    g_autofree char *text =
        g_strdup_printf("#%" PRId64 "\n%.19s", attribute_number(event, "metadata.sequence"),
                        g_strdelimit(time, "T", ' '));

    put_text(row, "Event", text);
}

static void put_who(json_t *row, const json_t *event)
{
    const char *source = attribute_word(event, "unmapped.user_source");

    PUT("Who", "agent ", "actor.app_name");
    PUT("Who",
        g_str_equal(source, "key")    ? "user (by key) "
        : g_str_equal(source, "oidc") ? "user (by OIDC) "
        : *source                     ? "user (claimed) "
                                      : "user ",
        "actor.user.name");
    PUT("Who", "session ", "actor.session.uid");
    if (!json_object_get(row, "Who"))
        PUT("Who", "", "src_endpoint.name");
}

/* A row for this event alone. */
static json_t *new_row(Evidence *evidence, TableKind kind, const json_t *event)
{
    json_t *row = row_for(evidence, kind, json_integer(evidence_total(evidence, "events")));

    if (row) {
        put_when(row, event);
        PUT("Sandbox", "", "device.uid");
    }
    return row;
}

static void put_limits(json_t *row, const json_t *limits)
{
    g_autofree char *memory = units_format_size(MAX(attribute_number(limits, "memory"), 0));
    g_autofree char *disk = units_format_size(MAX(attribute_number(limits, "disk"), 0));
    g_autofree char *text = g_strdup_printf("memory %s\ndisk %s\nCPUs %g\ntime %g s", memory, disk,
                                            json_number_value(field_get(limits, "cpus")),
                                            json_number_value(field_get(limits, "timeout")));

    if (limits)
        put_text(row, "Limits", text);
}

static void add_grant(Evidence *evidence, const json_t *event)
{
    json_t *details = attribute(event, "unmapped.details"), *egress = field_get(details, "egress");
    json_t *row = row_for(evidence, TABLE_GRANTS,
                          json_pack("[O?O?O?O?]", attribute(event, "actor.app_name"), egress,
                                    field_get(details, "secrets"), field_get(details, "rule")));

    if (is_new(row)) {
        put_when(row, event);
        PUT("Agent", "", "actor.app_name");
        PUT("Policy entry", "", "unmapped.details.rule");
        PUT("Credentials", "", "unmapped.details.secrets");
        for (size_t i = 0; i < json_array_size(egress); i++)
            put_value(row, "May reach", "", field_get(json_array_get(egress, i), "reach"));
        PUT("May reach", "except ", "unmapped.details.deny");
        if (json_array_size(egress) == 0)
            put_text(row, "May reach", egress ? "nothing" : "not in this event");
    }
    add_to(row, "Grants", 1);
}

/* Until evidence_add_tests finds a test of it. */
static void add_untested(Evidence *evidence, const json_t *event)
{
    g_autofree char *subject = self_test_subject(event);
    json_t *row = row_for(evidence, TABLE_UNTESTED, json_from_text(subject));

    if (is_new(row)) {
        put_when(row, event);
        PUT("Agent", "", "actor.app_name");
        PUT("Boundary", "", "unmapped.details.boundary");
        PUT("Template", "", "unmapped.details.template");
    }
    add_to(row, "Started", 1);
}

static void add_sandbox(Evidence *evidence, const json_t *event, const char *code)
{
    json_t *boundary = attribute(event, "unmapped.boundary");
    json_t *sum = row_for(evidence, TABLE_BOUNDARIES, json_pack("[O]", boundary));
    bool starts = g_str_equal(code, "sandbox.start");
    Table *table = &evidence->tables[TABLE_SANDBOXES];
    int64_t left_out = table->left_out + starts;
    json_t *row =
        row_for(evidence, TABLE_SANDBOXES, json_pack("[O?]", attribute(event, "device.uid")));

    table->left_out = MIN(table->left_out, left_out);
    if (is_new(sum))
        put_value(sum, "Boundary", "", boundary);
    add_to(sum, "Started", starts);
    add_to(sum, "Events", 1);
    add_to(evidence->totals, "sandboxes", starts);
    if (is_new(row)) {
        put_when(row, event);
        put_who(row, event);
        PUT("Sandbox", "", "device.uid");
        put_value(row, "Boundary", "", boundary);
    }
    if (row && starts) {
        PUT("Boundary", "origin ", "unmapped.details.origin");
        PUT("Boundary", "template ", "unmapped.details.template");
        PUT("Boundary", "label ", "unmapped.details.labels");
        put_limits(row, attribute(event, "unmapped.details.limits"));
    }
    if (starts)
        add_untested(evidence, event);
    if (row && g_str_equal(code, "sandbox.end"))
        PUT("Ended by", "", "unmapped.details.ended_by");
    if (starts ||
        (g_str_has_prefix(code, "sandbox.") && attribute(event, "unmapped.details.egress")))
        add_grant(evidence, event);
}

static void add_traffic(Evidence *evidence, const json_t *event, const char *code, bool refused)
{
    json_t *host = attribute_destination(event), *port = attribute(event, "dst_endpoint.port");
    json_t *how = attribute(event, "http_request")
                      ? attribute(event, "http_request.http_method") ?: attribute(event, "activity_name")
                      : attribute(event, "app_protocol_name")
                            ?: attribute(event, "connection_info.protocol_name");
    json_t *row =
        row_for(evidence, refused ? TABLE_BLOCKED : TABLE_ALLOWED,
                json_pack("[O?O?O?O?O?]", host, port, how, attribute(event, "firewall_rule.name"),
                          attribute(event, "actor.app_name")));
    int64_t attempts = g_str_has_suffix(code, ".end") ? 0 : times(event);

    add_to(evidence->totals, refused ? "blocked" : "allowed", attempts);
    if (is_new(row)) {
        put_when(row, event);
        PUT("Agent", "", "actor.app_name");
        put_value(row, "Destination", "", host);
        put_value(row, "How", "", how);
        put_value(row, "How", "port ", port);
        PUT("Rule", "", "firewall_rule.name");
        PUT("Rule", "with credential ", "unmapped.secrets");
        PUT("Reason", "", "status_detail");
    }
    add_to(row, "Times", attempts);
    add_to(row, "Bytes out", attribute_number(event, "traffic.bytes_out"));
}

static void add_command(Evidence *evidence, const json_t *event, bool starts)
{
    Table *table = &evidence->tables[TABLE_COMMANDS];
    int64_t left_out = table->left_out + starts;
    json_t *row = row_for(
        evidence, TABLE_COMMANDS,
        json_pack("[O?O?]", attribute(event, "device.uid"), attribute(event, "process.uid")));

    table->left_out = MIN(table->left_out, left_out);
    add_to(evidence->totals, "commands", starts);
    if (is_new(row)) {
        put_when(row, event);
        PUT("Sandbox", "", "device.uid");
    }
    if (row && starts) {
        PUT("Command or code", "", "process.cmd_line");
        PUT("Command or code", "", "unmapped.code.text");
    } else if (row) {
        PUT("Result", "", "status_code");
        PUT("Result", "status ", "exit_code");
    }
}

static void add_file(Evidence *evidence, const json_t *event, bool outgoing, bool refused)
{
    json_t *row = new_row(evidence, TABLE_FILES, event);

    add_to(evidence->totals, refused ? "withheld" : outgoing ? "files_out" : "files_in", 1);
    if (!row)
        return;
    put_text(row, "Way", refused ? "withheld" : outgoing ? "out" : "in");
    PUT("File", "", "file.path");
    PUT("File", "", "status_detail");
    PUT("SHA-256", "", "file.hashes.value");
    add_to(row, "Bytes", attribute_number(event, "file.size"));
}

static void add_plain(Evidence *evidence, TableKind kind, const char *total, const json_t *event)
{
    json_t *row = new_row(evidence, kind, event);

    add_to(evidence->totals, total, times(event));
    if (!row)
        return;
    put_who(row, event);
    PUT("Seen by", "", "unmapped.observer");
    PUT("What", "", "message");
    PUT("Particulars", "", "unmapped.details");
}

/* Repeats share a row, so that a stranger trying keys cannot crowd out the rest. */
static void add_refusal(Evidence *evidence, const json_t *event)
{
    json_t *row = row_for(evidence, TABLE_REFUSALS,
                          json_pack("[O?O?O?]", attribute(event, "metadata.event_code"),
                                    attribute(event, "actor"), attribute(event, "status_detail")));

    add_to(evidence->totals, "refusals", times(event));
    if (is_new(row)) {
        put_when(row, event);
        put_who(row, event);
        PUT("Request", "", "metadata.event_code");
        PUT("Request", "", "unmapped.details");
        PUT("Reason", "", "status_detail");
    }
    add_to(row, "Times", times(event));
}

static void add_to_sums(Evidence *evidence, const json_t *event, bool refused)
{
    json_t *policy = attribute(event, "unmapped.policy_sha256")
                         ?: attribute(event, "unmapped.details.config_sha256");
    json_t *row = row_for(evidence, TABLE_KINDS,
                          json_pack("[O?O?]", attribute(event, "metadata.event_code"),
                                    attribute(event, "unmapped.observer")));
    int64_t time_ms = MAX(attribute_number(event, "time"), 0);

    evidence->first_ms = MIN(evidence->first_ms ?: time_ms, time_ms);
    evidence->last_ms = MAX(evidence->last_ms, time_ms);
    add_to(evidence->totals, "events", 1);
    add_to(evidence->totals, "guest_events",
           g_str_equal(attribute_word(event, "unmapped.observer"), "guest"));
    add_to(evidence->totals, "claimed_events",
           g_str_equal(attribute_word(event, "unmapped.user_source"), "claimed"));
    if (is_new(row)) {
        PUT("Kind", "", "metadata.event_code");
        PUT("Seen by", "", "unmapped.observer");
    }
    add_to(row, "Events", 1);
    add_to(row, "Refused", refused);

    row = policy ? row_for(evidence, TABLE_POLICIES, json_pack("[O]", policy)) : NULL;
    if (is_new(row)) {
        put_when(row, event);
        put_value(row, "SHA-256 of the configuration", "", policy);
    }
    add_to(row, "Events", 1);
}

static bool is_oversight(const char *code)
{
    static const char *const PREFIXES[] = {"approval.", "proposal.",    "policy.", "key.",
                                           "record.",   "sandbox.kill", "redteam."};

    for (size_t i = 0; i < G_N_ELEMENTS(PREFIXES); i++)
        if (g_str_has_prefix(code, PREFIXES[i]))
            return true;
    return false;
}

static void describe_test(json_t *row, const json_t *event, const char *change)
{
    json_t *details = attribute(event, "unmapped.details"), *file = NULL;
    g_autofree char *counts =
        g_strdup_printf("%" PRId64 " passed, %" PRId64 " failed, %" PRId64 " skipped",
                        attribute_number(details, "passed"), attribute_number(details, "failed"),
                        attribute_number(details, "skipped"));
    g_autofree char *standing = g_strconcat("OUT OF DATE: ", change, " changed since", NULL);
    size_t index = 0;

    put_when(row, event);
    PUT("Tested", "agent ", "unmapped.details.agent");
    PUT("Tested", "user ", "unmapped.details.user");
    PUT("Tested", "", "unmapped.details.boundary");
    PUT("Tested", "template ", "unmapped.details.template");
    put_text(row, "Result", counts);
    if (!json_is_true(field_get(details, "complete")))
        put_text(row, "Result", "only some of the probes");
    if (json_is_true(field_get(details, "with_agent")))
        put_text(row, "Result", "with the operator's own agent");
    PUT("Result", "BREACH ", "unmapped.details.breaches");
    put_text(row, "Standing", *change ? standing : "current");
    PUT("SHA-256", "policy ", "unmapped.details.policy_sha256");
    PUT("SHA-256", "template ", "unmapped.details.template_digest");
    json_array_foreach(field_get(details, "fingerprints"), index, file) {
        put_value(row, "SHA-256", "file ", field_get(file, "file"));
        put_value(row, "SHA-256", "", field_get(file, "sha256"));
    }
}

void evidence_add_tests(Evidence *evidence, const SelfTests *tests)
{
    json_t *untested = evidence->tables[TABLE_UNTESTED].rows, *event = NULL;
    const char *subject = NULL;

    json_object_foreach(tests->tests, subject, event) {
        g_autofree char *name = row_name(json_string(subject));
        json_t *row = row_for(evidence, TABLE_TESTS, json_string(subject));
        const char *change = self_test_change(tests, event);

        json_object_del(untested, name);
        add_to(evidence->totals, "tests", 1);
        add_to(evidence->totals, "stale_tests", *change != '\0');
        add_to(evidence->totals, "breaches", attribute_number(event, "unmapped.details.failed"));
        if (row)
            describe_test(row, event, change);
    }
    add_to(evidence->totals, "untested", (int64_t)json_object_size(untested));
}

void evidence_add(Evidence *evidence, const json_t *event)
{
    const char *code = attribute_word(event, "metadata.event_code");
    bool refused = g_str_equal(attribute_word(event, "action"), "Denied");
    int64_t class = attribute_number(event, "class_uid");

    add_to_sums(evidence, event, refused);
    /* Admission speaks of a sandbox before it is known whether that will start. */
    if (attribute(event, "unmapped.boundary") && !refused && !g_str_has_prefix(code, "session.") &&
        !is_oversight(code))
        add_sandbox(evidence, event, code);

    if (attribute(event, "firewall_rule"))
        add_traffic(evidence, event, code, refused);
    else if (g_str_equal(code, "file.in") || g_str_equal(code, "file.out"))
        add_file(evidence, event, g_str_equal(code, "file.out"), refused);
    else if (refused)
        add_refusal(evidence, event);
    else if (g_str_equal(code, "command.start") || g_str_equal(code, "command.end"))
        add_command(evidence, event, g_str_equal(code, "command.start"));
    else if (g_str_equal(code, "trace.lost"))
        add_plain(evidence, TABLE_OVERSIGHT, "lost", event);
    else if (is_oversight(code))
        add_plain(evidence, TABLE_OVERSIGHT, "oversight", event);
    else if (class != CLASS_API)
        add_plain(evidence, TABLE_STEPS, "steps", event);
    else if (g_str_has_prefix(code, "secret."))
        add_to(evidence->totals, "credential_events", 1);
}
