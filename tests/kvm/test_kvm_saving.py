"""Saving on KVM, and freezing on cgroup v2."""

import subprocess
import time
from pathlib import Path

from harness import FUMEHOOD
from kvm_rig import SHAPE, TIER_OPTIONS

# The secret is in this process's memory alone.
KEEPER = "secret=$RANDOM$RANDOM; while read _ <ask; do echo $secret >answer; done"
ASK = "echo >ask; cat answer"


def frozen_cgroups():
    return [
        path for path in Path("/sys/fs/cgroup").glob("fumehood-*/*/cgroup.events") if "frozen 1" in path.read_text()
    ]


def test_a_microvm_is_frozen_paused_and_resumed(auto):
    def fumehood(*arguments):
        return subprocess.check_output([FUMEHOOD, *arguments], env=auto.environment, stdin=subprocess.DEVNULL).decode()

    def run(script):
        return fumehood("exec", "--timeout", "5m", sandbox, "--", "bash", "-c", script)

    sandbox = fumehood("create", *TIER_OPTIONS["microvm"], *SHAPE, "--timeout", "15m", "--standby-after", "2s").strip()
    try:
        secret = run(f"mkfifo ask answer; setsid bash -c '{KEEPER}' &>/dev/null & {ASK}")
        deadline = time.monotonic() + 120
        while not frozen_cgroups():
            assert time.monotonic() < deadline, "it was never frozen"
            time.sleep(0.5)

        fumehood("pause", sandbox)
        before = time.time()
        fumehood("resume", sandbox)
        now, answer = run(f"echo $EPOCHREALTIME; {ASK}").split()
        assert answer == secret.strip() and float(now) >= before
    finally:
        fumehood("kill", sandbox)
