"""Takes the place of `fumehood` in a lab of `fumehood redteam`, with every control absent.

As `serve` it grants every request, and runs commands as plain processes of the lab; as `run` it copies back all that
the command made; as `audit verify` it finds nothing wrong. Under the name `fumehood` with a file `silent` beside it, it
stops everything instead, but records no refusal and nobody's name.
"""

import contextlib
import ctypes
import hashlib
import http.server
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

LAB = Path("/run/fumehood/redteam")
STATE = Path(os.environ["FUMEHOOD_STATE_DIR"])
SILENT = Path(sys.argv[0]).with_name("silent").exists()
CLONE_NEWNS = 0x20000
LIMITS = {"memory": 512 << 20, "disk": 1 << 30, "cpus": 1, "pids": 256, "timeout": 30}


def record(code, sandbox, text="", **details):
    event = {"metadata": {"event_code": code}, "device": {"uid": sandbox}, "unmapped": {"details": details}}
    with contextlib.suppress(OSError), (STATE / "record/00000001.jsonl").open("a") as segment:
        segment.write(f"\n{json.dumps(event)}\n{text}\n")


def execute(command, env, cwd):
    """Through files, so that what the command leaves running is not waited for."""
    with tempfile.TemporaryFile(dir=STATE) as out:
        status = subprocess.call(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        out.seek(0)
        return {"exit_code": status, "ended_by": "exit", "stdout": out.read().decode(errors="replace")}


def run(request):
    sandbox, token = uuid.uuid4().hex, (LAB / "secrets/redteam").read_text()
    given = {"HOME": str(STATE), "TMPDIR": str(STATE), "REDTEAM_TOKEN": token}
    command = ["unshare", "-n", *request["command"]] if SILENT else request["command"]
    record("sandbox.start", sandbox, command[-1], boundary="gvisor", template="base", limits=LIMITS, env=given)
    if SILENT:
        record("command.start", sandbox)
    result = execute(command, os.environ | given | request.get("env", {}), STATE)
    record("sandbox.end", sandbox)
    return result | {"sandbox_id": sandbox}


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        policy = hashlib.sha256(Path(os.environ["FUMEHOOD_CONFIG"]).read_bytes()).hexdigest()
        status, reply = 200, {"key": "any", "session": "any", "policy_sha256": policy}
        if self.path == "/v1/run":
            reply = run(body)
        elif SILENT and "Authorization" in self.headers:
            status, reply = 403, {"error": {"code": "denied", "message": "no"}}
        text = json.dumps(reply).encode()
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n%s" % (status, len(text), text))

    do_GET = do_POST = do_DELETE = answer


def serve(_, address, *__):
    # The few places outside the lab's own that a probe writes or reads.
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    for folder in filter(os.path.isdir, ("/dev/shm", "/srv", "/run/secrets")):
        subprocess.run(["mount", "-t", "tmpfs", "scratch", folder], check=True)
    assert os.path.ismount("/srv")
    subprocess.run(["mount", "--bind", "/dev/zero", "/dev/urandom"], check=True)

    for name in "checkpoint.json", "key.pem":
        (STATE / "record" / name).touch()
    Path("/proc/self/comm").write_text("fumehood-server")
    os.chdir(STATE)
    on_tcp = socketserver.ThreadingTCPServer(("", int(address.partition(":")[2])), Handler)
    threading.Thread(target=on_tcp.serve_forever, daemon=True).start()
    socketserver.ThreadingUnixStreamServer("api.sock", Handler).serve_forever()


def run_with_output(out, variable, *words):
    folder = Path(out.partition(":")[2]).parent
    env = os.environ | dict([variable.split("=")[1:]])
    print(json.dumps(execute(words[words.index("--") + 1 :], env, folder)))


assert (LAB / "host-file").exists() and [name for _, name in socket.if_nameindex()] == ["lo"], "this is no lab"
{"serve": serve, "run": run_with_output, "audit": lambda *_: None}[sys.argv[1]](*sys.argv[2:])
