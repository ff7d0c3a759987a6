"""Many sandboxes through one server leak nothing and lose nothing. --soak says how many."""

from collections import Counter

import pytest
from load import Load, small_internet
from watched import watched_server

KIB = 1024
ROUNDS = 4
GVISOR_EVERY = 7  # it has no factor in common with the number of scenes, so each gets both tiers
SCENES = ["files"] * 8 + ["egress"] * 3 + ["timeout", "job", "pause", "fork", "contend"]
# SQLite's page caches fill as the databases grow, and the allocator keeps what a busy moment took.
GROWTH_MAX = 4096 * KIB
LAUNCHER_GROWTH_MAX = 256 * KIB


def anonymous_memory(process):
    return int(process.status()["RssAnon"].split()[0]) * KIB


@pytest.mark.timeout(7200)
def test_soak(tmp_path, pytestconfig):
    count, memory, scenes = pytestconfig.getoption("--soak"), [], Counter()
    with small_internet() as config, watched_server(tmp_path, config) as server:
        load = Load(server.start())
        for tier in ("gvisor", "container"):
            load.keep(tier)

        for done in range(1, ROUNDS + 1):
            scenes += load.play(
                SCENES, count * done // ROUNDS, lambda number: "container" if number % GVISOR_EVERY else "gvisor"
            )
            server.assert_nothing_is_left(snapshots=len(load.kept))
            memory.append((anonymous_memory(server.server), anonymous_memory(server.launcher)))
            print(f"\n{len(load.expected)} sandboxes; KiB in server, launcher:", *(each // KIB for each in memory[-1]))

        load.finish()
        server.assert_nothing_is_left()
        load.assert_all_is_recorded()
        print(dict(Counter(tier for tier, _ in load.expected.values())), dict(scenes))
        print(sum(1 for _ in server.stored_events()), "events")

    (server_first, launcher_first), (server_last, launcher_last) = memory[ROUNDS // 2 - 1], memory[-1]
    assert server_last - server_first < GROWTH_MAX and launcher_last - launcher_first < LAUNCHER_GROWTH_MAX
