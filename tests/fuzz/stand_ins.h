/* For targets that play one of the server's peers. The linker puts stand_ins.c in the place of
 * whatever would reach a disk, a network or another process. */
#pragma once

#include "fuzz.h"
#include "sandbox/sandbox.h"

/* A sandbox whose machine has ended. Its first connection to init yields `from_init`, and later
 * ones nothing. It lasts until the next call. */
Sandbox *stand_in_sandbox(Cursor from_init);

/* A message channel that yields each piece of `pieces` that has a 16-bit size before it, and then
 * ends. `*ret_peer_fd` takes what is sent back. */
int stand_in_channel(Cursor pieces, int *ret_peer_fd);
