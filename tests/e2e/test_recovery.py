"""Full disks and power cuts, on file systems that the tests make."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess

import pytest
from harness import descendants, wait_until
from lasting import act, describe, operations, sh
from watched import SMALL, mounted, watched_server

EXT4_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSHING_THE_JOURNAL = 2


def fill(folder):
    """Bounded by the size of the test's own file system, of which `folder` is the root."""
    assert os.path.ismount(folder) and os.statvfs(folder).f_blocks * os.statvfs(folder).f_frsize <= 1 << 30
    with (folder / "filler").open("ab", buffering=0) as filler, contextlib.suppress(OSError):
        for size in (1 << 20, 4096):
            while filler.write(bytes(size)) == size:
                pass
    assert os.statvfs(folder).f_bavail == 0


def crash(server):
    family = descendants(server.process.pid)
    os.kill(family[1].pid, signal.SIGKILL)
    server.process.wait(120)


def paused_with_data(server):
    sandbox = server.create(tier="container", limits=SMALL)
    sh(server, sandbox, "echo kept >file")
    act(server, sandbox, "pause")
    return sandbox


def test_a_server_starts_after_a_crash_on_a_full_disk(tmp_path):
    with watched_server(tmp_path, size="160m") as server:
        kept, spare = paused_with_data(server.start()), paused_with_data(server)
        lost = [server.create(tier="container", limits=SMALL) for _ in range(3)]

        for _ in range(2):
            crash(server)
            with (server.state / "record/00000001.jsonl").open("ab") as segment:
                segment.write(b"\0" * 5000 + b"\n{")
            wait_until(lambda: not server.nameless_files(), "the sandboxes' disks have given their room back")
            fill(server.state)
            server.start()

        assert all(operations(server, each, "sandbox.end") for each in lost)
        assert len(list(server.state.glob("record/*.torn"))) == 2
        server.kill(spare)
        (server.state / "filler").unlink()
        act(server, kept, "resume")
        assert sh(server, kept, "cat file") == "kept\n"


@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_a_disk_that_fills_refuses_work_and_loses_nothing(tmp_path, tier):
    with watched_server(tmp_path, size="256m") as server:
        kept = paused_with_data(server.start())
        running = server.create(tier=tier, limits=SMALL)
        wait_until(lambda: len(set(server.machine_cgroups())) == 2, "only that one has a machine")
        fill(server.state)

        for path, body in [
            ("/v1/run", {"tier": "gvisor", "command": ["true"], "limits": SMALL}),
            (f"/v1/sandboxes/{running}/pause", None),
            (f"/v1/sandboxes/{kept}/resume", None),
        ]:
            assert server.request("POST", path, body).status >= 500
        assert server.request("DELETE", f"/v1/sandboxes/{running}").status == 204
        server.assert_nothing_is_left(snapshots=1)

        (server.state / "filler").unlink()
        act(server, kept, "resume")
        assert sh(server, kept, "cat file") == "kept\n"
        server.kill(kept)
        server.stop()
        server.start().assert_nothing_is_left()
        assert server.sandboxes() == [] and operations(server, running, "sandbox.end")


def test_a_power_cut_after_a_resume_is_owned_up_to(make_server, tmp_path):
    server, image = make_server({"capacity": {"disk": "1G"}}, start=False), tmp_path / "disk"
    subprocess.run(["mke2fs", "-qt", "ext4", image, "256M"], check=True)
    with mounted(server.state, "-o", "loop", image):
        resumed, left = paused_with_data(server.start()), paused_with_data(server)
        act(server, resumed, "resume")
        crash(server)
        root = os.open(server.state, os.O_RDONLY)
        fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_JOURNAL))
        os.close(root)

    # A copy, since the loop device may outlive the unmounting for a moment.
    subprocess.run(["cp", "--sparse=always", image, tmp_path / "after"], check=True)
    with mounted(server.state, "-o", "loop", tmp_path / "after"):
        try:
            assert "without what it did after that" in describe(server.start(), resumed)["warnings"][0]
            for sandbox in (resumed, left):
                act(server, sandbox, "resume")
                assert sh(server, sandbox, "cat file") == "kept\n"
            assert server.cli("audit", "verify").returncode == 0
        finally:
            server.discard()


def test_browser_pages_stay_out_of_the_records_reserve(make_server):
    def visit(name):
        sh(server, sandbox, f"browse goto http://127.0.0.1:8000/{name}")

    server = make_server(start=False)
    with mounted(server.state / "record", "-t", "tmpfs", "-o", "size=64m", "small") as record:
        try:
            sandbox = server.start().create(template="browser", timeout=1800)
            sh(
                server,
                sandbox,
                "mkdir short roomy; setsid -f python3 -m http.server 8000 >/dev/null 2>&1\n"
                "until curl -s localhost:8000; do sleep 0.1; done",
            )
            visit("short")
            wait_until(
                lambda: "browser" in [each["unmapped"]["sensor"] for each in operations(server, sandbox, "trace.lost")],
                "the loss is noted",
            )
            assert not operations(server, sandbox, "browser.page")

            subprocess.run(["mount", "-o", "remount,size=1g", record], check=True)
            visit("roomy")
            wait_until(lambda: "/roomy" in str(operations(server, sandbox, "browser.page")), "the page is recorded")
        finally:
            server.discard()
