"""Pause, resume and wake on an idle Python, beside the bare engines: sudo scripts/bench lifecycle"""

import contextlib
import shutil
from collections.abc import Callable, Iterator

import bare
import rig

IDLE_PYTHON = ["python3", "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(1e6)"]
LEAVE_RUNNING = '{ setsid "$@" 2>/dev/null & } | head -n 1'
ROUNDS_PER_MICROVM = 3
ROUNDS_PER_COLD_BOOT = 6
LEAST = ", no network or disk"

TARGETS = [
    rig.Target("gvisor, pause", "runsc checkpoint", 1.5),
    rig.Target("gvisor, pause", "runsc checkpoint" + LEAST),
    rig.Target("gvisor, first pause", "runsc checkpoint, first", 1.5),
    rig.Target("gvisor, resume", "runsc restore", 1.5),
    rig.Target("gvisor, resume", "runsc restore" + LEAST),
    rig.Target("gvisor, wake and run", "runc run", 0.5),
]

Turns = Iterator[tuple[str, float]]


@contextlib.contextmanager
def bare_python(bundle: bare.Bundle) -> Iterator[None]:
    bundle.call("run", "--detach")
    try:
        rig.wait_until(bundle.output.read_bytes, "Python has started")
        yield
    finally:
        bundle.call("delete", "--force")


def bare_checkpoint(bundle: bare.Bundle) -> float:
    """Nothing is hashed or synced, and the sandbox is deleted off the clock."""
    rig.settle()
    return rig.timed(lambda: bundle.call("checkpoint", "--leave-running", "--compression=none", "--image-path=image"))


@contextlib.contextmanager
def bare_cycle(bundle: bare.Bundle, relink: Callable[[bare.Bundle], None], label: str) -> Iterator[Callable[[], Turns]]:
    def cycle() -> Turns:
        yield "runsc checkpoint" + label, bare_checkpoint(bundle)
        bundle.call("delete", "--force")
        relink(bundle)
        rig.settle()
        yield "runsc restore" + label, rig.timed(lambda: bundle.call("restore", "--detach", "--image-path=image"))
        shutil.rmtree(bundle.folder / "image")

    with bare_python(bundle):
        yield cycle


class Sandbox:
    def __init__(self, server: rig.Server, tier: str, standby_after: int | None = None) -> None:
        self.server, self.tier = server, tier
        self.id = server.create(tier, None, **({"standby_after": standby_after} if standby_after else {}))
        self.path = f"/v1/sandboxes/{self.id}"
        self.pid = int(server.run(["sh", "-c", LEAVE_RUNNING, "sh", *IDLE_PYTHON], self.id, timeout=120)["stdout"])

    def timed(self, action: str) -> tuple[str, float]:
        rig.settle()
        return f"{self.tier}, {action}", rig.timed(lambda: self.server.call("POST", f"{self.path}/{action}"))

    def cycle(self) -> Turns:
        yield from map(self.timed, ("pause", "resume"))
        # Not through /proc: gVisor would save all that it had cached there, which the baseline has not.
        self.server.run(["sh", "-c", f"kill -0 {self.pid}"], self.id, timeout=120)

    def wake(self) -> tuple[str, float]:
        rig.wait_until(lambda: self.server.call("GET", self.path)["state"] == "standby", "it is on standby")
        rig.settle()
        return f"{self.tier}, wake and run", rig.timed(lambda: self.server.run(rig.TRUE, self.id))


def first_pauses(runsc: bare.Runsc, server: rig.Server) -> Turns:
    """Of sandboxes that have never been restored."""
    bundle = runsc.bundle(IDLE_PYTHON)
    with bare_python(bundle):
        yield "runsc checkpoint, first", bare_checkpoint(bundle)
    shutil.rmtree(bundle.folder / "image")
    sandbox = Sandbox(server, "gvisor")
    yield "gvisor, first pause", sandbox.timed("pause")[1]
    server.kill(sandbox.id)


def main() -> None:
    options = rig.options(__doc__, rounds=18)
    vms = ["microvm-emulated"] + (["microvm"] if bare.has_kvm() else [])
    with rig.isolated() as scratch, rig.Server(scratch / "server", {"pools": []}) as server:
        runsc = bare.Runsc(scratch / "runsc")
        boots = {tier: bare.qemu(scratch / tier, with_kvm=tier == "microvm") for tier in vms}
        sandboxes = {tier: Sandbox(server, tier) for tier in ("gvisor", *vms)}
        sleeper = Sandbox(server, "gvisor", standby_after=1)
        with (
            bare.runc(scratch / "runc", rig.TRUE) as runc,
            bare_cycle(runsc.bundle(IDLE_PYTHON), runsc.relink, "") as alike,
            bare_cycle(bare.least_runsc(scratch / "least", IDLE_PYTHON), lambda _: None, LEAST) as least,
        ):

            def turns(number: int) -> Turns:
                for cycle in alike, least, sandboxes["gvisor"].cycle:
                    yield from cycle()
                yield from first_pauses(runsc, server)
                rig.settle()
                yield "runc run", rig.timed(runc)
                yield sleeper.wake()
                for tier in vms if number == 0 or number % ROUNDS_PER_MICROVM == 1 else []:
                    yield from sandboxes[tier].cycle()
                    if number % ROUNDS_PER_COLD_BOOT == 1:
                        yield f"{tier}, cold boot of QEMU", rig.timed(boots[tier])

            samples = rig.take_turns(options.rounds, turns)

    resumes = [rig.Target(f"{tier}, resume", f"{tier}, cold boot of QEMU", 0.2) for tier in vms]
    rig.report(samples, TARGETS + resumes, options.json)


if __name__ == "__main__":
    main()
