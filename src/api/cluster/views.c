/* Lists and sums over the whole cluster. Each node answers for its own part, by its own check of
 * the caller. */
#include "api/cluster/routers.h"
#include "api/e2b/control.h"
#include "api/native/native.h"
#include "store/usage.h"

static void name_gaps(const Trip *trip, const GArray *answers)
{
    json_auto_t *gaps = survey_gaps(answers);
    g_autoptr(GString) names = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(gaps); i++)
        g_string_append_printf(names, "%s%s", i ? ", " : "",
                               json_string_value(json_array_get(gaps, i)));
    if (names->len > 0)
        http_exchange_add_header(trip->call->exchange, UNREACHABLE_HEADER, names->str);
}

GArray *view_gather(const Trip *trip, const Question *question, Routed *ret_routed, GError **error)
{
    HttpExchange *exchange = trip->call->exchange;
    const Answer *own = NULL;

    *ret_routed = ROUTED_FAILED;
    if (!cluster_is_known(trip->cluster, NULL))
        http_exchange_add_header(exchange, UNREACHABLE_HEADER, "*");

    g_autoptr(GArray) answers = survey(trip->cluster, question, &own);
    if (answer_is_good(own)) {
        name_gaps(trip, answers);
        return g_steal_pointer(&answers);
    }
    if (!own->reply)
        return fail_null(error, ERR_UNAVAILABLE, "this node does not answer at cluster.listen");
    http_exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
    *ret_routed = routed_away_if(http_exchange_respond(
        exchange, own->reply->status, "application/json", cursor_from_array(own->content), error));
    return NULL;
}

static GArray *gather_same(const Trip *trip, Routed *ret_routed, GError **error)
{
    Question question = trip_question(trip, trip->request->target);

    return view_gather(trip, &question, ret_routed, error);
}

/* A sandbox that moves can be seen twice, and a lost one is told of by two nodes. */
static int liveliness(const json_t *item)
{
    const char *state = field_text_or_empty(field_get(item, "item") ?: item, "state");

    return field_get(item, "reason") ? 0 : g_str_equal(state, "paused") ? 1 : 2;
}

/* The items of all answers, by id, each with its "node". A NULL `field` is the answer itself. */
static json_t *unite(const GArray *answers, const char *field, const char *id_field)
{
    json_t *by_id = json_object();

    for (guint i = 0; i < answers->len; i++) {
        const Answer *answer = &g_array_index(answers, Answer, i);
        json_auto_t *content = answer_json(answer);
        json_t *items = field ? field_get(content, field) : content, *item = NULL;
        size_t index = 0;

        json_array_foreach(items, index, item) {
            const json_t *rival = json_object_get(by_id, field_text_or_empty(item, id_field));

            if (!field_get(item, "node"))
                json_object_set_new(item, "node", json_from_text(answer->peer.name));
            if (!rival || liveliness(item) > liveliness(rival))
                json_object_set(by_id, field_text_or_empty(item, id_field), item);
        }
    }
    return by_id;
}

/* `fields` is an array of names. */
static int compare_by(const void *one, const void *other, void *fields)
{
    int order = 0;

    for (size_t i = 0; !order && i < json_array_size(fields); i++) {
        const char *field = json_string_value(json_array_get(fields, i));

        order = strcmp(field_text_or_empty(*(json_t *const *)one, field),
                       field_text_or_empty(*(json_t *const *)other, field));
    }
    return order;
}

static json_t *values_sorted(json_t *object, json_t *fields)
{
    g_autoptr(GPtrArray) values = g_ptr_array_new();
    json_t *sorted = json_array(), *value = NULL;
    const char *key = NULL;

    json_object_foreach(object, key, value)
        g_ptr_array_add(values, value);
    g_ptr_array_sort_with_data(values, compare_by, fields);
    for (guint i = 0; i < values->len; i++)
        json_array_append(sorted, values->pdata[i]);
    return sorted;
}

static Routed view_list(const Trip *trip, const char *field, const char *id_field,
                        const char *time_field, GError **error)
{
    Routed routed = ROUTED_FAILED;
    g_autoptr(GArray) answers = gather_same(trip, &routed, error);

    if (!answers)
        return routed;

    json_auto_t *by_id = unite(answers, field, id_field), *order = json_pack("[s]", time_field);
    json_auto_t *body = json_pack("{so so}", field, values_sorted(by_id, order), "unreachable",
                                  survey_gaps(answers));
    return routed_away_if(call_respond(trip->call, 200, body, error));
}

Routed view_sandboxes(const Trip *trip, GError **error)
{
    return view_list(trip, "sandboxes", "sandbox_id", "started_at", error);
}

Routed view_volumes(const Trip *trip, GError **error)
{
    return view_list(trip, "volumes", "volume_id", "created_at", error);
}

Routed view_checkpoints(const Trip *trip, GError **error)
{
    return view_list(trip, "checkpoints", "checkpoint_id", "created_at", error);
}

Routed view_e2b_volumes(const Trip *trip, GError **error)
{
    Routed routed = ROUTED_FAILED;
    g_autoptr(GArray) answers = gather_same(trip, &routed, error);

    if (!answers)
        return routed;

    json_auto_t *by_id = unite(answers, NULL, "volumeID"), *order = json_pack("[s]", "name");
    json_auto_t *body = values_sorted(by_id, order);
    return routed_away_if(call_respond(trip->call, 200, body, error));
}

/* Each node gives its first entries after the token, and the page is the first of all those. */
Routed view_e2b_page(const Trip *trip, GError **error)
{
    const Call *call = trip->call;
    Routed routed = ROUTED_FAILED;
    g_autoptr(GArray) answers = gather_same(trip, &routed, error);

    if (!answers)
        return routed;

    json_auto_t *by_id = unite(answers, NULL, "id");
    g_autoptr(GArray) entries = page_entries_new();
    const char *id = NULL;
    json_t *placed = NULL;
    json_object_foreach(by_id, id, placed) {
        PageEntry entry = {json_incref(field_get(placed, "item")),
                           json_integer_value(field_get(placed, "time_ms")), id};
        g_array_append_val(entries, entry);
    }
    return routed_away_if(respond_with_page(
        &(E2bCall){call->service, call->exchange, call->target}, entries,
        g_strcmp0(http_target_parameter(call->target, "order"), "asc") != 0, error));
}

static void add_amounts(json_t *sum, const json_t *row)
{
    for (UsedKind kind = 0; kind < USED_KIND_COUNT; kind++) {
        const json_t *one = field_get(sum, USED_NAMES[kind]);
        const json_t *other = field_get(row, USED_NAMES[kind]);
        double amount = json_number_value(one) + json_number_value(other);

        json_object_set_new(sum, USED_NAMES[kind],
                            used_is_whole(kind) ? json_integer((json_int_t)amount)
                                                : json_real(amount));
    }
}

static void add_rows(json_t *by_owner, const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        g_autofree char *owner =
            g_strjoin("\n", field_text_or_empty(row, "agent"), field_text_or_empty(row, "user"),
                      field_text_or_empty(row, "session"), NULL);

        if (json_object_get(by_owner, owner))
            add_amounts(json_object_get(by_owner, owner), row);
        else
            json_object_set(by_owner, owner, row);
    }
}

Routed view_usage(const Trip *trip, GError **error)
{
    Routed routed = ROUTED_FAILED;
    g_autoptr(GArray) answers = gather_same(trip, &routed, error);
    json_auto_t *by_owner = json_object(), *total = json_object(), *report = json_object();

    if (!answers)
        return routed;
    for (guint i = 0; i < answers->len; i++) {
        json_auto_t *part = answer_json(&g_array_index(answers, Answer, i));

        json_object_update_missing(report, part);
        add_rows(by_owner, field_get(part, "usage"));
        add_amounts(total, field_get(part, "total"));
    }
    json_object_update_new(report, json_pack("{so sO so}", "usage",
                                             values_sorted(by_owner, field_get(report, "by")),
                                             "total", total, "unreachable", survey_gaps(answers)));
    return routed_away_if(call_respond(trip->call, 200, report, error));
}
