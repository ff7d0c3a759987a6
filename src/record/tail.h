/* Inside src/record: what a crash may have left at the end of the last segment. */
#pragma once

#include "record/chain.h"

/* The length of the longest start of `bytes` that ends with a newline. */
size_t whole_lines_size(Cursor bytes);
/* Takes the last of `lines`, which are whole, and returns it less its newline. */
Cursor lines_take_last(Cursor *lines);

/* A power cut can leave anything where the disk had not synced. Returns how much of the last
 * segment's `lines` comes before the first garbled one, provided that all that the checkpoint
 * vouches for does; else all of it, to be judged as tampering. `before` is where the earlier
 * segments end. */
size_t tail_sound_size(int dir_fd, Cursor lines, const ChainHead *before);
