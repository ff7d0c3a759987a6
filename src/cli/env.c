/* fumehood env: the variables that point E2B's clients at this server. */
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/on_demand.h"
#include "cli/options.h"

/* With its default of 200 streams open, the JavaScript client cannot even kill a command. */
#define RPC_CONNECTIONS "2000"

static const Option OPTIONS[] = {
    {"--agent", "NAME", "Make a key for this agent (default, unless FUMEHOOD_API_KEY is set)"},
    {"--user", "NAME", "The one person that the new key may act for"},
    {"--listen", "ADDRESS:PORT", "Where a server listens, if one must be started (127.0.0.1:7380)"},
    {0},
};

static const Usage USAGE = {
    "env",
    "[OPTIONS]",
    "Prints the shell commands that point E2B's SDKs at fumehood: eval \"$(sudo fumehood env)\"\n"
    "The key is FUMEHOOD_API_KEY, or a new one. The server is FUMEHOOD_URL, or this machine's,\n"
    "which is started in the background if none listens on TCP.",
    {OPTIONS},
};

static char *obtain_key(const Arguments *arguments, GError **error)
{
    json_auto_t *request = json_pack("{ss}", "agent", "default");

    if (cli_setting("FUMEHOOD_API_KEY") && !argument(arguments, "--agent") &&
        !argument(arguments, "--user"))
        return g_strstrip(g_strdup(cli_setting("FUMEHOOD_API_KEY")));
    if (!arguments_copy(arguments, (const char *[]){"agent", "user", NULL}, request, error))
        return NULL;

    json_auto_t *reply = client_call("POST", "/v1/keys", request, error);
    if (!reply)
        g_prefix_error(error, "cannot make a key (to use one, set FUMEHOOD_API_KEY): ");
    return reply ? g_strdup(field_text_or_empty(reply, "key")) : NULL;
}

static void report_egress(const json_t *self)
{
    g_autoptr(GString) list = g_string_new(NULL);
    json_t *entry = NULL;
    size_t index = 0;

    json_array_foreach(field_get(self, "egress"), index, entry)
        g_string_append_printf(list, "%s%s", index ? ", " : "", json_to_string(entry) ?: "");
    log_line("this key is the agent \"%s\"; its sandboxes can reach %s",
             field_text_or_empty(self, "agent"),
             list->len ? list->str : "nothing, whatever allow_internet_access says");
    if (!field_get(self, "rule"))
        log_line("\"agents\" in the configuration has no entry for it, so it cannot start any");
    else if (json_is_true(field_get(self, "egress_on_request")))
        log_line("a program can add public hosts, pip, npm and apt: "
                 "Sandbox.create(network={\"allow_out\": [\"pip\", \"example.com\"]})");
    else
        log_line("for more, add to %s.egress in the configuration",
                 field_text_or_empty(self, "rule"));
}

/* Browsers and curl know these names by themselves; other programs ask the system. */
static void check_domain(const char *domain)
{
    struct addrinfo *addresses = NULL;

    if (!g_str_has_prefix(domain, "localhost:"))
        return;
    if (getaddrinfo("port.localhost", NULL, NULL, &addresses) == 0)
        freeaddrinfo(addresses);
    else
        log_line("this system does not resolve *.localhost, where getHost() points, so only "
                 "browsers and curl will reach it; install libnss-myhostname");
}

static void print_variable(const char *name, const char *value)
{
    g_autofree char *printable = text_for_terminal(cursor_from_string(value));
    g_autofree char *quoted = g_shell_quote(printable);

    printf("export %s=%s\n", name, quoted);
}

static bool print_environment(const Arguments *arguments, GError **error)
{
    g_autofree char *key = NULL;

    if ((!cli_server_url() && !serve_in_background(argument(arguments, "--listen"), error)) ||
        !(key = obtain_key(arguments, error)))
        return false;

    g_setenv("FUMEHOOD_API_KEY", key, true);
    json_auto_t *self = client_call("GET", "/v1/self", NULL, error);
    if (!self)
        return false;

    const char *url = cli_server_url() ?: field_text_or_empty(self, "url");
    if (!*url)
        return fail(
            error, ERR_UNAVAILABLE,
            "the server does not listen on TCP; run this with sudo, or: sudo fumehood serve");
    print_variable("E2B_API_KEY", key);
    print_variable("E2B_API_URL", url);
    print_variable("E2B_SANDBOX_URL", url);
    print_variable("E2B_VOLUME_API_URL", url);
    print_variable("E2B_DOMAIN", field_text_or_empty(self, "domain"));
    print_variable("E2B_ENVD_RPC_CONNECTIONS", RPC_CONNECTIONS);
    puts("unset E2B_DEBUG E2B_ACCESS_TOKEN");
    report_egress(self);
    check_domain(field_text_or_empty(self, "domain"));
    return true;
}

int env_command(int argc, char **argv)
{
    g_auto(Arguments) arguments = {0};
    g_autoptr(GError) error = NULL;

    if (arguments_parse(&arguments, &USAGE, argc, argv, &error) &&
        print_environment(&arguments, &error))
        return EXIT_SUCCESS;
    /* eval would take no output for success, and a script would go on, against E2B's cloud. */
    if (!isatty(STDOUT_FILENO))
        puts("false");
    return exit_refused(error);
}
