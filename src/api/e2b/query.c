#include <inttypes.h>

#include "api/e2b/control.h"

#define PAGE_SIZE_MAX 100

bool query_number(const E2bCall *call, const char *name, int64_t min, int64_t max, int64_t *value,
                  GError **error)
{
    const char *text = http_target_parameter(call->target, name);

    return !text || g_ascii_string_to_signed(text, 10, min, max, value, NULL) ||
           fail(error, ERR_INVALID, "%s must be a whole number from %" PRId64 " to %" PRId64, name,
                min, max);
}

static void entry_clear(void *entry)
{
    json_decref(((PageEntry *)entry)->item);
}

GArray *page_entries_new(void)
{
    GArray *entries = g_array_new(false, false, sizeof(PageEntry));

    g_array_set_clear_func(entries, entry_clear);
    return entries;
}

static int compare(const void *first, const void *second, void *newest_first)
{
    const PageEntry *one = first, *other = second;
    int order = (one->time_ms > other->time_ms) - (one->time_ms < other->time_ms)
                    ?: strcmp(one->id, other->id);

    return *(bool *)newest_first ? -order : order;
}

static bool parse_token(const char *token, PageEntry *ret_last, GError **error)
{
    Cursor rest = cursor_from_string(token);
    uint64_t time_ms = 0;

    if (!cursor_take_decimal(&rest, &time_ms) || time_ms > INT64_MAX ||
        !cursor_take_literal(&rest, "-"))
        return fail(error, ERR_INVALID, "nextToken is not one that this server gave");
    *ret_last = (PageEntry){NULL, (int64_t)time_ms, (const char *)rest.data};
    return true;
}

/* For another node: with its place in the order. */
static json_t *placed(const PageEntry *entry)
{
    return json_pack("{sO sI ss}", "item", entry->item, "time_ms", (json_int_t)entry->time_ms, "id",
                     entry->id);
}

bool respond_with_page(const E2bCall *call, GArray *entries, bool newest_first, GError **error)
{
    const char *token = http_target_parameter(call->target, "nextToken");
    json_auto_t *page = json_array();
    int64_t limit = PAGE_SIZE_MAX;
    PageEntry last = {0};

    if (!query_number(call, "limit", 1, INT32_MAX, &limit, error) ||
        (token && !parse_token(token, &last, error)))
        return false;

    /* With one more, another node can tell whether there is a next page. */
    limit = MIN(limit, PAGE_SIZE_MAX) + call->is_survey;
    g_array_sort_with_data(entries, compare, &newest_first);
    for (guint i = 0; i < entries->len; i++) {
        const PageEntry *entry = &g_array_index(entries, PageEntry, i);

        if (last.id && compare(entry, &last, &newest_first) <= 0)
            continue;
        if (last.id && json_array_size(page) == (size_t)limit) {
            g_autofree char *next = g_strdup_printf("%" PRId64 "-%s", last.time_ms, last.id);
            http_exchange_add_header(call->exchange, "X-Next-Token", next);
            break;
        }
        json_array_append_new(page, call->is_survey ? placed(entry) : json_incref(entry->item));
        last = *entry;
    }
    return e2b_respond(call, 200, page, error);
}
