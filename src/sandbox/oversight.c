#include "sandbox/oversight.h"

#include "base/fd.h"
#include "policy/describe.h"
#include "sandbox/shared.h"
#include "store/sessions.h"

#define OPEN_WAIT_MS (30 * SECOND_MS)

static pthread_mutex_t reloading = PTHREAD_MUTEX_INITIALIZER;

/* The launcher opens it for us: it is the last on its list, after the secrets' files. */
static Config *read_config(Service *service, GError **error)
{
    g_auto(GStrv) secret_files = config_secret_files(service->first_config);
    auto_fd int fd =
        service_open_file(service, g_strv_length(secret_files), wait_for(OPEN_WAIT_MS), error);
    g_autoptr(GByteArray) text = fd < 0 ? NULL : fd_read_all(fd, CONFIG_SIZE_MAX, error);
    g_autoptr(Config) config =
        text ? config_parse(cursor_from_array(text), service->config_name, error) : NULL;

    if (!config || !config_check_reload(service->first_config, config, error))
        return NULL;
    /* A file that is being rewritten is empty for a moment, and without these sections everybody
     * falls under the built-in entries. */
    if ((field_get(service->config->document, "agents") &&
         !field_get(config->document, "agents")) ||
        (service->config->users && !config->users))
        return fail_null(error, ERR_CONFLICT,
                         "\"agents\" or \"users\" is gone, which lifts their caps, and so takes a "
                         "restart");
    return g_steal_pointer(&config);
}

static void adopt(Service *service, Config *next)
{
    g_ptr_array_add(service->configs, next);
    service->config = next;
}

static bool record_reload(Service *service, const Actor *actor, const Config *next, GError **error)
{
    json_auto_t *details = json_pack("{ss}", "new_policy_sha256", next->sha256);

    return record_request(service->record, actor, "policy.reload", details, NULL, error);
}

json_t *oversight_reload(Service *service, const Client *client, GError **error)
{
    HOLD(&reloading);
    g_autoptr(Grant) grant =
        service_decide(service, client, &(Ask){ACTION_RELOAD}, NULL, "policy.reload", NULL, error);
    if (!grant)
        return NULL;

    Actor actor = service_actor(service, client, NULL, grant);
    g_autoptr(GError) problem = NULL;
    g_autoptr(Config) next = read_config(service, &problem);
    if (!next) {
        g_prefix_error(&problem, "the old policy stays: ");
        service_refuse(service, &actor, "policy.reload", NULL, problem, error);
        return NULL;
    }

    bool changed = !g_str_equal(next->sha256, grant->policy_sha256);
    if (!record_reload(service, &actor, next, error))
        return NULL;
    if (service->facts && !shared_policy_set(service, next, &problem)) {
        service_refuse(service, &actor, "policy.reload", NULL, problem, error);
        return NULL;
    }

    json_t *outcome = json_pack("{ss sb so}", "policy_sha256", next->sha256, "changed", changed,
                                "advice", policy_advise(next));
    if (changed)
        adopt(service, g_steal_pointer(&next));
    return outcome;
}

void oversight_catch_up(Service *service)
{
    HOLD(&reloading);
    Client cluster = {.caller.uid = 0, .address = "cluster", .hangup_fd = -1};
    Actor actor = service_actor(service, &cluster, &(Ask){0}, NULL);
    g_autoptr(Config) next = shared_policy_is(service->config) ? NULL : read_config(service, NULL);

    /* Until it works, every refusal says what is wrong. */
    if (!next || !shared_policy_is(next) || !record_reload(service, &actor, next, NULL))
        return;
    log_line("reloaded, to follow the cluster: the policy is %s", next->sha256);
    adopt(service, g_steal_pointer(&next));
}

static void *reload_and_log(void *service)
{
    Client operator= {.caller.uid = 0, .address = "SIGHUP", .hangup_fd = -1};
    g_autoptr(GError) error = NULL;
    json_auto_t *outcome = oversight_reload(service, &operator, & error);

    if (outcome)
        log_line("reloaded: the policy is %s", field_text(outcome, "policy_sha256"));
    else
        log_line("%s", error->message);
    return NULL;
}

void oversight_reload_on_signal(Service *service)
{
    g_autoptr(GError) error = NULL;

    if (!thread_start(reload_and_log, service, NULL, &error))
        log_line("the old policy stays: %s", error->message);
}

static json_t *row_for(GTree *rows, const Config *config, const char *agent)
{
    json_t *row = g_tree_lookup(rows, agent);

    if (!row) {
        row = policy_describe_agent(config, agent);
        json_object_update_new(row, json_pack("{sn sn si si si}", "last_used_at", "last_tier",
                                              "starts", 0, "refusals", 0, "keys", 0));
        g_tree_insert(rows, (char *)agent, row);
    }
    return row;
}

static void count_key(GTree *rows, const Config *config, const json_t *key)
{
    Role role = ROLE_AGENT;

    /* The other roles' keys are people's. */
    if (!role_parse(field_text(key, "role"), &role, NULL) || role == ROLE_APPROVER ||
        role == ROLE_AUDITOR || !g_str_equal(field_text(key, "status"), "active"))
        return;

    json_t *count = field_get(row_for(rows, config, field_text(key, "agent")), "keys");
    json_integer_set(count, json_integer_value(count) + 1);
}

static gboolean collect_row(G_GNUC_UNUSED void *agent, void *row, void *list)
{
    json_array_append_new(list, row);
    return false;
}

json_t *oversight_list_agents(Service *service, const Client *client, GError **error)
{
    const Config *config = service->config;
    g_autoptr(Grant) grant = service_decide(service, client, &(Ask){ACTION_READ_RECORD}, NULL,
                                            "agents.list", NULL, error);
    json_auto_t *seen = grant ? store_agent_list(service->store, error) : NULL;
    json_auto_t *keys = seen ? store_key_list(service->store, error) : NULL;
    if (!keys)
        return NULL;

    g_autoptr(GTree) rows = g_tree_new((GCompareFunc)g_strcmp0);
    g_autofree const char **declared = policy_agent_names(config);
    json_t *list = json_array(), *item = NULL;
    size_t index = 0;

    for (const char **name = declared; *name; name++)
        row_for(rows, config, *name);
    json_array_foreach(seen, index, item)
        json_object_update(row_for(rows, config, field_text(item, "agent")), item);
    json_array_foreach(keys, index, item)
        count_key(rows, config, item);
    g_tree_foreach(rows, collect_row, list);
    return list;
}
