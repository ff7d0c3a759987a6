"""What idle sandboxes cost, and whether many slow a request down: sudo scripts/bench density"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig

FEW, MANY = 10, 100
LIMITS = {"memory": "128M", "disk": "128M"}  # so that a small host admits them all
IDLE_SECONDS = 10
MICROVMS = 3
FRESH, LASTING = "a fresh sandbox from the pool", "a command in a lasting sandbox"


def start_idle(server: rig.Server, tier: str, count: int, **fields: object) -> list[str]:
    """Each has run one command."""

    def start(_: int) -> str:
        sandbox = server.create(tier, None, **fields)
        server.run(rig.TRUE, sandbox)
        return sandbox

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(start, range(count)))


def pss_mib(server: rig.Server, are_ours: bool) -> float:
    pids = [pid for pid in rig.family(server.process.pid) if rig.name_of(pid).startswith("fumehood") == are_ours]
    return sum(rig.memory_kib(pid, "Pss") for pid in pids) / 1024


def time_requests(server: rig.Server, lasting: list[str], live: int, rounds: int, samples: rig.Samples) -> None:
    def keep(name: str, sandbox: str, **fields: object) -> None:
        server.await_full_pools()
        time.sleep(0.1)
        elapsed = rig.timed(lambda: server.run(rig.TRUE, sandbox, None, **fields))
        samples.setdefault(f"{name}, {live} live", []).append(elapsed)

    for number in range(rounds):
        keep(LASTING, lasting[number % len(lasting)])
        keep(FRESH, "", tier="gvisor", limits=LIMITS)
    server.await_full_pools()
    rig.settle()


def grow(folder: Path, rounds: int, samples: rig.Samples) -> tuple[float, float]:
    """Returns what one more idle sandbox takes of ours on the host, and of gVisor's. The few are timed before and
    after the many, so that a change in the machine's speed shows in neither."""
    with rig.Server(folder, {"pools": [{"template": "base", "tier": "gvisor", "size": 1, "limits": LIMITS}]}) as server:
        few = start_idle(server, "gvisor", FEW, limits=LIMITS)
        time_requests(server, few, FEW, rounds // 2, samples)
        before = pss_mib(server, True), pss_mib(server, False)
        more = start_idle(server, "gvisor", MANY - FEW, limits=LIMITS)
        time_requests(server, few, MANY, rounds, samples)
        after = pss_mib(server, True), pss_mib(server, False)
        for sandbox in more:
            server.kill(sandbox)
        time_requests(server, few, FEW, rounds // 2, samples)
        for sandbox in few:
            server.kill(sandbox)
    return (after[0] - before[0]) / len(more), (after[1] - before[1]) / len(more)


def weigh(folder: Path, tier: str, count: int, program: str, *kinds: str) -> float:
    """The mean MiB of one program's processes in idle sandboxes."""
    with rig.Server(folder, {"pools": [], "agents": {"bench": {"origin": "reviewed"}}}) as server:
        sandboxes = start_idle(server, tier, count, origin="reviewed")
        time.sleep(2)
        pids = [pid for pid in rig.family(server.process.pid) if Path(f"/proc/{pid}/exe").readlink().match(program)]
        assert len(pids) == count, pids
        total = sum(rig.memory_kib(pid, *kinds) for pid in pids)
        for sandbox in sandboxes:
            server.kill(sandbox)
    return total / count / 1024


def idle_percent(folder: Path) -> float:
    """Of one core, for the server and all that it has started, with the default pool."""

    def cpu_ns() -> int:
        threads = (file for pid in rig.family(server.process.pid) for file in Path(f"/proc/{pid}/task").iterdir())
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    with rig.Server(folder, {}) as server:
        server.await_full_pools()
        time.sleep(2)
        before = cpu_ns()
        time.sleep(IDLE_SECONDS)
        return (cpu_ns() - before) / 1e9 / IDLE_SECONDS * 100


def main() -> None:
    options = rig.options(__doc__, rounds=60)
    samples: rig.Samples = {}
    with rig.isolated() as scratch:
        ours, gvisors = grow(scratch / "growth", max(options.rounds, 2), samples)
        # The host cannot tell init's memory from gVisor's, so the same program is weighed in containers.
        init = weigh(scratch / "init", "container", FEW, "init", "Pss")
        microvm = weigh(scratch / "vm", "microvm-emulated", MICROVMS, "qemu-*", "Private_Clean", "Private_Dirty")
        idle = idle_percent(scratch / "idle")
    figures = [
        rig.Figure("keeper, gate, tracer, init and server, per idle sandbox", ours + init, "MiB PSS", 4),
        rig.Figure("gVisor, per idle sandbox", gvisors, "MiB PSS"),
        rig.Figure("an idle emulated microVM", microvm, "MiB private", 64),
        rig.Figure("an idle server with a full pool", idle, "% of a core", 1),
    ]
    targets = [rig.Target(f"{name}, {MANY} live", f"{name}, {FEW} live", 1.2) for name in (FRESH, LASTING)]
    rig.report(samples, targets, options.json, figures)


if __name__ == "__main__":
    main()
