#include "sandbox/service.h"

#include "base/fd.h"
#include "engine/saved.h"
#include "record/upkeep.h"
#include "sandbox/admission.h"
#include "sandbox/audit.h"
#include "sandbox/custody.h"
#include "sandbox/feeds.h"
#include "sandbox/intents.h"
#include "sandbox/registry.h"
#include "sandbox/shared.h"
#include "sandbox/usage.h"
#include "sandbox/volumes.h"
#include "store/sessions.h"
#include "wire/message.h"

#define DATABASE PRIVATE_DATA "/fumehood.db"

int service_open_file(void *context, size_t index, Wait wait, GError **error)
{
    const Service *service = context;
    json_auto_t *request = json_pack("{ss sI}", "op", "secret_file", "index", (json_int_t)index);
    auto_fd int our_fd = -1, their_fd = -1;
    g_auto(Message) reply = {0};

    if (!message_channel(&our_fd, &their_fd, error) ||
        !message_send(service->launcher_fd, request, &their_fd, 1, wait, error))
        return -1;
    fd_close(&their_fd);
    if (!message_receive(our_fd, wait, &reply, error))
        return -1;
    return reply.fd_count == 1 ? message_take_fd(&reply, 0)
                               : fail_fd(error, ERR_PROTOCOL, "the launcher sent no file");
}

static bool start_secrets(Service *service, GError **error)
{
    auto_fd int data_fd = open(PRIVATE_DATA, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (data_fd < 0)
        return fail_errno(error, "cannot open data/ in the state directory");
    service->broker = broker_new(service->config, service->record, service_open_file, service);
    service->oidc = oidc_new(service->broker);
    return (service->ca = ca_open(data_fd, error));
}

/* A new database would know none of the snapshots, so they would be removed as leftovers. */
static Store *open_store(GError **error)
{
    g_auto(GStrv) saved = saved_list();

    if (*saved && !g_file_test(DATABASE, G_FILE_TEST_EXISTS))
        return fail_null(error, ERR_UNAVAILABLE,
                         "the state directory has snapshots but no data/fumehood.db; bring that "
                         "back from a backup, or remove data/saved/ to start without them");
    return store_open(DATABASE, error);
}

Service *service_start(const ServiceSetup *setup, GError **error)
{
    static Service service;
    const Config *config = setup->config;
    Cost total = {config->capacity_memory, config->capacity_disk, config->capacity_sandboxes};
    int record_fd = open(PRIVATE_RECORD, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (record_fd < 0)
        return fail_errno_null(error, "cannot open the record's folder");
    service = (Service){
        .config = config,
        .first_config = config,
        .configs = g_ptr_array_new(),
        .config_name = setup->config_name,
        .admissions = admissions_new(),
        .host = setup->host,
        .launcher_fd = setup->launcher_fd,
        .engines = engines_new(setup->launcher_fd, PRIVATE_DATA "/snapshots", setup->vm_identity),
        .capacity = capacity_new(total, PRIVATE_DATA),
        .registry = registry_new(),
    };
    if (!(service.record = audit_open_record(config, record_fd, error)) ||
        !(service.store = open_store(error)) ||
        !(service.catalog = catalog_open(setup->launcher_fd, error)) ||
        !shared_open(&service, error) || !sandboxes_recover(&service, error) ||
        !usage_start(&service, error) || !start_secrets(&service, error) ||
        !(service.egress = egress_hub_new(config, service.record, service.ca, error)) ||
        !(service.pools = pools_start(config, &service.host, service.engines, service.capacity,
                                      setup->on_demand, error)))
        return NULL;
    broker_set_store(service.broker, service.store);
    volumes_recover(&service);
    record_keep_spare_room(service.record);
    intents_recover(&service);
    return feeds_start(&service, error) && shared_start(&service, error) ? &service : NULL;
}

ApiKey *service_authenticate(Service *service, const char *secret, const char *address,
                             GError **error)
{
    ApiKey *key = secret ? store_key_find(service->store, secret, error)
                         : fail_null(error, ERR_UNAUTHENTICATED,
                                     "no key; send \"Authorization: Bearer KEY\", with one from: "
                                     "sudo fumehood key create --agent NAME");

    /* It is refused whether or not that can be recorded. */
    if (!key)
        ignore_result(record_bad_key(service->record, &(Actor){.client = address}, NULL));
    return key;
}

bool caller_from_key(const ApiKey *key, Caller *ret_caller, GError **error)
{
    *ret_caller = (Caller){key->id, ROLE_AGENT, key->agent, key->user, .uid = -1};
    return role_parse(key->role, &ret_caller->role, error);
}

Actor service_actor(const Service *service, const Client *client, const Ask *ask,
                    const Grant *grant)
{
    const Caller *caller = &client->caller;
    Actor actor = {.key_id = caller->key_id, .client = client->address};

    if (grant) {
        actor.agent = grant->agent;
        actor.user = grant->user;
        actor.user_source = grant->user_source;
        actor.policy_sha256 = grant->policy_sha256;
    } else {
        actor.agent = policy_agent_of(service->config, caller, ask);
        actor.user = caller->user ?: ask->user;
        actor.user_source = caller->user ? caller->user_source ?: "key"
                            : ask->user  ? "claimed"
                                         : NULL;
        actor.policy_sha256 = service->config->sha256;
    }
    return actor;
}

Actor actor_in_sandbox(Actor actor, const Actor *about)
{
    actor.session = about->session;
    actor.sandbox_id = about->sandbox_id;
    actor.boundary = about->boundary;
    return actor;
}

/* The user whose entries apply, if a token has vouched for them. Nobody else gets a token's groups.
 */
static const char *user_with_token(const Caller *caller, const Ask *ask, const Actor *about)
{
    const char *source = caller->user_source;

    if (ask->owner_agent && about && about->user_source)
        source = about->user_source;
    if (g_strcmp0(source, "oidc") != 0)
        return NULL;
    return ask->owner_agent ? ask->owner_user : caller->user;
}

Grant *service_judge(Service *service, const Caller *caller, const Ask *ask, const Actor *about,
                     const char **ret_policy_sha256, GError **error)
{
    const Config *config = service->config;
    const char *user = user_with_token(caller, ask, about);
    json_auto_t *groups = NULL;
    HostFacts host = service->host;
    Ask whole = *ask;

    *ret_policy_sha256 = config->sha256;
    if (!shared_lets_decide(service, config, ask->action, caller->key_id, error))
        return NULL;
    /* A kill must not depend on the store. */
    if (user && ask->action != ACTION_KILL &&
        !(host.groups = groups = store_groups_get(service->store, user, error)))
        return NULL;
    host.has_warned_of_emulation = service->has_warned_of_emulation;
    whole.owner_key_id = about ? about->key_id : NULL;
    whole.is_about_remote =
        about && g_strcmp0(about->boundary, BOUNDARY_NAMES[BOUNDARY_REMOTE]) == 0;
    return policy_decide(config, &host, caller, &whole, error);
}

bool service_refuse(Service *service, const Actor *actor, const char *operation, json_t *details,
                    const GError *refusal, GError **error)
{
    /* It is refused whether or not that can be recorded. */
    ignore_result(record_request(service->record, actor, operation, details, refusal, NULL));
    g_propagate_error(error, g_error_copy(refusal));
    return false;
}

Grant *service_decide(Service *service, const Client *client, const Ask *ask, const Actor *about,
                      const char *operation, json_t *details, GError **error)
{
    g_autoptr(GError) refusal = NULL;
    const char *policy_sha256 = NULL;
    Grant *grant = service_judge(service, &client->caller, ask, about, &policy_sha256, &refusal);

    if (grant && grant->boundary == BOUNDARY_MICROVM_EMULATED)
        service->has_warned_of_emulation = true;
    if (grant && ask->action == ACTION_START)
        audit_note_start(service, grant, details);
    if (grant && grant->holdings && details)
        json_object_update_new(details,
                               json_pack("{so so}", "labels", labels_to_json(grant->labels),
                                         "entries", json_deep_copy(grant->entries)));
    if (grant)
        return grant;

    Actor actor = service_actor(service, client, ask, NULL);
    actor.policy_sha256 = policy_sha256;
    if (about)
        actor = actor_in_sandbox(actor, about);
    /* The inventory is no control, so its failure changes nothing. */
    if (ask->action == ACTION_START)
        ignore_result(store_agent_note(service->store, actor.agent, NULL, NULL));
    service_refuse(service, &actor, operation, details, refusal, error);
    return NULL;
}

json_t *service_list_pools(Service *service, const Client *client, GError **error)
{
    return audit_may_read(service, client, "pools.list", error) ? pools_describe(service->pools)
                                                                : NULL;
}
