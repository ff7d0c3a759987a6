/* Who is asking, which entries apply to them, and whether they may do the action at all. */
#include "policy/decision.h"

#include <string.h>

#include "base/text.h"

#define MAY(role) (1U << ROLE_##role)
#define AGENTS (MAY(AGENT) | MAY(PLANNER))
#define OWNERS (AGENTS | MAY(EXECUTOR)) /* who see only what is their agent's */
#define CREATE "create"                 /* the name of starting a lasting sandbox */

const char *const ROLE_NAMES[ROLE_COUNT + 1] = {"agent",   "approver", "auditor", "operator",
                                                "planner", "executor", NULL};

static const struct {
    const char *phrase;
    unsigned roles;   /* beside operators */
    const char *name; /* in an entry's `actions`; NULL if no entry can withhold it */
} ACTIONS[ACTION_COUNT] = {
    [ACTION_START] = {"start sandboxes", AGENTS | MAY(EXECUTOR)},
    [ACTION_USE] = {"run commands", AGENTS, "run"},
    [ACTION_SEE] = {"see sandboxes", OWNERS | MAY(AUDITOR)},
    [ACTION_KILL] = {"end sandboxes", OWNERS},
    [ACTION_READ_RECORD] = {"read the record; auditors and operators may", MAY(AUDITOR)},
    [ACTION_MANAGE_KEYS] = {"manage keys; operators, such as root on the socket, may", 0},
    [ACTION_KEEP_SECRETS] = {"keep secrets", MAY(AGENT)},
    [ACTION_REVISE_EGRESS] = {"change a sandbox's egress", AGENTS},
    [ACTION_SEE_TEMPLATES] = {"see templates", AGENTS | MAY(AUDITOR)},
    [ACTION_CHANGE_TEMPLATES] = {"change templates", MAY(AGENT), "templates"},
    [ACTION_KEEP] = {"keep sandboxes", AGENTS},
    [ACTION_SHELL] = {"open terminals", AGENTS, "shell"},
    [ACTION_FILES_IN] = {"put files in", AGENTS, "files_in"},
    [ACTION_FILES_OUT] = {"take files out", AGENTS, "files_out"},
    [ACTION_PORTS] = {"reach ports", AGENTS, "ports"},
    [ACTION_DESKTOP] = {"use desktops", AGENTS, "desktop"},
    [ACTION_PAUSE] = {"pause sandboxes", AGENTS, "pause"},
    [ACTION_RESUME] = {"resume sandboxes", AGENTS},
    [ACTION_CHECKPOINT] = {"make checkpoints", AGENTS, "checkpoint"},
    [ACTION_FORK] = {"fork sandboxes", AGENTS, "fork"},
    [ACTION_VOLUMES] = {"use volumes", MAY(AGENT), "volumes"},
    [ACTION_SEE_USAGE] = {"see usage", OWNERS | MAY(AUDITOR)},
    [ACTION_OPEN_SESSION] = {"open sessions", AGENTS, "sessions"},
    [ACTION_PROPOSE] = {"propose runs; planners may", MAY(PLANNER)},
    [ACTION_EXECUTE] = {"run proposals; executors may", MAY(EXECUTOR)},
    [ACTION_SEE_APPROVALS] = {"see approvals", OWNERS | MAY(APPROVER) | MAY(AUDITOR)},
    [ACTION_APPROVE] = {"approve or deny; approvers and operators may", MAY(APPROVER)},
    [ACTION_RELOAD] = {"reload the policy; operators, such as root on the socket, may", 0},
    [ACTION_RECORD_TEST] = {"record a test; operators, such as root on the socket, may", 0},
};

bool role_parse(const char *name, Role *ret_role, GError **error)
{
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (strcmp(name, ROLE_NAMES[role]) == 0) {
            *ret_role = role;
            return true;
        }

    g_autofree char *suggestion = text_suggest(name, ROLE_NAMES);
    return fail(error, ERR_INVALID, "unknown role \"%.100s\"%s", name, suggestion);
}

bool action_parse(const char *name, Ask *ask, GError **error)
{
    const char *names[ACTION_COUNT + 2] = {CREATE};
    size_t count = 1;

    ask->action = ACTION_START;
    ask->lasting = g_str_equal(name, CREATE);
    if (ask->lasting || g_str_equal(name, ACTIONS[ACTION_USE].name))
        return true;
    for (ask->action = 0; ask->action < ACTION_COUNT; ask->action++) {
        if (g_strcmp0(name, ACTIONS[ask->action].name) == 0)
            return true;
        if (ACTIONS[ask->action].name)
            names[count++] = ACTIONS[ask->action].name;
    }

    g_autofree char *suggestion = text_suggest(name, names);
    return fail(error, ERR_INVALID, "unknown action \"%.100s\"%s", name, suggestion);
}

bool user_source_is_verified(const char *source)
{
    return source && (g_str_equal(source, "key") || g_str_equal(source, "oidc"));
}

Role caller_role(const Caller *caller)
{
    return caller->key_id ? caller->role : caller->uid == 0 ? ROLE_OPERATOR : ROLE_AGENT;
}

const char *policy_agent_of(const Config *config, const Caller *caller, const Ask *ask)
{
    if (caller->key_id)
        return caller->agent ?: DEFAULT_ENTRY;
    if (caller->uid == 0)
        return ask && ask->agent && policy_name_check("", ask->agent, NULL) ? ask->agent
                                                                            : DEFAULT_ENTRY;
    return g_hash_table_lookup(config->uids, GUINT_TO_POINTER(caller->uid)) ?: DEFAULT_ENTRY;
}

static bool check_role(const Grant *grant, const Caller *caller, const Ask *ask, GError **error)
{
    Action action = ask->building ? ACTION_CHANGE_TEMPLATES : ask->action;

    if (grant->role != ROLE_OPERATOR && !(ACTIONS[action].roles & 1U << grant->role))
        return fail(error, ERR_DENIED, "the role \"%s\" may not %s", ROLE_NAMES[grant->role],
                    ACTIONS[action].phrase);
    return grant->role != ROLE_EXECUTOR || action != ACTION_START || caller->approved ||
           fail(error, ERR_DENIED,
                "the role \"executor\" runs only approved proposals; see: fumehood proposal run");
}

bool decide_identity(Decision *decision, const Caller *caller, GError **error)
{
    const Ask *ask = decision->ask;
    Grant *grant = decision->grant;

    if ((ask->agent && !policy_name_check("the agent's name", ask->agent, error)) ||
        (ask->user && !policy_name_check("the user's name", ask->user, error)))
        return false;

    grant->role = caller_role(caller);
    grant->agent = g_strdup(policy_agent_of(decision->config, caller, ask));
    grant->user = g_strdup(caller->user ?: ask->user);
    /* Interned, as the grant outlives its caller. */
    grant->user_source = caller->user ? g_intern_string(caller->user_source ?: "key")
                         : ask->user  ? "claimed"
                                      : NULL;

    if (ask->agent && strcmp(ask->agent, grant->agent) != 0)
        return fail(error, ERR_DENIED, "this %s is the agent \"%s\" and cannot act as \"%s\"%s",
                    caller->key_id ? "key" : "uid", grant->agent, ask->agent,
                    caller->key_id ? ""
                                   : "; use that agent's key, or list the uid in its \"uids\"");
    if (caller->user && ask->user && strcmp(ask->user, caller->user) != 0)
        return fail(
            error, ERR_DENIED, "this %s is bound to the user \"%s\" and cannot act for \"%s\"",
            g_str_equal(grant->user_source, "oidc") ? "token" : "key", caller->user, ask->user);
    return check_role(grant, caller, ask, error);
}

/* Others' sandboxes look like none at all, so that ids cannot be probed. */
bool decide_ownership(const Decision *decision, const Caller *caller, GError **error)
{
    const Grant *grant = decision->grant;
    const Ask *ask = decision->ask;
    bool only_looks = ACTIONS[ask->action].roles & MAY(AUDITOR);

    if (!(OWNERS & 1U << grant->role))
        return true;
    if (g_strcmp0(grant->agent, ask->owner_agent) != 0 ||
        (grant->user && g_strcmp0(grant->user, ask->owner_user) != 0))
        return fail(error, ERR_NOT_FOUND, "no such sandbox");
    /* Another key's sandbox may hold a writing credential. */
    return grant->role != ROLE_PLANNER || only_looks ||
           g_strcmp0(caller->key_id, ask->owner_key_id) == 0 ||
           fail(error, ERR_DENIED,
                "the role \"planner\" may use only the sandboxes that its own key started");
}

static bool is_member(const Rights *group, const json_t *stated, const char *user)
{
    return json_array_has_text(stated, group->group) ||
           (group->members && g_strv_contains((const char *const *)group->members, user));
}

static void find_users(const Config *config, const json_t *stated, const char *user,
                       const Rights **users)
{
    size_t count = 0;

    if (user && config->users && !g_str_equal(user, DEFAULT_ENTRY) &&
        (users[0] = g_hash_table_lookup(config->users, user)))
        count++;
    for (guint i = 0; user && i < config->groups->len; i++)
        if (is_member(config->groups->pdata[i], stated, user))
            users[count++] = config->groups->pdata[i];
    if (count == 0)
        users[0] = rights_for(config->users, NULL);
}

static bool check_listed(const Rights *entry, const char *name, GError **error)
{
    if (!name || !entry->actions || g_strv_contains((const char *const *)entry->actions, name))
        return true;

    g_autofree char *allowed = g_strjoinv(", ", entry->actions);
    return fail(error, ERR_DENIED, "%s.actions does not allow %s; it allows [%s]", entry->rule,
                name, allowed);
}

/* An operator is held to these too, but is the one who opens sessions where the agent may not. */
static bool check_action(const Decision *decision, const Rights *entry, GError **error)
{
    const Ask *ask = decision->ask;
    Action action = ask->building ? ACTION_CHANGE_TEMPLATES : ask->action;
    const char *run = ACTIONS[ACTION_USE].name;

    if (action == ACTION_START || action == ACTION_PROPOSE)
        return check_listed(entry, ask->lasting ? CREATE : run, error);
    if (action == ACTION_OPEN_SESSION && decision->grant->role == ROLE_OPERATOR)
        return true;
    return check_listed(entry, ACTIONS[action].name, error) &&
           (action != ACTION_SHELL || check_listed(entry, run, error));
}

static bool check_user(Decision *decision, const Rights *entry, GError **error)
{
    const Grant *grant = decision->grant;

    /* An operator who opens a session, or tends a sandbox, acts for nobody. */
    if (!entry->verifies_user || user_source_is_verified(grant->user_source) ||
        (grant->role == ROLE_OPERATOR && decision->ask->action != ACTION_START))
        return true;
    return decision_exceed(decision, entry, "verify_user", error,
                           "%s; send the user's token in Fumehood-User-Token, or use a key made "
                           "with --user",
                           grant->user ? "a user who is only the caller's word"
                                       : "a request without a user");
}

bool decide_entries(Decision *decision, const json_t *groups, const char *agent, const char *user,
                    GError **error)
{
    Grant *grant = decision->grant;

    decision->entries[0] = decision->agent = rights_for(decision->config->agents, agent);
    decision->users = decision->entries + (decision->agent ? 1 : 0);
    find_users(decision->config, groups, user, decision->users);
    if (decision->agent) {
        g_free(grant->rule);
        grant->rule = g_strdup(decision->agent->rule);
        grant->record_level = decision->agent->record_level;
        grant->storage_max = decision->agent->storage_max;
    }
    /* An operator needs no entry, but a name that has none is more likely a slip. */
    if (!decision->agent && (grant->role != ROLE_OPERATOR || decision->ask->agent))
        return fail(error, ERR_DENIED,
                    "\"agents\" in the configuration has no entry \"%s\"%s; add one", agent,
                    g_strcmp0(agent, DEFAULT_ENTRY) == 0 ? "" : " and no \"" DEFAULT_ENTRY "\"");

    for (const Rights **entry = decision->entries; *entry; entry++) {
        if (!check_user(decision, *entry, error) || !check_action(decision, *entry, error))
            return false;
        json_array_append_new(grant->entries, json_string((*entry)->rule));
    }
    return true;
}
