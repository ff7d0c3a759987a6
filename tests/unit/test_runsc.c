#include "wire/runsc.h"

static void test_the_call_is_made_only_to_releases_that_are_known(void)
{
    g_assert_true(runsc_call_is_known("runsc version 0.0~20240729.0"));
    g_assert_true(runsc_call_is_known("runsc version release-20260706.0"));
    g_assert_true(runsc_call_is_known("runsc version release-20260810.0"));

    g_assert_false(runsc_call_is_known("runsc version release-20260817.0"));
    g_assert_false(runsc_call_is_known("runsc version release-20260622.0"));
    g_assert_false(runsc_call_is_known("runsc version release-20240807.0"));
    g_assert_false(runsc_call_is_known("runsc version release-20240722.0"));
    g_assert_false(runsc_call_is_known("runsc version VERSION_MISSING"));
    g_assert_false(runsc_call_is_known(""));
}

static void assert_complaint(const char *answer, const char *expected)
{
    g_autofree char *complaint = runsc_read_complaint(cursor_from_string(answer));

    g_assert_cmpstr(complaint, ==, expected);
}

static void test_only_a_whole_success_is_one(void)
{
    assert_complaint("{\"success\":true,\"err\":\"\",\"result\":{}}", NULL);

    assert_complaint("{\"success\":true,", "{\"success\":true,");
    assert_complaint("", "its kernel gave no answer");
    assert_complaint("{\"success\":false,\"err\":\"no\",\"result\":null}", "no");
    assert_complaint("{\"success\":false,\"err\":\"cut sh", "cut sh");
}

#define ADD(name) g_test_add_func("/runsc/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(the_call_is_made_only_to_releases_that_are_known);
    ADD(only_a_whole_success_is_one);
    return g_test_run();
}
