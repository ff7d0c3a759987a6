"""These tests need KVM and cgroup v2; scripts/test-kvm runs them on an emulated host that has both."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import FUMEHOOD, REPO

SERVER_START_SECONDS = 120

# One shape for every test, because each new shape boots a microVM cold.
SHAPE = ["--memory", "96M", "--disk", "64M", "--pids", "20", "--cpus", "1"]
# By the boundary that they should yield. The microVM is not asked for: `auto` must choose it.
TIER_OPTIONS = {
    "microvm": [],
    "gvisor": ["--tier", "gvisor"],
    "container": ["--tier", "container", "--origin", "reviewed"],
}


class Tier:
    def __init__(self, boundary, environment):
        self.boundary = boundary
        self.environment = environment

    def start(self, *arguments, timeout="240s"):
        return subprocess.Popen(
            [FUMEHOOD, "run", *TIER_OPTIONS[self.boundary], *SHAPE, "--timeout", timeout, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **options):
        """Returns the exit status and the JSON result."""
        process = self.start("--json", *arguments, **options)
        output, _ = process.communicate()
        assert process.returncode != 125, output
        result = json.loads(output)
        assert result["boundary"] == self.boundary
        return process.returncode, result


def wait_until_listening(server, state):
    deadline = time.monotonic() + SERVER_START_SECONDS
    while not any(path.is_socket() for path in state.glob("*")):
        assert server.poll() is None, "the server ended as it started"
        assert time.monotonic() < deadline, "the server did not start"
        time.sleep(0.2)


@pytest.fixture(scope="session")
def environment():
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists(), "needs cgroup v2; run scripts/test-kvm"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        scratch = Path(name)
        scratch.chmod(0o755)
        # A pool filling in the background would be counted as the sandbox's CPU time.
        (scratch / "config.yaml").write_text("pools: []\n")
        variables = os.environ | {
            "FUMEHOOD_STATE_DIR": str(scratch / "state"),
            "FUMEHOOD_CONFIG": str(scratch / "config.yaml"),
        }
        with subprocess.Popen([FUMEHOOD, "serve"], env=variables, stdin=subprocess.DEVNULL) as server:
            try:
                wait_until_listening(server, scratch / "state")
                yield variables
            finally:
                server.terminate()


@pytest.fixture(params=TIER_OPTIONS)
def tier(request, environment):
    return Tier(request.param, environment)


@pytest.fixture
def auto(environment):
    return Tier("microvm", environment)


@pytest.fixture
def demo():
    return REPO / "examples/demo"
