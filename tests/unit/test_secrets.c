/* The sources' settings, and leases on stored secrets. Issuers are tested end to end. */
#include <unistd.h>

#include "base/fd.h"
#include "secrets/source.h"

#define HEADER "[{host: a.example, header: 'A: {}'}]"
#define SIGV4 "[{host: a.example, sigv4: {region: r}}]"
#define CLIENT "token_url: 'https://a.example/t', client_id: a, client_secret: {file: /c}"
#define EXCHANGE "token_exchange: {token_url: 'https://a.example/t'"
#define GITHUB "github_app: {app_id: 1, private_key: {file: /k}, repository: a/b, permissions: "
#define STS \
    "aws_sts: {role_arn: 'arn:aws:iam::111122223333:role/a', region: r, credentials: {env: A}}"

static Record *record;

static Config *config_with(const char *from, const char *inject, GError **error)
{
    g_autofree char *text =
        g_strdup_printf("secrets: {s: {from: {%s}, env: S, inject: %s}}", from, inject);

    return config_parse(cursor_from_string(text), "test.yaml", error);
}

static void test_settings_are_checked(void)
{
    static const char *const CASES[][3] = {
        {"oauth2: {" CLIENT "}", HEADER, NULL},
        {"oauth2: {" CLIENT "}", SIGV4, "needs AWS keys"},
        {"oauth2: {" CLIENT ", scopes: a}", HEADER, "did you mean \"scope\""},
        {"oauth2: {token_url: 'http://a.example/'}", HEADER, "an https URL"},
        {"oauth2: {token_url: 'https://a:canary@a.example/'}", HEADER, "without a password"},
        {"oauth2: {client_secret: canary}", HEADER, "where it is kept"},
        {"command: echo canary", HEADER, "no shell"},
        {EXCHANGE ", subject_token: {env: A}}", HEADER, NULL},
        {EXCHANGE "}", HEADER, "private_key or subject_token"},
        {EXCHANGE ", private_key: {env: A}}", HEADER, "needs \"issuer\""},
        {GITHUB "{contents: read}}", HEADER, NULL},
        {GITHUB "{}}", HEADER, "at least one"},
        {STS, SIGV4, NULL},
        {STS, HEADER, "with sigv4"},
        {STS, "[{host: a.example, sigv4: {}}, {host: b.example, basic: a}]", "or none"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Config) config = config_with(CASES[i][0], CASES[i][1], &error);
        const char *said = error ? error->message : "nothing";

        if (!strstr(said, CASES[i][2] ?: "nothing") || strstr(said, "canary"))
            g_error("%s: said %s", CASES[i][0], said);
    }
}

static void test_files_within_settings_are_listed(void)
{
    g_autoptr(Config) config = config_with(
        EXCHANGE ", private_key: {file: /k}, issuer: a, subject_token: {file: /k}, client_id: a, "
                 "client_secret: {file: /c}}",
        HEADER, NULL);
    g_auto(GStrv) paths = config_secret_files(config);

    g_assert_cmpstrv(paths, ((const char *[]){"/k", "/c", NULL}));
}

/* The value, or else the error's message. */
static char *obtain(const char *from, const char *inject, int64_t time_ms)
{
    g_autoptr(Config) config = config_with(from, inject, NULL);
    g_autoptr(Broker) broker = broker_new(config, record, NULL, NULL);
    Actor actor = {.agent = "triage", .user = "a b"};
    Grant grant = {.secrets = config->secrets};
    g_autoptr(GError) error = NULL;
    g_autoptr(Leases) leases = leases_open(broker, &actor, &grant, wait_for(time_ms), &error);
    json_auto_t *environment = json_object();

    if (!leases) {
        g_assert_error(error, ERR_DOMAIN, ERR_UNAVAILABLE);
        return g_strdup(error->message);
    }
    leases_add_environment(leases, environment);
    g_assert_true(g_str_has_prefix(field_text(environment, "S"), "fumehood-placeholder-"));
    g_assert_null(leases_get(leases, "other", wait_for(time_ms), NULL));
    g_autoptr(Credential) credential = leases_get(leases, "s", wait_for(time_ms), NULL);
    return g_strjoin("|", "", credential->value, credential->access_key_id ?: "", NULL);
}

static void test_stored_secrets(void)
{
    static const char *const CASES[][3] = {
        {"env: TEST_SECRET", HEADER, "|a b|"},
        {"env: TEST_UNSET", HEADER, "secret s (env): TEST_UNSET is not set"},
        {"file: /nonexistent", HEADER, "cannot open /nonexistent: No such file"},
        {"file: /dev/zero", HEADER, "not a regular file"},
        {"command: [printf, '\\357\\273\\277$HOME;\\r\\n']", HEADER, "|$HOME;|"},
        {"command: [printenv, FUMEHOOD_USER]", HEADER, "|a b|"},
        {"command: [sh, -c, 'sleep 30 & echo a']", HEADER, "|a|"},
        {"command: [printf, 'canary\\nB: c']", HEADER, "several lines"},
        {"command: [printf, 'canary\\0']", HEADER, "NUL"},
        {"command: [echo]", HEADER, "empty"},
        {"command: [seq, -s, '', '9000']", HEADER, "over 16 KiB"},
        {"command: ['yes']", HEADER, "more than 64 KiB"},
        {"command: [sh, -c, 'echo canary; echo canary >&2; exit 3']", HEADER, "status 3"},
        {"command: [sh, -c, 'echo canary; kill $$']", HEADER, "signal 15"},
        {"command: [/nonexistent]", HEADER, "cannot start"},
        {"command: [echo, '{\"AccessKeyId\": \"id\", \"SecretAccessKey\": \"k\"}']", SIGV4,
         "|k|id"},
        {"command: [echo, '{canary']", SIGV4, "must be JSON"},
        {"command: [echo, '{\"AccessKeyId\": \"id\", \"SecretAccessKey\": \"canary\", "
         "\"Expiration\": \"2020-01-01T00:00:00Z\"}']",
         SIGV4, "already expired"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *outcome = obtain(CASES[i][0], CASES[i][1], 20 * SECOND_MS);

        if (!strstr(outcome, CASES[i][2]) || strstr(outcome, "canary"))
            g_error("%s: gave %s", CASES[i][0], outcome);
    }
}

static void test_a_command_that_hangs_is_ended(void)
{
    g_autofree char *outcome = obtain("command: [sh, -c, 'exec >&-; sleep 300']", HEADER, 100);

    g_assert_nonnull(strstr(outcome, "did not finish in time"));
}

int main(int argc, char **argv)
{
    g_setenv("TEST_SECRET", " a b\n", true);
    g_test_init(&argc, &argv, NULL);
    g_autofree char *state = g_dir_make_tmp(NULL, NULL);
    auto_fd int state_fd = open(state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    record = record_open(state_fd, NULL);
    g_assert_nonnull(record);

    g_test_add_func("/secrets/settings", test_settings_are_checked);
    g_test_add_func("/secrets/file-paths", test_files_within_settings_are_listed);
    g_test_add_func("/secrets/stored", test_stored_secrets);
    g_test_add_func("/secrets/hanging-command", test_a_command_that_hangs_is_ended);
    int status = g_test_run();
    record_close(record);
    g_spawn_sync(NULL, (char *[]){"rm", "-r", state, NULL}, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL,
                 NULL, NULL, NULL, NULL);
    return status;
}
