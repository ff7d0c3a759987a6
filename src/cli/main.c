#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/commands.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} COMMANDS[] = {
    {"run", run_command, "Run a command or code in a fresh sandbox"},
    {"create", create_command, "Start a lasting sandbox, and print its id"},
    {"exec", exec_command, "Run a command or code in a lasting sandbox"},
    {"shell", shell_command, "Open a shell in a lasting sandbox"},
    {"cp", cp_command, "Copy files into or out of a lasting sandbox"},
    {"cdp", cdp_command, "Print the URL at which Playwright drives a sandbox's browser"},
    {"view", view_command, "Print the URL of a live view of a sandbox's desktop"},
    {"changes", changes_command, "List the files that a microVM has changed"},
    {"ps", ps_command, "List the sandboxes"},
    {"pause", pause_command, "Store sandboxes on disk, with their memory"},
    {"resume", resume_command, "Let paused sandboxes go on"},
    {"checkpoint", checkpoint_command, "Save a sandbox's state, and roll back to it"},
    {"fork", fork_command, "Start live copies of a sandbox"},
    {"kill", kill_command, "End sandboxes"},
    {"template", template_command, "Build, list and remove templates"},
    {"volume", volume_command, "Create, list and remove volumes"},
    {"usage", usage_command, "Show what sandboxes have used, and what that costs"},
    {"audit", audit_command, "Read, verify, export and report on the record"},
    {"key", key_command, "Create, list and revoke API keys"},
    {"policy", policy_command, "Check, explain and reload the policy"},
    {"redteam", redteam_command, "Test what a fooled agent could do under your policy"},
    {"agents", agents_command, "List the agents, with their rights and last use"},
    {"session", session_command, "Have the server issue a session"},
    {"proposal", proposal_command, "Propose a run, or run one that has been approved"},
    {"approve", approve_command, "List, approve and deny what is waiting for a person"},
    {"env", env_command, "Print the variables that point E2B's SDKs at fumehood"},
    {"mcp", mcp_command, "Serve sandboxes to an MCP host, or run an MCP server in one"},
    {"setup", setup_command, "Fetch the engines and build the templates, or update them"},
    {"serve", serve_command, "Run the server in the foreground"},
    {"doctor", doctor_command, "Say what this host can run, and how to mend the rest"},
};

static void print_help(FILE *to)
{
    fputs("Usage: fumehood COMMAND [OPTIONS]\n\nRuns untrusted code in a sandbox.\n\n", to);
    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++)
        fprintf(to, "  %-10s %s\n", COMMANDS[i].name, COMMANDS[i].summary);
    fputs("\nFor example: fumehood run --lang python -c 'print(6 * 7)'\n"
          "See also: fumehood COMMAND --help, fumehood --version\n",
          to);
}

/* Otherwise a socket could become standard input or output. */
static bool open_standard_descriptors(void)
{
    for (int fd = 0; fd <= 2; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

static int dispatch(int argc, char **argv)
{
    const char *names[G_N_ELEMENTS(COMMANDS) + 3] = {"--help", "--version"};

    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++) {
        if (g_str_equal(argv[0], COMMANDS[i].name))
            return COMMANDS[i].run(argc, argv);
        names[i + 2] = COMMANDS[i].name;
    }
    if (g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[0])) {
        print_help(stdout);
        return 0;
    }
    if (g_str_equal(argv[0], "--version") || g_str_equal(argv[0], "version")) {
        puts("fumehood " FUMEHOOD_VERSION);
        return 0;
    }

    g_autofree char *suggestion = text_suggest(argv[0], names);
    log_line("unknown command \"%s\"%s", argv[0], suggestion);
    return EXIT_REFUSED;
}

int main(int argc, char **argv)
{
    if (!open_standard_descriptors())
        return EXIT_REFUSED;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would hide how our children end */
    if (argc < 2) {
        print_help(stderr);
        return EXIT_REFUSED;
    }

    int status = argc == 3 && g_str_equal(argv[1], "help")
                     ? dispatch(2, (char *[]){argv[2], "--help", NULL})
                     : dispatch(argc - 1, argv + 1);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    if (errno == EPIPE)
        return 128 + SIGPIPE;
    log_line("cannot write to standard output");
    return EXIT_REFUSED;
}
