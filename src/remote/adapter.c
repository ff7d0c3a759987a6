#include "remote/adapter.h"

static const struct {
    const char *op;
    bool (*serve)(const Operation *operation, GError **error);
} OPERATIONS[] = {
    {"exec", adapt_exec}, {"signal", adapt_signal}, {"put", adapt_put},
    {"get", adapt_get},   {"stat", adapt_stat},     {"mkdir", adapt_mkdir},
    {"move", adapt_move}, {"remove", adapt_remove}, {"list", adapt_list},
    {"read", adapt_read}, {"write", adapt_write},
};

static const char *const LACKING[][2] = {
    {"watch", "watch files"},
    {"connect", "offer its ports, and so has no code interpreter"},
};

const char *operation_text(const Operation *operation, const char *name)
{
    return json_to_string(field_get(operation->request, name)) ?: "";
}

const char *operation_user(const Operation *operation)
{
    if (json_is_true(field_get(operation->request, "root")))
        return "root";
    return json_to_string(field_get(operation->request, "user")) ?: GUEST_USER;
}

bool operation_reply(const Operation *operation, json_t *reply, GError **error)
{
    json_auto_t *owned = reply;
    return frame_send_json(operation->server, owned, wait_unbounded(), error);
}

/* Returns whether the connection can carry another. */
static bool serve_operation(Provider *provider, Stream *server, GError **error)
{
    json_auto_t *request =
        frame_receive_json(server, GUEST_REQUEST_SIZE_MAX, wait_unbounded(), error);
    Operation operation = {provider, server, request,
                           wait_or_hangup(wait_unbounded(), stream_fd(server))};
    const char *op = operation_text(&operation, "op"), *lacking = "do this";

    if (!request)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(OPERATIONS); i++)
        if (g_str_equal(op, OPERATIONS[i].op))
            return OPERATIONS[i].serve(&operation, error) && !g_str_equal(op, "exec");
    for (size_t i = 0; i < G_N_ELEMENTS(LACKING); i++)
        if (g_str_equal(op, LACKING[i][0]))
            lacking = LACKING[i][1];
    return fail(error, ERR_INVALID, "a remote sandbox cannot %s; use a local tier", lacking);
}

void adapter_serve(Provider *provider, Stream *server)
{
    g_autoptr(GError) error = NULL;
    Cursor unread = {0};

    while (serve_operation(provider, server, &error))
        continue;
    if (error && !error_is(error, ERR_CLOSED))
        frame_send_error(server, error, wait_unbounded());

    /* Closing with input unread would reset the connection, and lose the last reply. */
    while (stream_read(server, FRAME_BYTES_MAX, wait_unbounded(), &unread, NULL) && unread.size > 0)
        continue;
}
