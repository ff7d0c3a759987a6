"""Fresh gVisor sandboxes back to back and 50 at once, beside bare runsc: sudo scripts/bench load"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import bare
import rig

CALLERS = 2 * len(os.sched_getaffinity(0))
RUNS_PER_CALLER = 15
BURST = 50
POOL_SIZE = 4
LIMITS = {"memory": "128M", "disk": "128M"}  # so that a whole burst is admitted at once
OURS, THEIRS = "sustained, per sandbox", "sustained runsc run, per sandbox"
OUR_BURST, THEIR_BURST = f"one of a burst of {BURST}", f"one of {BURST} runsc run at once"

# Times, so at least 0.8 of the rate is at most 1 / 0.8 of the time.
TARGETS = [rig.Target(OURS, THEIRS, 1.25), rig.Target(OUR_BURST, THEIR_BURST)]


def together(callers: int, actions: list[Callable[[], object]]) -> list[float]:
    with ThreadPoolExecutor(callers) as threads:
        return list(threads.map(rig.timed, actions))


def main() -> None:
    options = rig.options(__doc__, rounds=3)
    config = {"pools": [{"template": "base", "tier": "gvisor", "size": POOL_SIZE, "limits": LIMITS}]}
    count = CALLERS * RUNS_PER_CALLER
    with rig.isolated() as scratch, rig.Server(scratch / "server", config) as server:
        runsc = bare.Runsc(scratch / "runsc")
        (launcher,) = rig.children(server.process.pid)

        def recover() -> None:
            """Until every used sandbox is gone and the pool is full: the launcher has the server and the keepers."""
            server.await_full_pools()
            rig.wait_until(lambda: len(rig.children(launcher)) == 1 + POOL_SIZE, "teardown is over")

        def ours(how_many: int) -> list[Callable[[], object]]:
            recover()
            rig.settle()
            return [lambda: server.run(rig.TRUE, tier="gvisor", limits=LIMITS)] * how_many

        def theirs(how_many: int) -> list[Callable[[], object]]:
            recover()
            runs: list[Callable[[], object]] = [runsc.bundle(rig.TRUE).run for _ in range(how_many)]
            rig.settle()
            return runs

        def turns(number: int) -> Iterator[tuple[str, float]]:
            how_many = count if number else CALLERS
            runs = theirs(how_many)
            yield THEIRS, rig.timed(lambda: together(CALLERS, runs)) / how_many
            runs = ours(how_many)
            yield OURS, (rig.timed(lambda: together(CALLERS, runs)) + rig.timed(recover)) / how_many

        samples = rig.take_turns(options.rounds, turns)
        samples[THEIR_BURST] = together(BURST, theirs(BURST))
        samples[OUR_BURST] = together(BURST, ours(BURST))
    rig.report(samples, TARGETS, options.json)


if __name__ == "__main__":
    main()
