"""run_code through E2B's Python SDK, beside bare IPython and a local Jupyter kernel.

Run it with: sudo scripts/bench interpreter
"""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import bare
import rig

TEMPLATE = "code-interpreter-v1"
WARM_RUNS_PER_ROUND = 10

BARE, POOLED = "runsc run ipython", "create and run_code, from the pool"
JUPYTER, WARM = "local Jupyter kernel", "warm run_code"
TARGETS = [rig.Target(POOLED, BARE, 0.1), rig.Target(WARM, JUPYTER, 2)]


def sdk_for(server: rig.Server) -> Any:
    for name in [name for name in os.environ if name.startswith("E2B_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    url = f"http://127.0.0.1:{server.port}"
    os.environ.update(E2B_API_URL=url, E2B_SANDBOX_URL=url, E2B_API_KEY=server.key, E2B_DOMAIN="localhost")
    return importlib.import_module("e2b_code_interpreter")


def add(sandbox: Any) -> None:
    if (execution := sandbox.run_code("1+1")).text != "2":
        sys.exit(f"unexpected result: {execution}")


@contextlib.contextmanager
def jupyter(folder: Path) -> Iterator[Callable[[], object]]:
    """ipykernel on the host, over ZeroMQ, with no Jupyter server between."""
    os.environ.update(JUPYTER_RUNTIME_DIR=str(folder), IPYTHONDIR=str(folder))
    manager, client = importlib.import_module("jupyter_client.manager").start_new_kernel()

    def run() -> None:
        messages: list[Any] = []
        client.execute_interactive("1+1", output_hook=messages.append)
        if not any(each["content"].get("data") == {"text/plain": "2"} for each in messages):
            sys.exit(f"unexpected messages: {messages}")

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def main() -> None:
    options = rig.options(__doc__, rounds=6)
    config = {"pools": [{"template": TEMPLATE, "tier": "gvisor", "size": 1}]}
    with rig.isolated() as scratch, rig.Server(scratch / "server", config) as server, jupyter(scratch) as kernel:
        sdk = sdk_for(server)
        ipython = bare.least_runsc(scratch / "runsc", ["ipython", "-c", "1+1"], TEMPLATE)
        sandboxes = []

        def create_and_add() -> None:
            sandboxes.append(sdk.Sandbox.create(metadata={"fumehood.tier": "gvisor"}))
            add(sandboxes[-1])

        def turns(_: int) -> Iterator[tuple[str, float]]:
            for name, path, runs in (
                (BARE, ipython.run, 1),
                (POOLED, create_and_add, 1),
                (JUPYTER, kernel, WARM_RUNS_PER_ROUND),
                (WARM, lambda: add(sandboxes[-1]), WARM_RUNS_PER_ROUND),
            ):
                server.await_full_pools()
                rig.settle()
                yield from ((name, rig.timed(path)) for _ in range(runs))
            sandboxes.pop().kill()

        samples = rig.take_turns(options.rounds, turns)
    rig.report(samples, TARGETS, options.json)


if __name__ == "__main__":
    main()
