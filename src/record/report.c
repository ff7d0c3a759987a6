/* report.html has the prose, with a {{name}} wherever this file puts a total, a table or text. */
#include "record/report.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "record/attribute.h"
#include "record/evidence.h"
#include "record/glance.h"

#define COLUMNS_MAX 7

static const uint8_t PAGE[] = {
#include "report.html.inc"
};

/* A column is "class:Heading". */
static const struct {
    const char *name;
    const char *columns[COLUMNS_MAX + 1];
} TABLES[TABLE_COUNT] = {
    [TABLE_BOUNDARIES] = {"boundaries", {"id:Boundary", ":What it is", "n:Started", "n:Events"}},
    [TABLE_SANDBOXES] = {"sandboxes",
                         {"when:Event", "id:Sandbox", "text:Who", "text:Boundary", "when:Limits",
                          ":Ended by"}},
    [TABLE_GRANTS] = {"grants",
                      {"when:Event", "text:Agent", "text:Policy entry", "code:May reach",
                       "text:Credentials", "n:Grants"}},
    [TABLE_ALLOWED] = {"allowed",
                       {"when:Event", "text:Agent", "code:Destination", "when:How", "text:Rule",
                        "n:Times", "n:Bytes out"}},
    [TABLE_BLOCKED] = {"blocked",
                       {"when:Event", "text:Agent", "code:Destination", "when:How", "text:Reason",
                        "n:Times"}},
    [TABLE_REFUSALS] = {"refusals",
                        {"when:Event", "text:Who", "code:Request", "text:Reason", "n:Times"}},
    [TABLE_KINDS] = {"kinds", {"id:Kind", ":Seen by", "n:Events", "n:Refused"}},
    [TABLE_COMMANDS] = {"commands",
                        {"when:Event", "id:Sandbox", "code:Command or code", "when:Result"}},
    [TABLE_FILES] = {"files",
                     {"when:Event", "id:Sandbox", ":Way", "code:File", "n:Bytes", "code:SHA-256"}},
    [TABLE_STEPS] = {"steps", {"when:Event", "id:Sandbox", "code:What", ":Seen by"}},
    [TABLE_OVERSIGHT] = {"oversight", {"when:Event", "text:Who", "text:What", "code:Particulars"}},
    [TABLE_POLICIES] = {"policies",
                        {"when:Event", "code:SHA-256 of the configuration", "n:Events"}},
    [TABLE_TESTS] = {"tests",
                     {"when:Event", "text:Tested", "text:Result", "text:Standing", "code:SHA-256"}},
    [TABLE_UNTESTED] = {"untested",
                        {"when:Event", "text:Agent", "id:Boundary", "text:Template", "n:Started"}},
};

static const struct {
    const char *name, *meaning;
} BOUNDARIES[] = {
    {"microvm", "A virtual machine with its own Linux kernel, under hardware virtualisation."},
    {"microvm-emulated",
     "Its own Linux kernel on an emulated CPU, inside a jail. There is no hardware virtualisation, "
     "and QEMU does not count emulation as a security boundary."},
    {"gvisor", "gVisor's own kernel, which runs in user space and answers the code's system calls "
               "in place of the host's."},
    {"container", "Namespaces, cgroups and a system-call filter on the host's own kernel. It is "
                  "allowed only for code that was declared reviewed."},
    {"isolate", "WebAssembly, which can make no system call, in a confined process."},
    {"remote", "Another provider's sandbox. Its strength is that provider's claim."},
};

typedef struct {
    Matcher matcher;
    Evidence evidence;
    SelfTests *tests;
} Gathering;

static bool gather(void *context, Cursor line, G_GNUC_UNUSED GError **error)
{
    Gathering *gathering = context;
    json_auto_t *event =
        matcher_accepts(&gathering->matcher, line) ? json_parse_object(line, NULL) : NULL;
    const RecordFilter *filter = &gathering->matcher.filter;

    if (event)
        evidence_add(&gathering->evidence, event);
    self_tests_add(gathering->tests, line, filter->agent, filter->until_ms);
    return true;
}

/* `text` is UTF-8 with no control characters but line breaks. */
static void append_escaped(GString *html, const char *before, const char *text, const char *after)
{
    g_autofree char *escaped = g_markup_escape_text(text, -1);

    g_string_append_printf(html, "%s%s%s", before, escaped, after);
}

static void append_number(GString *html, int64_t number)
{
    g_autofree char *digits = g_strdup_printf("%" PRId64, number);

    for (const char *digit = digits; *digit; digit++) {
        if (digit > digits && strlen(digit) % 3 == 0)
            g_string_append_c(html, ',');
        g_string_append_c(html, *digit);
    }
}

static void append_row(GString *html, const char *const *columns, const json_t *row)
{
    g_string_append(html, "<tr>");
    for (; *columns; columns++) {
        int class_length = (int)strcspn(*columns, ":");
        const json_t *cell = json_object_get(row, *columns + class_length + 1);

        g_string_append_printf(html, "<td class=\"%.*s\">", class_length, *columns);
        if (json_is_integer(cell))
            append_number(html, json_integer_value(cell));
        append_escaped(html, "", json_string_value(cell) ?: "", "</td>");
    }
    g_string_append(html, "</tr>\n");
}

static void append_table(GString *html, const Table *table, const char *const *columns)
{
    const char *key = NULL;
    json_t *row = NULL;

    if (json_object_size(table->rows) == 0) {
        g_string_append(html, "<p class=\"none\">None recorded.</p>");
        return;
    }
    g_string_append(html, "<table><thead><tr>");
    for (const char *const *column = columns; *column; column++)
        g_string_append_printf(html, "<th%s>%s</th>", **column == 'n' ? " class=\"n\"" : "",
                               strchr(*column, ':') + 1);
    g_string_append(html, "</tr></thead><tbody>\n");
    json_object_foreach(table->rows, key, row)
        append_row(html, columns, row);
    g_string_append(html, "</tbody></table>");
    if (table->left_out > 0) {
        g_string_append(html, "<p class=\"more\">This table is full. Events not listed: ");
        append_number(html, table->left_out);
        g_string_append(html, ". <code>fumehood audit export</code> has them all.</p>");
    }
}

static void explain_boundaries(const Evidence *evidence)
{
    const char *key = NULL;
    json_t *row = NULL;

    json_object_foreach(evidence->tables[TABLE_BOUNDARIES].rows, key, row)
        for (size_t i = 0; i < G_N_ELEMENTS(BOUNDARIES); i++)
            if (g_str_equal(attribute_word(row, "Boundary"), BOUNDARIES[i].name))
                json_object_set_new(row, "What it is", json_string(BOUNDARIES[i].meaning));
}

static void append_boundary_names(GString *html, const Evidence *evidence)
{
    json_t *rows = evidence->tables[TABLE_BOUNDARIES].rows, *row = NULL;
    const char *key = NULL, *before = "<b>";

    json_object_foreach(rows, key, row) {
        append_escaped(html, before, attribute_word(row, "Boundary"), "</b>");
        before = ", <b>";
    }
    if (json_object_size(rows) == 0)
        g_string_append(html, "none, as nothing ran");
}

static void append_time(GString *html, const char *before, int64_t time_ms)
{
    g_autofree char *text = units_format_time(time_ms);

    g_string_append_printf(html, "%s%.19s UTC", before, g_strdelimit(text, "T", ' '));
}

static void append_scope(GString *html, const RecordFilter *filter)
{
    const char *const names[][2] = {{"agent", filter->agent},
                                    {"user", filter->user},
                                    {"session", filter->session},
                                    {"sandbox", filter->sandbox_id}};
    size_t start = html->len;

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (!names[i][1])
            continue;
        g_autofree char *name = text_for_terminal(cursor_from_string(names[i][1]));
        g_string_append_printf(html, "%s%s", html->len > start ? ", " : "", names[i][0]);
        append_escaped(html, " <b>", name, "</b>");
    }
    if (html->len == start)
        g_string_append(html, "all agents");
    if (filter->since_ms)
        append_time(html, ", from ", filter->since_ms);
    if (filter->until_ms)
        append_time(html, ", before ", filter->until_ms);
}

static void append_findings(GString *html, const json_t *verdict)
{
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(field_get(verdict, "problems"), index, item) {
        g_autofree char *message = text_for_terminal(json_to_cursor(field_get(item, "message")));

        append_escaped(html, "<li><b>", attribute_word(item, "kind"), ":</b> ");
        if (field_get(item, "file"))
            g_string_append_printf(html, "%s, line %" PRId64 ": ", attribute_word(item, "file"),
                                   attribute_number(item, "line"));
        append_escaped(html, "", message, "</li>");
    }
    json_array_foreach(field_get(verdict, "notes"), index, item)
        append_escaped(html, "<li>", json_string_value(item), "</li>");
}

static void append_span(GString *html, const Evidence *evidence)
{
    if (evidence_total(evidence, "events") == 0)
        return;
    append_time(html, ", from ", evidence->first_ms);
    append_time(html, " to ", evidence->last_ms);
}

static void append_test_warnings(GString *html, const Evidence *evidence)
{
    static const char *const WARNINGS[][2] = {
        {"breaches", "The last test of the boundary found a breach."},
        {"stale_tests", "The configuration has changed since its last test."},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(WARNINGS); i++)
        if (evidence_total(evidence, WARNINGS[i][0]) > 0)
            append_escaped(html, "<p class=\"warning\"><a href=\"#tests\">", WARNINGS[i][1],
                           "</a></p>\n");
}

static void append_part(GString *html, const char *name, const Gathering *gathering,
                        const json_t *verdict)
{
    const Evidence *evidence = &gathering->evidence;
    const char *rest = name + strcspn(name, " ") + (strchr(name, ' ') != NULL);

    for (TableKind kind = 0; kind < TABLE_COUNT; kind++)
        if (g_str_has_prefix(name, "table ") && g_str_equal(rest, TABLES[kind].name))
            append_table(html, &evidence->tables[kind], TABLES[kind].columns);
    if (g_str_has_prefix(name, "total "))
        append_number(html, evidence_total(evidence, rest));
    else if (g_str_has_prefix(name, "verified "))
        append_number(html, attribute_number(verdict, rest));
    else if (g_str_equal(name, "state"))
        g_string_append(html, json_is_true(field_get(verdict, "ok")) ? "verified" : "broken");
    else if (g_str_equal(name, "verdict"))
        g_string_append(html, json_is_true(field_get(verdict, "ok"))
                                  ? "The record passed verification."
                                  : "The record FAILED verification. Do not rely on this report.");
    else if (g_str_equal(name, "chain"))
        append_escaped(html, "", attribute_word(verdict, "chain"), "");
    else if (g_str_equal(name, "findings"))
        append_findings(html, verdict);
    else if (g_str_equal(name, "scope"))
        append_scope(html, &gathering->matcher.filter);
    else if (g_str_equal(name, "span"))
        append_span(html, evidence);
    else if (g_str_equal(name, "boundaries"))
        append_boundary_names(html, evidence);
    else if (g_str_equal(name, "test_warnings"))
        append_test_warnings(html, evidence);
    else if (g_str_equal(name, "now"))
        append_time(html, "", wall_ms());
    else if (g_str_equal(name, "version"))
        g_string_append(html, FUMEHOOD_VERSION);
}

static char *render(const Gathering *gathering, const json_t *verdict)
{
    GString *html = g_string_new(NULL);
    Cursor rest = cursor_from(PAGE, sizeof PAGE);

    explain_boundaries(&gathering->evidence);
    while (!cursor_is_empty(&rest)) {
        Cursor prose = cursor_take_field(&rest, "{{");
        g_autofree char *name = cursor_to_string(cursor_take_field(&rest, "}}"));

        g_string_append_len(html, (const char *)prose.data, (gssize)prose.size);
        append_part(html, name, gathering, verdict);
    }
    return g_string_free(html, false);
}

char *record_report(int dir_fd, const KeptElsewhere *kept, const RecordFilter *filter,
                    GError **error)
{
    g_auto(Matcher) matcher = matcher_new(filter);
    g_auto(Evidence) evidence = evidence_new();
    g_auto(SelfTests) tests = {.todays_sha256 =
                                   matcher.filter.until_ms ? NULL : kept->policy_sha256};
    Gathering gathering = {matcher, evidence, &tests};
    json_auto_t *verdict = record_verify(dir_fd, kept, gather, &gathering, error);

    evidence_add_tests(&gathering.evidence, &tests);
    return verdict ? render(&gathering, verdict) : NULL;
}
