/* An engine that writes its own checkpoint, played by this process. */
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"
#include "launcher/save_watch.h"
#include "scratch.h"

#define SIZE_MAX_ALLOWED ((int64_t)MIB)

static int make_part(const char *name, int64_t size)
{
    g_autofree char *path = scratch_path(name);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    g_assert_cmpint(ftruncate(fd, size), ==, 0);
    return fd;
}

/* `complaint` is NULL if the save is to pass. */
static void assert_verdict(bool is_done, const char *complaint)
{
    g_autofree char *path = scratch_path(".");
    auto_fd int folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_fd int done_fd = eventfd(is_done, EFD_CLOEXEC);
    g_autoptr(GError) error = NULL;
    SaveWatch watch = {folder_fd, SIZE_MAX_ALLOWED};
    bool passed = save_watch_until_readable(&watch, done_fd, &error) &&
                  save_watch_until_let_go(&watch, &error);

    g_assert_cmpint(passed, ==, !complaint);
    g_assert_true(passed || strstr(error->message, complaint));
}

static void test_the_parts_share_one_limit(void)
{
    close(make_part("one", SIZE_MAX_ALLOWED / 2));
    close(make_part("two", SIZE_MAX_ALLOWED / 2));
    assert_verdict(true, NULL);

    close(make_part("three", 1));
    assert_verdict(true, "grew beyond");
    assert_verdict(false, "grew beyond");
}

static void test_blocks_beyond_the_end_count(void)
{
    auto_fd int fd = make_part("one", 0);

    g_assert_cmpint(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 2 * SIZE_MAX_ALLOWED), ==, 0);
    assert_verdict(false, "grew beyond");
}

static void test_a_part_must_be_let_go(void)
{
    int fd = make_part("one", KIB);
    void *mapping = mmap(NULL, KIB, PROT_WRITE, MAP_SHARED, fd, 0);

    assert_verdict(true, "open for writing");
    close(fd);
    assert_verdict(true, "open for writing");
    munmap(mapping, KIB);
    assert_verdict(true, NULL);
}

#define ADD(name) g_test_add_func("/save_watch/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(the_parts_share_one_limit);
    ADD(blocks_beyond_the_end_count);
    ADD(a_part_must_be_let_go);
    return g_test_run();
}
