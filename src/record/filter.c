#include "record/filter.h"

#include <string.h>

#include "base/units.h"

bool record_time_parse(const json_t *words, const char *name, int64_t *time_ms, GError **error)
{
    const char *text = field_text(words, name);
    int64_t ago_ms = 0;

    if (!text)
        return true;
    /* A bare number could be a year, an age or a Unix time. */
    if (*text && g_ascii_isalpha(text[strlen(text) - 1]) &&
        units_parse_duration(text, &ago_ms, NULL)) {
        *time_ms = MAX(1, wall_ms() - ago_ms);
        return true;
    }

    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autofree char *midnight = g_strconcat(text, "T00:00:00", NULL);
    g_autoptr(GDateTime) time =
        g_date_time_new_from_iso8601(strchr(text, ':') ? text : midnight, utc);
    if (!time || !strchr(text, '-'))
        return fail(error, ERR_INVALID,
                    "%s: \"%.100s\" is not a time; write one like 2026-03-01, "
                    "2026-03-01T09:30:00Z, or 2h for two hours ago",
                    name, text);
    *time_ms = MAX(1, g_date_time_to_unix(time) * SECOND_MS +
                          g_date_time_get_microsecond(time) / G_TIME_SPAN_MILLISECOND);
    return true;
}

bool record_flag_parse(const json_t *words, const char *name, bool *ret_value, GError **error)
{
    const char *text = field_text(words, name) ?: "0";

    *ret_value = g_str_equal(text, "1") || g_str_equal(text, "true");
    return *ret_value || g_str_equal(text, "0") || g_str_equal(text, "false") ||
           fail(error, ERR_INVALID, "%s must be true or false", name);
}

bool record_filter_parse(const json_t *words, RecordFilter *ret_filter, GError **error)
{
    RecordFilter filter = {.session = field_text(words, "session"),
                           .agent = field_text(words, "agent"),
                           .user = field_text(words, "user"),
                           .sandbox_id = field_text(words, "sandbox"),
                           .event = field_text(words, "event")};

    if (!record_flag_parse(words, "refused", &filter.refused, error) ||
        !record_time_parse(words, "since", &filter.since_ms, error) ||
        !record_time_parse(words, "until", &filter.until_ms, error))
        return false;
    if (filter.until_ms && filter.until_ms <= filter.since_ms)
        return fail(error, ERR_INVALID, "until must be later than since");
    *ret_filter = filter;
    return true;
}
