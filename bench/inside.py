"""Work inside a gVisor sandbox, beside the same in bare runsc: sudo scripts/bench inside"""

import os
from collections.abc import Iterator

import bare
import rig

WORK = {
    "CPU-bound": "python3 -c 'sum(n * n % 7 for n in range(10_000_000))'",
    "file-heavy": "cp -r /usr/lib/python3* . && tar -cf all.tar python3* && grep -rc import python3* && rm -r ./*",
}
WITHOUT_STEPS = ", steps not recorded"


def timing(work: str) -> list[str]:
    """A command that prints the work's seconds, so that starting the sandbox is left out."""
    return ["bash", "-ec", f'cd "$(mktemp -dp ~)"; TIMEFORMAT=%R; {{ time ( {work} ) >/dev/null; }} 2>&1']


def main() -> None:
    options = rig.options(__doc__, rounds=7)
    limits = {"cpus": len(os.sched_getaffinity(0))}  # as the bare engine has them all
    config = {"pools": [], "agents": {"bench": {}, "brief": {"record": "requests"}}}
    with rig.isolated() as scratch, rig.Server(scratch / "server", config) as server:
        runsc = bare.Runsc(scratch / "runsc")
        keys = {"": server.key, WITHOUT_STEPS: server.cli("key", "create", "--agent", "brief")}

        def turns(_: int) -> Iterator[tuple[str, float]]:
            for name, work in WORK.items():
                bundle = runsc.bundle(timing(work))
                rig.settle()
                bundle.run()
                yield f"{name}, bare runsc", float(bundle.output.read_text()) * 1000
                for label, key in keys.items():
                    rig.settle()
                    result = server.run(timing(work), key=key, tier="gvisor", limits=limits)
                    yield name + label, float(result["stdout"]) * 1000

        samples = rig.take_turns(options.rounds, turns)
    targets = [rig.Target(name, f"{name}, bare runsc", 1.1) for name in WORK]
    targets += [rig.Target(name + WITHOUT_STEPS, f"{name}, bare runsc") for name in WORK]
    rig.report(samples, targets, options.json)


if __name__ == "__main__":
    main()
