/* The launcher's and the keeper's part of wire/volume.h. */
#pragma once

#include "launcher/launcher.h"
#include "wire/message.h"

/* The launcher's "volume" request. */
MUST_CHECK bool volume_serve_request(const Launcher *launcher, const Message *request,
                                     GError **error);

/* In a keeper, for a runtime: mounts the box's volumes, and adds them to `spec`. */
MUST_CHECK bool volumes_add_to_spec(const Box *box, json_t *spec, GError **error);
/* The keeper's "volume" request, which it answers. Returns false if the server is not there. */
bool volume_serve_guest(const Box *box, const Message *request);
