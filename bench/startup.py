"""From a request to the result of /bin/true, beside the bare engines: sudo scripts/bench startup"""

import os
import signal
import socket
import statistics
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

import bare
import rig

ROUNDS_PER_MICROVM = 3
ROUNDS_PER_COLD_BOOT = 9
POOLED, EMPTY, NO_SERVER = "gvisor, from the pool", "gvisor, pool empty", "fumehood run, no server running"
RUNC, RUNSC, LEAST, INSIDE = "runc run", "runsc run", "runsc run, no network or disk", "/bin/true in a running runsc"

# Prints the milliseconds that a process takes once the guest has been idle, as a pooled one has.
START_INSIDE = f"""
import os, time
for _ in range(4):
    time.sleep({rig.SETTLE_SECONDS})
    start = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {{}}), 0)
print((time.perf_counter() - start) * 1000)
"""


def time_inside(runsc: bare.Runsc) -> float:
    bundle = runsc.bundle(["python3", "-c", START_INSIDE])
    bundle.run()
    return float(bundle.output.read_text())


def time_without_server(folder: Path) -> float:
    """The command starts a server of its own, which is then stopped off the clock."""
    env = os.environ | {"FUMEHOOD_STATE_DIR": str(folder), "FUMEHOOD_CONFIG": "/dev/null"}
    argv = [str(rig.FUMEHOOD), "run", "--tier", "gvisor", "--", *rig.TRUE]
    elapsed = rig.timed(lambda: subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, check=True))
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(folder / "api.sock"))
        (launcher,) = struct.unpack("i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    os.kill(launcher, signal.SIGTERM)
    rig.wait_until(lambda: len(rig.family(launcher)) <= 1, "the server has stopped")
    return elapsed


def main() -> None:
    options = rig.options(__doc__, rounds=36)
    vms = ["microvm-emulated"] + (["microvm"] if bare.has_kvm() else [])
    pools = [{"template": "base", "tier": tier, "size": 1} for tier in ("gvisor", *vms)]
    with (
        rig.isolated() as scratch,
        bare.runc(scratch / "runc", rig.TRUE) as runc,
        rig.Server(scratch / "empty", {"pools": []}) as empty,
        rig.Server(scratch / "pooled", {"pools": pools}) as pooled,
    ):
        runsc, least = bare.Runsc(scratch / "runsc"), bare.least_runsc(scratch / "least", rig.TRUE)
        boots = {tier: bare.qemu(scratch / tier, with_kvm=tier == "microvm") for tier in vms}

        def calm() -> None:
            pooled.await_full_pools()
            rig.settle()

        def request(server: rig.Server, tier: str) -> float:
            return rig.timed(lambda: server.run(rig.TRUE, tier=tier))

        def paths(number: int) -> Iterator[tuple[str, float]]:
            yield RUNC, rig.timed(runc)
            yield POOLED, request(pooled, "gvisor")
            yield RUNSC, runsc.timed_run(rig.TRUE)
            yield LEAST, rig.timed(least.run)
            yield EMPTY, request(empty, "gvisor")
            yield NO_SERVER, time_without_server(scratch / "on-demand")
            if number % ROUNDS_PER_MICROVM == 1:
                yield INSIDE, time_inside(runsc)
            for tier in vms if number == 0 or number % ROUNDS_PER_MICROVM == 1 else []:
                yield f"{tier}, from the pool", request(pooled, tier)
                yield f"{tier}, pool empty", request(empty, tier)
                if number % ROUNDS_PER_COLD_BOOT == 1:
                    yield f"{tier}, cold boot of QEMU", rig.timed(boots[tier])

        def turns(number: int) -> Iterator[tuple[str, float]]:
            calm()
            for sample in paths(number):
                yield sample
                calm()

        samples = rig.take_turns(options.rounds, turns)

    targets = [rig.Target(POOLED, RUNC, 0.25), rig.Target(INSIDE, RUNC), rig.Target(EMPTY, RUNSC, 1.5)]
    targets += [rig.Target(EMPTY, LEAST), rig.Target(NO_SERVER, RUNSC, 2)]
    for tier in vms:
        # Booting on KVM is far quicker, and no ratio has been set against it.
        most = (0.03, 0.2) if tier == "microvm-emulated" else (None, None)
        for path, at_most in zip(("from the pool", "pool empty"), most, strict=True):
            targets.append(rig.Target(f"{tier}, {path}", f"{tier}, cold boot of QEMU", at_most))
    tail = rig.Figure(f"{POOLED}, p99", rig.p99(samples[POOLED]) / statistics.median(samples[POOLED]), "x its p50", 3)
    rig.report(samples, targets, options.json, [tail])


if __name__ == "__main__":
    main()
