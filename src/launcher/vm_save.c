/* Saves a stopped microVM. An engine's own snapshot would read every page up to the limit, and
 * QEMU's is a stream that clones cannot share. So the memory is put together here: the pages that
 * the engine has written to, as the kernel's page map shows them, over the file that it was
 * restored from. One that booted cold has all its memory in that file. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/save.h"

#define MAPS_SIZE_MAX (16 * MIB)
#define BATCH_PAGES 512 /* RAM is a multiple of this */
#define BATCH_SIZE ((int64_t)BATCH_PAGES * PART_PAGE_SIZE)

/* The kernel's Documentation/admin-guide/mm/pagemap.rst */
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)

/* Firecracker maps the RAM on each side of a hole in the guest's addresses on its own. */
#define MAPPINGS_MAX 16

typedef struct {
    int64_t offset, address; /* in the memory file, and in the engine */
} Mapping;

typedef struct {
    int base_fd, pagemap_fd, process_fd, to_fd;
    Mapping mappings[MAPPINGS_MAX];
    size_t mapping_count;
    uint8_t *batch;
} Copy;

static int open_of_engine(const Box *box, const char *name, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", box->engine, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd >= 0 ? fd : fail_errno_fd(error, "cannot read the engine's memory");
}

/* A line is "START-END rights offset device inode path". */
static bool find_ram(const Box *box, Copy *copy, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", box->engine);
    g_autofree char *maps = file_read_text(AT_FDCWD, path, MAPS_SIZE_MAX, NULL);
    g_auto(GStrv) lines = g_strsplit(maps ?: "", "\n", -1);
    struct stat memory = {0};

    fstat(box->memory_fd, &memory);
    for (char **line = lines; *line && copy->mapping_count < MAPPINGS_MAX; line++) {
        g_auto(GStrv) fields = g_strsplit_set(*line, "- ", 2);
        g_auto(GStrv) rest = g_strsplit(fields[0] && fields[1] ? fields[1] : "", " ", 6);

        if (g_strv_length(rest) == 6 && g_ascii_strtoull(rest[4], NULL, 10) == memory.st_ino &&
            strstr(rest[5], "/memfd:"))
            copy->mappings[copy->mapping_count++] =
                (Mapping){g_ascii_strtoll(rest[2], NULL, 16), g_ascii_strtoll(fields[0], NULL, 16)};
    }
    for (size_t i = 0; i < copy->mapping_count; i++)
        if (copy->mappings[i].offset == 0)
            return true;
    return fail(error, ERR_FAILED, "cannot find the guest's memory in the engine");
}

/* In the mapping that starts last, at or before `offset`. */
static int64_t address_of(const Copy *copy, int64_t offset)
{
    Mapping best = {.offset = -1};

    for (size_t i = 0; i < copy->mapping_count; i++)
        if (copy->mappings[i].offset <= offset && copy->mappings[i].offset > best.offset)
            best = copy->mappings[i];
    return best.address + (offset - best.offset);
}

static bool read_exactly(int fd, void *buffer, int64_t size, int64_t offset, GError **error)
{
    errno = EIO;
    return pread(fd, buffer, (size_t)size, offset) == size ||
           fail_errno(error, "cannot read the guest's memory");
}

/* Finds the next run of marked pages at or after `*end`. */
static bool next_run(const bool *marked, int64_t *ret_start, int64_t *end)
{
    while (*end < BATCH_PAGES && !marked[*end])
        ++*end;
    *ret_start = *end;
    while (*end < BATCH_PAGES && marked[*end])
        ++*end;
    return *end > *ret_start;
}

static bool write_batch(const Copy *copy, int64_t offset, GError **error)
{
    bool has_data[BATCH_PAGES];

    for (size_t i = 0; i < BATCH_PAGES; i++)
        has_data[i] = !page_is_zero(copy->batch + i * PART_PAGE_SIZE);
    for (int64_t start = 0, end = 0; next_run(has_data, &start, &end);) {
        Cursor run = cursor_from(copy->batch + start * PART_PAGE_SIZE,
                                 (size_t)(end - start) * PART_PAGE_SIZE);

        if (lseek(copy->to_fd, offset + start * PART_PAGE_SIZE, SEEK_SET) < 0)
            return fail_errno(error, "cannot write the guest's memory");
        if (!fd_write_all(copy->to_fd, run, error))
            return false;
    }
    return true;
}

static bool copy_batch(const Copy *copy, int64_t offset, GError **error)
{
    uint64_t entries[BATCH_PAGES] = {0};
    int64_t address = address_of(copy, offset);
    bool is_own[BATCH_PAGES], has_own = false;
    off_t base_data = lseek(copy->base_fd, offset, SEEK_DATA);
    bool has_base = base_data >= 0 ? base_data < offset + BATCH_SIZE : errno != ENXIO;

    if (copy->mapping_count > 0 &&
        !read_exactly(copy->pagemap_fd, entries, sizeof entries,
                      address / PART_PAGE_SIZE * (int64_t)sizeof *entries, error))
        return false;
    for (size_t i = 0; i < BATCH_PAGES; i++) {
        is_own[i] = (entries[i] & (PAGE_PRESENT | PAGE_SWAPPED)) && !(entries[i] & PAGE_OF_FILE);
        has_own = has_own || is_own[i];
    }
    if (!has_base && !has_own)
        return true;

    if (!read_exactly(copy->base_fd, copy->batch, BATCH_SIZE, offset, error))
        return false;
    for (int64_t start = 0, end = 0; next_run(is_own, &start, &end);)
        if (!read_exactly(copy->process_fd, copy->batch + start * PART_PAGE_SIZE,
                          (end - start) * PART_PAGE_SIZE, address + start * PART_PAGE_SIZE, error))
            return false;
    return write_batch(copy, offset, error);
}

static bool save_memory(const Box *box, int folder_fd, GError **error)
{
    auto_fd int pagemap_fd = -1, process_fd = -1, to_fd = -1;
    g_autofree uint8_t *batch = g_malloc(BATCH_SIZE);
    int64_t size = vm_ram_size(&box->limits);

    if ((pagemap_fd = open_of_engine(box, "pagemap", error)) < 0 ||
        (process_fd = open_of_engine(box, "mem", error)) < 0 ||
        (to_fd = save_create_part(folder_fd, PART_MEMORY, error)) < 0)
        return false;
    if (ftruncate(to_fd, size) < 0)
        return fail_errno(error, "cannot write the guest's memory");

    Copy copy = {box->memory_fd, pagemap_fd, process_fd, to_fd, .batch = batch};
    if (box->restore && !find_ram(box, &copy, error))
        return false;
    for (int64_t offset = 0; offset < size; offset += BATCH_SIZE)
        if (!copy_batch(&copy, offset, error))
            return false;
    return true;
}

/* Emptied at once, so that no later save can take it for its own. */
static bool save_devices(const Box *box, int folder_fd, GError **error)
{
    lseek(box->devices_fd, 0, SEEK_SET);
    g_autoptr(GByteArray) devices = fd_read_all(box->devices_fd, PART_DEVICES_SIZE_MAX, NULL);

    if (ftruncate(box->devices_fd, 0) < 0 || !devices || devices->len == 0)
        return fail(error, ERR_FAILED, "the engine did not give its devices' state");

    auto_fd int fd = save_create_part(folder_fd, PART_DEVICES, error);
    return fd >= 0 && fd_write_all(fd, cursor_from_array(devices), error);
}

static bool save_disk(const Box *box, int folder_fd, GError **error)
{
    struct stat status = {0};

    if (fstat(box->disk_fd, &status) < 0 || status.st_size != box->limits.disk)
        return fail(error, ERR_FAILED, "the disk is no longer the size of its limit");

    auto_fd int fd = save_create_part(folder_fd, PART_DISK, error);
    return fd >= 0 && fd_copy_sparse(box->disk_fd, fd, error);
}

bool vm_save(const Box *box, int folder_fd, GError **error)
{
    return save_devices(box, folder_fd, error) && save_memory(box, folder_fd, error) &&
           save_disk(box, folder_fd, error);
}
