/* The routes that build, list and remove templates. */
#include "build/templates.h"

#include "api/native/native.h"
#include "build/build.h"
#include "wire/frame.h"

#define HANGUP_POLL_MS 200
#define READER_IDLE_MS (10 * MINUTE_MS)

static Ask whose(const Call *call)
{
    return (Ask){.agent = http_target_parameter(call->target, "agent"),
                 .user = http_target_parameter(call->target, "user")};
}

/* Without what only the server needs. */
static json_t *describe(json_t *template)
{
    const char *tag = NULL;
    json_t *build = NULL;

    json_object_foreach(field_get(template, "tags"), tag, build)
        for (const char *const *name = (const char *[]){"format", "image", "key", "indexes", NULL};
             *name; name++)
            json_object_del(build, *name);
    return template;
}

/* Sends the log to `stream`, if there is one, and returns how the build ended. */
static json_t *follow(const Call *call, Build *build, Stream *stream)
{
    for (size_t offset = 0;;) {
        json_auto_t *state = build_describe(build, offset, SIZE_MAX, now_ms() + HANGUP_POLL_MS);
        json_t *entry = NULL;
        size_t index = 0;

        json_array_foreach(field_get(state, "log"), index, entry)
            if (stream && !frame_send_json(stream, entry, wait_idle(READER_IDLE_MS), NULL))
                stream = (build_cancel(build), NULL);
        offset += json_array_size(field_get(state, "log"));
        if (!g_str_equal(json_string_value(field_get(state, "status")), "building"))
            return g_steal_pointer(&state);
        if (fd_has_hung_up(call->client.hangup_fd))
            build_cancel(build);
    }
}

static json_t *await_template(const Call *call, Build *build, const json_t *body, Stream *stream,
                              GError **error)
{
    json_auto_t *state = follow(call, build, stream);
    Ask owner = {.agent = field_text(body, "agent")};

    if (field_get(state, "error")) {
        fail_from_json(error, field_get(state, "error"));
        return NULL;
    }
    return describe(templates_get(call->service, &call->client, owner,
                                  json_string_value(field_get(state, "name")), error));
}

static bool stream_build(const Call *call, Build *build, const json_t *body, GError **error)
{
    g_autoptr(Stream) stream = http_exchange_upgrade(call->exchange, STREAM_PROTOCOL, error);
    json_t *template = stream ? await_template(call, build, body, stream, error) : NULL;
    json_auto_t *event = json_pack("{ss so*}", "event", "result", "result", template);

    if (template)
        return frame_send_json(stream, event, wait_idle(READER_IDLE_MS), error);
    if (stream)
        frame_send_error(stream, *error, wait_idle(READER_IDLE_MS));
    build_cancel(build);
    return false;
}

bool serve_template_build(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    static const char *const FIELDS[] = {ORDER_FIELDS, RECIPE_FIELDS, NULL};
    json_auto_t *body = call_read_json(call, FIELDS, error);
    g_autoptr(Build) build = body ? build_new(call->service, &call->client, body, error) : NULL;

    if (!build || !build_start(build, &call->client, body, error))
        return false;
    if (http_exchange_wants_upgrade(call->exchange, STREAM_PROTOCOL))
        return stream_build(call, build, body, error);

    json_auto_t *template = await_template(call, build, body, NULL, error);
    return template && call_respond(call, 201, template, error);
}

bool serve_template_list(const Call *call, G_GNUC_UNUSED const char *id, GError **error)
{
    json_t *templates = templates_list(call->service, &call->client, whose(call), error);
    json_auto_t *body = json_pack("{so}", "templates", templates);

    for (size_t i = 0; i < json_array_size(templates); i++)
        describe(json_array_get(templates, i));
    return templates && call_respond(call, 200, body, error);
}

bool serve_template_remove(const Call *call, const char *id, GError **error)
{
    return templates_remove(call->service, &call->client, whose(call), id, NULL, error) &&
           http_exchange_respond(call->exchange, 204, NULL, (Cursor){0}, error);
}

bool serve_upload_get(const Call *call, const char *id, GError **error)
{
    g_autoptr(Upload) upload = upload_new(call->service, &call->client, whose(call), id, error);
    json_auto_t *body = json_pack("{sb}", "present", upload && upload_is_present(upload));

    return upload && call_respond(call, 200, body, error);
}

bool serve_upload_put(const Call *call, const char *id, GError **error)
{
    g_autoptr(Upload) upload = upload_new(call->service, &call->client, whose(call), id, error);

    return upload && upload_receive(upload, call->exchange, error) &&
           http_exchange_respond(call->exchange, 204, NULL, (Cursor){0}, error);
}
