"""What every benchmark needs: a server, a clock, and a report.

Benchmarks run as root, in a network and mount namespace of their own, with no uplink.
"""

import argparse
import contextlib
import ctypes
import http.client
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import show

REPO = Path(__file__).resolve().parents[1]
FUMEHOOD = Path(os.environ.get("FUMEHOOD_BUILD_DIR", REPO / "build")) / "fumehood"
CACHE = Path(os.environ.get("FUMEHOOD_CACHE_DIR", "/var/cache/fumehood"))
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
WAIT_SECONDS = 300
SETTLE_SECONDS = 0.3
TRUE = ["/bin/true"]

Samples = dict[str, list[float]]


def options(description: str | None, rounds: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=rounds, help=f"samples of each quick path ({rounds})")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser.parse_args()


@contextlib.contextmanager
def isolated() -> Iterator[Path]:
    """Enters the namespaces, and yields a scratch folder on the disk that state directories use."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS | CLONE_NEWNET) != 0:
        sys.exit("benchmarks need root; run this with sudo")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory(prefix="fumehood-bench-", dir="/var/tmp") as name:
        try:
            yield Path(name)
        finally:
            mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
            for path in reversed([each for each in mounts if each.startswith(name + "/")]):
                subprocess.run(["umount", path], check=True)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.02)


def timed(action: Callable[[], object]) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def settle() -> None:
    """Waits out the last sandbox's teardown, which is off a request's path."""
    time.sleep(SETTLE_SECONDS)


def take_turns(rounds: int, turns: Callable[[int], Iterable[tuple[str, float]]]) -> Samples:
    """Paths take turns, so that a change in the machine's speed falls on all alike.

    Round 0 makes snapshots and fills caches, and is not counted.
    """
    samples: Samples = {}
    for number in range(rounds + 1):
        for name, elapsed in turns(number):
            samples.setdefault(name, []).extend([elapsed] if number > 0 else [])
    return samples


class Server:
    """`fumehood serve`, reached over TCP with an agent's key, so that policy and record are on."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "config.yaml").write_text(json.dumps(config))
        self.env = os.environ | {
            "FUMEHOOD_STATE_DIR": str(folder / "state"),
            "FUMEHOOD_CONFIG": str(folder / "config.yaml"),
        }
        log = folder / "serve.log"
        with log.open("w") as file:
            self.process = subprocess.Popen([FUMEHOOD, "serve", "--listen", "127.0.0.1:0"], env=self.env, stderr=file)
        wait_until(lambda: "listening" in log.read_text() or self.process.poll() is not None, "the server listens")
        if not (found := re.search(r"listening on http://127.0.0.1:(\d+)", log.read_text())):
            sys.exit(log.read_text())
        self.port = int(found[1])
        self.connections = threading.local()
        self.key = self.cli("key", "create", "--agent", "bench")
        self.auditor_key = self.cli("key", "create", "--agent", "bench", "--role", "auditor")

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    @property
    def connection(self) -> http.client.HTTPConnection:
        """One for each thread."""
        if not hasattr(self.connections, "own"):
            self.connections.own = http.client.HTTPConnection("127.0.0.1", self.port)
        return cast(http.client.HTTPConnection, self.connections.own)

    def cli(self, *arguments: str) -> str:
        return subprocess.check_output([str(FUMEHOOD), *arguments], env=self.env, text=True).strip()

    def call(self, method: str, path: str, body: object = None, key: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(method, path, data, {"Authorization": f"Bearer {key or self.key}"})
        reply = self.connection.getresponse()
        content = reply.read()
        if reply.status >= 300:
            sys.exit(f"{method} {path}: {content.decode()}")
        return json.loads(content) if content else None

    def run(self, command: list[str], sandbox: str = "", key: str | None = None, **fields: object) -> Any:
        """In a fresh sandbox, or in a lasting one. It must succeed."""
        path = f"/v1/sandboxes/{sandbox}/run" if sandbox else "/v1/run"
        result = self.call("POST", path, {"command": command} | fields, key)
        if result["exit_code"] != 0 or fields.get("tier", result["boundary"]) != result["boundary"]:
            sys.exit(f"unexpected result: {result}")
        return result

    def create(self, tier: str, key: str | None = None, **fields: object) -> str:
        return str(self.call("POST", "/v1/sandboxes", {"tier": tier, "timeout": 3600} | fields, key)["sandbox_id"])

    def kill(self, sandbox: str) -> None:
        self.call("DELETE", f"/v1/sandboxes/{sandbox}")

    def await_full_pools(self) -> None:
        def are_full() -> bool:
            pools = self.call("GET", "/v1/pools", key=self.auditor_key)["pools"]
            return all(pool["ready"] == pool["size"] for pool in pools)

        wait_until(are_full, "the pools are full")


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):  # it has just ended
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, listing.read_text().split())
    return found


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    return [pid, *(each for child in children(pid) for each in family(child))]


def name_of(pid: int) -> str:
    return Path(f"/proc/{pid}/comm").read_text().strip()


def memory_kib(pid: int, *kinds: str) -> int:
    """The sum of some lines of its smaps_rollup."""
    lines = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in kinds)


@dataclass
class Target:
    """A ratio of medians. Without `at_most` it is only shown."""

    path: str
    baseline: str
    at_most: float | None = None


@dataclass
class Figure:
    measure: str
    value: float
    unit: str
    at_most: float | None = None


def p99(values: list[float]) -> float:
    """By nearest rank, so the largest of up to 100 samples."""
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


def report(samples: Samples, targets: list[Target], as_json: bool, figures: Iterable[Figure] = ()) -> None:
    paths = {
        name: {"count": len(values), "p50_ms": statistics.median(values), "p99_ms": p99(values)}
        for name, values in samples.items()
    }
    ratios = [
        Figure(
            each.path, paths[each.path]["p50_ms"] / paths[each.baseline]["p50_ms"], f"x {each.baseline}", each.at_most
        )
        for each in targets
    ]
    result = {
        "paths": paths,
        "figures": [
            vars(each) | {"met": None if each.at_most is None else each.value <= each.at_most}
            for each in (*ratios, *figures)
        ],
    }
    print(json.dumps(result) if as_json else show.tables(result))
