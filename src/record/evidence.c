#include "record/evidence.h"

#include <inttypes.h>

#include "record/attribute.h"
#include "record/event.h"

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

#define PUT(column, label, path) row_put_value(row, column, label, attribute(event, path))

static int64_t times(const json_t *event)
{
    return MAX(attribute_number(event, "count"), 1);
}

static json_t *row_for(Evidence *evidence, TableKind kind, json_t *key)
{
    return table_row(&evidence->tables[kind], key);
}

static void put_when(json_t *row, const json_t *event)
{
    g_autofree char *time = units_format_time(MAX(attribute_number(event, "time"), 0));
    g_autofree char *text =
        g_strdup_printf("#%" PRId64 "\n%.19s", attribute_number(event, "metadata.sequence"),
                        g_strdelimit(time, "T", ' '));

    row_put_text(row, "Event", text);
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
        row_put_text(row, "Limits", text);
}

static void add_grant(Evidence *evidence, const json_t *event)
{
    json_t *details = attribute(event, "unmapped.details"), *egress = field_get(details, "egress");
    json_t *row = row_for(evidence, TABLE_GRANTS,
                          json_pack("[O?O?O?O?]", attribute(event, "actor.app_name"), egress,
                                    field_get(details, "secrets"), field_get(details, "rule")));

    if (row_is_new(row)) {
        put_when(row, event);
        PUT("Agent", "", "actor.app_name");
        PUT("Policy entry", "", "unmapped.details.rule");
        PUT("Credentials", "", "unmapped.details.secrets");
        for (size_t i = 0; i < json_array_size(egress); i++)
            row_put_value(row, "May reach", "", field_get(json_array_get(egress, i), "reach"));
        PUT("May reach", "except ", "unmapped.details.deny");
        if (json_array_size(egress) == 0)
            row_put_text(row, "May reach", egress ? "nothing" : "not in this event");
    }
    row_add(row, "Grants", 1);
}

/* Until evidence_add_tests finds a test of it. */
static void add_untested(Evidence *evidence, const json_t *event)
{
    g_autofree char *subject = self_test_subject(event);
    json_t *row = row_for(evidence, TABLE_UNTESTED, json_from_text(subject));

    if (row_is_new(row)) {
        put_when(row, event);
        PUT("Agent", "", "actor.app_name");
        PUT("Boundary", "", "unmapped.details.boundary");
        PUT("Template", "", "unmapped.details.template");
    }
    row_add(row, "Started", 1);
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
    if (row_is_new(sum))
        row_put_value(sum, "Boundary", "", boundary);
    row_add(sum, "Started", starts);
    row_add(sum, "Events", 1);
    row_add(evidence->totals, "sandboxes", starts);
    if (row_is_new(row)) {
        put_when(row, event);
        put_who(row, event);
        PUT("Sandbox", "", "device.uid");
        row_put_value(row, "Boundary", "", boundary);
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

    row_add(evidence->totals, refused ? "blocked" : "allowed", attempts);
    if (row_is_new(row)) {
        put_when(row, event);
        PUT("Agent", "", "actor.app_name");
        row_put_value(row, "Destination", "", host);
        row_put_value(row, "How", "", how);
        row_put_value(row, "How", "port ", port);
        PUT("Rule", "", "firewall_rule.name");
        PUT("Rule", "with credential ", "unmapped.secrets");
        PUT("Reason", "", "status_detail");
    }
    row_add(row, "Times", attempts);
    row_add(row, "Bytes out", attribute_number(event, "traffic.bytes_out"));
}

static void add_command(Evidence *evidence, const json_t *event, bool starts)
{
    Table *table = &evidence->tables[TABLE_COMMANDS];
    int64_t left_out = table->left_out + starts;
    json_t *row = row_for(
        evidence, TABLE_COMMANDS,
        json_pack("[O?O?]", attribute(event, "device.uid"), attribute(event, "process.uid")));

    table->left_out = MIN(table->left_out, left_out);
    row_add(evidence->totals, "commands", starts);
    if (row_is_new(row)) {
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

    row_add(evidence->totals, refused ? "withheld" : outgoing ? "files_out" : "files_in", 1);
    if (!row)
        return;
    row_put_text(row, "Way", refused ? "withheld" : outgoing ? "out" : "in");
    PUT("File", "", "file.path");
    PUT("File", "", "status_detail");
    PUT("SHA-256", "", "file.hashes.value");
    row_add(row, "Bytes", attribute_number(event, "file.size"));
}

static void add_plain(Evidence *evidence, TableKind kind, const char *total, const json_t *event)
{
    json_t *row = new_row(evidence, kind, event);

    row_add(evidence->totals, total, times(event));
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

    row_add(evidence->totals, "refusals", times(event));
    if (row_is_new(row)) {
        put_when(row, event);
        put_who(row, event);
        PUT("Request", "", "metadata.event_code");
        PUT("Request", "", "unmapped.details");
        PUT("Reason", "", "status_detail");
    }
    row_add(row, "Times", times(event));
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
    row_add(evidence->totals, "events", 1);
    row_add(evidence->totals, "guest_events",
            g_str_equal(attribute_word(event, "unmapped.observer"), "guest"));
    row_add(evidence->totals, "claimed_events",
            g_str_equal(attribute_word(event, "unmapped.user_source"), "claimed"));
    if (row_is_new(row)) {
        PUT("Kind", "", "metadata.event_code");
        PUT("Seen by", "", "unmapped.observer");
    }
    row_add(row, "Events", 1);
    row_add(row, "Refused", refused);

    row = policy ? row_for(evidence, TABLE_POLICIES, json_pack("[O]", policy)) : NULL;
    if (row_is_new(row)) {
        put_when(row, event);
        row_put_value(row, "SHA-256 of the configuration", "", policy);
    }
    row_add(row, "Events", 1);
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
    row_put_text(row, "Result", counts);
    if (!json_is_true(field_get(details, "complete")))
        row_put_text(row, "Result", "only some of the probes");
    if (json_is_true(field_get(details, "with_agent")))
        row_put_text(row, "Result", "with the operator's own agent");
    PUT("Result", "BREACH ", "unmapped.details.breaches");
    row_put_text(row, "Standing", *change ? standing : "current");
    PUT("SHA-256", "policy ", "unmapped.details.policy_sha256");
    PUT("SHA-256", "template ", "unmapped.details.template_digest");
    json_array_foreach(field_get(details, "fingerprints"), index, file) {
        row_put_value(row, "SHA-256", "file ", field_get(file, "file"));
        row_put_value(row, "SHA-256", "", field_get(file, "sha256"));
    }
}

void evidence_add_tests(Evidence *evidence, const SelfTests *tests)
{
    Table *untested = &evidence->tables[TABLE_UNTESTED];
    json_t *event = NULL;
    const char *subject = NULL;

    json_object_foreach(tests->tests, subject, event) {
        json_t *row = row_for(evidence, TABLE_TESTS, json_string(subject));
        const char *change = self_test_change(tests, event);

        table_remove_row(untested, json_string(subject));
        row_add(evidence->totals, "tests", 1);
        row_add(evidence->totals, "stale_tests", *change != '\0');
        row_add(evidence->totals, "breaches", attribute_number(event, "unmapped.details.failed"));
        if (row)
            describe_test(row, event, change);
    }
    row_add(evidence->totals, "untested", (int64_t)json_object_size(untested->rows));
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
        row_add(evidence->totals, "credential_events", 1);
}
