#include <sys/socket.h>

#include "base/fd.h"
#include "egress/state.h"
#include "wire/guest.h"

#define FLUSH_WAIT_MS (2 * SECOND_MS)
#define REQUESTS_PER_SECOND 500
#define REVISIONS_MAX 1000
#define REQUESTS_BURST 10000

static void egress_free(Egress *egress)
{
    fd_close(&egress->control_fd);
    fd_close(&egress->questions_fd);
    ledger_free(egress->ledger);
    resolver_free(egress->resolver);
    g_ptr_array_unref(egress->rules);
    g_ptr_array_unref(egress->bindings);
    g_clear_pointer(&egress->retired, g_ptr_array_unref);
    g_clear_pointer(&egress->later_grants, g_ptr_array_unref);
    json_decref(egress->environment);
    json_decref(egress->settings);
    g_free(egress);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Egress, egress_free)

static void bind_secrets(Egress *egress, const GPtrArray *secrets)
{
    for (guint i = 0; i < secrets->len; i++) {
        const SecretConfig *secret = secrets->pdata[i];

        for (guint j = 0; j < secret->inject->len; j++)
            bindings_add(egress, secret->name, NULL, secret->inject->pdata[j]);
    }
}

static bool share_a_host(const Injection *one, const Injection *other)
{
    return host_pattern_covers(&one->host, &other->host) ||
           host_pattern_covers(&other->host, &one->host);
}

/* A caller who chooses what is scrubbed from an echo of the operator's credential could guess that
 * byte by byte: "Bearer a" is masked only if it starts with "a". */
static bool check_bindings_apart(const GPtrArray *bindings, GError **error)
{
    for (guint i = 0; i < bindings->len; i++) {
        const Injection *asked = &((const Binding *)bindings->pdata[i])->injection;

        for (guint j = 0; asked->requested && !asked->plain && j < bindings->len; j++) {
            const Binding *other = bindings->pdata[j];

            if (!other->injection.requested && share_a_host(asked, &other->injection))
                return fail(
                    error, ERR_DENIED,
                    "the header %s cannot carry a secret of the request's to a host that gets the "
                    "operator's secret %s; have the code set it",
                    asked->header, other->name);
        }
    }
    return true;
}

static bool inspects_any(const GPtrArray *rules)
{
    for (guint i = 0; i < rules->len; i++) {
        const EgressRule *rule = rules->pdata[i];

        if (rule->inspect || rule->scope.methods || rule->scope.paths)
            return true;
    }
    return false;
}

/* The variables are for tools that bring their own roots. */
static void have_guest_trust_ca(Egress *egress)
{
    json_object_set_new(egress->settings, "ca", json_string(ca_certificate(egress->hub->ca)));
    json_object_update_new(egress->environment,
                           json_pack("{ss ss ss ss ss}", "SSL_CERT_FILE", GUEST_ROOTS_PATH,
                                     "REQUESTS_CA_BUNDLE", GUEST_ROOTS_PATH, "AWS_CA_BUNDLE",
                                     GUEST_ROOTS_PATH, "PIP_CERT", GUEST_ROOTS_PATH,
                                     "NODE_EXTRA_CA_CERTS", GUEST_CA_PATH));
}

static bool start_gate(Egress *egress, GError **error)
{
    json_auto_t *start = json_pack("{ss sI}", "op", "start", "bytes_out",
                                   (json_int_t)egress->hub->config->egress.bytes_sent);
    auto_fd int far_fd = -1;

    return (message_channel(&egress->questions_fd, &far_fd, error) &&
            message_send(egress->control_fd, start, &far_fd, 1, wait_for(GATE_ANSWER_MS), error) &&
            thread_start(questions_serve, egress, &egress->answerer, error)) ||
           fail_prefix(error, "cannot open the sandbox's gate: ");
}

Egress *egress_open(EgressHub *hub, int gate_fd, const EgressClaim *claim, GError **error)
{
    int64_t rate = hub->config->egress.connection_rate;
    g_autoptr(Egress) egress = g_new(Egress, 1);

    *egress = (Egress){
        .hub = hub,
        .grant = claim->grant,
        .first_grant = claim->grant,
        .retired = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref),
        .later_grants = g_ptr_array_new_with_free_func((GDestroyNotify)grant_free),
        .leases = claim->leases,
        .ledger = ledger_new(hub->record, claim->actor, claim->broken, claim->context),
        .resolver = resolver_new(),
        .cause = claim->cause,
        .cause_context = claim->context,
        .rules = egress_rules_copy(claim->grant->egress),
        .bindings = g_ptr_array_new_with_free_func(binding_free),
        .environment = json_object(),
        .settings = json_object(),
        .questions_fd = -1,
        .control_mutex = PTHREAD_MUTEX_INITIALIZER,
        .control_fd = gate_fd,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .passage_ended = PTHREAD_COND_INITIALIZER,
        .new_connections = {rate, rate},
        .requests = {REQUESTS_PER_SECOND, REQUESTS_BURST},
        .deadline = NO_DEADLINE,
    };
    bind_secrets(egress, claim->grant->secrets);
    if (!presets_expand(egress, claim, error) || !check_bindings_apart(egress->bindings, error))
        return NULL;
    if (inspects_any(egress->rules))
        have_guest_trust_ca(egress);
    return start_gate(egress, error) ? g_steal_pointer(&egress) : NULL;
}

/* The guest was told of the CA and the package indexes at its start, and cannot be told again. */
static bool guest_is_ready_for(const Egress *egress, const Grant *grant, const GPtrArray *rules,
                               GError **error)
{
    for (Preset preset = 0; preset < PRESET_COUNT; preset++)
        if (grant->presets[preset].rule && !egress->first_grant->presets[preset].rule)
            return fail(error, ERR_INVALID, "%s can be allowed only if it was at the start",
                        PRESET_NAMES[preset]);
    return !inspects_any(rules) || field_get(egress->settings, "ca") ||
           fail(error, ERR_INVALID,
                "the policy has one of these hosts inspected, and the guest trusts the gate only "
                "if such a host was allowed at the start");
}

bool egress_revise(Egress *egress, Grant *grant, const json_t *indexes, GError **error)
{
    g_autoptr(Grant) owned = grant;
    g_autoptr(GPtrArray) rules = egress_rules_copy(grant->egress);
    g_autoptr(GPtrArray) bindings = g_ptr_array_new_with_free_func(binding_free);
    json_auto_t *unsent = json_object();
    Egress draft = {.hub = egress->hub,
                    .rules = rules,
                    .bindings = bindings,
                    .environment = unsent,
                    .settings = unsent};
    HOLD(&egress->mutex);

    if (!presets_expand(&draft, &(EgressClaim){.grant = grant, .indexes = indexes}, error) ||
        !guest_is_ready_for(egress, grant, rules, error))
        return false;
    /* Closing an open gate always works. */
    if (egress->later_grants->len >= REVISIONS_MAX && (rules->len > 0 || egress->rules->len == 0))
        return fail(error, ERR_DENIED, "a sandbox's egress can change %d times", REVISIONS_MAX);

    g_ptr_array_add(egress->later_grants, g_steal_pointer(&owned));
    g_ptr_array_add(egress->retired,
                    atomic_exchange(&egress->bindings, g_steal_pointer(&bindings)));
    g_ptr_array_add(egress->retired, atomic_exchange(&egress->rules, g_steal_pointer(&rules)));
    egress->grant = grant;
    return true;
}

json_t *egress_guest_environment(const Egress *egress)
{
    return egress->environment;
}

json_t *egress_guest_settings(const Egress *egress)
{
    return egress->settings;
}

int64_t egress_bytes_sent(Egress *egress, bool is_over)
{
    int64_t deadline = now_ms() + 2 * SECOND_MS;
    HOLD(&egress->mutex);

    while (is_over && egress->passage_count > 0 &&
           condition_wait_until(&egress->passage_ended, &egress->mutex, deadline))
        continue;
    return egress->bytes_sent;
}

void egress_set_deadline(Egress *egress, int64_t deadline)
{
    egress->deadline = deadline;
}

/* A late reply to an earlier flush is told apart by its serial number. */
static void flush(Egress *egress)
{
    Wait wait = wait_for(FLUSH_WAIT_MS);
    HOLD(&egress->control_mutex);
    json_int_t serial = ++egress->flush_serial;
    json_auto_t *request = json_pack("{ss sI}", "op", "flush", "serial", serial);

    if (!message_send(egress->control_fd, request, NULL, 0, wait, NULL))
        return;
    while (now_ms() < wait.deadline) {
        g_auto(Message) reply = {0};

        if (!message_receive(egress->control_fd, wait, &reply, NULL) ||
            field_number(reply.body, "serial") == serial)
            return;
    }
}

json_t *egress_take_refusals(Egress *egress)
{
    flush(egress);
    return ledger_take_refusals(egress->ledger);
}

void egress_close(Egress *egress)
{
    shutdown(egress->control_fd, SHUT_RDWR);
    shutdown(egress->questions_fd, SHUT_RDWR);
    pthread_join(egress->answerer, NULL);

    pthread_mutex_lock(&egress->mutex);
    while (egress->passage_count > 0)
        pthread_cond_wait(&egress->passage_ended, &egress->mutex);
    pthread_mutex_unlock(&egress->mutex);
    egress_free(egress);
}

char *egress_describe_refusal(const json_t *refusal)
{
    const char *hint = field_text(refusal, "hint");

    return g_strdup_printf("refused %s: %s%s%s", field_text_or_empty(refusal, "destination"),
                           field_text_or_empty(refusal, "reason"), hint ? "; it needs " : "",
                           hint ?: "");
}
