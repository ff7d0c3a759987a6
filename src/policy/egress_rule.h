/* Egress rules, and pure decisions on them. A list of rules is a GPtrArray of EgressRule *. Rules
 * only allow: an attempt passes if any one rule admits all of it, and an empty list admits none. */
#pragma once

#include "policy/labels.h"
#include "policy/pattern.h"

#define RULE_PORTS_MAX 64

typedef struct {
    char *name; /* for the record: "agents.triage.egress[1]", "secrets.tracker.inject[0]" */
    HostPattern host;
    uint16_t ports[RULE_PORTS_MAX];
    unsigned port_count;
    RequestScope scope;
    bool inspect; /* methods or paths imply it, whatever this says */
    bool private; /* the host may be, or resolve to, a non-public address */
    Labels labels;
} EgressRule;

/* What a host counts as until the policy labels it. A private one is sensitive too. */
#define UNLABELLED_EGRESS (LABEL_UNTRUSTED | LABEL_WRITING)

/* Port 0 means 443 and 80. The caller may fill in the other fields; the rule owns `scope`. */
EgressRule *egress_rule_new(const char *name, const HostPattern *host, uint16_t port);
EgressRule *egress_rule_copy(const EgressRule *rule);
void egress_rule_free(EgressRule *rule);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EgressRule, egress_rule_free)
bool egress_rule_has_port(const EgressRule *rule, uint16_t port);
/* What `rule` allows of `host` and `port` (0: 443 and 80), with its methods, paths and flags; NULL
 * if that is nothing. */
EgressRule *egress_rule_narrow(const EgressRule *rule, const HostPattern *host, uint16_t port);

/* Lists own their rules: add one, such as a preset's, with g_ptr_array_add. */
GPtrArray *egress_rules_new(void);
GPtrArray *egress_rules_copy(const GPtrArray *rules);

typedef struct {
    Host host;
    uint16_t port;
    /* The address to be connected to is non-public, or the host's own. Decide with false before
     * resolving a name, and again, requests too, with the truth. An address's class is known
     * without this. */
    bool non_public;
} Destination;

typedef struct {
    bool allowed;
    /* Connections: TLS must be terminated, each request decided, and other protocols refused. */
    bool inspect;
    /* Borrowed. The rule that allowed it, or came closest; NO_RULE if none names the host. */
    const char *rule;
    char *reason; /* of a refusal */
    char *hint;   /* of a refusal: "--allow example.com:22", or the change to the configuration */
} Verdict;

#define NO_RULE "default-deny"

void verdict_clear(Verdict *verdict);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Verdict, verdict_clear)

/* May the guest look this name up? */
Verdict egress_decide_name(const GPtrArray *rules, const Host *host);
Verdict egress_decide_connection(const GPtrArray *rules, const Destination *destination);
/* `path` is as path_matches takes it. */
Verdict egress_decide_request(const GPtrArray *rules, const Destination *destination,
                              const char *method, const char *path);
