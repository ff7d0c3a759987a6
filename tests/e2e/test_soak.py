"""Many sandboxes through one server leak nothing and lose nothing. --soak says how many."""

import shutil
import time
from collections import Counter

import pytest
from harness import wait_until
from load import Load, small_internet
from watched import STAND_INS, open_folder, watched_server

KIB = 1024
ROUNDS = 4
GVISOR_EVERY = 7  # it has no factor in common with the number of scenes, so each gets both tiers
SCENES = ["files"] * 8 + ["egress"] * 3 + ["timeout", "job", "pause", "fork", "contend"]
GROWTH_MAX = 256 * KIB  # over the second half, however long that is


def resident(process):
    return int(process.status()["RssAnon"].split()[0]) * KIB


@pytest.fixture
def gauge():
    """The variables that load tests/faults/heap_gauge.c, and a function that reads it."""
    with open_folder() as folder:
        (path := folder / "gauge").touch()
        path.chmod(0o666)
        env = {"LD_PRELOAD": shutil.copy(STAND_INS / "heap_gauge.so", folder), "HEAP_GAUGE": str(path)}
        yield env, lambda: int.from_bytes(path.read_bytes(), "little")


def lowest(read):
    """The record's upkeep takes large buffers for a moment."""
    return min(time.sleep(0.1) or read() for _ in range(15))


@pytest.mark.timeout(7200)
def test_soak(tmp_path, pytestconfig, gauge):
    count, (env, allocated) = pytestconfig.getoption("--soak"), gauge
    memory, scenes = [], Counter()
    with small_internet() as config, watched_server(tmp_path, config, env=env) as server:
        load = Load(server.start())
        for tier in ("gvisor", "container"):
            load.keep(tier)

        print("\nsandboxes; KiB allocated in the server, resident in the server, resident in the launcher")
        for done in range(1, ROUNDS + 1):
            scenes += load.play(
                SCENES, count * done // ROUNDS, lambda number: "container" if number % GVISOR_EVERY else "gvisor"
            )
            server.assert_nothing_is_left(snapshots=len(load.kept))
            memory.append((lowest(allocated), resident(server.server), resident(server.launcher)))
            print(len(load.expected), *(each // KIB for each in memory[-1]))

        halfway, _, launcher_halfway = memory[ROUNDS // 2 - 1]
        wait_until(lambda: 0 < allocated() < halfway + GROWTH_MAX, "the server has no more allocated than halfway")
        assert resident(server.launcher) < launcher_halfway + GROWTH_MAX

        load.finish()
        server.assert_nothing_is_left()
        load.assert_all_is_recorded()
        print(dict(Counter(tier for tier, _ in load.expected.values())), dict(scenes))
        print(sum(1 for _ in server.stored_events()), "events")
