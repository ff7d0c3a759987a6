#include <sqlite3.h>
#include <sys/stat.h>

#include "scratch.h"
#include "store/shared.h"
#include "store/snapshots.h"
#include "store/store.h"

static void test_keys_last_and_only_their_hash_is_kept(void)
{
    g_autofree char *path = scratch_path("state.db"), *bytes = NULL;
    g_autoptr(Store) store = store_open(path, NULL);
    g_autoptr(GError) error = NULL;
    g_autofree char *secret =
        store_key_create(store, &(ApiKey){.id = "k1", .agent = "it's", .role = "agent"}, NULL);
    struct stat status = {0};
    size_t size = 0;

    g_assert_true(g_regex_match_simple("^e2b_[0-9a-f]{40}$", secret, 0, 0));
    store_close(store);
    g_assert_true(g_file_get_contents(path, &bytes, &size, NULL));
    g_assert_true(memmem(bytes, size, "it's", 4) && !memmem(bytes, size, secret + 4, 40));
    g_assert_true(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);

    store = store_open(path, NULL);
    g_autoptr(ApiKey) key = store_key_find(store, secret, NULL);
    g_assert_cmpstr(key->id, ==, "k1");
    g_assert_cmpstr(key->agent, ==, "it's");
    g_assert_cmpstr(key->role, ==, "agent");
    g_assert_null(key->user);
    secret[4] ^= 1;
    g_assert_null(store_key_find(store, secret, &error));
    g_assert_error(error, ERR_DOMAIN, ERR_UNAUTHENTICATED);
}

static void test_open_sandboxes_outlast_a_restart(void)
{
    g_autofree char *path = scratch_path("state.db");
    g_autoptr(Store) store = store_open(path, NULL);
    g_autoptr(GError) error = NULL;
    json_auto_t *one = json_pack("{si}", "n", 1), *two = json_pack("{si}", "n", 2);

    g_assert_true(store_sandbox_add(store, "a", "agent", one, NULL));
    g_assert_true(store_sandbox_add(store, "b", "agent", two, NULL));
    g_assert_false(store_sandbox_add(store, "b", "agent", one, &error));
    g_assert_error(error, ERR_DOMAIN, ERR_CONFLICT);
    g_assert_true(store_sandbox_remove(store, "a", NULL));
    store_close(store);

    store = store_open(path, NULL);
    json_auto_t *left = store_sandbox_list(store, NULL);
    g_assert_true(json_array_size(left) == 1 && json_equal(json_array_get(left, 0), two));
}

static void test_a_later_or_foreign_database_is_refused(void)
{
    g_autofree char *path = scratch_path("state.db");
    g_autoptr(GError) later = NULL, foreign = NULL;
    sqlite3 *db = NULL;

    g_assert_cmpint(sqlite3_open(path, &db), ==, SQLITE_OK);
    g_assert_cmpint(sqlite3_exec(db, "PRAGMA user_version = 999", NULL, NULL, NULL), ==, SQLITE_OK);
    sqlite3_close(db);
    g_assert_null(store_open(path, &later));
    g_assert_error(later, ERR_DOMAIN, ERR_UNAVAILABLE);

    g_assert_true(g_file_set_contents(path, "some other program's file", -1, NULL));
    g_assert_null(store_open(path, &foreign));
    g_assert_nonnull(strstr(foreign->message, "not a database"));
}

static bool is_remembered(Store *store, const char *agent, const char *id)
{
    json_auto_t *session = store_session_get(store, (SessionName){agent, NULL, id}, NULL);
    return json_is_true(json_object_get(session, "issued"));
}

static void test_a_session_lasts_as_long_as_its_state(void)
{
    static const SessionName NAMES[] = {
        {"a", NULL, "saved"}, {"a", NULL, "running"}, {"a", NULL, "idle"}, {"b", NULL, "saved"}};
    g_autofree char *path = scratch_path("state.db");
    g_autoptr(Store) store = store_open(path, NULL);
    json_auto_t *issued = json_pack("{sb}", "issued", true);
    json_auto_t *snapshot = json_pack("{s{ss}}", "terms", "session", "saved");
    json_auto_t *sandbox = json_pack("{ss}", "session", "running");

    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++)
        g_assert_true(store_session_put(store, NAMES[i], issued, false, NULL));
    g_assert_true(store_snapshot_put(store, "slot", "a", snapshot, NULL));
    g_assert_true(store_sandbox_add(store, "id", "a", sandbox, NULL));
    g_assert_true(store_sessions_prune(store, INT64_MAX, NULL));
    g_assert_true(is_remembered(store, "a", "saved") && is_remembered(store, "a", "running"));
    g_assert_false(is_remembered(store, "a", "idle") || is_remembered(store, "b", "saved"));

    g_assert_true(store_snapshot_remove(store, "slot", NULL));
    g_assert_true(store_sessions_prune(store, INT64_MAX, NULL));
    g_assert_false(is_remembered(store, "a", "saved"));
}

static void test_every_start_is_counted(void)
{
    g_autofree char *path = scratch_path("state.db");
    g_autoptr(Store) store = store_open(path, NULL);
    const char *const boundaries[] = {"isolate", "isolate", NULL, "isolate", "gvisor", "gvisor"};

    for (size_t i = 0; i < G_N_ELEMENTS(boundaries); i++) {
        g_assert_true(store_agent_note(store, "one", boundaries[i], NULL));
        g_assert_true(store_agent_note(store, "two", "isolate", NULL));
    }

    json_auto_t *agents = store_agent_list(store, NULL);
    const json_t *one = json_array_get(agents, 0), *two = json_array_get(agents, 1);
    g_assert_cmpint(json_integer_value(field_get(one, "starts")), ==, 5);
    g_assert_cmpint(json_integer_value(field_get(one, "refusals")), ==, 1);
    g_assert_cmpstr(json_to_string(field_get(one, "last_tier")), ==, "gvisor");
    g_assert_cmpint(json_integer_value(field_get(two, "starts")), ==, 6);
}

/* This node has never heard from Nomad, so it connects to nothing. */
static void test_unknown_groups_do_not_pass_for_none(void)
{
    g_autofree char *path = scratch_path("state.db");
    g_autoptr(Store) store = store_open(path, NULL);
    g_autoptr(GError) error = NULL;
    static Facts cut_off = {.cluster = "cluster", .node = "node1"};
    json_auto_t *groups = json_pack("[s]", "interns"), *alone = store_groups_get(store, "al", NULL);

    g_assert_true(json_is_array(alone) && json_array_size(alone) == 0);
    g_assert_true(store_share(store, &cut_off, NULL));
    g_assert_null(store_groups_get(store, "al", &error));
    g_assert_error(error, ERR_DOMAIN, ERR_UNAVAILABLE);

    g_assert_true(store_groups_put(store, "al", groups, NULL));
    json_auto_t *copy = store_groups_get(store, "al", NULL);
    g_assert_true(json_equal(copy, groups));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/store/keys_last_and_only_their_hash_is_kept",
                    test_keys_last_and_only_their_hash_is_kept);
    g_test_add_func("/store/open_sandboxes_outlast_a_restart",
                    test_open_sandboxes_outlast_a_restart);
    g_test_add_func("/store/a_later_or_foreign_database_is_refused",
                    test_a_later_or_foreign_database_is_refused);
    g_test_add_func("/store/a_session_lasts_as_long_as_its_state",
                    test_a_session_lasts_as_long_as_its_state);
    g_test_add_func("/store/every_start_is_counted", test_every_start_is_counted);
    g_test_add_func("/store/unknown_groups_do_not_pass_for_none",
                    test_unknown_groups_do_not_pass_for_none);
    return g_test_run();
}
