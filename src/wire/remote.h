/* Between the server and fumehood-remote, the jailed program that talks to an E2B-protocol
 * provider, so that the server parses none of a provider's bytes. Its first message is
 *
 *   {"host", "authority", "prefix", "tls", "key" or "sandbox_id" and "token"}
 *       + a channel for dialling [+ a file of trusted certificates]  -> {}
 *
 * It cannot connect. On that channel it sends {}, and gets {} + a socket to the one host and port
 * that the server chose for it.
 *
 * With the provider's key it is a clerk, which lives for a few orders and never hears a guest:
 *
 *   {"op": "create", "template", "seconds", "mark", "allow", "cpus", "memory_mb"}
 *       -> {"sandbox_id", "token"?, "is_recent"}, or {"refusal"} if it is sure that none was made
 *   {"op": "inspect", "sandbox_id", "allow"}  -> {"cpus", "memory", "disk"}, as in Limits
 *   {"op": "renew", "sandbox_id", "seconds"}  -> {"is_gone"}
 *   {"op": "destroy", "sandbox_id" or "mark"} -> {"found"}
 *
 * With one sandbox's token it is that sandbox's adapter, and stands in for init:
 *
 *   {"op": "connection"} + a stream socket, on which it serves wire/guest.h */
#pragma once

#include <string.h>

#include "base/wait.h"

#define REMOTE_FD_SERVER 3
#define REMOTE_CALL_MS MINUTE_MS /* the longest that a provider may take over one answer */
#define REMOTE_ID_LENGTH_MAX 128

/* A provider's ids go into paths, headers and the record. */
static inline bool remote_id_is_valid(const char *id)
{
    return id && *id && strlen(id) <= REMOTE_ID_LENGTH_MAX &&
           !id[strspn(id, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_")];
}
