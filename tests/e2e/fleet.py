"""A cluster on real Nomad: one server with ACLs, three clients that run deploy/nomad/, and SeaweedFS.

The server and SeaweedFS are in the tests' network namespace, which has no uplink. Each client has
network, mount and pid namespaces of its own, and a link to a bridge. A test file makes one fleet:

    @pytest.fixture(scope="module")
    def fleet(tmp_path_factory):
        with Fleet(tmp_path_factory.mktemp("fleet"), storage=True) as started:
            yield started
"""

import contextlib
import hashlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import ocsf
from harness import CACHE, FUMEHOOD, REPO, Reply, Server, descendants, wait_until
from upstream.authority import Authority

HUB = "10.88.0.1"
API_PORT, PEER_PORT, NOMAD_PORT, S3_PORT = 7380, 7381, 4646, 8333
BUCKET, ACCESS_KEY, SECRET_KEY = "fumehood", "fleet-access", "fleet-secret"
PATIENCE = 180

# Nothing may look for anything outside: no update check, no Consul, no cloud's metadata address.
QUIET = {
    "disable_update_check": True,
    "disable_anonymous_signature": True,
    "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
    "acl": {"enabled": True},
    "log_level": "INFO",
}
NO_FINGERPRINTS = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


def program(name):
    found = shutil.which(name, path=f"{CACHE}/tools/fleet:{os.environ['PATH']}")
    assert found, f"{name} is missing; scripts/test fetches it with micromamba"
    return found


def ip(commands, *before):
    subprocess.run([*before, "ip", "-batch", "-"], input=commands, text=True, check=True)


def call(host, port, method, path, body=None, headers=None):
    """A Reply, or None if nobody answers."""
    connection = http.client.HTTPConnection(host, port, timeout=PATIENCE)
    try:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def hang_up_on(hosts):
    """An SDK would take its idle connections to the next fleet, which has the same addresses and resets them."""
    for link in filter(Path.is_socket, Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError), socket.fromfd(int(link.name), socket.AF_INET, socket.SOCK_STREAM) as copy:
            peer = copy.getpeername()
            if isinstance(peer, tuple) and peer[0] in hosts:
                copy.shutdown(socket.SHUT_RDWR)


class Node(Server):
    """A Nomad client. As a Server, it stands for the fumehood that Nomad runs there."""

    def __init__(self, fleet, number, tiers):
        self.fleet, self.name, self.tiers = fleet, f"node{number}", tiers
        self.folder = fleet.folder / self.name
        (self.folder / "peer").mkdir(parents=True)
        super().__init__(self.folder)
        self.host, self.port, self.link = f"10.88.0.{10 + number}", API_PORT, f"fleet{number}"
        self.url = f"http://{self.host}:{API_PORT}"
        self.machine = None

        identity = fleet.authority.issue(f"{self.name}.fumehood")
        for name, source in {"ca.pem": fleet.authority.file, "cert.pem": identity, "key.pem": identity}.items():
            shutil.copy(source, self.folder / "peer" / name)
            (self.folder / "peer" / name).chmod(0o600)

    def nomad_settings(self):
        return QUIET | {
            "name": self.name,
            "data_dir": str(self.folder / "nomad"),
            "bind_addr": "0.0.0.0",
            "advertise": dict.fromkeys(("http", "rpc", "serf"), self.host),
            "client": {
                "enabled": True,
                "servers": [HUB],
                "network_interface": "eth0",
                "cpu_total_compute": 2000,
                "max_kill_timeout": "10m",
                "gc_disk_usage_threshold": 100,
                "meta": {"fumehood_tiers": ", ".join(self.tiers)} if self.tiers else {},
                "options": {"fingerprint.denylist": NO_FINGERPRINTS, "driver.allowlist": "raw_exec"},
            },
            "plugin": {"raw_exec": {"config": {"enabled": True}}},
        }

    def boot(self):
        """Starts the machine, also after kill(). Nomad starts fumehood."""
        (self.folder / "nomad.json").write_text(json.dumps(self.nomad_settings()))
        # The shell is PID 1: it waits for its link, and then reaps.
        script = 'echo; read -r; "$0" agent -config "$1" >>"$2" 2>&1 & wait'
        self.machine = subprocess.Popen(
            ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", script]
            + [program("nomad"), self.folder / "nomad.json", self.folder / "nomad.log"],
            env={"PATH": self.env["PATH"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.machine.stdout.readline()
        hardware = f"02:00:00:00:00:{self.host[-2:]}"  # the same after a reboot, for the neighbours' caches
        ip(
            f"link add {self.link} type veth peer name eth0 address {hardware} netns {self.machine.pid}\n"
            f"link set {self.link} master fleet up\n"
        )
        inside = ("nsenter", f"--net=/proc/{self.machine.pid}/ns/net")
        ip(f"link set lo up\naddress add {self.host}/24 dev eth0\nlink set eth0 up\n", *inside)
        self.machine.stdin.close()
        self.machine.stdout.close()

    def kill_machine(self):
        """As a power cut: every process ends at once, and the address goes silent."""
        if self.machine:
            for init in descendants(self.machine.pid)[:1]:  # an interrupt may have ended it
                ip(f"link delete {self.link}\n")
                os.kill(init.pid, signal.SIGKILL)
            self.machine.wait(PATIENCE)
            self.machine = None

    def request(self, method, path, body=None, key=None, tcp=False):
        if not key and not tcp:
            return super().request(method, path, body)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return call(self.host, self.port, method, path, data, {"Authorization": f"Bearer {key}"} if key else {})

    def is_serving(self):
        return self.launcher_pid() and self.request("GET", "/health").status == 200

    def states(self):
        """Of every node, as this one sees it."""
        reply = self.request("GET", "/v1/nodes")
        return {each["node"]: each["state"] for each in reply.json()["nodes"]} if reply.status == 200 else {}

    def is_home_of(self, id):
        return id.endswith(hashlib.sha256(self.name.encode()).hexdigest()[:8])

    def output(self):
        """What fumehood has logged here."""
        return "".join(path.read_text() for path in self.folder.glob("nomad/alloc/*/alloc/logs/server.stderr.*"))

    @property
    def rendered_config(self):
        """The file that Nomad wrote for the running fumehood, as seen from outside the node."""
        process = Path(f"/proc/{self.launcher_pid()}")
        environment = dict(each.partition("=")[::2] for each in (process / "environ").read_text().split("\0"))
        return process / "root" / environment["FUMEHOOD_CONFIG"].lstrip("/")

    @property
    def nomad_id(self):
        return (self.folder / "nomad/client/client-id").read_text()

    def e2b(self, key):
        """Keyword arguments that point E2B's SDK at this node."""
        return {"api_key": key, "api_url": self.url, "sandbox_url": self.url, "domain": "localhost:1"}


class Fleet:
    """`config` is a dict, as for make_server; `tiers` gives each node's, with None for all that it can run."""

    def __init__(self, folder, config=None, *, storage=False, tiers=(None, None, None)):
        assert not subprocess.check_output(["ip", "route", "show", "default"]), "only in a namespace with no uplink"
        self.folder, self.has_storage = folder, storage
        self.config = {"pools": []} | (config or {})
        self.authority = Authority(folder, "Test cluster CA")
        self.nodes = [Node(self, number, each) for number, each in enumerate(tiers, 1)]
        self.token = str(uuid.uuid4())
        self.nomad_server = self.weed = None

    def __enter__(self):
        ip(f"link add fleet address 02:00:00:00:00:01 type bridge\naddress add {HUB}/24 dev fleet\nlink set fleet up\n")
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_):
        self._stop()
        for node in self.nodes:
            ocsf.assert_record_valid(node.state / "record")

    def _spawn(self, log, *command):
        with (self.folder / log).open("a") as file:
            return subprocess.Popen(command, env={}, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def _start(self):
        if self.has_storage:
            self._start_storage()
        self.start_nomad_server()
        self.api("POST", "/v1/acl/bootstrap", {"BootstrapSecret": self.token})
        policy = {"Name": "fumehood", "Rules": (REPO / "deploy/nomad/policy.hcl").read_text()}
        self.api("POST", "/v1/acl/policy/fumehood", policy | {"JobACL": {"Namespace": "default", "JobID": "fumehood"}})
        # A client that comes before Nomad can sign its identity waits half a minute to try again.
        wait_until(self._has_keyring, "Nomad has its keys", PATIENCE)
        for node in self.nodes:
            node.boot()
        if self.has_storage:
            self._make_bucket()
        self.run_job()
        self.await_whole()

    def _has_keyring(self):
        body = json.dumps({"Items": {"is": "sealed"}})
        return call(HUB, NOMAD_PORT, "PUT", "/v1/var/probe", body, {"X-Nomad-Token": self.token}).status == 200

    def start_nomad_server(self):
        settings = QUIET | {
            "name": "server",
            "data_dir": str(self.folder / "nomad"),
            "bind_addr": HUB,
            "advertise": dict.fromkeys(("http", "rpc", "serf"), HUB),
            "server": {"enabled": True, "bootstrap_expect": 1},
        }
        (self.folder / "nomad.json").write_text(json.dumps(settings))
        self.nomad_server = self._spawn("nomad.log", program("nomad"), "agent", "-config", self.folder / "nomad.json")

        def has_leader():
            reply = call(HUB, NOMAD_PORT, "GET", "/v1/status/leader")
            return reply and reply.status == 200 and reply.json()

        wait_until(has_leader, "Nomad has a leader", PATIENCE)

    def stop_nomad_server(self):
        self.nomad_server.kill()
        self.nomad_server.wait()

    def _start_storage(self):
        data = self.folder / "weed"
        data.mkdir()
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "fleet", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        for name, text in {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o600)
        self.weed = self._spawn(
            "weed.log",
            *(program("weed"), "server", f"-dir={data}", f"-ip={HUB}", "-master.telemetry=false", "-master.peers=none"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=100MiB"),
            *("-s3", f"-s3.config={self.folder}/s3.json", "-s3.port.iceberg=0"),
            *(f"-s3.localSocket={data}/s3.sock", f"-filer.localSocket={data}/filer.sock"),
        )

    def s3(self, method, path="", body=None):
        """The status and body of a signed request about the bucket."""
        command = ["curl", "-sq", "--noproxy", "*", "-X", method, "-w", "%{http_code}", "--aws-sigv4"]
        command += ["aws:amz:us-east-1:s3", "-u", f"{ACCESS_KEY}:{SECRET_KEY}"]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", f"http://{HUB}:{S3_PORT}/{BUCKET}{path}"]
        command += ["--data-binary", "@-", "-H", "Content-Type: application/octet-stream"] if body else []
        output = subprocess.run(command, input=body, capture_output=True).stdout
        return int(output[-3:]), output[:-3]

    @contextlib.contextmanager
    def storage_hanging(self):
        """It takes connections, and answers none until the block ends."""
        self.weed.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.weed.send_signal(signal.SIGCONT)

    def storage_callers(self):
        """The addresses whose requests the storage has yet to read."""
        rows = [line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()[1:]]
        return {
            socket.inet_ntoa(bytes.fromhex(remote[:8])[::-1])
            for _, local, remote, _, queues, *_ in rows
            if int(local[9:], 16) == S3_PORT and int(queues[9:], 16)
        }

    def _make_bucket(self):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex((HUB, S3_PORT)) == 0

        wait_until(lambda: listens() and self.s3("PUT")[0] in (200, 409), "there is a bucket", PATIENCE)

    def api(self, method, path, body=None):
        """Nomad's HTTP API, with the management token."""
        reply = call(HUB, NOMAD_PORT, method, path, body and json.dumps(body), {"X-Nomad-Token": self.token})
        assert reply and reply.status < 300, reply
        return reply.json() if reply.body else None

    def nomad(self, *arguments):
        """Runs Nomad's command to its end, and returns what it printed."""
        env = {"NOMAD_ADDR": f"http://{HUB}:{NOMAD_PORT}", "NOMAD_TOKEN": self.token, "CHECKPOINT_DISABLE": "1"}
        done = subprocess.run([program("nomad"), *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run_job(self):
        config = self.folder / "config.yaml"
        config.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in self.config.items()))
        variables = {
            "config": config,
            "program": FUMEHOOD,
            "state_dir": f"{self.folder}/${{node.unique.name}}/state",
            "peer_tls_dir": f"{self.folder}/${{node.unique.name}}/peer",
            "cache_dir": CACHE,
            "serve_options": '["--allow-cleartext"]',
        }
        if self.has_storage:
            variables["storage"] = (
                f"endpoint: 'http://{HUB}:{S3_PORT}', bucket: {BUCKET}, allow_cleartext: true, "
                f"access_key: {{file: {self.folder}/access_key}}, secret_key: {{file: {self.folder}/secret_key}}"
            )
        options = [f"-var={name}={value}" for name, value in variables.items()]
        self.nomad("job", "run", "-detach", *options, REPO / "deploy/nomad/fumehood.nomad.hcl")

    def await_whole(self):
        """Until every node that has a machine serves, and sees all of those take sandboxes."""
        living = [node for node in self.nodes if node.machine]
        for node in living:
            try:
                wait_until(node.is_serving, f"{node.name} serves", PATIENCE)
            except AssertionError as error:
                raise AssertionError(f"{error}\n{node.output()}") from None
        for node in living:
            wait_until(
                lambda node=node: all(node.states().get(each.name) == "ready" for each in living),
                f"{node.name} sees the others",
                PATIENCE,
            )

    def home(self, id):
        """The node that an id names."""
        return next(node for node in self.nodes if node.is_home_of(id))

    def others(self, node):
        return [each for each in self.nodes if each is not node]

    def cut(self, node):
        """Packets vanish, and nobody is told. The node's socket still works."""
        ip(f"link set {node.link} nomaster\n")

    def heal(self, node):
        ip(f"link set {node.link} master fleet\n")

    def kill(self, node):
        node.kill_machine()

    def _stop(self):
        hang_up_on({node.host for node in self.nodes})
        for node in self.nodes:
            node.kill_machine()
        for process in (self.nomad_server, self.weed):
            if process:
                process.kill()
                process.wait()
        ip("link delete fleet\n")
        for node in self.nodes:
            self._remove_cgroups(node)

    def _remove_cgroups(self, node):
        root = Path("/sys/fs/cgroup")
        tops = node.cgroups()
        for allocation in node.folder.glob("nomad/alloc/*"):
            tops += [*root.glob(f"*/nomad/{allocation.name}*"), *root.glob(f"nomad.slice/*/{allocation.name}*")]
        for top in tops:
            for path, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(path)
