/* A snapshot's folder in a cluster's storage: {"format", "manifest", "parts": {NAME: receipt},
 * "processor"?}. It holds no program, as a node restores only on its own. */
#pragma once

#include "sandbox/snapshots.h"

MUST_CHECK json_t *cargo_send(Service *service, const Snapshot *snapshot, GError **error);
/* Makes the folder of the snapshot that `description` describes, and gets its template's image,
 * which the result holds. The description is changed to name that image. ERR_UNAVAILABLE, before
 * anything is fetched, if its processes could not go on here; ERR_FAILED if it is damaged. */
MUST_CHECK Template *cargo_receive(Service *service, json_t *description, const json_t *cargo,
                                   GError **error);
/* `cargo` may be NULL. */
void cargo_discard(Service *service, const json_t *cargo);
