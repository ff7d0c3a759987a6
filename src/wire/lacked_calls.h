/* System calls that a guest made and gVisor lacks, as a set of bits over a closed list. No text of
 * gVisor's is passed on, so a guest can at most earn itself a wrong hint. */
#pragma once

#include <stdint.h>

/* Those that runsc's user log reports. */
uint64_t lacked_calls_in_log(const char *log);
/* What to tell the caller of a command that failed; NULL for the empty set. */
char *lacked_calls_explain(uint64_t calls);
