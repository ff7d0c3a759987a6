#include "record/walk.h"

#include <inttypes.h>

#include "record/files.h"
#include "record/glance.h"

#define N "%" PRId64

void walk_clear(Walk *walk)
{
    json_decref(walk->problems);
}

void walk_object(Walk *walk, const char *kind, const char *format, ...)
{
    if (walk->problem_count++ >= PROBLEMS_MAX)
        return;

    va_list arguments;
    va_start(arguments, format);
    json_t *problem =
        json_pack("{ss so}", "kind", kind, "message", json_vsprintf(format, arguments));
    va_end(arguments);

    g_autofree char *name = segment_name(walk->segment);
    if (walk->line_number > 0)
        json_object_update_new(
            problem, json_pack("{ss sI}", "file", name, "line", (json_int_t)walk->line_number));
    walk->problems = walk->problems ?: json_array();
    json_array_append_new(walk->problems, problem);
}

static char *describe_gap(int64_t first, int64_t last)
{
    return first == last ? g_strdup_printf("event " N " is missing", first)
                         : g_strdup_printf("events " N " to " N " are missing", first, last);
}

static void note_gap(Walk *walk, int64_t first, int64_t last)
{
    g_autofree char *gap = describe_gap(first, last);

    walk_object(walk, "removed", "%s before this line", gap);
    json_object_update_new(
        json_array_get(walk->problems, (size_t)walk->problem_count - 1),
        json_pack("{sI sI}", "first", (json_int_t)first, "last", (json_int_t)last));
}

/* An event that turns up late was moved if it had been missed, and otherwise is there twice. */
static void note_straggler(Walk *walk, int64_t sequence)
{
    json_t *gap = NULL;
    size_t index = 0;

    json_array_foreach(walk->problems, index, gap) {
        int64_t first = field_number(gap, "first");
        int64_t last = field_number(gap, "last");

        if (sequence < first || sequence > last)
            continue;
        if (first == last)
            json_object_set_new(gap, "kind", json_string("reordered"));
        walk_object(walk, "reordered", "event " N " comes after event " N, sequence,
                    walk->head.sequence);
        return;
    }
    walk_object(walk, "inserted", "event " N " comes after event " N ", so one does not belong",
                sequence, walk->head.sequence);
}

static void check_anchors(Walk *walk, const ChainHead *head)
{
    for (const Anchor *anchor = walk->anchors; anchor < walk->anchors + ANCHORS_MAX; anchor++)
        if (anchor->name && anchor->head.sequence == head->sequence &&
            !g_str_equal(anchor->head.fingerprint.hex, head->fingerprint.hex))
            walk_object(walk, "rewritten",
                        "event " N " is not the one that %s vouches for: it or an earlier one was "
                        "changed, and the chain computed again",
                        head->sequence, anchor->name);
}

static bool is_of_this_chain(Walk *walk, const Glance *glance)
{
    if (!*walk->head.chain_id) {
        g_autofree char *id = cursor_to_string(glance->chain_id);
        g_strlcpy(walk->head.chain_id, id && id_is_valid(id) ? id : "", sizeof walk->head.chain_id);
    }
    return *walk->head.chain_id && cursor_equals(glance->chain_id, walk->head.chain_id);
}

static void follow(Walk *walk, const Glance *glance, const Digest *fingerprint)
{
    ChainHead *head = &walk->head;

    if (walk->events > 0 && glance->sequence > head->sequence + 1)
        note_gap(walk, head->sequence + 1, glance->sequence - 1);
    else if (*head->fingerprint.hex && !cursor_equals(glance->previous, head->fingerprint.hex))
        walk_object(walk, "edited", "event " N " is not the one that this event followed",
                    head->sequence);
    head->sequence = glance->sequence;
    head->fingerprint = *fingerprint;
    head->time_ms = MAX(head->time_ms, glance->time_ms);
    if (walk->events++ == 0)
        walk->first = *head;
    check_anchors(walk, head);
}

static void take_line(Walk *walk, Cursor line)
{
    Glance glance = {0};
    Digest fingerprint = {0};
    bool is_event = line_glance(line, &glance) && glance.sequence > 0;

    if (!is_event) {
        walk_object(walk, "unreadable", "this line is not an event");
    } else if (!line_check(line, &fingerprint)) {
        walk_object(walk, "edited", "event " N " does not match its fingerprint", glance.sequence);
        /* Nothing in it can be relied on, so the next line is not held to it. */
        if (glance.sequence == walk->head.sequence + 1) {
            walk->head.sequence++;
            walk->head.fingerprint = (Digest){0};
            walk->first = walk->events++ ? walk->first : walk->head;
        }
    } else if (!cursor_equals(glance.version, FORMAT_VERSION)) {
        walk_object(walk, "unreadable", "this event has the format of a later release");
    } else if (!is_of_this_chain(walk, &glance)) {
        walk_object(walk, "inserted", "this event belongs to another chain");
    } else if (glance.sequence <= walk->head.sequence) {
        note_straggler(walk, glance.sequence);
    } else {
        follow(walk, &glance, &fingerprint);
    }
}

static bool walk_segment(Walk *walk, int dir_fd, bool is_last, GError **error)
{
    g_autoptr(Lines) lines = lines_open(dir_fd, walk->segment, error);
    g_autoptr(GError) problem = NULL;
    Cursor line = {0};

    if (!lines)
        return false;
    for (walk->line_number = 1; lines_next(lines, &line, &problem) && line.data;
         walk->line_number++) {
        take_line(walk, line);
        if (walk->visit && !walk->visit(walk->context, line, error))
            return false;
    }
    if (problem && !error_is(problem, ERR_TOO_LARGE))
        return fail(error, problem->code, "%s", problem->message);
    if (problem)
        walk_object(walk, "unreadable", "this line is longer than any event");
    else if (is_last)
        walk->torn_size = lines->held.size;
    else if (lines->held.size > 0) /* a segment is synced before the next begins */
        walk_object(walk, "cut", "the segment ends inside a line, and is not the last");
    walk->line_number = 0;
    return true;
}

static void check_end(Walk *walk)
{
    for (const Anchor *anchor = walk->anchors; anchor < walk->anchors + ANCHORS_MAX; anchor++) {
        if (!anchor->name)
            continue;
        if (*walk->head.chain_id && !g_str_equal(anchor->head.chain_id, walk->head.chain_id))
            walk_object(walk, "replaced", "%s is of chain %s, but this is chain %s", anchor->name,
                        anchor->head.chain_id, walk->head.chain_id);
        else if (anchor->head.sequence > walk->head.sequence)
            walk_object(walk, "cut", "%s vouches for event " N ", but the record ends at event " N,
                        anchor->name, anchor->head.sequence, walk->head.sequence);
        else if (anchor->head.sequence > 0 && anchor->head.sequence < walk->first.sequence)
            walk_object(walk, "outdated",
                        "%s vouches for event " N ", but the record begins at event " N
                        ", so they cannot be compared",
                        anchor->name, anchor->head.sequence, walk->first.sequence);
    }
}

bool walk_run(Walk *walk, int dir_fd, GError **error)
{
    g_autoptr(GArray) segments = segments_list(dir_fd, error);

    if (!segments)
        return false;
    g_strlcpy(walk->head.chain_id, walk->anchors[0].head.chain_id, sizeof walk->head.chain_id);
    for (guint i = 0; i < segments->len; i++) {
        walk->segment = g_array_index(segments, unsigned, i);
        if (walk->segment < walk->from_segment)
            continue;
        if (!walk_segment(walk, dir_fd, i + 1 == segments->len, error))
            return false;
        if (walk->segment_done)
            walk->segment_done(walk);
    }
    check_end(walk);
    return true;
}

void walk_check_start(Walk *walk, int64_t first)
{
    g_autofree char *gap = describe_gap(first, walk->first.sequence - 1);

    if (walk->first.sequence > first)
        walk_object(walk, "removed", "%s from the start, and no signed pruning accounts for that",
                    gap);
}

bool walk_is_clean(const Walk *walk, GError **error)
{
    return walk->problem_count == 0 ||
           fail(error, ERR_INVALID, "%s", field_text(json_array_get(walk->problems, 0), "message"));
}
