"""What the tests on the emulated host share."""

import json
import subprocess

from harness import FUMEHOOD

# One shape for every test, because each new shape boots a microVM cold.
SHAPE = ["--memory", "96M", "--disk", "64M", "--pids", "20", "--cpus", "1"]
# By the boundary that they should yield. The microVM is not asked for: `auto` must choose it.
TIER_OPTIONS = {
    "microvm": [],
    "gvisor": ["--tier", "gvisor"],
    "container": ["--tier", "container", "--origin", "reviewed"],
}


def pytest_runtest_logreport(report):
    """A run takes long, so a failure shows at once. scripts/test-kvm loads this file as a plugin."""
    if report.failed:
        print("\n".join(["", *report.longreprtext.splitlines()[-12:]]), flush=True)


class Tier:
    def __init__(self, boundary, environment):
        self.boundary = boundary
        self.environment = environment

    def start(self, *arguments, timeout="240s"):
        shape = SHAPE[:-2] if "--cpus" in arguments else SHAPE
        return subprocess.Popen(
            [FUMEHOOD, "run", *TIER_OPTIONS[self.boundary], *shape, "--timeout", timeout, *arguments],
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
