#include "sandbox/remote.h"

#include "policy/remote_config.h"
#include "sandbox/intents.h"
#include "sandbox/provider.h"

#define RENEWALS_PER_LEASE 3
#define RETRIES_PER_LEASE 12
/* The clerk gives up first, and so can say why. */
#define ORDER_WAIT_MS (REMOTE_CALL_MS + 30 * SECOND_MS)

struct Remote {
    Intent *intent;
    char *id; /* the provider's */
    int64_t lease_ms, renewed_at;
    pthread_t renewer;
    bool is_renewing;
};

Template *remote_template(const Service *service, const char *name, GError **error)
{
    const json_t *configured = config_remote_template(service->first_config, name);
    /* An approval covers the description, and so the provider and its template. */
    json_auto_t *description = json_pack(
        "{si ss so* ss* ss*}", "format", TEMPLATE_FORMAT, "digest", "unknown", "limits",
        json_deep_copy(field_get(configured, "limits")), "provider", provider_url(service),
        "provider_template", json_to_string(field_get(configured, "id")));

    if (!configured)
        return fail_null(error, ERR_NOT_FOUND, "remote.templates has no \"%.100s\"", name);
    return template_from_description(template_canonical_name(name), "remote", description, error);
}

static const char *provider_template(const Sandbox *sandbox)
{
    return json_to_string(field_get(
        config_remote_template(sandbox->service->first_config, sandbox->grant->template), "id"));
}

bool remote_check_request(const Sandbox *sandbox, const SandboxRequest *request, json_t *details,
                          GError **error)
{
    const char *cannot = request->public_ports                 ? "have public ports"
                         : request->lifecycle.standby_after_ms ? "go on standby"
                         : request->lifecycle.auto_resume      ? "be resumed"
                                                               : NULL;
    g_autoptr(GError) refusal = NULL;

    json_object_update_new(
        details, json_pack("{ss ss s[ssss]}", "provider", provider_url(sandbox->service),
                           "provider_template", provider_template(sandbox), "not_observed",
                           "processes", "file activity", "network traffic", "resource use"));
    if (!cannot)
        return true;
    error_set(&refusal, ERR_INVALID, "a remote sandbox cannot %s; use a local tier", cannot);
    return service_refuse(sandbox->service, &sandbox->actor, "sandbox.start", details, refusal,
                          error);
}

json_t *remote_environment(const Sandbox *sandbox, const json_t *asked)
{
    json_t *env = json_deep_copy(asked) ?: json_object();

    /* E2B's entrance adds this one by itself. */
    if (g_strcmp0(json_to_string(field_get(env, "E2B_SANDBOX_ID")), sandbox->id) == 0)
        json_object_del(env, "E2B_SANDBOX_ID");
    return env;
}

static json_t *allowed_names(const Grant *grant)
{
    json_t *names = json_array();

    for (guint i = 0; i < grant->egress->len; i++) {
        g_autofree char *name =
            host_pattern_to_string(&((const EgressRule *)grant->egress->pdata[i])->host, 0);

        json_array_append_new(names, json_string(name));
    }
    return names;
}

/* More than was granted would break the cap, and less than was asked for would ignore the ask. */
static bool check_limit(const Sandbox *sandbox, const LimitKind *kind, int64_t reported,
                        const Limits *asked, GError **error)
{
    int64_t granted = limits_get(&sandbox->grant->limits, kind);
    g_autofree char *theirs = kind->format(reported), *ours = kind->format(granted);

    if (reported <= 0)
        return fail(error, ERR_UNAVAILABLE, "the provider does not say what %s it gives",
                    kind->name);
    return reported == granted || (reported < granted && !limits_get(asked, kind)) ||
           fail(error, ERR_INVALID,
                "%s: the provider's template gives %s, so it cannot enforce the limit of %s; ask "
                "for --%s %s, or set remote.templates.%s.limits.%s",
                kind->name, theirs, ours, kind->name, theirs, sandbox->grant->template, kind->name);
}

/* Before anything of the caller's goes there. */
static bool verify(const Sandbox *sandbox, Machine *clerk, const Limits *asked, GError **error)
{
    json_auto_t *reported =
        adapter_ask(clerk,
                    json_pack("{ss ss so}", "op", "inspect", "sandbox_id", sandbox->remote->id,
                              "allow", allowed_names(sandbox->grant)),
                    NULL, 0, wait_for(ORDER_WAIT_MS), error);

    for (const LimitKind *kind = LIMIT_KINDS; reported && kind < LIMIT_KINDS + LIMIT_KIND_COUNT;
         kind++)
        if (kind->offset != offsetof(Limits, pids) &&
            kind->offset != offsetof(Limits, timeout_ms) &&
            !check_limit(sandbox, kind,
                         CLAMP(json_integer_value(field_get(reported, kind->name)), 0, INT64_MAX),
                         asked, error))
            return false;
    return reported != NULL;
}

/* The caller's leaving does not end this wait: it is the answer that tells what to destroy. */
static json_t *order_sandbox(Sandbox *sandbox, Machine *clerk, GError **error)
{
    Remote *remote = sandbox->remote;
    const Limits *limits = &sandbox->grant->limits;
    json_t *order = json_pack(
        "{ss ss sI ss so sI sI}", "op", "create", "template", provider_template(sandbox), "seconds",
        (json_int_t)(remote->lease_ms / SECOND_MS), "mark", intent_mark(remote->intent), "allow",
        allowed_names(sandbox->grant), "cpus", (json_int_t)(limits->millicpus / 1000), "memory_mb",
        (json_int_t)(limits->memory / MIB));
    json_auto_t *made = adapter_ask(clerk, order, NULL, 0, wait_for(ORDER_WAIT_MS), error);
    const char *id = json_to_string(field_get(made, "sandbox_id"));

    remote->renewed_at = now_ms();
    if (field_get(made, "refusal")) {
        g_clear_pointer(&remote->intent, intent_withdraw);
        fail_from_json(error, field_get(made, "refusal"));
        return NULL;
    }
    if (made && !remote_id_is_valid(id))
        return fail_null(error, ERR_FAILED, "the provider gave no usable sandbox id");
    remote->id = g_strdup(id);
    return g_steal_pointer(&made);
}

static bool note_created(const Sandbox *sandbox, GError **error)
{
    const Remote *remote = sandbox->remote;
    json_auto_t *details = json_pack("{ss ss}", "provider", provider_url(sandbox->service),
                                     "provider_sandbox_id", remote->id);

    return intent_confirm(remote->intent, remote->id, error) &&
           record_request(sandbox->service->record, &sandbox->actor, "remote.create", details, NULL,
                          error);
}

static Machine *create(Sandbox *sandbox, const Limits *asked, GError **error)
{
    Service *service = sandbox->service;
    g_autoptr(Machine) clerk = provider_start_clerk(service, wait_for(ORDER_WAIT_MS), error);
    json_auto_t *owner = sandbox_describe(sandbox), *made = NULL;

    if (!clerk || !(sandbox->remote->intent = intent_declare(service, owner, error)) ||
        !(made = order_sandbox(sandbox, clerk, error)) || !note_created(sandbox, error))
        return NULL;

    const char *token = json_to_string(field_get(made, "token"));
    if (!token)
        return fail_null(error, ERR_UNAVAILABLE,
                         "the provider gave no access token, so anybody could use the sandbox");
    if (!json_is_true(field_get(made, "is_recent")))
        return fail_null(error, ERR_UNAVAILABLE,
                         "the provider's template has an envd older than 0.5.2; build it again");
    return verify(sandbox, clerk, asked, error)
               ? provider_start_adapter(service, sandbox->remote->id, token,
                                        wait_for(ORDER_WAIT_MS), error)
               : NULL;
}

Machine *remote_create(Sandbox *sandbox, const Limits *asked, GError **error)
{
    sandbox->remote = g_new(Remote, 1);
    *sandbox->remote = (Remote){.lease_ms = config_remote_lease_ms(sandbox->service->first_config)};

    Machine *machine = create(sandbox, asked, error);
    if (!machine) {
        g_prefix_error(error, "cannot start a remote sandbox: ");
        remote_detach(sandbox);
    }
    return machine;
}

static bool renew(Sandbox *sandbox, GError **error)
{
    Remote *remote = sandbox->remote;
    int64_t asked_at = now_ms();
    json_auto_t *reply = provider_order(
        sandbox->service,
        json_pack("{ss ss sI}", "op", "renew", "sandbox_id", remote->id, "seconds",
                  (json_int_t)(remote->lease_ms / SECOND_MS)),
        wait_or_hangup(wait_for(MIN(remote->lease_ms, ORDER_WAIT_MS)), sandbox->machine->ended_fd),
        error);

    if (json_is_true(field_get(reply, "is_gone")))
        sandbox_end(sandbox, ENDED_BY_FAILURE, "the provider no longer has the sandbox");
    if (reply)
        remote->renewed_at = asked_at;
    return reply != NULL;
}

static void *keep_renewing(void *argument)
{
    Sandbox *sandbox = argument;
    const Remote *remote = sandbox->remote;
    int64_t period_ms = remote->lease_ms / RENEWALS_PER_LEASE, due = remote->renewed_at + period_ms;

    while (!machine_await_end(sandbox->machine, (Wait){due})) {
        g_autoptr(GError) error = NULL;

        due = renew(sandbox, &error) ? remote->renewed_at + period_ms
                                     : now_ms() + remote->lease_ms / RETRIES_PER_LEASE;
        if (error && now_ms() >= remote->renewed_at + remote->lease_ms) {
            g_prefix_error(&error, "its lease at the provider could not be renewed: ");
            sandbox_end(sandbox, ENDED_BY_FAILURE, error->message);
        }
    }
    return NULL;
}

bool remote_attach(Sandbox *sandbox, GError **error)
{
    Remote *remote = sandbox->remote;

    return !remote ||
           (remote->is_renewing = thread_start(keep_renewing, sandbox, &remote->renewer, error));
}

void remote_detach(Sandbox *sandbox)
{
    Remote *remote = sandbox->remote;

    if (!remote)
        return;
    if (remote->is_renewing)
        pthread_join(remote->renewer, NULL);
    g_clear_pointer(&remote->intent, intent_settle);
    g_free(remote->id);
    g_clear_pointer(&sandbox->remote, g_free);
}
