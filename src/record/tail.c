#include "record/tail.h"

#include <string.h>

#include "record/checkpoint.h"
#include "record/files.h"

size_t whole_lines_size(Cursor bytes)
{
    const uint8_t *newline = bytes.size ? memrchr(bytes.data, '\n', bytes.size) : NULL;
    return newline ? (size_t)(newline - bytes.data) + 1 : 0;
}

Cursor lines_take_last(Cursor *lines)
{
    Cursor rest = *lines;

    *lines = cursor_take_at_most(&rest, whole_lines_size(cursor_from(rest.data, rest.size - 1)));
    return cursor_take_field(&rest, "\n");
}

/* By the directory's own key. The signer judges the checkpoint again, by the private one. */
static bool load_checkpoint(int dir_fd, Checkpoint *ret_checkpoint)
{
    g_autoptr(GByteArray) pem = small_file_read(dir_fd, PUBLIC_KEY_FILE, NULL);
    g_autoptr(EVP_PKEY) key = pem ? public_key_parse(cursor_from_array(pem), NULL) : NULL;

    return key && checkpoint_load(dir_fd, key, ret_checkpoint, NULL);
}

static bool is_or_follows(const ChainHead *head, const ChainHead *signed_head)
{
    return head->sequence > signed_head->sequence ||
           g_str_equal(head->fingerprint.hex, signed_head->fingerprint.hex);
}

size_t tail_sound_size(int dir_fd, Cursor lines, const ChainHead *before)
{
    size_t whole_size = lines.size, sound_size = lines.size;
    Checkpoint latest = {0};

    if (!load_checkpoint(dir_fd, &latest))
        return whole_size;
    while (!cursor_is_empty(&lines)) {
        g_autoptr(GError) problem = NULL;
        ChainHead head = {0};

        if (line_read_head(lines_take_last(&lines), &head, &problem)) {
            if (head.sequence <= latest.head.sequence)
                return is_or_follows(&head, &latest.head) ? sound_size : whole_size;
        } else if (error_is(problem, ERR_UNAVAILABLE)) {
            return whole_size; /* a later release wrote it */
        } else {
            sound_size = lines.size;
        }
    }
    return is_or_follows(before, &latest.head) ? sound_size : whole_size;
}
