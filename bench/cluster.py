"""A call through another node of a cluster, against the same call at the sandbox's own node.

It runs on the tests' fleet: real Nomad, and two nodes in network namespaces of this machine. So it shows what
fumehood adds, and none of a network's own delay.

Run it with: sudo scripts/bench cluster
"""

import http.client
import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import rig

TARGET = 1.5
WARM_UP_ROUNDS = 5
FILE = os.urandom(1 << 20)
Sandbox: Any = importlib.import_module("e2b").Sandbox


def calls_through(node: Any, key: str, sandbox_id: str) -> dict[str, Callable[[], object]]:
    sandbox = Sandbox.connect(sandbox_id, timeout=1800, **node.e2b(key))
    connection = http.client.HTTPConnection(node.host, node.port)

    def native(method: str, path: str, body: object = None) -> None:
        data = None if body is None else json.dumps(body).encode()
        connection.request(method, f"/v1/sandboxes/{sandbox_id}{path}", data, {"Authorization": f"Bearer {key}"})
        reply = connection.getresponse()
        if (content := reply.read()) and reply.status != 200:
            sys.exit(content.decode())

    return {
        "native run": lambda: native("POST", "/run", {"command": ["/bin/true"]}),
        "native get": lambda: native("GET", ""),
        "commands.run": lambda: sandbox.commands.run("true"),
        "get_info": sandbox.get_info,
        "files.write 1 MiB": lambda: sandbox.files.write("/home/user/data", FILE),
        "files.read 1 MiB": lambda: sandbox.files.read("/home/user/data", format="bytes"),
    }


def main() -> None:
    options = rig.options(__doc__, rounds=200)
    sys.path.append(str(rig.REPO / "tests/e2e"))
    fleets: Any = importlib.import_module("fleet")
    for name in [each for each in os.environ if each.startswith("E2B_") or each.lower().endswith("_proxy")]:
        del os.environ[name]

    with rig.isolated() as folder, fleets.Fleet(folder, tiers=(["gvisor"], ["container"])) as fleet:
        home, other = fleet.nodes
        key = home.key("bench")
        sandbox_id = Sandbox.create(**home.e2b(key)).sandbox_id
        ways = {"local": calls_through(home, key, sandbox_id), "forwarded": calls_through(other, key, sandbox_id)}
        samples: dict[str, list[float]] = {f"{name}, {way}": [] for name in ways["local"] for way in ways}
        for number in range(-WARM_UP_ROUNDS, options.rounds):
            for name in ways["local"]:
                # Whichever goes first follows another kind of call, and pays for that.
                for way in sorted(ways, reverse=bool(number % 2)):
                    elapsed = rig.timed(ways[way][name])
                    if number >= 0:
                        samples[f"{name}, {way}"].append(elapsed)
    targets = [rig.Target(f"{name}, forwarded", f"{name}, local", TARGET) for name in ways["local"]]
    rig.report(samples, targets, options.json)


if __name__ == "__main__":
    main()
