/* Inside src/policy: one entry of `agents`, `users` or `groups`. */
#pragma once

#include "policy/config.h"

#define DEFAULT_ENTRY "default"

#define UNLABELLED_INPUTS (LABEL_UNTRUSTED | LABEL_SENSITIVE)

struct Rights {
    char *rule; /* "agents.triage" */
    bool built_in;
    bool tiers[BOUNDARY_COUNT];
    char **templates;                       /* NULL for all */
    Limits ceilings;                        /* zero for none */
    char **secrets;                         /* never NULL */
    char **actions;                         /* NULL for all */
    int64_t concurrency, starts_per_minute; /* zero for no cap */
    bool verifies_user;
    GPtrArray *egress;           /* of EgressRule * */
    char *presets[PRESET_COUNT]; /* the name of the rule that grants each, or NULL */

    /* Agents only. */
    RecordLevel record_level;
    bool names_record_level;
    int64_t storage_max; /* zero for none */
    bool reviewed, egress_on_request, refuses_cloud_keys, enforces_rule_of_two;
    Labels input_labels, port_labels, volume_labels, preset_labels[PRESET_COUNT];

    /* Users and groups only. A key that is left out caps nothing. */
    bool caps_origin, caps_egress, lists_secrets;
    char *group;    /* its name */
    char **members; /* may be NULL */
};

void rights_free(Rights *rights);

/* The entry of that name, or else the default one; NULL if there is neither. */
const Rights *rights_for(GHashTable *table, const char *name);

/* The names of templates and secrets, which are safe in paths and options. */
MUST_CHECK bool plain_name_check(const char *what, const char *name, GError **error);
