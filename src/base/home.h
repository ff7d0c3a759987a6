/* In a cluster, the id of whatever lives on one node ends with a hint of that node's name. */
#pragma once

#include "base/random.h"

#define HINT_LENGTH 8

typedef struct {
    char text[HINT_LENGTH + 1];
} Hint;

/* Ids hold it for good: the first bytes of the name's SHA-256, in hex. */
Hint node_hint(const char *name);
/* Comes before any thread starts. */
void ids_set_home(const char *node_name);
/* random_id, and then this node's hint if it has one. */
char *random_homed_id(void);
/* The hint at the end of `id`, which may be any text; NULL if it has none. */
const char *id_home(const char *id);
