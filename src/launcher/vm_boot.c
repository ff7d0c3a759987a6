#include "launcher/vm_boot.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "launcher/launcher.h"

#define INITRAMFS_PART_SIZE_MAX (64 * MIB)

static void append_cpio_entry(GByteArray *archive, const char *name, unsigned mode, Cursor content)
{
    static const uint8_t PADDING[4] = {0};
    g_autofree char *header =
        g_strdup_printf("070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%s", 1, mode, 0, 1, 0,
                        content.size, 0, strlen(name) + 1, 0, name);

    bytes_append(archive, cursor_from(header, strlen(header) + 1));
    bytes_append(archive, cursor_from(PADDING, -archive->len % 4));
    bytes_append(archive, content);
    bytes_append(archive, cursor_from(PADDING, -archive->len % 4));
}

static GByteArray *read_trusted(const char *path, GError **error)
{
    auto_fd int fd = open_trusted(path, error);
    return fd < 0 ? NULL : fd_read_all(fd, INITRAMFS_PART_SIZE_MAX, error);
}

bool vm_write_initramfs(int fd, GError **error)
{
    g_autoptr(GByteArray) archive = read_trusted(VM_KERNEL_DIR "/modules.cpio", error);
    if (!archive)
        return false;
    g_autoptr(GByteArray) init = read_trusted(PRIVATE_INIT, error);
    if (!init)
        return false;

    append_cpio_entry(archive, "init", S_IFREG | 0755, cursor_from_array(init));
    append_cpio_entry(archive, "TRAILER!!!", 0, (Cursor){0});
    return fd_write_all(fd, cursor_from_array(archive), error);
}
