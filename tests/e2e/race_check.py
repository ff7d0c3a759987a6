"""The server under ThreadSanitizer. scripts/test-races builds that, and runs this file."""

import subprocess

import pytest
from harness import REPO, wait_until
from load import Load, small_internet
from watched import SMALL, watched_server

BUILT = REPO / "build-tsan/tests/faults"
# Older sanitizers cannot place their shadow memory under a newer kernel's address randomisation.
FIXED_ADDRESSES = ["setarch", "--addr-no-randomize"]
SCENES = ["files", "egress", "job", "pause", "contend", "fork", "egress", "timeout", "contend"]


@pytest.mark.parametrize("container", ["table", "json"])
def test_the_check_sees_into_the_libraries(container):
    def reports(locking):
        done = subprocess.run([*FIXED_ADDRESSES, BUILT / "race_canary", container, locking], capture_output=True)
        return done.returncode, b"data race" in done.stderr

    assert reports("unlocked") == (66, True) and reports("locked") == (0, False)


@pytest.mark.timeout(7200)
def test_no_race_under_a_mixed_load(tmp_path, pytestconfig):
    env = {"G_SLICE": "always-malloc", "TSAN_OPTIONS": "second_deadlock_stack=1 history_size=4"}
    pools = [{"tier": "container", "size": 2, "limits": SMALL}]
    programs = {"fumehood-server": BUILT / "race_server"}
    with (
        small_internet() as config,
        watched_server(tmp_path, config | {"pools": pools}, env=env, programs=programs) as server,
    ):
        server.command = FIXED_ADDRESSES + server.command
        load = Load(server.start())
        with server.popen("audit", "show", "--follow", stdout=subprocess.DEVNULL) as follower:
            try:
                load.keep("container")
                load.play(SCENES, pytestconfig.getoption("--soak"), lambda n: "container" if n % 4 else "gvisor", 6)
                load.finish()
                assert follower.poll() is None
                wait_until(lambda: not server.sandboxes(), "all have ended")
                load.create("container")  # for the stop to pause
                server.stop()
            finally:
                follower.kill()
                print(server.log.read_text())
    assert "ThreadSanitizer" not in server.log.read_text()
