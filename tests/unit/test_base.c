#include <glib/gstdio.h>
#include <unistd.h>

#include "base/capture.h"
#include "base/fd.h"
#include "base/fields.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/units.h"
#include "base/wait.h"

static void test_failed_take_leaves_the_cursor(void)
{
    Cursor input = cursor_from("\0\3ab", 4), taken = {0};

    g_assert_false(cursor_take_prefixed16(&input, &taken));
    g_assert_cmpuint(input.size, ==, 4);
    input = cursor_from("\0\2abc", 5);
    g_assert_true(cursor_take_prefixed16(&input, &taken));
    g_assert_true(cursor_equals(taken, "ab") && cursor_equals(input, "c"));
}

static void test_a_hex_byte_is_two_digits(void)
{
    static const char *const WRONG[] = {"", "a", "g0", "0g", " 1", "-1"};
    Cursor input = cursor_from_string("fE0");
    uint8_t byte = 0;

    g_assert_true(cursor_take_hex_byte(&input, &byte));
    g_assert_true(byte == 0xfe && cursor_equals(input, "0"));
    for (size_t i = 0; i < G_N_ELEMENTS(WRONG); i++) {
        input = cursor_from_string(WRONG[i]);
        g_assert_false(cursor_take_hex_byte(&input, &byte));
        g_assert_true(cursor_equals(input, WRONG[i]));
    }
}

static void test_a_field_of_another_type_reads_as_nothing(void)
{
    json_auto_t *object = json_parse_object(
        cursor_from_string("{\"a\": \"x\", \"n\": 7, \"nul\": \"x\\u0000y\", \"l\": [1, \"x\"]}"),
        NULL);

    g_assert_cmpstr(field_text(object, "a"), ==, "x");
    g_assert_null(field_text(object, "n"));
    g_assert_null(field_text(object, "nul"));
    g_assert_cmpstr(field_text_or_empty(object, "absent"), ==, "");
    g_assert_cmpint(field_number(object, "n"), ==, 7);
    g_assert_cmpint(field_number(object, "a"), ==, 0);
    g_assert_true(json_array_has_text(field_get(object, "l"), "x"));
    g_assert_false(json_array_has_text(field_get(object, "l"), "1"));
}

static void test_sizes_read_as_people_mean_them(void)
{
    const char *same[] = {"512M", "512MB",  "512Mi", "512MiB",
                          "512m", "512 mb", "0.5G",  "536870912"};
    const char *wrong[] = {"", "M", "-1G", "1.G", "12Q", "1G1M", "1e9", "99999999999999999999"};
    int64_t bytes = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
        g_assert_true(units_parse_size(same[i], &bytes, NULL));
        g_assert_cmpint(bytes, ==, 512 * MIB);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        g_assert_false(units_parse_size(wrong[i], &bytes, NULL));
}

static void test_durations_need_units_unless_alone(void)
{
    const char *same[] = {"90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms"};
    int64_t ms = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
        g_assert_true(units_parse_duration(same[i], &ms, NULL));
        g_assert_cmpint(ms, ==, 90000);
    }
    g_assert_false(units_parse_duration("1h30", &ms, NULL));
    g_assert_false(units_parse_duration("1 30s", &ms, NULL));
}

static void test_limits_survive_json(void)
{
    Limits limits = {.millicpus = 300, .timeout_ms = 1100}, again = {0};

    limits_fill_defaults(&limits);
    json_auto_t *object = limits_to_json(&limits);
    g_assert_true(limits_from_json(&again, object, NULL));
    g_assert_cmpmem(&limits, sizeof limits, &again, sizeof again);
}

static void test_limit_errors_name_the_cause(void)
{
    g_autoptr(GError) small = NULL;
    g_autoptr(GError) misspelt = NULL;
    Limits limits = {0};

    g_assert_false(limits_parse(&limits, "memory", "512", &small));
    g_assert_cmpstr(small->message, ==, "memory: 512B is out of range; give from 32M to 4T");
    g_assert_false(limits_parse(&limits, "memroy", "1G", &misspelt));
    g_assert_nonnull(strstr(misspelt->message, "did you mean \"memory\""));
}

static void test_terminal_text_has_no_controls(void)
{
    g_autofree char *text = text_for_terminal(cursor_from_string("é\033[2J\n\xff\xc2\x9b"));

    g_assert_cmpstr(text, ==, "é\\x1b[2J\\n\\xff\\u009b");
}

static void test_base64_is_strict(void)
{
    const char *wrong[] = {"aGk", "a*Gk=", "aG=k", "a===", "aGk= "};
    g_autoptr(GByteArray) bytes = text_from_base64(cursor_from_string("aG\nk="), NULL);

    g_assert_true(cursor_equals(cursor_from_array(bytes), "hi"));
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        g_assert_null(text_from_base64(cursor_from_string(wrong[i]), NULL));
}

static void test_capture_keeps_head_and_tail(void)
{
    g_autoptr(Capture) capture = capture_new(8);
    uint64_t dropped = 1;

    capture_add(capture, cursor_from_string("abcé123"));
    g_autoptr(GByteArray) whole = capture_finish(capture, &dropped);
    g_assert_true(cursor_equals(cursor_from_array(whole), "abcé123") && dropped == 0);

    capture_add(capture, cursor_from_string("4567890éxyz"));
    g_autoptr(GByteArray) cut = capture_finish(capture, &dropped);
    g_assert_true(cursor_equals(cursor_from_array(cut), "abc\n[fumehood: 14 bytes dropped]\nxyz"));
}

static void test_open_beneath_follows_no_link(void)
{
    g_autofree char *path = g_dir_make_tmp("beneath-XXXXXX", NULL);
    auto_fd int dir_fd = open(path, O_PATH | O_CLOEXEC);

    g_assert_no_errno(mkdirat(dir_fd, "real", 0700));
    g_assert_no_errno(symlinkat("real", dir_fd, "link"));
    auto_fd int fd = open_beneath(dir_fd, "real/file", O_CREAT | O_WRONLY, 0600, NULL);
    g_assert_cmpint(fd, >=, 0);
    g_assert_cmpint(open_beneath(dir_fd, "link/file", O_RDONLY, 0, NULL), <, 0);
    g_assert_cmpint(open_beneath(dir_fd, "link", O_RDONLY, 0, NULL), <, 0);
    g_assert_cmpint(open_beneath(dir_fd, "real/../real/file", O_RDONLY, 0, NULL), <, 0);
    g_assert_cmpint(open_beneath(dir_fd, "/etc/passwd", O_RDONLY, 0, NULL), <, 0);

    g_assert_no_errno(unlinkat(dir_fd, "real/file", 0));
    g_assert_no_errno(unlinkat(dir_fd, "link", 0));
    g_assert_no_errno(unlinkat(dir_fd, "real", AT_REMOVEDIR));
    g_assert_no_errno(g_rmdir(path));
}

static void test_hangup_cancels_a_wait_and_data_does_not(void)
{
    g_autoptr(GError) early = NULL;
    g_autoptr(GError) late = NULL;
    int cancel[2];

    g_assert_no_errno(pipe2(cancel, O_CLOEXEC));
    g_assert_true(fd_write_all(cancel[1], cursor_from_string("x"), NULL));
    g_assert_false(wait_poll(wait_or_hangup(wait_for(1), cancel[0]), NULL, 0, &early));
    g_assert_error(early, ERR_DOMAIN, ERR_TIMEOUT);
    fd_close(&cancel[1]);
    g_assert_false(wait_poll(wait_or_hangup(wait_unbounded(), cancel[0]), NULL, 0, &late));
    g_assert_error(late, ERR_DOMAIN, ERR_CANCELLED);
    fd_close(&cancel[0]);
}

static void test_json_that_would_swell_is_refused(void)
{
    g_autoptr(GString) objects = g_string_new(NULL);
    g_autoptr(GError) error = NULL;

    while (objects->len < 4 * MIB)
        g_string_append(objects, "{},");

    g_autofree char *quoted = g_strconcat("{\"a\":\"\\\"", objects->str, "\"}", NULL);
    g_autofree char *bare = g_strconcat("{\"\\\\\":[", objects->str, "0]}", NULL);
    json_auto_t *text = json_parse_object(cursor_from_string(quoted), NULL);

    g_assert_nonnull(text);
    g_assert_null(json_parse_object(cursor_from_string(bare), &error));
    g_assert_error(error, ERR_DOMAIN, ERR_TOO_LARGE);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cursor/failed-take", test_failed_take_leaves_the_cursor);
    g_test_add_func("/cursor/hex-byte", test_a_hex_byte_is_two_digits);
    g_test_add_func("/json/lenient-fields", test_a_field_of_another_type_reads_as_nothing);
    g_test_add_func("/units/sizes", test_sizes_read_as_people_mean_them);
    g_test_add_func("/units/durations", test_durations_need_units_unless_alone);
    g_test_add_func("/limits/json", test_limits_survive_json);
    g_test_add_func("/limits/errors", test_limit_errors_name_the_cause);
    g_test_add_func("/json/swelling", test_json_that_would_swell_is_refused);
    g_test_add_func("/text/terminal", test_terminal_text_has_no_controls);
    g_test_add_func("/text/base64", test_base64_is_strict);
    g_test_add_func("/capture/head-and-tail", test_capture_keeps_head_and_tail);
    g_test_add_func("/fd/beneath", test_open_beneath_follows_no_link);
    g_test_add_func("/wait/hangup", test_hangup_cancels_a_wait_and_data_does_not);
    return g_test_run();
}
