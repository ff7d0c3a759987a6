#include "remote/clerk.h"

#include "http/target.h"

#define ALL_TRAFFIC "0.0.0.0/0"
#define MARK_KEY "cleanup"
#define TOKEN_LENGTH_MAX 4096
#define REPORTED_NUMBER_MAX (INT64_C(1) << 32)

/* From 0.5.2 on, envd can close a command's input. */
static bool envd_is_recent(Cursor version)
{
    static const uint64_t OLDEST[] = {0, 5, 2};

    for (size_t i = 0; i < G_N_ELEMENTS(OLDEST); i++) {
        Cursor part = cursor_take_field(&version, ".");
        uint64_t number = 0;

        if (!cursor_take_decimal(&part, &number))
            return false;
        if (number != OLDEST[i])
            return number > OLDEST[i];
    }
    return true;
}

static json_t *describe_wish(const json_t *order)
{
    json_t *allow = field_get(order, "allow");

    return json_pack(
        "{sO sO sO sO sb sb sb s{sO} s{sb s[s] sO*}}", "templateID", field_get(order, "template"),
        "timeout", field_get(order, "seconds"), "cpuCount", field_get(order, "cpus"), "memoryMB",
        field_get(order, "memory_mb"), "secure", true, "autoPause", false, "allow_internet_access",
        false, "metadata", MARK_KEY, field_get(order, "mark"), "network", "allowPublicTraffic",
        false, "denyOut", ALL_TRAFFIC, "allowOut", json_array_size(allow) > 0 ? allow : NULL);
}

static json_t *create(Provider *provider, const json_t *order, GError **error)
{
    g_auto(Call) call = {provider, wait_for(REMOTE_CALL_MS)};
    g_autoptr(GError) problem = NULL;
    json_auto_t *wish = describe_wish(order);
    json_auto_t *made = call_json(&call, "POST", "/sandboxes", NULL, wish, &problem);
    const char *token = field_text(made, "envdAccessToken") ?: "";

    if (!made && (!call.stream || call_status(&call) / 100 == 4))
        return json_pack("{so}", "refusal", error_to_json(problem));
    if (!made)
        return fail_null(error, problem->code, "%s", problem->message);
    if (!remote_id_is_valid(field_text(made, "sandboxID")))
        return fail_null(error, ERR_FAILED, "the provider gave no usable sandbox id");

    bool has_token = *token && strlen(token) <= TOKEN_LENGTH_MAX &&
                     http_is_header_value(cursor_from_string(token));
    return json_pack("{ss ss* sb}", "sandbox_id", field_text(made, "sandboxID"), "token",
                     has_token ? token : NULL, "is_recent",
                     envd_is_recent(json_to_cursor(field_get(made, "envdVersion"))));
}

static bool is_among(const json_t *list, const json_t *wanted)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), wanted))
            return true;
    return false;
}

/* A provider that does not know a field passes over it, and then does not report it either. */
static bool check_network(const json_t *detail, const json_t *allow, GError **error)
{
    const json_t *network = field_get(detail, "network"), *allowed = field_get(network, "allowOut");
    json_auto_t *all = json_string(ALL_TRAFFIC);
    bool is_as_asked = !allowed || json_is_array(allowed);

    if (!json_is_false(field_get(detail, "allowInternetAccess")) &&
        !is_among(field_get(network, "denyOut"), all))
        return fail(error, ERR_UNAVAILABLE, "the provider does not confirm that egress is denied");
    for (size_t i = 0; i < json_array_size(allowed); i++)
        is_as_asked = is_as_asked && is_among(allow, json_array_get(allowed, i));
    for (size_t i = 0; i < json_array_size(allow); i++)
        is_as_asked = is_as_asked && is_among(allowed, json_array_get(allow, i));
    if (!is_as_asked)
        return fail(error, ERR_UNAVAILABLE, "the provider allows other egress than was granted");
    return json_is_false(field_get(network, "allowPublicTraffic")) ||
           fail(error, ERR_UNAVAILABLE,
                "the provider does not confirm that the sandbox's ports are closed to the public");
}

static json_t *reported(const json_t *detail, const char *name, int64_t unit)
{
    json_int_t count = json_integer_value(field_get(detail, name));
    return json_integer(CLAMP(count, 0, REPORTED_NUMBER_MAX) * unit);
}

static json_t *inspect(Provider *provider, const json_t *order, GError **error)
{
    g_auto(Call) call = {provider, wait_for(REMOTE_CALL_MS)};
    g_autofree char *target = g_strconcat("/sandboxes/", field_text(order, "sandbox_id"), NULL);
    json_auto_t *detail = call_json(&call, "GET", target, NULL, NULL, error);
    const char *on_timeout = field_text(field_get(detail, "lifecycle"), "onTimeout") ?: "kill";

    if (!detail || !check_network(detail, field_get(order, "allow"), error))
        return NULL;
    if (!g_str_equal(on_timeout, "kill"))
        return fail_null(error, ERR_UNAVAILABLE,
                         "the provider would keep the sandbox after its time is up");
    return json_pack("{so so so}", "cpus", reported(detail, "cpuCount", 1000), "memory",
                     reported(detail, "memoryMB", MIB), "disk",
                     reported(detail, "diskSizeMB", MIB));
}

/* A call about one sandbox, which the provider may no longer have. */
static bool act_on(Provider *provider, const char *method, const char *id, const char *action,
                   const json_t *message, bool *ret_was_there, GError **error)
{
    g_auto(Call) call = {provider, wait_for(REMOTE_CALL_MS)};
    g_autoptr(GError) problem = NULL;

    if (!remote_id_is_valid(id))
        return fail(error, ERR_FAILED, "the provider gave no usable sandbox id");

    g_autofree char *target = g_strconcat("/sandboxes/", id, action, NULL);
    json_auto_t *reply = call_json(&call, method, target, NULL, message, &problem);
    *ret_was_there = reply != NULL;
    return reply || call_status(&call) == 404 || fail(error, problem->code, "%s", problem->message);
}

static json_t *renew(Provider *provider, const json_t *order, GError **error)
{
    json_auto_t *message = json_pack("{sO}", "timeout", field_get(order, "seconds"));
    bool is_there = false;

    return act_on(provider, "POST", field_text(order, "sandbox_id"), "/timeout", message, &is_there,
                  error)
               ? json_pack("{sb}", "is_gone", !is_there)
               : NULL;
}

static json_t *list_marked(Provider *provider, const char *mark, GError **error)
{
    g_auto(Call) call = {provider, wait_for(REMOTE_CALL_MS)};
    g_autoptr(GString) target = g_string_new("/v2/sandboxes");
    g_autofree char *filter = g_strconcat(MARK_KEY "=", mark, NULL);

    http_query_append(target, "metadata", filter);
    json_auto_t *list = call_json(&call, "GET", target->str, NULL, NULL, error);
    if (list && !json_is_array(list))
        return fail_null(error, ERR_FAILED, "the provider's list of sandboxes is not one");
    return g_steal_pointer(&list);
}

static json_t *destroy(Provider *provider, const json_t *order, GError **error)
{
    const char *id = field_text(order, "sandbox_id"), *mark = field_text(order, "mark") ?: "";
    json_auto_t *list = id ? NULL : list_marked(provider, mark, error);
    bool found = false;

    if (id ? !act_on(provider, "DELETE", id, "", NULL, &found, error) : !list)
        return NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *listed = json_array_get(list, i);

        /* A provider that passes over the filter lists other people's too. */
        if (g_strcmp0(field_text(field_get(listed, "metadata"), MARK_KEY), mark) == 0 &&
            !act_on(provider, "DELETE", field_text(listed, "sandboxID"), "", NULL, &found, error))
            return NULL;
    }
    return json_pack("{sb}", "found", found);
}

json_t *clerk_serve(Provider *provider, const json_t *order, GError **error)
{
    static const struct {
        const char *op;
        json_t *(*serve)(Provider *provider, const json_t *order, GError **error);
    } ORDERS[] = {{"create", create}, {"inspect", inspect}, {"renew", renew}, {"destroy", destroy}};

    for (size_t i = 0; i < G_N_ELEMENTS(ORDERS); i++)
        if (g_strcmp0(field_text(order, "op"), ORDERS[i].op) == 0)
            return ORDERS[i].serve(provider, order, error);
    return fail_null(error, ERR_PROTOCOL, "a clerk has no such order");
}
