/* A keeper builds one sandbox (keeper_build.c), serves the server's requests about it
 * (keeper_requests.c), and watches it from outside its cgroups until it ends it (keeper.c). */
#pragma once

#include "launcher/launcher.h"

#define KEEPER_REPLY_WAIT_MS (10 * SECOND_MS)

typedef struct {
    Box *box;
    pid_t gate;
    int64_t deadline;
    int64_t cpu_us_before; /* what it took to start, and to wait in a pool */
    int report_fd;
    int frozen_fd; /* cgroup_freeze's, while it is frozen */
    bool cpu_is_limited;
} Keeper;

/* Replies to the server with the descriptors of KEEPER_FD_*. */
MUST_CHECK bool keeper_build(Keeper *keeper, GError **error);
/* Returns false if the sandbox must end. */
MUST_CHECK bool keeper_serve_request(Keeper *keeper);

json_t *keeper_pressure(const Keeper *keeper);
json_t *keeper_consumption(const Keeper *keeper);
