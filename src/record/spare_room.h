/* A file that holds some of a disk back. Starting after a crash and pruning both write before they
 * can free anything, so on a full disk they are given this room. */
#pragma once

#include <stdbool.h>

/* These do what they can: a write that still finds no room reports that itself. */
void spare_room_give_if_short(int dir_fd);
void spare_room_take_back(int dir_fd);
