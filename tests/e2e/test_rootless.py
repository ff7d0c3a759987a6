"""With FUMEHOOD_URL the clients need no root and no engine. Here they run as nobody, in a root directory that has
only /usr and the client's own files: no cache, state directory, configuration, server or device."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import h11
import pytest
import typing_extensions
from harness import BUILD, REPO, Server
from mcp import StdioServerParameters
from mcp_host import Host
from providers import make_certificate

NOBODY = 65534
ENTER = """
    mount -o bind,ro /usr "$0/usr"; mount -t proc proc "$0/proc"; mount --bind /dev/null "$0/dev/null"
    exec /usr/sbin/chroot --userspec=65534:65534 --groups= "$0" env -C /work "$@"
"""


class Laptop:
    def __init__(self, root, env):
        self.root, self.work, self.env = root, root / "work", env | {"PATH": "/client:/usr/bin"}
        for name in ("usr", "proc", "dev", "client", "work"):
            (root / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        (root / "dev/null").touch()
        for name in ("fumehood", "fumehood-tls.so", "fumehood-audit.so"):
            shutil.copy(BUILD / name, root / "client")
        for package in (REPO / "clients/python/fumehood", Path(h11.__file__).parent):
            shutil.copytree(package, root / "python" / package.name)
        shutil.copy(typing_extensions.__file__, root / "python")
        os.chown(self.work, NOBODY, NOBODY)

    def command(self, *words):
        return ["/usr/bin/unshare", "--mount", "sh", "-ec", ENTER, str(self.root), *words]

    def run(self, *words, input=b"", env=None):
        return subprocess.run(self.command(*words), env=self.env | (env or {}), input=input, capture_output=True)

    def ok(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()


@pytest.fixture(scope="module", params=["http", "https"])
def place(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rootless")
    cert, key = make_certificate(directory)
    config = {"pools": [], "agents": {"default": {"tiers": ["gvisor"]}}}
    server = Server(directory, config).start(*(["--tls-cert", cert, "--tls-key", key] * (request.param == "https")))
    env = {"FUMEHOOD_URL": f"{request.param}://127.0.0.1:{server.port}", "FUMEHOOD_API_KEY": server.key("default")}
    laptop = Laptop(directory / "root", env | {"SSL_CERT_FILE": "/cert.pem"})
    shutil.copy(cert, laptop.root)
    yield server, laptop
    server.discard()


def test_the_command_line(place):
    server, laptop = place
    assert laptop.ok("sh", "-c", "id -u; ls /").split() == (
        f"{NOBODY} bin cert.pem client dev lib lib64 proc python usr work".split()
    )
    data = os.urandom(1_000_000)
    (laptop.work / "in").write_bytes(data)
    job = ["fumehood", "run", "--timeout", "2m", "--in", "in", "--out", "out", "--", "sh", "-c"]
    assert laptop.run(*job, "cp in out; cat", input=data).stdout == data
    assert (laptop.work / "out").read_bytes() == data and (laptop.work / "out").stat().st_uid == NOBODY

    sandbox = laptop.ok("fumehood", "create").strip()
    laptop.ok("fumehood", "cp", "in", f"{sandbox}:copy")
    assert laptop.ok("fumehood", "exec", sandbox, "--", "wc", "-c", "copy") == "1000000 copy\n"
    assert sandbox in laptop.ok("fumehood", "ps")

    ours, theirs = pty.openpty()
    with subprocess.Popen(
        laptop.command("fumehood", "shell", sandbox), env=laptop.env, stdin=theirs, stdout=theirs
    ) as shell:
        os.close(theirs)
        shown = b""
        while b"$ " not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"exit 7\n")
        assert shell.wait(60) == 7
    os.close(ours)

    laptop.ok("fumehood", "kill", sandbox)
    laptop.ok("fumehood", "usage")
    assert laptop.env["FUMEHOOD_URL"] in laptop.ok("fumehood", "env")
    auditor = {"FUMEHOOD_API_KEY": server.key("default", role="auditor")}
    assert sandbox in laptop.ok("fumehood", "audit", "show", "--json", env=auditor)
    laptop.ok("fumehood", "audit", "report", "--out", "report.html", env=auditor)


def test_the_mcp_server(place):
    _, laptop = place
    (laptop.work / "note").write_text("from the laptop")
    entry = json.loads(laptop.ok("fumehood", "mcp", "setup", "--folder", "/work"))["mcpServers"]["fumehood"]
    program, *words = laptop.command(entry["command"], *entry["args"])
    with Host(StdioServerParameters(command=program, args=words, env=entry["env"])) as host:
        sandbox = host.open()
        host.ok("copy_in", sandbox=sandbox, host_path="/work/note", path="note")
        assert "from the laptop" in host.ok("run_command", sandbox=sandbox, command="cat note")


def test_the_python_client(place):
    _, laptop = place
    program = """from fumehood.sync import Sandbox
with Sandbox.create() as box:
    box.write("n", "6")
    box.exec("cat n -", stdin="7", on_stdout=lambda text: print(text, end=""))"""
    python = {"PYTHONPATH": "/python"}
    assert laptop.ok("python3", "-c", program, env=python) == "67"
    if laptop.env["FUMEHOOD_URL"].startswith("https"):
        refusal = laptop.run("python3", "-c", program, env=python | {"SSL_CERT_FILE": "/none"}).stderr
        assert b"SSL_CERT_FILE" in refusal.splitlines()[-1]
        assert b"SSL_CERT_FILE" in laptop.run("fumehood", "ps", env={"SSL_CERT_FILE": "/none"}).stderr
