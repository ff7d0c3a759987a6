#include "host/identity.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "wire/firecracker.h"
#include "wire/launch.h"

static void checksum_add(GChecksum *checksum, const char *text)
{
    g_checksum_update(checksum, (const guchar *)text, (gssize)strlen(text) + 1);
}

void checksum_add_file_identity(GChecksum *checksum, const char *path)
{
    struct stat status = {0};

    if (!path || stat(path, &status) < 0)
        return;

    g_autofree char *identity = g_strdup_printf("%lu %ld %ld.%ld", status.st_ino, status.st_size,
                                                status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    checksum_add(checksum, identity);
}

char *host_vm_identity(const HostProbe *host)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree char *kernel =
        g_build_filename(host->cache_dir, "engines", "kernel", "vmlinux", NULL);
    g_autofree char *init = program_beside_this_one("fumehood-init", NULL);
    g_autofree char *launcher = program_beside_this_one("fumehood-launcher", NULL);
    /* The processor, its features and its clock rate can change only with a boot. */
    g_autofree char *boot = file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, NULL);

    checksum_add_file_identity(checksum, host->findings[CHECK_QEMU].path);
    checksum_add_file_identity(checksum, host->findings[CHECK_FIRECRACKER].path);
    checksum_add_file_identity(checksum, kernel);
    checksum_add_file_identity(checksum, init);
    checksum_add_file_identity(checksum, launcher);
    checksum_add(checksum, boot ?: "");
    return g_strconcat(host->needs_firecracker ? FIRECRACKER "-" : "",
                       g_checksum_get_string(checksum), NULL);
}
