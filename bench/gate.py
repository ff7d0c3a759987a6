"""Through the gate, beside the same guest with a plain route to the same server: sudo scripts/bench gate

The plain route is made from outside, as root: one sandbox's dead end loses its rules and gains a link.
"""

import base64
import contextlib
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig

SERVER = "203.0.113.10"
PASSED, INSPECTED = "passed.example.test", "inspected.example.test"
MEBIBYTES = {"gvisor": 64, "container": 256, "microvm": 16}  # of each timed download
MEMORY_RUN_MEBIBYTES = 2048
PSS_MIB_AT_MOST = 8
CONNECTIONS_PER_ROUND = 20

# Prints milliseconds. The name is looked up beforehand, as the plain route has no name server.
SET_UP = f"""
import json, socket, ssl, sys, time
address, context = socket.gethostbyname(sys.argv[1]), ssl.create_default_context(cafile="ca.pem")
def handshake():
    return context.wrap_socket(socket.create_connection((address, 443)), server_hostname="{PASSED}")
def first_byte():
    link = socket.create_connection((address, 7))
    link.sendall(b"x")
    assert link.recv(1) == b"x"
    return link
def timed(action):
    time.sleep(0.01)
    start = time.perf_counter()
    with action():
        return (time.perf_counter() - start) * 1000
print(json.dumps([[timed(each) for _ in range({CONNECTIONS_PER_ROUND})] for each in (handshake, first_byte)]))
"""


def shell(script: str, pid: int | None = None) -> None:
    """In our network namespace, or in that of a process."""
    subprocess.run([*(["nsenter", "-n", "-t", str(pid)] if pid else []), "sh", "-ec", script], check=True)


@contextlib.contextmanager
def far_server(folder: Path) -> Iterator[int]:
    """Yields its pid. It has a namespace of its own, because the gate refuses the host's addresses."""
    shell(f"""cd {folder}; chmod 755 .
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem \\
            -subj /CN=bench -addext subjectAltName=DNS:{PASSED},DNS:{INSPECTED} 2>/dev/null
        echo {SERVER} {PASSED} {INSPECTED} >hosts; chmod 644 hosts ca.pem; mount --bind hosts /etc/hosts""")
    command = ["unshare", "-n", sys.executable, str(Path(__file__).with_name("gate_server.py")), "ca.pem", "key.pem"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline()
            shell(f"""ip link add near type veth peer name far netns {process.pid}
                ip address add 203.0.113.1/24 dev near; ip link set near up""")
            shell(f"ip address add {SERVER}/24 dev far; ip link set far up", process.pid)
            yield process.pid
        finally:
            process.kill()


def gates(pid: int) -> set[int]:
    """Among the descendants of a process."""
    return {each for each in rig.family(pid) if rig.name_of(each) == "fumehood-gate"}


class Guest:
    def __init__(self, server: rig.Server, tier: str, ca_file: Path) -> None:
        self.server, self.is_plain = server, False
        before = gates(server.process.pid)
        files = {"ca.pem": base64.b64encode(ca_file.read_bytes()).decode()}
        self.id = server.create(tier, origin="reviewed", limits={"cpus": 2}, files=files)
        (self.gate,) = gates(server.process.pid) - before

    def run(self, *command: str) -> str:
        return str(self.server.run(list(command), self.id, timeout=1800)["stdout"])

    def give_plain_route(self, far_pid: int) -> None:
        script = f"""nft delete table inet fumehood; echo 1 >/proc/sys/net/ipv4/ip_forward
            ip link add out type veth peer name plain netns {far_pid}
            ip address add 198.51.100.1/24 dev out; ip link set out up; ip route add {SERVER} via 198.51.100.2"""
        keeper = re.findall(r"PPid:\s*(\d+)", Path(f"/proc/{self.gate}/status").read_text())[0]
        shell(script, int(keeper))
        script = """ip address add 198.51.100.2/24 dev plain; ip link set plain up
            ip route add 10.0.2.0/24 via 198.51.100.1"""
        shell(script, far_pid)
        self.is_plain = True

    def download(self, host: str, mebibytes: int) -> float:
        """Milliseconds from the first byte to the last."""
        trust = ["--cacert", "ca.pem"] if host == PASSED else []
        route = ["--resolve", f"{host}:443:{SERVER}"] if self.is_plain else []
        figures = ["-w", "%{size_download} %{time_starttransfer} %{time_total}", "-o", "/dev/null"]
        size, first, last = self.run("curl", "-sSf", *trust, *route, *figures, f"https://{host}/{mebibytes}").split()
        assert int(size) == mebibytes << 20
        return (float(last) - float(first)) * 1000

    def peak_pss_mib(self, host: str) -> float:
        peak = 0
        with ThreadPoolExecutor() as pool:
            download = pool.submit(self.download, host, MEMORY_RUN_MEBIBYTES)
            while not download.done():
                peak = max(peak, rig.memory_kib(self.gate, "Pss"))
                time.sleep(0.05)
            download.result()
        return peak / 1024


def measure(tier: str, gated: Guest, plain: Guest, rounds: int, samples: dict[str, list[float]]) -> list[rig.Target]:
    """The paths take turns, so that noise falls on all alike."""
    size = MEBIBYTES[tier]
    bulk, hello = f"{tier}, {size} MiB, ", f"{tier}, TLS set-up, "
    for _ in range(rounds):
        samples[bulk + "plain"].append(plain.download(PASSED, size))
        samples[bulk + "passed"].append(gated.download(PASSED, size))
        samples[bulk + "inspected"].append(gated.download(INSPECTED, size))
        for way, guest, host in ("plain", plain, SERVER), ("passed", gated, PASSED):
            handshakes, first_bytes = json.loads(guest.run("python3", "-c", SET_UP, host))
            samples[hello + way] += handshakes
            samples[f"{tier}, TCP first byte, {way}"] += first_bytes
    # Times, so at least 0.7 of the throughput is at most 1 / 0.7 of the time.
    return [
        rig.Target(bulk + "passed", bulk + "plain", 1.428),
        rig.Target(bulk + "inspected", bulk + "plain", 2.5),
        rig.Target(hello + "passed", hello + "plain", 3),
        rig.Target(f"{tier}, TCP first byte, passed", f"{tier}, TCP first byte, plain"),
    ]


def main() -> None:
    options = rig.options(__doc__, rounds=7)
    samples: dict[str, list[float]] = defaultdict(list)
    targets: list[rig.Target] = []
    memory = {}
    rules = [{"host": PASSED, "ports": [7, 443]}, {"host": INSPECTED, "inspect": True}]

    with rig.isolated() as folder, far_server(folder) as far_pid:
        config = {
            "pools": [],
            "egress": {"extra_ca": str(folder / "ca.pem"), "proxy": ""},
            "agents": {"bench": {"origin": "reviewed", "egress": rules}},
        }
        for tier in MEBIBYTES:
            with rig.Server(folder / tier, config) as server:
                gated, plain = (Guest(server, tier, folder / "ca.pem") for _ in range(2))
                plain.give_plain_route(far_pid)
                if tier == "container":  # the fastest guest, and a gate that has not run TLS yet
                    memory = {"passed": gated.peak_pss_mib(PASSED), "inspected": gated.peak_pss_mib(INSPECTED)}
                targets += measure(tier, gated, plain, options.rounds, samples)
                shell("ip link delete plain", far_pid)

    peaks = [rig.Figure(f"gate PSS, 2 GiB {way}", peak, "MiB", PSS_MIB_AT_MOST) for way, peak in memory.items()]
    rig.report(samples, targets, options.json, peaks)


if __name__ == "__main__":
    main()
