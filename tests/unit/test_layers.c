/* The folders of src include one another downward only, in the order of the top meson.build. */
#include <glib.h>
#include <stdbool.h>

/* Programs that keep root or read hostile bytes, and all that they may use. */
static const char *const SET_APART[] = {"gate",   "init",   "isolate", "launcher",
                                        "remote", "tracer", "volume",  NULL};
static const char *const FOUNDATION[] = {"base", "http", "sensor", "wire", NULL};

/* The first group of each match in a file. */
static GPtrArray *find_in(const char *path, const char *pattern)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *text = NULL;
    g_autoptr(GMatchInfo) match = NULL;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL))
        g_ptr_array_add(found, g_match_info_fetch(match, 1));
    return found;
}

static GPtrArray *read_layers(void)
{
    return find_in(g_test_get_filename(G_TEST_DIST, "../../meson.build", NULL),
                   "^subdir\\('src/(\\w+)'\\)");
}

static bool may_include(GPtrArray *layers, const char *user, const char *used)
{
    guint user_place = 0, used_place = 0;

    if (!g_ptr_array_find_with_equal_func(layers, user, g_str_equal, &user_place) ||
        !g_ptr_array_find_with_equal_func(layers, used, g_str_equal, &used_place))
        return false;
    return used_place == user_place ||
           (used_place < user_place &&
            (!g_strv_contains(SET_APART, user) || g_strv_contains(FOUNDATION, used)));
}

/* Returns how many includes there are in or under `path`. */
static guint check(GPtrArray *layers, const char *layer, const char *path)
{
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    guint count = 0;

    for (const char *name = NULL; folder && (name = g_dir_read_name(folder));) {
        g_autofree char *child = g_build_filename(path, name, NULL);
        count += check(layers, layer ?: name, child);
    }
    if (!g_str_has_suffix(path, ".c") && !g_str_has_suffix(path, ".h"))
        return count;

    g_autoptr(GPtrArray) used = find_in(path, "^#\\s*include \"([^/\"]+)/");
    for (guint i = 0; i < used->len; i++)
        if (!may_include(layers, layer, used->pdata[i]))
            g_test_fail_printf("%s may not include from %s/", path, (char *)used->pdata[i]);
    return used->len;
}

static void test_every_include_goes_down(void)
{
    g_autoptr(GPtrArray) layers = read_layers();

    g_assert_cmpuint(check(layers, NULL, g_test_get_filename(G_TEST_DIST, "../../src", NULL)), >,
                     0);
}

static void test_the_rule_refuses_what_it_should(void)
{
    g_autoptr(GPtrArray) layers = read_layers();

    g_assert_true(may_include(layers, "api", "sandbox"));
    g_assert_false(may_include(layers, "sandbox", "api"));
    g_assert_true(may_include(layers, "launcher", "wire"));
    g_assert_false(may_include(layers, "launcher", "policy"));
    g_assert_false(may_include(layers, "api", ".."));
    g_assert_false(may_include(layers, "unlisted", "base"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/layers/every-include-goes-down", test_every_include_goes_down);
    g_test_add_func("/layers/the-rule-refuses-what-it-should",
                    test_the_rule_refuses_what_it_should);
    return g_test_run();
}
