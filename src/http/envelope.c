#include "http/envelope.h"

#define HEADER_SIZE 5

/* Stops short only at the end of the body. */
static bool gather(EnvelopeReader *reader, GByteArray *into, size_t size, GError **error)
{
    while (into->len < size) {
        if (cursor_is_empty(&reader->unread) &&
            !reader->source(reader->context, &reader->unread, error))
            return false;
        if (cursor_is_empty(&reader->unread))
            break;
        bytes_append(into, cursor_take_at_most(&reader->unread, size - into->len));
    }
    return true;
}

bool envelope_read(EnvelopeReader *reader, size_t size_max, json_t **ret_message, GError **error)
{
    g_autoptr(GByteArray) header = g_byte_array_new(), text = g_byte_array_new();
    uint8_t flag = 0;
    uint32_t size = 0;

    *ret_message = NULL;
    if (!gather(reader, header, HEADER_SIZE, error))
        return false;
    if (header->len == 0)
        return true;

    Cursor fields = cursor_from_array(header);
    if (!cursor_take_u8(&fields, &flag) || !cursor_take_u32(&fields, &size))
        return fail(error, ERR_PROTOCOL, "the stream ends inside a message's header");
    if (flag != ENVELOPE_MESSAGE && !(reader->is_reply && flag == ENVELOPE_END))
        return fail(error, ERR_PROTOCOL, "a message has flags %u; send plain JSON, uncompressed",
                    flag);
    if (size > size_max)
        return fail(error, ERR_TOO_LARGE, "a message of %u bytes is over the limit of %zu", size,
                    size_max);
    if (!gather(reader, text, size, error))
        return false;
    if (text->len < size)
        return fail(error, ERR_PROTOCOL, "the stream ends inside a message");
    return (*ret_message = json_parse_object(cursor_from_array(text), error)) != NULL;
}

GByteArray *envelope_make(uint8_t flag, const json_t *message)
{
    g_autofree char *text = json_to_text(message);
    Cursor payload = cursor_from_string(text);
    GByteArray *envelope = g_byte_array_sized_new((guint)(HEADER_SIZE + payload.size));

    bytes_append_integer(envelope, flag, 1);
    bytes_append_integer(envelope, payload.size, 4);
    bytes_append(envelope, payload);
    return envelope;
}
