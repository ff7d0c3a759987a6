/* What the nodes of a cluster share: JSON objects by name, changed by compare-and-set alone. Each
 * is a Nomad variable. One too large for that is a parcel, whose receipt the variable holds.
 *
 * A name is up to 80 of [a-z0-9/-]. Any thread may call any of this. */
#pragma once

#include "store/nomad.h"
#include "store/s3.h"

/* Every node lists these names each second, so there should be few. */
#define WATCHED "watched/"

typedef struct {
    const char *cluster; /* its name, which begins every variable's path */
    const char *node;    /* this one's name */
    NomadSettings nomad;
    const S3Settings *storage; /* may be NULL */
} FactsSettings;

/* One per server, and never freed. */
typedef struct Facts {
    char *cluster, *node;
    Nomad *nomad;
    S3 *storage;              /* may be NULL */
    _Atomic int64_t heard_at; /* when the last look at WATCHED that succeeded began; or 0 */
} Facts;

/* Copies the settings, and connects to nothing yet. */
MUST_CHECK Facts *facts_new(const FactsSettings *settings, GError **error);
/* Fails, at once, unless what this node has cached is recent enough to decide by. */
bool facts_are_fresh(const Facts *facts, GError **error);

typedef struct {
    char *name;
    json_t *value;   /* NULL if there is no such fact */
    int64_t version; /* 0 then */
    json_t *receipt; /* if it is a parcel */
} Fact;

void fact_clear(Fact *fact);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fact, fact_clear)

MUST_CHECK bool fact_read(Facts *facts, const char *name, Fact *ret_fact, GError **error);
/* Replaces the fact that was `read`; a NULL `value` removes it. ERR_CONFLICT if it has changed
 * since. After ERR_UNAVAILABLE, the change may have been made or not. */
MUST_CHECK bool fact_replace(Facts *facts, const Fact *read, const json_t *value, GError **error);
/* Succeeds too, and changes nothing, if there is one already. */
MUST_CHECK bool fact_add(Facts *facts, const char *name, const json_t *value, GError **error);
MUST_CHECK bool fact_remove(Facts *facts, const char *name, GError **error);

/* Changes `*value`, which is NULL for no fact, in place or for another. May be called again. */
typedef bool (*FactEdit)(json_t **value, void *context, GError **error);
/* Reads, edits and replaces until no other node comes between. Writes only what has changed. */
MUST_CHECK bool fact_update(Facts *facts, const char *name, FactEdit edit, void *context,
                            GError **error);
/* For loops like that one: whether `*problem` is a lost race that is worth another try. If so, it
 * is cleared, after a short pause. */
bool fact_race_goes_on(int *tries, GError **problem);

/* As nomad_variable_list. */
MUST_CHECK json_t *facts_list(Facts *facts, const char *prefix, GError **error);
/* `prefix`, and a hash of any text. */
char *fact_name_for(const char *prefix, const char *text);
