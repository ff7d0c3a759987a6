/* The seccomp allowlist under which a jailed program reads hostile bytes. */
#pragma once

#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/error.h"

#define NAMESPACE_FLAGS                                                                           \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | \
     CLONE_NEWNET)

/* Conditions on the argument of that index. */
/* clang-format off */
#define ARGUMENT_IS(index, value) {index, SCMP_CMP_EQ, value, 0}
#define ARGUMENT_MASKED(index, mask, value) {index, SCMP_CMP_MASKED_EQ, mask, value}
/* clang-format on */
#define MAPS_NO_CODE ARGUMENT_MASKED(2, PROT_EXEC, 0)
#define CLONES_A_THREAD ARGUMENT_MASKED(0, CLONE_THREAD | NAMESPACE_FLAGS, CLONE_THREAD)
/* With other flags, a send can aim a socket somewhere new. */
#define SENDS_PLAINLY(index) ARGUMENT_MASKED(index, ~(scmp_datum_t)(MSG_DONTWAIT | MSG_NOSIGNAL), 0)

typedef struct {
    int call;
    unsigned count;
    struct scmp_arg_cmp conditions[2];
} Allowance;

typedef struct {
    const int *allowed; /* with any arguments */
    size_t allowed_count;
    const Allowance *conditional;
    size_t conditional_count;
    const int *declined; /* these fail with ENOSYS */
    size_t declined_count;
    bool declines_the_rest; /* else any other call kills the process */
    bool has_threads;       /* already */
} CallFilter;

#define CALLS(array) array, G_N_ELEMENTS(array)

/* For good. It also forbids core dumps and tracing, as these programs come to hold secrets. */
MUST_CHECK bool call_filter_load(const CallFilter *plan, GError **error);
