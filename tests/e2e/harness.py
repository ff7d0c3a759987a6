"""Servers for the end-to-end tests to talk to, and the means to look at the host around them."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FUMEHOOD_BUILD_DIR", REPO / "build"))
FUMEHOOD = BUILD / "fumehood"
CACHE = Path(os.environ.get("FUMEHOOD_CACHE_DIR", "/var/cache/fumehood"))

# Each tier's fields in a request. Tests ask for "microvm", which is emulated where KVM is absent.
TIERS = {
    "gvisor": {"tier": "gvisor"},
    "microvm": {"tier": "microvm"},
    "container": {"tier": "container", "origin": "reviewed"},
}
# The names that a microVM's engine may have, for Server.named.
VM_ENGINES = ("qemu-system", "firecracker")
ON_QEMU = {"engines": {"qemu": "/usr/bin/qemu-system-x86_64"}}


def tier_options(tier):
    return [word for name, value in TIERS[tier].items() for word in (f"--{name}", value)]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value


@dataclass
class Process:
    pid: int
    parent: int
    name: str
    state: str

    def read(self, name):
        return Path(f"/proc/{self.pid}/{name}").read_text()

    def status(self):
        return dict(line.partition(":\t")[::2] for line in self.read("status").splitlines())

    def is_alive(self):
        return any(other.pid == self.pid and other.state != "Z" for other in processes())


def processes():
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            head, _, tail = (entry / "stat").read_text().rpartition(") ")
        except OSError:
            continue
        state, parent = tail.split()[:2]
        yield Process(int(entry.name), int(parent), head.partition("(")[2], state)


def descendants(pid):
    everyone, family = list(processes()), []
    parents = {pid}
    while children := [each for each in everyone if each.parent in parents]:
        family += children
        parents = {each.pid for each in children}
    return family


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, directory):
        super().__init__("localhost")
        self.directory = directory

    def connect(self):
        directory = os.open(self.directory, os.O_PATH)  # its path may be too long for an address
        try:
            self.sock = socket.socket(socket.AF_UNIX)
            self.sock.connect(f"/proc/self/fd/{directory}/api.sock")
        finally:
            os.close(directory)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    @property
    def message(self):
        return self.json()["error"]["message"]


class Server:
    """A state directory and its configuration. start() runs `fumehood serve` in it."""

    def __init__(self, directory, config="pools: []\n", env=None):
        self.state = directory / "state"
        self.config = directory / "config.yaml"
        self.log = directory / "serve.log"
        self.config.write_text(config if isinstance(config, str) else json.dumps(config))
        self.env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(directory),
            "FUMEHOOD_STATE_DIR": str(self.state),
            "FUMEHOOD_CACHE_DIR": str(CACHE),
            "FUMEHOOD_CONFIG": str(self.config),
        } | (env or {})
        self.process = None
        self.command = None  # in place of [FUMEHOOD], to serve with other programs

    def start(self, *options):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*(self.command or [FUMEHOOD]), "serve", "--listen", "127.0.0.1:0", *options],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

        def announcement():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"listening on https?://127.0.0.1:(\d+)", self.log.read_text())

        self.port = int(wait_until(announcement, "the server listens")[1])
        return self

    def launcher_pid(self):
        """Of whichever server holds the socket, also one that the CLI started; None if there is none."""
        connection = UnixConnection(self.state)
        try:
            connection.connect()
        except OSError:
            return None
        with connection.sock as peer:
            return int.from_bytes(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], "little")

    def stop(self):
        if pid := self.launcher_pid():
            os.kill(pid, signal.SIGTERM)
            wait_until(lambda: not Process(pid, 0, "", "").is_alive(), "the server has stopped")
        if self.process:
            self.process.wait(60)

    def discard(self):
        """Stops it without the wait for leftover sandboxes to be paused."""
        with contextlib.suppress(OSError, AssertionError):  # a test may have ended it, or broken it
            for each in self.sandboxes():
                self.request("DELETE", f"/v1/sandboxes/{each['sandbox_id']}")
        self.stop()

    def request(self, method, path, body=None, key=None, tcp=False):
        """As root on the socket, or with a key over TCP."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port) if key or tcp else UnixConnection(self.state)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method, path, data, {"Authorization": f"Bearer {key}"} if key else {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def expect(self, status, *arguments, **options):
        reply = self.request(*arguments, **options)
        assert reply.status == status, reply.body
        return reply.json() if reply.body else None

    def run(self, script=None, *, tier="gvisor", key=None, **fields):
        """POST /v1/run, with a bash script unless the fields give a command or code."""
        command = {"command": ["bash", "-c", script]} if script else {}
        return self.expect(200, "POST", "/v1/run", TIERS[tier] | {"timeout": 120} | command | fields, key=key)

    def create(self, *, tier="gvisor", key=None, **fields):
        return self.expect(201, "POST", "/v1/sandboxes", TIERS[tier] | fields, key=key)["sandbox_id"]

    def run_in(self, sandbox, script=None, *, key=None, **fields):
        command = {"command": ["bash", "-c", script]} if script else {}
        return self.expect(200, "POST", f"/v1/sandboxes/{sandbox}/run", {"timeout": 120} | command | fields, key=key)

    def kill(self, sandbox):
        self.expect(204, "DELETE", f"/v1/sandboxes/{sandbox}")

    def sandboxes(self, key=None):
        return self.expect(200, "GET", "/v1/sandboxes", key=key)["sandboxes"]

    def key(self, agent, **fields):
        return self.expect(201, "POST", "/v1/keys", {"agent": agent} | fields)["key"]

    def events(self, **filters):
        query = "&".join(f"{name}={value}" for name, value in filters.items())
        reply = self.request("GET", f"/v1/record?{query}" if query else "/v1/record")
        assert reply.status == 200, reply.body
        return [json.loads(line) for line in reply.body.splitlines()]

    def cli(self, *arguments, input=b"", env=None, **options):
        """Runs `fumehood` to its end; its streams are bytes."""
        return subprocess.run(
            [FUMEHOOD, *arguments], env=self.env | (env or {}), input=input, capture_output=True, **options
        )

    def popen(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([FUMEHOOD, *arguments], env=self.env, **(pipes | options))

    def processes(self):
        """The launcher's descendants: the server, the keepers, gates and engines."""
        return descendants(self.launcher_pid())

    def named(self, prefix):
        return [each for each in self.processes() if each.name.startswith(prefix)]

    def gvisor_kernel(self):
        for each in self.processes():
            with contextlib.suppress(OSError):  # a guest's process has just ended
                if each.read("cmdline").startswith("runsc-sandbox"):
                    return each
        raise AssertionError("no gVisor runs")

    def cgroups(self):
        """This state directory's cgroups, in every hierarchy."""
        name = "fumehood-" + hashlib.sha256(os.fsencode(self.state.resolve())).hexdigest()[:16]
        root = Path("/sys/fs/cgroup")
        return [path for path in (root / name, *root.glob(f"*/{name}")) if path.exists()]
