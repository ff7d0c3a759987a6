#include "cluster/origin.h"

#define FORMAT 1

char *origin_format(const Origin *origin)
{
    json_auto_t *object =
        json_pack("{si ss sI sb sb}", "format", FORMAT, "address", origin->address, "uid",
                  (json_int_t)origin->uid, "tls", origin->over_tls, "survey", origin->is_survey);

    return json_to_text(object);
}

bool origin_parse(const char *text, Origin *ret_origin, GError **error)
{
    json_auto_t *object = json_parse_object(cursor_from_string(text ?: ""), error);
    Origin origin = {.uid = -1};
    const char *address = "";
    int64_t format = 0;

    if (!object || !field_integer(object, "format", 1, INT32_MAX, &format, error))
        return fail_prefix(error, ORIGIN_HEADER ": ");
    if (format != FORMAT)
        return fail(error, ERR_UNAVAILABLE, "the nodes run releases that cannot work together");
    if (!field_string(object, "address", &address, error) ||
        !field_integer(object, "uid", -1, UINT32_MAX, &origin.uid, error) ||
        !field_bool(object, "tls", &origin.over_tls, error) ||
        !field_bool(object, "survey", &origin.is_survey, error))
        return fail_prefix(error, ORIGIN_HEADER ": ");
    if (!*address || !g_str_is_ascii(address) ||
        g_strlcpy(origin.address, address, sizeof origin.address) >= sizeof origin.address)
        return fail(error, ERR_INVALID, ORIGIN_HEADER ": that is no client's address");
    *ret_origin = origin;
    return true;
}
