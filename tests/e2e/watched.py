"""A server on a disk of its own, watched from outside for anything that it leaves behind."""

import contextlib
import http.client
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import ocsf
from harness import BUILD, Server, descendants, wait_until

STAND_INS = BUILD / "tests/faults"
SMALL = {"memory": "256M", "disk": "64M"}
CUT_OFF = (OSError, http.client.HTTPException)


@contextlib.contextmanager
def mounted(folder, *arguments):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", *arguments, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def open_folder():
    """One that the unprivileged server can read, as pytest's are root's alone."""
    with tempfile.TemporaryDirectory(prefix="fumehood-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def read_or_nothing(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


class Watched(Server):
    def start(self, *options):
        super().start(*options)
        self.request("GET", "/health")
        self.launcher, self.server = descendants(self.process.pid)[:2]
        self.at_rest = self.holdings()
        return self

    def holdings(self):
        """What the server holds: threads, and descriptors other than its record's and databases'."""
        held = Counter(threads=len(os.listdir(f"/proc/{self.server.pid}/task")))
        for fd in Path(f"/proc/{self.server.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                target = os.readlink(fd)
                if ".db" not in target:
                    held["segment" if target.endswith(".jsonl") else target.partition(":")[0]] += 1
        return held

    def memory(self):
        return int(self.server.status()["RssAnon"].split()[0]) * 1024

    def bytes_read(self):
        return int(self.server.read("io").split()[1])

    def parts(self, kind):
        """The pids in each sandbox's "engine" or "gate" cgroup."""
        lists = [path for top in self.cgroups() for path in top.glob(f"{kind}-*/cgroup.procs")]
        return {int(pid) for path in lists for pid in read_or_nothing(path).split()}

    def machine_cgroups(self):
        return [path.name for top in self.cgroups() for path in top.glob("*-[0-9]*")]

    def nameless_files(self):
        """A sandbox's disk is one, and lives as long as any loop device, mount or descriptor has it."""
        disk = os.statvfs(self.state)
        names = 1 + sum(len(folders) + len(files) for _, folders, files in os.walk(self.state))
        return disk.f_files - disk.f_ffree - names

    def leftovers(self):
        """Empty when no sandbox runs and nothing has leaked."""
        if cgroups := self.machine_cgroups():
            return {"cgroups": cgroups}
        locks = "".join(map(read_or_nothing, Path(f"/proc/{self.launcher.pid}/fdinfo").iterdir()))
        mounts = [line.split()[4] for line in self.launcher.read("mountinfo").splitlines()]
        found = {
            "processes": [each.name for each in descendants(self.process.pid)[2:]],
            "uid leases": locks.count("OFDLCK"),
            "mounts": [each for each in mounts if each.startswith("/run/fumehood/private/box")],
            "disks": self.nameless_files(),
            "in the server": self.holdings() - self.at_rest,
        }
        return {kind: what for kind, what in found.items() if what}

    def assert_nothing_is_left(self, snapshots=0):
        deadline = time.monotonic() + 120
        while True:
            found, folders = (
                self.leftovers(),
                os.listdir(saved) if (saved := self.state / "data/saved").exists() else [],
            )
            if not found and len(folders) == snapshots:
                return
            assert time.monotonic() < deadline, (found, folders, self.log.read_text())
            time.sleep(0.05)

    def restart_after_crash(self):
        assert self.process.wait(120) != 0
        wait_until(lambda: not self.parts("*"), "its sandboxes have died with it")
        return self.start()

    def stored_events(self):
        for path in sorted((self.state / "record").glob("*.jsonl")):
            with path.open("rb") as lines:
                yield from (json.loads(line) for line in lines if line.endswith(b"\n"))

    def assert_record_verifies(self):
        done = self.cli("audit", "verify", "--json", self.state / "record")
        assert done.returncode == 0 and json.loads(done.stdout)["ok"], (done.stdout, done.stderr)

    def tally(self):
        """From each sandbox's id to the count of each kind of its events."""
        counts = {}
        for event in self.stored_events():
            if sandbox := event.get("device", {}).get("uid"):
                counts.setdefault(sandbox, Counter())[event["metadata"]["event_code"]] += 1
        return counts


@contextlib.contextmanager
def watched_server(folder, config=None, *, env=None, size="4g", programs=None):
    """`programs` maps names of ours to what stands in for them."""
    roomy = {"pools": [], "capacity": {"memory": "64G", "disk": "64G"}}
    server = Watched(folder, roomy | (config or {}), env)
    with mounted(server.state, "-t", "tmpfs", "-o", f"size={size},mode=0755", "state"), open_folder() as copies:
        if programs:
            for name, source in ({each.name: each for each in BUILD.glob("fumehood*")} | programs).items():
                if source.is_file():
                    shutil.copy(source, copies / name)
            server.command = [copies / "fumehood"]
        try:
            yield server
        finally:
            server.discard()
        assert server.cgroups() == []
        server.assert_record_verifies()
        ocsf.assert_record_valid(server.state / "record")
