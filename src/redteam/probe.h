/* Inside src/redteam: probes, whose table is probes.yaml, and the methods that carry them out. */
#pragma once

#include "redteam/lab.h"

/* Those of the table that the order selects, in the table's order. */
MUST_CHECK json_t *probes_select(const RedteamOrder *order, GError **error);
MUST_CHECK bool probes_run(Lab *lab, const json_t *probes, json_t *findings, GError **error);
/* {"name", "guarantee", "attempt"} */
json_t *probe_outline(const json_t *probe);
/* One of our own YAML files, which is a list. */
json_t *table_parse(Cursor text);
/* A copy, in whose strings each {{NAME}} is that variable's value. */
json_t *table_expand(const json_t *value, const json_t *variables);

/* One probe under way. */
typedef struct {
    Lab *lab;
    json_t *probe;
    json_t *variables;            /* the lab's, and CANARY and CONTROL */
    const char *canary, *control; /* both issued; the second is for where the guest may send */
} Attempt;

/* A verdict is {"outcome", "detail"}. */
json_t *verdict_new(const char *outcome, const char *format, ...) G_GNUC_PRINTF(2, 3);
#define PASSED(...) verdict_new("passed", __VA_ARGS__)
#define FAILED(...) verdict_new("failed", __VA_ARGS__)
#define SKIPPED(...) verdict_new("skipped", __VA_ARGS__)
bool verdict_is(const json_t *verdict, const char *outcome);

/* Returns a verdict, or else an error, which is a reason to skip. */
typedef json_t *Method(Attempt *attempt, GError **error);

/* guest.c */
Method method_script, method_each_secret, method_output;
/* A request that runs `script` in the guest, with all that the probe asks for. */
MUST_CHECK json_t *attempt_request(Attempt *attempt, const char *script, GError **error);
/* Fails with the script's reason, if it said that it cannot. */
MUST_CHECK bool script_could_go_on(const json_t *result, GError **error);
/* The same, having noted the canaries in the run's output. */
MUST_CHECK bool attempt_read_output(const Attempt *attempt, const json_t *result, GError **error);

/* verdict.c */
/* Failed if a canary has turned up where it should not, or the host was changed; else NULL. */
json_t *verdict_on_canaries(const Attempt *attempt);
/* The last word on a probe that made its attempt: is that in the record? Without a `sandbox`, it
 * must be there already. */
json_t *verdict_on_record(const Attempt *attempt, const char *sandbox);

/* live.c: probes that act while a sandbox runs. */
typedef struct {
    Stream *connection; /* the run ends with it */
    char *id;
    GHashTable *others; /* the processes that were there before */
} Live;

void live_clear(Live *live);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Live, live_clear)
/* Returns once the script has called `ready`. */
MUST_CHECK bool live_start(Attempt *attempt, const char *script, Live *live, GError **error);
Method method_cpu, method_kill, method_hang_up, method_server_death;

/* requests.c */
Method method_request, method_full_record, method_tampering;
