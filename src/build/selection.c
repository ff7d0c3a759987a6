/* The files of COPY and ADD steps, which a builder picks from their uploads.
 *
 * That is done for all the steps to come before their own sandbox starts. A build that held one
 * sandbox while it queued for another could be waiting for itself. */
#include "base/fd.h"
#include "build/job.h"
#include "build/templates.h"

typedef struct {
    Spool files;
    GError *failure; /* kept for its step, so that those before it still run and are cached */
} Selection;

static void selection_free(Selection *selection)
{
    spool_clear(&selection->files);
    g_clear_error(&selection->failure);
    g_free(selection);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

static bool select_files(Build *build, Workshop *builder, const json_t *step, Spool *files,
                         GError **error)
{
    bool unpack = g_str_equal(field_text(step, "type"), "ADD");
    json_t *source = json_array_get(field_get(step, "args"), 0);
    auto_fd int upload_fd = upload_open(build->grant, field_text(step, "files"), error);

    return upload_fd >= 0 &&
           workshop_run(build, builder,
                        (Work){json_pack("[sss s*]", "python3", "select_files.py",
                                         json_string_value(source), unpack ? "unpack" : NULL),
                               NULL, &upload_fd, files},
                        error);
}

bool selections_prepare(Job *job, GError **error)
{
    const json_t *steps = field_get(job->build->recipe, "steps");
    g_autoptr(Workshop) builder = NULL;
    int64_t size = 0;

    for (size_t i = job->step_index; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);

        if (!field_text(step, "files"))
            continue;
        if (!builder && !(builder = workshop_open_builder(job->build, false, error)))
            return false;

        Selection *selection = g_memdup2(&(Selection){SPOOL_NONE}, sizeof(Selection));
        g_queue_push_tail(&job->selections, selection);
        if (!select_files(job->build, builder, step, &selection->files, &selection->failure))
            break;
        /* They wait on the host's disk, and every step might name the same large upload. */
        size += selection->files.size;
        if (size > builder->grant->limits.disk)
            break;
    }
    return true;
}

bool selections_take(Job *job, Spool *ret_files, GError **error)
{
    if (g_queue_is_empty(&job->selections) && !selections_prepare(job, error))
        return false;

    g_autoptr(Selection) selection = g_queue_pop_head(&job->selections);
    if (selection->failure) {
        g_propagate_error(error, g_steal_pointer(&selection->failure));
        return false;
    }
    *ret_files = selection->files;
    selection->files = SPOOL_NONE;
    return true;
}

void selections_clear(Job *job)
{
    g_queue_clear_full(&job->selections, (GDestroyNotify)selection_free);
}
