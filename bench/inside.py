"""Work inside a gVisor sandbox, beside the same in bare runsc: sudo scripts/bench inside"""

import os
from collections.abc import Iterator

import bare
import rig

WORK = {
    "CPU-bound": "python3 -c 'sum(n * n % 7 for n in range(10_000_000))'",
    "file-heavy": "cp -r /usr/lib/python3* . && tar -cf all.tar python3* && grep -rc import python3* && rm -r ./*",
}


def timing(work: str) -> list[str]:
    """A command that prints the work's seconds, so that starting the sandbox is left out."""
    return ["bash", "-ec", f'cd "$(mktemp -dp ~)"; TIMEFORMAT=%R; {{ time ( {work} ) >/dev/null; }} 2>&1']


def main() -> None:
    options = rig.options(__doc__, rounds=7)
    limits = {"cpus": len(os.sched_getaffinity(0))}  # as the bare engine has them all
    with rig.isolated() as scratch, rig.Server(scratch / "server", {"pools": []}) as server:
        runsc = bare.Runsc(scratch / "runsc")

        def turns(_: int) -> Iterator[tuple[str, float]]:
            for name, work in WORK.items():
                bundle = runsc.bundle(timing(work))
                rig.settle()
                bundle.run()
                yield f"{name}, bare runsc", float(bundle.output.read_text()) * 1000
                rig.settle()
                yield name, float(server.run(timing(work), tier="gvisor", limits=limits)["stdout"]) * 1000

        samples = rig.take_turns(options.rounds, turns)
    rig.report(samples, [rig.Target(name, f"{name}, bare runsc", 1.1) for name in WORK], options.json)


if __name__ == "__main__":
    main()
