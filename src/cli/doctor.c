#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/settings.h"
#include "policy/decide.h"

#define BTF_PATH "/sys/kernel/btf/vmlinux"
#define DAY_SECONDS 86400
#define CACHED_DAYS_MAX 30
#define ENGINE_DAYS_MAX 180

static const Option OPTIONS[] = {{"--json", NULL, "Print one JSON object"}, {0}};

static const Usage USAGE = {
    "doctor",
    "[OPTIONS]",
    "Says what this host can run and, for what it cannot, what mends it. It starts nothing.\n"
    "Exits with 0 if generated code can run here, and with 1 if not.",
    {OPTIONS},
};

/* 0 if there is no such file. */
static int64_t age_in_days(const char *path)
{
    struct stat status = {0};

    return path && stat(path, &status) == 0 ? (time(NULL) - status.st_mtime) / DAY_SECONDS : 0;
}

/* Nothing here asks the network what is current, so age stands in for that. NULL if it is fresh. */
static char *find_staleness(const HostProbe *host, Check check)
{
    const Finding *finding = &host->findings[check];
    const char *made_here = check == CHECK_TEMPLATE       ? "templates/base/template.json"
                            : check == CHECK_GUEST_KERNEL ? "engines/kernel/version"
                                                          : NULL;
    g_autofree char *cached = made_here ? g_build_filename(host->cache_dir, made_here, NULL) : NULL;
    int64_t days = age_in_days(cached ?: finding->path);

    if (check == CHECK_RUNSC && finding->advice)
        return g_strdup(finding->advice);
    if (days <= (cached ? CACHED_DAYS_MAX : ENGINE_DAYS_MAX))
        return NULL;
    return g_strdup_printf("it is %" G_GINT64_FORMAT " days old; %s", days,
                           cached ? "for Debian's security fixes, run: sudo fumehood setup --update"
                                  : "see whether its maker or your distribution has a newer one");
}

static json_t *describe(const Finding *finding, bool is_stale)
{
    return json_pack("{ss sb sb so ss? ss?}", "name", finding->name, "ok", !finding->mend, "stale",
                     is_stale, "found", json_from_text(finding->found), "mend", finding->mend,
                     "advice", finding->advice);
}

/* No tier depends on it outright, as an agent's record can do without processes and files. */
static json_t *check_btf(void)
{
    Finding finding = {"host BTF", BTF_PATH};

    if (access(BTF_PATH, F_OK) < 0)
        finding = (Finding){finding.name, "no " BTF_PATH ", so containers cannot be observed",
                            .mend = "boot a kernel with CONFIG_DEBUG_INFO_BTF; until then the "
                                    "container tier serves only agents with \"record: requests\""};
    return describe(&finding, false);
}

static json_t *describe_checks(const HostProbe *host)
{
    json_t *checks = json_array();

    for (Check check = 0; check < CHECK_COUNT; check++) {
        Finding finding = host->findings[check];
        g_autofree char *staleness = finding.mend ? NULL : find_staleness(host, check);

        finding.advice = staleness ?: finding.advice;
        json_array_append_new(checks, describe(&finding, staleness != NULL));
    }
    json_array_append_new(checks, check_btf());
    return checks;
}

static json_t *examine(const Settings *settings)
{
    g_autoptr(HostProbe) host = host_probe(settings->config, settings->cache_dir);
    g_autoptr(GPtrArray) lacks = g_ptr_array_new_with_free_func(g_free);
    json_t *tiers = json_object();
    Boundary automatic = BOUNDARY_COUNT;
    HostFacts facts = {0};

    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++) {
        g_ptr_array_add(lacks, host_lacks(host, boundary));
        facts.lacks[boundary] = g_ptr_array_index(lacks, boundary);
        if (boundary == BOUNDARY_REMOTE && !field_get(settings->config->document, "remote"))
            continue;
        json_object_set_new(tiers, BOUNDARY_NAMES[boundary],
                            json_pack("{sb so}", "ok", !facts.lacks[boundary], "lacks",
                                      json_from_text(facts.lacks[boundary])));
    }

    bool ready = policy_resolve_tier(&facts, "auto", &automatic, NULL) &&
                 !host->findings[CHECK_TEMPLATE].mend;
    return json_pack("{sb ss? so so}", "ok", ready, "auto", BOUNDARY_NAMES[automatic], "tiers",
                     tiers, "checks", describe_checks(host));
}

static void print_row(const char *verdict, const char *name, const json_t *text)
{
    g_autofree char *safe = text_for_terminal(json_to_cursor(text));

    if (text)
        printf("%-4s %-17s %s\n", verdict, name, safe);
}

static void print_report(json_t *report)
{
    json_auto_t *ready = json_string("ready");
    const char *name = NULL;
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(field_get(report, "checks"), index, item) {
        const char *verdict = json_is_true(field_get(item, "stale")) ? "old" : "ok";

        print_row(field_get(item, "mend") ? "no" : verdict,
                  json_string_value(field_get(item, "name")), field_get(item, "found"));
        print_row("", "  to mend:", field_get(item, "mend"));
        print_row("", "  advice:", field_get(item, "advice"));
    }
    puts("\nTiers:");
    json_object_foreach(field_get(report, "tiers"), name, item)
        print_row(field_get(item, "lacks") ? "no" : "ok", name, field_get(item, "lacks") ?: ready);

    if (json_is_true(field_get(report, "ok")))
        printf("\nGenerated code runs on the %s tier.\n",
               json_string_value(field_get(report, "auto")));
    else
        puts("\nGenerated code cannot run here until the above is mended.");
}

int doctor_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_auto(Settings) settings = {0};
    g_autoptr(GError) error = NULL;

    if (!arguments_parse(&arguments, &USAGE, argc, argv, &error) ||
        !settings_load(&settings, &error))
        return exit_refused(error);

    json_auto_t *report = examine(&settings);
    if (argument(&arguments, "--json"))
        print_json(report);
    else
        print_report(report);
    return json_is_true(field_get(report, "ok")) ? EXIT_SUCCESS : EXIT_FAILURE;
}
