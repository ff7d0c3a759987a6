#include "base/call_filter.h"

#include <errno.h>
#include <sys/prctl.h>

static int add_rules(scmp_filter_ctx filter, const CallFilter *plan)
{
    int result = 0;

    for (size_t i = 0; i < plan->allowed_count && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, plan->allowed[i], 0);
    for (size_t i = 0; i < plan->conditional_count && result == 0; i++) {
        const Allowance *rule = &plan->conditional[i];

        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call, rule->count,
                                        rule->conditions);
    }
    for (size_t i = 0; i < plan->declined_count && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), plan->declined[i], 0);
    return result;
}

bool call_filter_load(const CallFilter *plan, GError **error)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot forbid core dumps");

    scmp_filter_ctx filter =
        seccomp_init(plan->declines_the_rest ? SCMP_ACT_ERRNO(ENOSYS) : SCMP_ACT_KILL_PROCESS);
    if (!filter)
        return fail(error, ERR_UNAVAILABLE, "cannot use seccomp");

    int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    if (result == 0 && plan->has_threads)
        result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    result = result ?: add_rules(filter, plan) ?: seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0 || fail_errno(error, "cannot load the seccomp filter");
}
