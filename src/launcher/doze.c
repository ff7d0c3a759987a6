#include "launcher/doze.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"

#define USUAL_SLACK_NS 50000

void doze_set_slack(int64_t slack_ms)
{
    g_autofree char *text = file_read_text(AT_FDCWD, BOX_GVISOR_PID, KIB, NULL);
    int64_t pid = 0, thread = 0;

    if (!text || !units_parse_count(g_strstrip(text), &pid, NULL))
        return;

    g_autofree char *folder = g_strdup_printf("/proc/%" PRId64 "/task", pid);
    g_autofree char *slack = units_format_count(slack_ms ? slack_ms * 1000000 : USUAL_SLACK_NS);
    g_autoptr(GDir) threads = g_dir_open(folder, 0, NULL);

    for (const char *name = NULL; threads && (name = g_dir_read_name(threads));) {
        g_autofree char *path = g_build_filename("/proc", name, "timerslack_ns", NULL);

        /* Go takes this signal as a hint, and it cuts short a sleep that has the old slack. */
        if (file_set(AT_FDCWD, path, slack, NULL) && !slack_ms &&
            units_parse_count(name, &thread, NULL))
            tgkill((pid_t)pid, (pid_t)thread, SIGURG);
    }
}
