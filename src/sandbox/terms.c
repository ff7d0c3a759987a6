#include "sandbox/terms.h"

static json_t *lifecycle_to_json(const Lifecycle *lifecycle)
{
    return json_pack(
        "{sb sb sI sI sI sI}", "pauses_on_timeout", lifecycle->pauses_on_timeout, "auto_resume",
        lifecycle->auto_resume, "standby_after_ms", (json_int_t)lifecycle->standby_after_ms,
        "checkpoint_every_ms", (json_int_t)lifecycle->checkpoint_every_ms, "keep_for_ms",
        (json_int_t)lifecycle->keep_for_ms, "timeout_ms", (json_int_t)lifecycle->timeout_ms);
}

static Lifecycle lifecycle_from_json(const json_t *object)
{
    return (Lifecycle){
        .pauses_on_timeout = json_is_true(field_get(object, "pauses_on_timeout")),
        .auto_resume = json_is_true(field_get(object, "auto_resume")),
        .standby_after_ms = field_number(object, "standby_after_ms"),
        .checkpoint_every_ms = field_number(object, "checkpoint_every_ms"),
        .keep_for_ms = field_number(object, "keep_for_ms"),
        .timeout_ms = field_number(object, "timeout_ms"),
    };
}

static void put_copy(json_t *terms, const char *name, const json_t *value)
{
    if (value)
        json_object_set_new(terms, name, json_deep_copy(value));
    else
        json_object_del(terms, name);
}

static void put_egress(json_t *terms, const Ask *ask)
{
    put_copy(terms, "allow", ask->allow);
    put_copy(terms, "allow_adds", json_boolean(ask->allow_adds));
    put_copy(terms, "deny", ask->deny);
    put_copy(terms, "secrets", ask->secrets);
    put_copy(terms, "headers", ask->headers);
}

json_t *terms_new(const Sandbox *sandbox, const SandboxRequest *request)
{
    const Grant *grant = sandbox->grant;
    json_t *terms =
        json_pack("{ss ss ss* ss* ss* ss ss ss ss ss so sb so}", "sandbox_id", sandbox->id, "agent",
                  grant->agent, "user", grant->user, "user_source", grant->user_source, "key_id",
                  sandbox->key_id, "role", ROLE_NAMES[grant->role], "session", sandbox->session,
                  "boundary", BOUNDARY_NAMES[grant->boundary], "template", grant->template,
                  "origin", grant->origin, "limits", limits_to_json(&grant->limits), "public_ports",
                  request->public_ports, "lifecycle", lifecycle_to_json(&sandbox->lifecycle));

    put_egress(terms, &request->ask);
    put_copy(terms, "env", request->ask.env);
    put_copy(terms, "volumes", sandbox->volumes);
    put_copy(terms, "notes", request->notes);
    put_copy(terms, "revised_notes", request->revised_notes);
    return terms;
}

json_t *terms_of(Sandbox *sandbox)
{
    HOLD(&sandbox->life_mutex);
    return json_deep_copy(sandbox->terms);
}

void terms_revise_egress(json_t *terms, const Ask *ask, const json_t *notes)
{
    put_egress(terms, ask);
    put_copy(terms, "revised_notes", notes);
}

const char *terms_text(const json_t *terms, const char *name)
{
    return field_text(terms, name);
}

SandboxRequest terms_request(const json_t *terms)
{
    SandboxRequest request = {
        .ask = {ACTION_START, .user = terms_text(terms, "user"),
                .tier = terms_text(terms, "boundary"), .template = terms_text(terms, "template"),
                .origin = terms_text(terms, "origin"), .lasting = true,
                .allow = field_get(terms, "allow"), .secrets = field_get(terms, "secrets"),
                .env = field_get(terms, "env"),
                .allow_adds = json_is_true(field_get(terms, "allow_adds")),
                .deny = field_get(terms, "deny"), .headers = field_get(terms, "headers")},
        .session = terms_text(terms, "session"),
        .queue_wait_ms = QUEUE_WAIT_DEFAULT_MS,
        .notes = field_get(terms, "notes"),
        .revised_notes = field_get(terms, "revised_notes"),
        .public_ports = json_is_true(field_get(terms, "public_ports")),
        .volumes = field_get(terms, "volumes"),
        .lifecycle = lifecycle_from_json(field_get(terms, "lifecycle")),
    };

    /* We wrote them. */
    ignore_result(limits_from_json(&request.ask.limits, field_get(terms, "limits"), NULL));
    /* As a default, it gives way to a ceiling that has been lowered since. */
    request.ask.limits.timeout_ms = 0;
    request.ask.defaults.timeout_ms = request.lifecycle.timeout_ms;
    return request;
}

Role terms_role(const json_t *terms)
{
    Role role = ROLE_AGENT;

    ignore_result(role_parse(terms_text(terms, "role"), &role, NULL)); /* we wrote it */
    return role;
}

static Role lesser_role(Role one, Role other)
{
    return one == ROLE_OPERATOR || (one == ROLE_AGENT && other != ROLE_OPERATOR) ? other : one;
}

Caller terms_caller(const json_t *terms, Role asker)
{
    return (Caller){.key_id = terms_text(terms, "key_id") ?: "owner",
                    .role = lesser_role(terms_role(terms), asker),
                    .agent = terms_text(terms, "agent"),
                    .user = terms_text(terms, "user"),
                    .uid = -1,
                    .user_source = terms_text(terms, "user_source")};
}

Actor terms_actor(const json_t *terms)
{
    return (Actor){.agent = terms_text(terms, "agent"),
                   .user = terms_text(terms, "user"),
                   .user_source = terms_text(terms, "user_source"),
                   .session = terms_text(terms, "session"),
                   .key_id = terms_text(terms, "key_id"),
                   .sandbox_id = terms_text(terms, "sandbox_id"),
                   .boundary = terms_text(terms, "boundary")};
}
