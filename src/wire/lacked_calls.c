#include "wire/lacked_calls.h"

#include <glib.h>

/* What gVisor reports, but for what libraries try and then do without: rseq, copy_file_range,
 * pidfd_open, pkey_alloc and unknown ioctls. A hint for those would follow every failure. */
static const char *const NAMES[] = {
    "fanotify_init", "fsopen",           "kcmp",          "move_mount", "mq_getsetattr",
    "mq_notify",     "mq_timedreceive",  "mq_timedsend",  "open_tree",  "perf_event_open",
    "personality",   "remap_file_pages", "sched_setattr", "setfsgid",   "setfsuid",
    "userfaultfd",   "vmsplice"};
G_STATIC_ASSERT(G_N_ELEMENTS(NAMES) < 64); /* it travels as a signed integer */

uint64_t lacked_calls_in_log(const char *log)
{
    uint64_t calls = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++) {
        g_autofree char *report = g_strconcat("Unsupported syscall ", NAMES[i], "(", NULL);

        if (strstr(log, report))
            calls |= UINT64_C(1) << i;
    }
    return calls;
}

char *lacked_calls_explain(uint64_t calls)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++)
        if (calls & (UINT64_C(1) << i))
            g_string_append_printf(names, "%s%s", names->len ? ", " : "", NAMES[i]);
    if (!names->len)
        return NULL;
    return g_strdup_printf(
        "gVisor does not support %s; if that is why the command failed, use --tier microvm",
        names->str);
}
