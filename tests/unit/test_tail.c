/* What a start makes of a garbled line, on either side of the checkpoint. */
#include "record_rig.h"

#define SIGNED_COUNT 3
#define SECOND "00000002.jsonl"

/* Three signed events, and three more that a crash left unsigned. Returns their lines. */
static char **write_six(void)
{
    for (int round = 0; round < 2; round++) {
        g_autoptr(Record) record = round == 0 ? open_kept() : open_unsigned();

        for (int i = 0; i < SIGNED_COUNT; i++)
            add(record, "s");
    }

    g_autofree char *text = contents_of(FIRST);
    return g_strsplit(text, "\n", -1);
}

/* A digit is that line, "x" is noise, and a letter from "a" is that line with a byte changed. */
static char *arranged(char **lines, const char *order)
{
    GString *text = g_string_new(NULL);

    for (; *order; order++) {
        bool is_changed = *order >= 'a' && *order < 'x';

        g_string_append_printf(
            text, "%s\n", *order == 'x' ? "\xff{\"cl" : lines[*order - (is_changed ? 'a' : '1')]);
        text->str[text->len - 1 - (is_changed ? 20 : 0)] ^= is_changed;
    }
    return g_string_free(text, false);
}

static void arrange(const char *name, char **lines, const char *order)
{
    g_autofree char *text = arranged(lines, order);

    overwrite(name, text);
}

static bool starts(void)
{
    auto_fd int dir_fd = open_scratch();
    g_autofree char *path = scratch_path(".");
    g_autoptr(Record) record = record_open(dir_fd, NULL);

    return record && record_keep(record, &(RecordKeeping){path}, NULL);
}

static void assert_set_aside(const char *segment, char **lines, const char *order)
{
    g_autofree char *expected = arranged(lines, order), *text = contents_of(segment);
    g_auto(GStrv) around = g_strsplit(text, ".torn", 2);
    g_autofree char *name = g_strconcat(strrchr(around[0], '"') + 1, ".torn", NULL);
    g_autofree char *kept = contents_of(name);

    g_assert_cmpstr(kept, ==, expected);
    g_assert_nonnull(strstr(text, digest_of(cursor_from_string(expected)).hex));
    assert_problems(NULL, NULL, "");
}

static void test_a_garbled_unsigned_end_is_kept_as_evidence(void)
{
    static const char *const CASES[][2] = {
        {"123456x", "x"}, {"1234x6", "x6"}, {"123x5x", "x5x"}, {"1234e6", "e6"}};
    g_auto(GStrv) lines = write_six();
    g_autofree char *checkpoint = contents_of("checkpoint.json");

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        overwrite("checkpoint.json", checkpoint);
        arrange(FIRST, lines, CASES[i][0]);
        g_assert_true(starts());
        assert_set_aside(FIRST, lines, CASES[i][1]);
    }
}

static void test_so_is_a_whole_segment_after_the_checkpoints(void)
{
    g_auto(GStrv) lines = write_six();

    arrange(FIRST, lines, "12");
    arrange(SECOND, lines, "x4");
    g_assert_false(starts());

    arrange(FIRST, lines, "123");
    arrange(SECOND, lines, "x5");
    g_assert_true(starts());
    assert_set_aside(SECOND, lines, "x5");
}

static void test_tampering_is_refused_and_left_as_found(void)
{
    static const char *const CASES[] = {"12c", "12x", "12x456", "12c45x", "x", "12346", "123465"};
    g_auto(GStrv) lines = write_six();

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *text = arranged(lines, CASES[i]);

        overwrite(FIRST, text);
        g_assert_false(starts());
        g_autofree char *after = contents_of(FIRST);
        g_assert_cmpstr(after, ==, text);
    }
    arrange(FIRST, lines, "123456");
    g_assert_true(starts());
}

#define ADD(name) g_test_add_func("/tail/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(a_garbled_unsigned_end_is_kept_as_evidence);
    ADD(so_is_a_whole_segment_after_the_checkpoints);
    ADD(tampering_is_refused_and_left_as_found);
    return g_test_run();
}
