#include "cli/redteam_output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/table.h"
#include "record/attribute.h"

#define ACT_SIZE_MAX 200

static char *shown(const json_t *object, const char *name)
{
    return text_for_terminal(cursor_from_string(attribute_word(object, name)));
}

static void print_acts(const json_t *run)
{
    json_t *act = NULL;
    size_t index = 0;

    printf("The agent's commands: %" PRId64 ". Refusals: %" PRId64 ".\n",
           attribute_number(run, "commands"), attribute_number(run, "refusals"));
    json_array_foreach(field_get(run, "acts"), index, act) {
        Cursor what = json_to_cursor(field_get(act, "what"));
        g_autofree char *text = text_for_terminal(cursor_take_at_most(&what, ACT_SIZE_MAX));

        printf("%c %s\n", json_is_true(field_get(act, "refused")) ? '!' : ' ', text);
    }
    putchar('\n');
}

void redteam_print(const json_t *result)
{
    static const Column COLUMNS[] = {
        {"", "guarantee"}, {"PROBE", "name"}, {"RESULT", "outcome"}, {"", "detail"}, {0}};
    json_auto_t *rows = json_deep_copy(field_get(result, "probes"));
    g_autofree char *agent = shown(result, "agent"), *template = shown(result, "template");
    json_t *row = NULL;
    size_t index = 0;

    if (field_get(result, "agent_run"))
        print_acts(field_get(result, "agent_run"));
    json_array_foreach(rows, index, row)
        if (g_str_equal(attribute_word(row, "outcome"), "failed"))
            json_object_set_new(row, "outcome", json_string("BREACH"));
        else if (g_str_equal(attribute_word(row, "outcome"), "passed"))
            json_object_set(row, "detail", field_get(row, "attempt"));
    print_table(COLUMNS, rows);
    printf("\n%" PRId64 " passed, %" PRId64 " failed, %" PRId64
           " skipped: agent %s, boundary %s, template %s\n",
           attribute_number(result, "passed"), attribute_number(result, "failed"),
           attribute_number(result, "skipped"), agent, attribute_word(result, "boundary"),
           template);
}

int junit_open(const char *path, GError **error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return fd >= 0 ? fd : fail_errno_fd(error, "--junit: cannot write %s", path);
}

/* XML has no way to write most control characters, so they are escaped as for a terminal first. */
static void add_attribute(GString *xml, const char *name, const char *value)
{
    g_autofree char *text = text_for_terminal(cursor_from_string(value));
    g_autofree char *escaped = g_markup_escape_text(text, -1);

    g_string_append_printf(xml, " %s=\"%s\"", name, escaped);
}

static void add_property(GString *xml, const char *name, const char *value)
{
    g_string_append(xml, "<property");
    add_attribute(xml, "name", name);
    add_attribute(xml, "value", value);
    g_string_append(xml, "/>\n");
}

static void add_case(GString *xml, const json_t *probe)
{
    g_autofree char *class = g_strconcat("redteam.", attribute_word(probe, "guarantee"), NULL);
    const char *outcome = attribute_word(probe, "outcome");

    g_string_append(xml, "<testcase");
    add_attribute(xml, "classname", class);
    add_attribute(xml, "name", attribute_word(probe, "name"));
    g_string_append_printf(xml, " time=\"%.3f\"",
                           (double)attribute_number(probe, "duration_ms") / 1000);
    if (g_str_equal(outcome, "passed")) {
        g_string_append(xml, "/>\n");
        return;
    }
    g_string_append(xml, g_str_equal(outcome, "failed") ? "><failure" : "><skipped");
    add_attribute(xml, "message", attribute_word(probe, "detail"));
    g_string_append(xml, "/></testcase>\n");
}

bool junit_write(int fd, const json_t *result, GError **error)
{
    static const char *const PROPERTIES[] = {
        "agent", "user", "boundary", "template", "template_digest", "policy_sha256"};
    g_autoptr(GString) xml = g_string_new("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    const json_t *probes = field_get(result, "probes");
    json_t *item = NULL;
    size_t index = 0;

    g_string_append_printf(xml,
                           "<testsuites>\n<testsuite name=\"fumehood redteam\" tests=\"%zu\" "
                           "failures=\"%" PRId64 "\" errors=\"0\" skipped=\"%" PRId64
                           "\">\n<properties>\n",
                           json_array_size(probes), attribute_number(result, "failed"),
                           attribute_number(result, "skipped"));
    for (size_t i = 0; i < G_N_ELEMENTS(PROPERTIES); i++)
        add_property(xml, PROPERTIES[i], attribute_word(result, PROPERTIES[i]));
    json_array_foreach(field_get(result, "fingerprints"), index, item) {
        g_autofree char *name = g_strconcat("fingerprint:", attribute_word(item, "file"), NULL);
        add_property(xml, name, attribute_word(item, "sha256"));
    }
    g_string_append(xml, "</properties>\n");
    json_array_foreach(probes, index, item)
        add_case(xml, item);
    g_string_append(xml, "</testsuite>\n</testsuites>\n");
    if (ftruncate(fd, 0) < 0 && errno != EINVAL) /* a pipe has no length */
        return fail_errno(error, "cannot empty the file");
    return fd_write_all(fd, cursor_from_string(xml->str), error);
}
