#include "launcher/gvisor_log.h"

#include <sys/mount.h>

#include "base/fd.h"
#include "launcher/jail.h"
#include "wire/lacked_calls.h"

#define LOG_KIB 256

/* A guest can have a line written for every number, so the log gets a file system of its own. */
bool gvisor_log_prepare(GError **error)
{
    return mount_new("tmpfs", "log", GVISOR_LOG_DIR, MS_NOSUID | MS_NODEV | MS_NOEXEC,
                     "mode=0700,size=" G_STRINGIFY(LOG_KIB) "k", error);
}

uint64_t gvisor_log_lacked_calls(void)
{
    g_autofree char *log = file_read_text(AT_FDCWD, GVISOR_LOG, LOG_KIB * KIB, NULL);

    return log ? lacked_calls_in_log(log) : 0;
}
