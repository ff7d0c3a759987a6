#include "cluster/placement.h"

#define ROUNDS 200
#define NODE_COUNT 10
#define PEER(peers, index) (&g_array_index(peers, Peer, index))

static const Need SMALL = {BOUNDARY_GVISOR, "base", {2, 1, 1}};

static GArray *new_peers(void)
{
    static const char *const NAMES[NODE_COUNT] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j"};
    GArray *peers = g_array_new(false, false, sizeof(Peer));

    for (int i = 0; i < NODE_COUNT; i++) {
        Peer peer = {.name = NAMES[i],
                     .has_answered = true,
                     .status = {.runs[BOUNDARY_GVISOR] = true,
                                .templates = " base ",
                                .total = {1000, 1000, 1000},
                                .takes_new = true}};
        g_array_append_val(peers, peer);
    }
    return peers;
}

static void test_only_a_node_with_tier_template_and_room_is_chosen(void)
{
    g_autoptr(GArray) peers = new_peers();

    PEER(peers, 0)->status.runs[BOUNDARY_GVISOR] = false;
    g_strlcpy(PEER(peers, 1)->status.templates, " base-2 database ", STATUS_TEMPLATES_SIZE);
    PEER(peers, 2)->silent_since = 1;
    PEER(peers, 3)->status.takes_new = false;
    PEER(peers, 4)->status.used.memory = 1000;
    PEER(peers, 5)->status.used.disk = 1000;
    PEER(peers, 6)->status.used.sandboxes = 1000;
    PEER(peers, 7)->status.queued = 1;
    PEER(peers, 8)->status.total.memory = 1;
    PEER(peers, 9)->status.used.memory = 998;
    for (int i = 0; i < ROUNDS; i++)
        g_assert_true(placement_choose(peers, &SMALL, NULL) == PEER(peers, 9));
}

static void test_the_least_full_queues_it_when_all_are_full(void)
{
    g_autoptr(GArray) peers = new_peers();

    for (int i = 0; i < NODE_COUNT; i++) {
        PEER(peers, i)->status.used = PEER(peers, i)->status.total;
        PEER(peers, i)->status.queued = i != 4;
    }
    g_assert_true(placement_choose(peers, &SMALL, NULL) == PEER(peers, 4));
}

static void test_the_fullest_two_are_never_the_best_of_three(void)
{
    g_autoptr(GArray) peers = new_peers();

    for (int i = 0; i < NODE_COUNT; i++)
        PEER(peers, i)->status.used.memory = i;
    for (int i = 0; i < ROUNDS; i++)
        g_assert_cmpint(placement_choose(peers, &SMALL, NULL)->status.used.memory, <,
                        NODE_COUNT - 2);
}

static void test_auto_stays_strong_while_the_strong_nodes_are_silent(void)
{
    g_autoptr(GArray) peers = new_peers();
    g_autoptr(GError) error = NULL;
    HostFacts own = {.lacks[BOUNDARY_MICROVM] = "no KVM"};
    HostFacts facts = placement_facts(peers, &own);
    Need need = SMALL;

    g_assert_true(policy_resolve_tier(&facts, "auto", &need.boundary, NULL));
    g_assert_cmpint(need.boundary, ==, BOUNDARY_GVISOR);

    PEER(peers, 3)->status.runs[BOUNDARY_MICROVM] = true;
    PEER(peers, 3)->silent_since = 1;
    facts = placement_facts(peers, &own);
    for (const char *const *tier = (const char *[]){"auto", "microvm", NULL}; *tier; tier++) {
        g_assert_true(policy_resolve_tier(&facts, *tier, &need.boundary, NULL));
        g_assert_cmpint(need.boundary, ==, BOUNDARY_MICROVM);
    }
    g_assert_null(placement_choose(peers, &need, &error));
    g_assert_error(error, ERR_DOMAIN, ERR_UNAVAILABLE);

    PEER(peers, 3)->silent_since = 0;
    g_assert_true(placement_choose(peers, &need, NULL) == PEER(peers, 3));
}

static void test_a_node_that_goes_moves_only_its_own_affinities(void)
{
    g_autoptr(GArray) peers = new_peers();
    Need need = SMALL;
    int moved = 0;

    for (int i = 0; i < ROUNDS; i++) {
        g_autofree char *affinity = units_format_count(i);

        need.affinity = affinity;
        PEER(peers, 0)->silent_since = 0;
        const Peer *before = placement_choose(peers, &need, NULL);
        PEER(peers, 0)->silent_since = 1;
        g_assert_true((placement_choose(peers, &need, NULL) != before) ==
                      (before == PEER(peers, 0)));
        moved += before == PEER(peers, 0);
    }
    g_assert_cmpint(moved, >, 0);
}

/* Stored ids depend on this. */
static void test_an_id_names_its_home(void)
{
    g_autofree char *plain = random_homed_id();

    g_assert_null(id_home(plain));
    ids_set_home("node1");
    g_autofree char *homed = random_homed_id();
    g_assert_cmpstr(id_home(homed), ==, "ca12f31b");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/placement/equipped", test_only_a_node_with_tier_template_and_room_is_chosen);
    g_test_add_func("/placement/all-full", test_the_least_full_queues_it_when_all_are_full);
    g_test_add_func("/placement/best-of-three", test_the_fullest_two_are_never_the_best_of_three);
    g_test_add_func("/placement/auto", test_auto_stays_strong_while_the_strong_nodes_are_silent);
    g_test_add_func("/placement/affinity", test_a_node_that_goes_moves_only_its_own_affinities);
    g_test_add_func("/placement/ids", test_an_id_names_its_home);
    return g_test_run();
}
