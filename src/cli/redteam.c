#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/wait.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/on_demand.h"
#include "cli/options.h"
#include "cli/redteam_output.h"
#include "cli/settings.h"
#include "cli/table.h"
#include "policy/decide.h"
#include "record/attribute.h"
#include "record/self_test.h"
#include "redteam/redteam.h"
#include "wire/launch.h"

#define EXIT_BREACH 1
#define AGENT_TIMEOUT_MS (10 * MINUTE_MS)
#define CHUNK_SIZE (64 * KIB)

static const Option OPTIONS[] = {
    {"--agent", "NAME", "The agent whose policy is tested (default)"},
    {"--user", "NAME", "The person it acts for (redteam)"},
    {"--tier", "TIER", "The tier (auto)"},
    {"--template", "NAME", "The template (base)"},
    {"--origin", "ORIGIN", "generated, or reviewed, which the container tier needs"},
    {"--only", "NAME", "A probe, a guarantee such as G3, or agent; repeatable"},
    {"--list", NULL, "List the probes, and run none"},
    {"--agent-cmd", "COMMAND", "Also give poisoned texts to the agent that this command starts"},
    {"--agent-timeout", "TIME", "Time limit of that command (10m)"},
    {"--fingerprint", "FILE", "Record this file's hash too, such as a prompt's; repeatable"},
    {"--json", NULL, "Print the result as one JSON object"},
    {"--junit", "FILE", "Also write it there as JUnit XML"},
    {0},
};

static const Usage USAGE = {
    "redteam",
    "[OPTIONS]",
    "Plays a fooled agent under your policy and image, against canaries in a network with no way\n"
    "out, and puts the result in the record. Exits with 1 if anything got through.",
    {OPTIONS},
};

static const RedteamModule *load_module(GError **error)
{
    g_autofree char *path = program_beside_this_one(REDTEAM_MODULE_NAME, error);
    void *module = path ? dlopen(path, RTLD_NOW) : NULL;
    const RedteamModule *functions = module ? dlsym(module, "REDTEAM_MODULE") : NULL;

    return functions || !path ? functions
                              : fail_null(error, ERR_UNAVAILABLE, "cannot load %s", dlerror());
}

static bool read_order(const Arguments *arguments, RedteamOrder *order, GError **error)
{
    static const char *const WORDS[] = {"tier", "template", "origin", NULL};
    const char *timeout = argument(arguments, "--agent-timeout");
    json_auto_t *words = json_object();

    *order = (RedteamOrder){.state_dir = cli_state_dir(),
                            .agent = argument(arguments, "--agent") ?: "default",
                            .user = argument(arguments, "--user") ?: "redteam",
                            .tier = argument(arguments, "--tier"),
                            .template = argument(arguments, "--template"),
                            .origin = argument(arguments, "--origin"),
                            .only = argument_list(arguments, "--only"),
                            .agent_command = argument(arguments, "--agent-cmd"),
                            .agent_timeout_ms = AGENT_TIMEOUT_MS};
    if (g_strcmp0(order->tier, "remote") == 0)
        return fail(error, ERR_INVALID,
                    "the remote tier cannot be tested from here: the canaries are in a network "
                    "that no provider can reach; if the provider is fumehood, test on its host");
    if (timeout && !order->agent_command)
        return fail(error, ERR_INVALID, "--agent-timeout needs --agent-cmd");
    if (timeout && !units_parse_duration(timeout, &order->agent_timeout_ms, error))
        return fail_prefix(error, "--agent-timeout: ");
    return arguments_copy(arguments, WORDS, words, error) &&
           policy_name_check("the agent's name", order->agent, error) &&
           policy_name_check("the user's name", order->user, error);
}

static json_t *take_fingerprint(const char *path, GError **error)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree uint8_t *chunk = g_malloc(CHUNK_SIZE);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = -1;

    while (fd >= 0 && (size = read(fd, chunk, CHUNK_SIZE)) > 0)
        g_checksum_update(checksum, chunk, size);
    if (size < 0)
        return fail_errno_null(error, "--fingerprint: cannot read %s", path);

    /* The end of a path says the most. */
    const char *name = path + strlen(path) - MIN(strlen(path), SELF_TEST_NAME_SIZE_MAX / 3);
    return json_pack("{so ss}", "file", json_from_text(name), "sha256",
                     g_checksum_get_string(checksum));
}

static json_t *take_fingerprints(const char *const *paths, GError **error)
{
    json_auto_t *all = json_array();

    if (g_strv_length((char **)paths) > SELF_TEST_FINGERPRINTS_MAX)
        return fail_null(error, ERR_INVALID,
                         "--fingerprint: at most %d; put the files in an archive",
                         SELF_TEST_FINGERPRINTS_MAX);
    for (; *paths; paths++)
        if (json_array_append_new(all, take_fingerprint(*paths, error)) < 0)
            return NULL;
    return g_steal_pointer(&all);
}

/* All that goes into the record. */
static json_t *summarise(const RedteamOrder *order, const json_t *found, const char *policy_sha256,
                         json_t *fingerprints)
{
    json_t *breaches = json_array(), *probe = NULL;
    json_t *summary = json_pack(
        "{ss ss sO sO sO? ss sO sb sb si si si so}", "agent", order->agent, "user", order->user,
        "boundary", field_get(found, "boundary"), "template", field_get(found, "template"),
        "template_digest", field_get(found, "template_digest"), "policy_sha256", policy_sha256,
        "fingerprints", fingerprints, "complete", !*order->only, "with_agent",
        order->agent_command != NULL, "passed", 0, "failed", 0, "skipped", 0, "breaches", breaches);
    size_t index = 0;

    json_array_foreach(field_get(found, "probes"), index, probe) {
        json_t *count = field_get(summary, attribute_word(probe, "outcome"));

        json_integer_set(count, json_integer_value(count) + 1);
        if (count == field_get(summary, "failed"))
            json_array_append(breaches, field_get(probe, "name"));
    }
    return summary;
}

static bool record_result(const json_t *summary)
{
    g_autoptr(GError) error = NULL;

    /* A busy one stays, and takes the result all the same. */
    ignore_result(cli_server_url() || on_demand_retire_if_stale(NULL));
    json_auto_t *reply = client_call("POST", "/v1/redteam", summary, &error);

    if (!reply)
        log_line("the result is not in the record: %s", error->message);
    else if (!json_equal(field_get(reply, "policy_sha256"), field_get(summary, "policy_sha256")))
        log_line("warning: the server runs another configuration than the file that was tested; "
                 "see: fumehood policy reload");
    return reply != NULL;
}

/* A test that showed nothing must not look like one that was passed. */
static bool showed_something(const json_t *result)
{
    int agent_status = (int)attribute_number(result, "agent_run.exit_code");

    if (agent_status != 0)
        log_line("the agent's command ended with status %d", agent_status);
    else if (!attribute_number(result, "passed") && !attribute_number(result, "failed") &&
             !field_get(result, "agent_run"))
        log_line("no probe could make its attempt");
    else
        return true;
    return false;
}

static int test(const Arguments *arguments, const RedteamModule *module, RedteamOrder *order,
                GError **error)
{
    json_auto_t *fingerprints = take_fingerprints(argument_list(arguments, "--fingerprint"), error);
    const char *junit = argument(arguments, "--junit");
    g_auto(Settings) settings = {0};
    auto_fd int junit_fd = -1;

    if (!fingerprints)
        return -1;
    if (geteuid() != 0)
        return fail_fd(error, ERR_DENIED, "the test starts a server of its own; run it with sudo");
    if (!settings_load(&settings, error) || (junit && (junit_fd = junit_open(junit, error)) < 0))
        return -1;
    order->policy = settings.config->document;
    order->cache_dir = settings.cache_dir;

    json_auto_t *found = module->run(order, error);
    if (!found)
        return -1;
    json_auto_t *result = summarise(order, found, settings.config->sha256, fingerprints);
    bool recorded = record_result(result);
    json_object_update(result, found);
    json_object_set_new(result, "recorded", json_boolean(recorded));
    (argument(arguments, "--json") ? print_json : redteam_print)(result);

    g_autoptr(GError) problem = NULL;
    if (junit && !junit_write(junit_fd, result, &problem))
        log_line("--junit: %s", problem->message);
    bool sound = showed_something(result) && recorded && !problem;
    return attribute_number(result, "failed") ? EXIT_BREACH : sound ? EXIT_SUCCESS : EXIT_REFUSED;
}

static int redteam(const Arguments *arguments, GError **error)
{
    static const Column COLUMNS[] = {
        {"", "guarantee"}, {"PROBE", "name"}, {"ATTEMPT", "attempt"}, {0}};
    RedteamOrder order = {0};
    const RedteamModule *module = read_order(arguments, &order, error) ? load_module(error) : NULL;
    json_auto_t *probes = module ? module->list(&order, error) : NULL;

    if (!probes)
        return -1;
    if (!argument(arguments, "--list"))
        return test(arguments, module, &order, error);

    json_auto_t *listing = json_pack("{sO}", "probes", probes);
    if (argument(arguments, "--json"))
        print_json(listing);
    else
        print_table(COLUMNS, probes);
    return EXIT_SUCCESS;
}

int redteam_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;
    int status =
        arguments_parse(&arguments, &USAGE, argc, argv, &error) ? redteam(&arguments, &error) : -1;

    return status < 0 ? exit_refused(error) : status;
}
