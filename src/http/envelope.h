/* The messages of a Connect stream: a flag byte, a 32-bit length, then JSON. */
#pragma once

#include "base/fields.h"
#include "http/multipart.h"

#define ENVELOPE_MESSAGE 0
#define ENVELOPE_END 2

/* Holds no resources. Set the first two, and leave the third empty. */
typedef struct {
    ByteSource *source;
    void *context;
    Cursor unread;
    bool is_reply; /* whose last message, of ENVELOPE_END, is read as any other */
} EnvelopeReader;

/* Leaves `*ret_message` NULL at the end of the body. Memory grows only as bytes arrive. */
MUST_CHECK bool envelope_read(EnvelopeReader *reader, size_t size_max, json_t **ret_message,
                              GError **error);
GByteArray *envelope_make(uint8_t flag, const json_t *message);
