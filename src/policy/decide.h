/* The one decision function. It is pure: configuration, caller, request and facts about the host
 * go in; rights or a refusal that names its rule come out. */
#pragma once

#include "base/shape.h"
#include "policy/config.h"

typedef enum {
    ROLE_AGENT,
    ROLE_APPROVER,
    ROLE_AUDITOR,
    ROLE_OPERATOR,
    ROLE_PLANNER,  /* an agent without writing credentials, which proposes runs */
    ROLE_EXECUTOR, /* runs approved proposals, and nothing else */
    ROLE_COUNT
} Role;

/* Indexed by Role, and NULL-terminated. */
extern const char *const ROLE_NAMES[ROLE_COUNT + 1];
MUST_CHECK bool role_parse(const char *name, Role *ret_role, GError **error);

/* Who is asking, as the entrance established it: by a key, or else by a uid on the socket. */
typedef struct {
    const char *key_id;
    Role role;         /* the key's */
    const char *agent; /* the key's */
    const char *user;  /* the key's or a verified token's; may be NULL */
    int64_t uid;       /* when there is no key */
    /* How `user` was established, as in a Grant; NULL for "key". */
    const char *user_source;
    /* For an executor: the grant_digest of the approved proposal that it is running. */
    const char *approved;
} Caller;

typedef enum {
    ACTION_START,         /* start a sandbox, for one run or to last */
    ACTION_USE,           /* run a command in a sandbox that exists */
    ACTION_SEE,           /* list or inspect a sandbox */
    ACTION_KILL,          /* end a sandbox */
    ACTION_READ_RECORD,   /* auditors and operators */
    ACTION_MANAGE_KEYS,   /* operators */
    ACTION_KEEP_SECRETS,  /* store secrets for one's own sandboxes */
    ACTION_REVISE_EGRESS, /* give a running sandbox another `allow` and `deny` */
    ACTION_SEE_TEMPLATES,
    ACTION_CHANGE_TEMPLATES, /* the caller's own; building one is ACTION_START */

    /* These concern a sandbox, and are decided against its owner as ACTION_USE is. */
    ACTION_KEEP, /* move its end, or fetch its tokens */
    ACTION_SHELL,
    ACTION_FILES_IN,
    ACTION_FILES_OUT,
    ACTION_PORTS,
    ACTION_DESKTOP,
    ACTION_PAUSE,
    ACTION_RESUME,
    ACTION_CHECKPOINT,
    ACTION_FORK,

    /* These concern what `owner_agent` owns or, without one, the caller's own. */
    ACTION_VOLUMES,
    ACTION_SEE_USAGE,

    ACTION_OPEN_SESSION,
    ACTION_PROPOSE,       /* decided as the ACTION_START that an executor would ask for */
    ACTION_EXECUTE,       /* take an approved proposal of `owner_agent` */
    ACTION_SEE_APPROVALS, /* those of `owner_agent` or, without one, some */
    ACTION_APPROVE,       /* or deny */
    ACTION_RELOAD,
    ACTION_RECORD_TEST, /* a result of `fumehood redteam` */
    ACTION_COUNT
} Action;

/* What is asked for. NULL and zero mean "not given". */
typedef struct {
    Action action;
    const char *agent, *user; /* the caller's word */

    /* For actions on what exists: whose it is. */
    const char *owner_agent, *owner_user;
    const char *owner_key_id; /* that started it; service_decide fills this in */
    bool is_about_remote;     /* a sandbox of that tier; likewise */

    /* ACTION_START; `env` and `limits.timeout_ms` also for ACTION_USE. */
    const char *tier, *template, *origin;
    const char *isolate_language; /* of one call of code, which alone can be an isolate */
    bool lasting;                 /* the time limit then defaults to 5 minutes */
    bool building;                /* it serves the build of a template */
    Limits limits;
    Limits defaults;         /* the template's, for limits that are not given */
    json_t *allow, *secrets; /* arrays of strings */
    json_t *env;             /* an object of strings */

    /* ACTION_START */
    bool allow_adds; /* `allow` comes beside the agent's own egress, not in its place */
    json_t *deny;    /* an array of addresses and ranges, which only `allow` overrides */
    /* For the gate to set: an array of {"host", "name", "prefix", "suffix", "value" or "secret"}.
     */
    json_t *headers;
} Ask;

/* NULL where this host can run a boundary; else why not, and the mend. */
typedef struct {
    const char *lacks[BOUNDARY_COUNT];
    bool has_warned_of_emulation;
    /* An array: the groups that the issuer last stated for the user whose entries apply. */
    const json_t *groups;
} HostFacts;

/* A cap that takes counting, which is left to the caller. */
typedef struct {
    int64_t most;     /* 0 for none */
    const char *rule; /* the entry that sets it, borrowed from the Config */
} Quota;

typedef enum {
    COUNTED_BY_AGENT,
    COUNTED_BY_USER,
    COUNTED_BY_COUNT
} CountedBy;

typedef struct {
    Role role;
    char *agent;
    char *user;              /* may be NULL */
    const char *user_source; /* "key", "oidc" or "claimed"; NULL without a user */
    char *rule;              /* the entry that allowed it, such as "agents.triage" */
    json_t *entries;         /* the names of all that had a say, the user's and groups' too */
    GPtrArray *warnings;     /* of char *, for the caller */

    const char *policy_sha256; /* of the Config that decided, and borrowed from it */
    /* From the owner's entries. ACTION_SEE, ACTION_KILL and ACTION_SEE_USAGE do not set them. */
    RecordLevel record_level;
    int64_t storage_max; /* bytes of snapshots and volumes together; 0 for no quota */

    /* ACTION_START only; ACTION_USE sets `limits.timeout_ms`. */
    Boundary boundary;
    char *template;
    const char *origin; /* "generated" or "reviewed" */
    Limits limits;      /* all given */
    /* Of EgressRule *. Covers the secrets' hosts too, and has them inspected. */
    GPtrArray *egress;
    PresetGrant presets[PRESET_COUNT];
    GPtrArray *secrets;      /* of const SecretConfig *, borrowed from the Config */
    GPtrArray *own_secrets;  /* those of them that stand for the request's `headers` */
    GArray *denied, *exempt; /* for grant_denies */
    int64_t life_max_ms;     /* how far from its start a lasting sandbox's end can be moved */
    Quota concurrency[COUNTED_BY_COUNT], starts_per_minute[COUNTED_BY_COUNT];

    /* The Rule of Two; also for ACTION_REVISE_EGRESS. */
    json_t *holdings; /* each thing granted that has labels, to those Labels */
    Labels labels, port_labels, volume_labels; /* of all that, and of what else it may be given */
    bool enforces_rule_of_two;
    bool approved; /* by a person, as a proposal */
    bool building;
} Grant;

void grant_free(Grant *grant);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Grant, grant_free)

/* ERR_DENIED names the rule; ERR_INVALID and ERR_UNAVAILABLE name the mend. */
MUST_CHECK Grant *policy_decide(const Config *config, const HostFacts *host, const Caller *caller,
                                const Ask *ask, GError **error);

/* Whether a key or a token vouches for a user of that source, which may be NULL. */
bool user_source_is_verified(const char *source);
/* The action that `name` stands for in an entry's `actions`. */
MUST_CHECK bool action_parse(const char *name, Ask *ask, GError **error);

/* Whether the request ruled this address of `host` out. NULL stands for an unknown address. */
bool grant_denies(const Grant *grant, const Host *host, const Address *address);

/* {"agent", "user", "role", "rule", "egress", "egress_on_request", "policy_sha256"}: what a caller
 * may know of its own rights. */
json_t *policy_describe_caller(const Config *config, const Caller *caller);
/* The agent that a refusal of this caller is recorded under. */
const char *policy_agent_of(const Config *config, const Caller *caller, const Ask *ask);
/* The boundary that a tier name ("auto" too) means on this host, before any agent's rules. */
MUST_CHECK bool policy_resolve_tier(const HostFacts *host, const char *tier, Boundary *ret_boundary,
                                    GError **error);
/* Agent, user and session names: 1 to 200 bytes of printable UTF-8. `what` starts the message. */
MUST_CHECK bool policy_name_check(const char *what, const char *name, GError **error);
