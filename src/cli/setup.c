#include <signal.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/options.h"
#include "wire/launch.h"

/* Both a checkout and an installation have it there. */
#define SCRIPT "../scripts/setup"

static const Option OPTIONS[] = {
    {"--update", NULL, "Make the guest kernel and templates again, from Debian's current packages"},
    {0},
};

static const Usage USAGE = {
    "setup",
    "[--update] [PART...]",
    "Installs missing packages, and fills FUMEHOOD_CACHE_DIR with engines and templates.\n"
    "The optional PARTs are code-interpreter, browser, desktop and isolate-python. One that was\n"
    "asked for once is kept up from then on.",
    {OPTIONS},
    .takes_operands = true,
};

static bool become_script(char **argv, GError **error)
{
    if (geteuid() != 0)
        return fail(error, ERR_DENIED, "this needs root; run: sudo fumehood setup");

    g_autofree char *script = argv[0] = program_beside_this_one(SCRIPT, error);
    if (!script)
        return false;
    signal(SIGPIPE, SIG_DFL);
    execv(script, argv);
    return fail_errno(error, "this installation is not whole: %s", script);
}

int setup_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    if (arguments_parse(&arguments, &USAGE, argc, argv, &error))
        become_script(argv, &error);
    return exit_refused(error);
}
