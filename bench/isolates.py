"""The isolate tier beside workerd's worker loader, Node's vm and starting Python; and its memory over many calls.

Run it with: sudo scripts/bench isolates
"""

import argparse
import contextlib
import json
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rig

NODE_TOOLS = rig.CACHE / "tools/node"
WORKERD_PORT = 8787
CALLS_PER_ROUND = 20
INSTANCE_KIB_MAX = 256
GROWTH_KIB_MAX = 4096  # under 50 bytes a call; the record's index takes about 20,000 calls to fill its page cache

JS, WORKERD = "isolate: JavaScript over HTTP", "workerd worker loader over HTTP"
AT_WORKER, VM = "isolate: JavaScript at the worker", "Node vm context"
DISCARDED = "the same, with discarding it"
PYTHON, CPYTHON = "isolate: Python over HTTP", "python3 -c 1"
TARGETS = [rig.Target(JS, WORKERD, 0.1), rig.Target(AT_WORKER, VM, 0.5), rig.Target(PYTHON, CPYTHON, 0.25)]

LOADER = """export default { async fetch(request, env) {
  const main = `export default { fetch: () => Response.json({ result: ${(await request.json()).code} }) }`;
  const worker = env.LOADER.get(crypto.randomUUID(), () =>
    ({ compatibilityDate: "2025-06-01", mainModule: "main.js", modules: { "main.js": main }, globalOutbound: null }));
  return new Response(await (await worker.getEntrypoint().fetch("http://worker/")).text());
} }"""
WORKERD_CONFIG = f"""using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [(name = "main", worker = (modules = [(name = "loader", esModule = embed "loader.js")],
    compatibilityDate = "2025-06-01", bindings = [(name = "LOADER", workerLoader = ())]))],
  sockets = [(name = "http", address = "127.0.0.1:{WORKERD_PORT}", http = (), service = "main")]);"""
VM_LOOP = """console.log(JSON.stringify(Array.from({ length: Number(process.argv[1]) }, () => {
  const start = performance.now();
  if (vm.runInNewContext("1+1") !== 2) process.exit(1);
  return performance.now() - start;
})))"""


def adder(port: int, language: str, key: str = "") -> Callable[[], None]:
    """Asks for 1+1 on one connection. http.client would take about as long as the answer does."""
    body = json.dumps({"tier": "isolate", "language": language, "code": "1+1"})
    head = f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    request = f"{head}\r\n\r\n{body}".encode()
    connection = socket.create_connection(("127.0.0.1", port))

    def add() -> None:
        connection.sendall(request)
        reply = b""
        while not reply.rstrip().endswith(b"}") and (more := connection.recv(1 << 16)):
            reply += more
        if b'"result":2' not in reply:
            sys.exit(f"unexpected reply: {reply!r}")

    return add


@contextlib.contextmanager
def workerd(folder: Path) -> Iterator[Callable[[], None]]:
    def listens() -> bool:
        with socket.socket() as probe:
            return process.poll() is not None or probe.connect_ex(("127.0.0.1", WORKERD_PORT)) == 0

    (folder / "loader.js").write_text(LOADER)
    (folder / "workerd.capnp").write_text(WORKERD_CONFIG)
    program = NODE_TOOLS / "node_modules/@cloudflare/workerd-linux-64/bin/workerd"
    with subprocess.Popen([program, "serve", "--experimental", folder / "workerd.capnp"]) as process:
        try:
            rig.wait_until(listens, "workerd listens")
            yield adder(WORKERD_PORT, "js")
        finally:
            process.kill()


def output_of(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))


def probe(calls: int) -> Any:
    engines = rig.CACHE / "engines"
    program = rig.FUMEHOOD.parent / "isolate_probe"
    return output_of(program, engines / "wasmtime/libwasmtime.so", engines / "isolate-js/snapshot", calls)


def time_paths(server: rig.Server, scratch: Path, rounds: int) -> dict[str, list[float]]:
    """Paths take turns, so that a change in the machine's speed falls on all alike. Round 0 is not counted."""
    samples: dict[str, list[float]] = {name: [] for name in (WORKERD, JS, CPYTHON, PYTHON)}
    with workerd(scratch) as loader:
        paths: dict[str, Callable[[], object]] = {
            WORKERD: loader,
            JS: adder(server.port, "js", server.key),
            CPYTHON: lambda: subprocess.run(["/usr/bin/python3", "-c", "1"], check=True),
            PYTHON: adder(server.port, "python", server.key),
        }
        for number in range(rounds + 1):
            for name, path in paths.items():
                elapsed = [rig.timed(path) for _ in range(CALLS_PER_ROUND)]
                samples[name] += elapsed if number > 0 else []
    # A vm context is collected later, off its clock, so the target leaves out discarding too.
    for _ in range(rounds):
        vm = output_of(NODE_TOOLS / "node/bin/node", "-e", VM_LOOP, 2 * CALLS_PER_ROUND)
        ours = probe(2 * CALLS_PER_ROUND)
        for name, elapsed in (VM, vm), (AT_WORKER, ours["samples_ms"]), (DISCARDED, ours["with_discard_ms"]):
            samples.setdefault(name, []).extend(elapsed[CALLS_PER_ROUND:])
    return samples


def private_kib(pid: int) -> int:
    """The anonymous memory of a process and its descendants: the launcher, server, keepers, gates and workers."""
    total = 0
    for each in rig.family(pid):
        with contextlib.suppress(OSError):  # a worker may have just retired
            total += rig.memory_kib(each, "Anonymous")
    return total


def weigh(server: rig.Server, calls: int) -> list[int]:
    """After each tenth of the calls."""
    add = adder(server.port, "js", server.key)
    weights = []
    for _ in range(10):
        for _ in range(calls // 10):
            add()
        add()  # so that a worker that has just retired has a successor
        weights.append(private_kib(server.process.pid))
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=45, help=f"turns of {CALLS_PER_ROUND} calls for each path (45)")
    parser.add_argument("--calls", type=int, default=100_000, help="calls over which memory is watched (100000)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    subprocess.run(["ninja", "-C", rig.FUMEHOOD.parent, "isolate_probe"], check=True, stdout=subprocess.DEVNULL)

    with rig.isolated() as scratch, rig.Server(scratch / "server", {"pools": []}) as server:
        samples = time_paths(server, scratch, options.rounds)
        weights = weigh(server, options.calls)
    growth = f"growth from call {options.calls // 10} to {options.calls}"
    figures = [
        rig.Figure("a live instance", probe(1)["kib_each"], "KiB", INSTANCE_KIB_MAX),
        rig.Figure(growth, weights[-1] - weights[0], "KiB", GROWTH_KIB_MAX),
    ]
    rig.report(samples, TARGETS, options.json, figures)


if __name__ == "__main__":
    main()
