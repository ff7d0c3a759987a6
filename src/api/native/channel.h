/* How a task's bytes travel: in the JSON of request and reply, or, after an upgrade, as frames. */
#pragma once

#include "api/native/native.h"
#include "sandbox/task.h"

typedef struct Channel Channel;

/* Checks the body's `files` and `stdin`, which it borrows. */
MUST_CHECK Channel *channel_new(const Call *call, json_t *body, GError **error);
void channel_free(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_free)

/* Once there is a sandbox: from here on, errors go through channel_fail. */
MUST_CHECK TaskIo *channel_open(Channel *channel, const Sandbox *sandbox, GError **error);
MUST_CHECK TaskIo *channel_open_for(Channel *channel, json_t *description, GError **error);
/* Adds what was kept of the output, and of the output files, to a result. */
void channel_describe_output(Channel *channel, json_t *result);
MUST_CHECK bool channel_finish(Channel *channel, int status, json_t *result, GError **error);
/* Finishes with a task's result. `description` is that of its sandbox. */
MUST_CHECK bool channel_finish_task(Channel *channel, json_t *description, const Outcome *outcome,
                                    GError **error);
/* Tells a streaming client; others get the usual HTTP error. Returns false. */
bool channel_fail(Channel *channel, const GError *problem);
