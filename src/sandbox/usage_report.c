#include "sandbox/usage_report.h"

#include "base/text.h"
#include "record/filter.h"
#include "sandbox/usage.h"
#include "store/usage.h"

#define ROWS_MAX 100000

static bool read_groups(const char *text, UsageQuery *query, GError **error)
{
    g_auto(GStrv) names = g_strsplit(text, ",", -1);
    static const char *const GROUPS[] = {"agent", "user", "session", NULL};

    if (!*names)
        return fail(error, ERR_INVALID, "by: give agent, user, session, or several with commas");
    for (char **name = names; *name; name++)
        if (!g_strv_contains(GROUPS, g_strstrip(*name))) {
            g_autofree char *suggestion = text_suggest(*name, GROUPS);
            return fail(error, ERR_INVALID, "by: cannot group by \"%.100s\"%s", *name, suggestion);
        }
    query->by_agent = g_strv_contains((const char **)names, "agent");
    query->by_user = g_strv_contains((const char **)names, "user");
    query->by_session = g_strv_contains((const char **)names, "session");
    return true;
}

/* Widened to whole hours. */
static bool read_period(const json_t *words, UsageQuery *query, GError **error)
{
    int64_t since_ms = 0, until_ms = 0;

    if (!record_time_parse(words, "since", &since_ms, error) ||
        !record_time_parse(words, "until", &until_ms, error))
        return false;
    if (until_ms && until_ms <= since_ms)
        return fail(error, ERR_INVALID, "\"until\" must be later than \"since\"");
    query->first_hour = since_ms / HOUR_MS;
    query->end_hour = until_ms ? (until_ms + HOUR_MS - 1) / HOUR_MS : INT32_MAX;
    return true;
}

static bool narrow_to_own(const Grant *grant, UsageOwner *only, GError **error)
{
    if (grant->role == ROLE_OPERATOR || grant->role == ROLE_AUDITOR)
        return true;
    if ((only->agent && !g_str_equal(only->agent, grant->agent)) ||
        (only->user && grant->user && !g_str_equal(only->user, grant->user)))
        return fail(error, ERR_DENIED,
                    "the role \"%s\" sees only its own usage; an auditor or operator sees all",
                    ROLE_NAMES[grant->role]);
    only->agent = grant->agent;
    only->user = grant->user ?: only->user;
    return true;
}

/* A connection of its own, so that a long query holds no run up. */
static json_t *sum(UsageQuery query, GError **error)
{
    g_autoptr(Store) store = store_open(PRIVATE_DATA "/fumehood.db", error);
    json_auto_t *rows = store ? store_usage_sum(store, &query, error) : NULL;

    if (json_array_size(rows) > ROWS_MAX)
        return fail_null(error, ERR_TOO_LARGE,
                         "over %d rows; ask for a shorter period, or one agent", ROWS_MAX);
    return g_steal_pointer(&rows);
}

static json_t *total_of(const json_t *rows)
{
    json_t *total = json_object();

    for (UsedKind kind = 0; kind < USED_KIND_COUNT; kind++) {
        double amount = 0;

        for (size_t i = 0; i < json_array_size(rows); i++)
            amount += json_number_value(field_get(json_array_get(rows, i), USED_NAMES[kind]));
        json_object_set_new(total, USED_NAMES[kind],
                            used_is_whole(kind) ? json_integer((json_int_t)amount)
                                                : json_real(amount));
    }
    return total;
}

static json_t *hour_to_json(int64_t hour, bool is_given)
{
    g_autofree char *text = is_given ? units_format_time(hour * HOUR_MS) : NULL;
    return json_from_text(text);
}

json_t *usage_report(Service *service, const Client *client, const json_t *words, GError **error)
{
    UsageQuery query = {.only = {field_text(words, "agent"), field_text(words, "user"),
                                 field_text(words, "session")},
                        .rows_max = ROWS_MAX + 1};
    g_autoptr(Grant) grant =
        service_decide(service, client, &(Ask){ACTION_SEE_USAGE}, NULL, "usage.read", NULL, error);
    json_t *rows = NULL;

    if (!grant || !narrow_to_own(grant, &query.only, error) ||
        !read_groups(field_text(words, "by") ?: "agent", &query, error) ||
        !read_period(words, &query, error) || !usage_settle(error) || !(rows = sum(query, error)))
        return NULL;
    return json_pack("{so so s[s* s* s*] so so}", "since",
                     hour_to_json(query.first_hour, field_text(words, "since")), "until",
                     hour_to_json(query.end_hour, field_text(words, "until")), "by",
                     query.by_agent ? "agent" : NULL, query.by_user ? "user" : NULL,
                     query.by_session ? "session" : NULL, "usage", rows, "total", total_of(rows));
}
