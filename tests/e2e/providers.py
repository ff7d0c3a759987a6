"""A provider that speaks just enough of E2B's protocol, keeps what it is sent, and misbehaves on request."""

import base64
import http.server
import json
import subprocess
import threading
from dataclasses import dataclass
from urllib.parse import urlsplit

KEY = "e2b_0123456789abcdef0123456789abcdef"
TOKEN = "token-of-one-sandbox"


def make_certificate(directory):
    cert, key = directory / "cert.pem", directory / "key.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=provider"
    subprocess.run(
        ["openssl", "req", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return cert, key


@dataclass
class Heard:
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body[5:] if self.path.endswith("/Start") else self.body)


def envelope(message, flag=0):
    text = json.dumps(message).encode()
    return bytes([flag]) + len(text).to_bytes(4, "big") + text


def event(**kind):
    return envelope({"event": kind})


def output(data):
    return event(data={"stdout": base64.b64encode(data).decode()})


STARTED = event(start={"pid": 42})
EXITED = event(end={"exited": True}) + envelope({}, 2)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def serve(self):
        heard = Heard(self.command, self.path, dict(self.headers), self.read_body())
        status, reply = self.server.answer(heard)
        if status is None:
            self.close_connection = True
            return
        if isinstance(reply, tuple):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + reply[0])
            self.close_connection = True
            reply[1]()
            return
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        if status != 204:
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = serve


class MockProvider(http.server.ThreadingHTTPServer):
    """`faults` maps a step to a function of what was heard and the honest (status, reply), which gives another pair.

    A status of None hangs up. A reply of (bytes, function) stays open until that returns. The list ignores its filter.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sandboxes, self.count = {}, 0
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """The adapter hangs up on what it will not take."""

    def reset(self):
        self.heard, self.faults = [], {}

    def of(self, step):
        return [heard for name, heard in self.heard if name == step]

    @staticmethod
    def step_of(heard):
        path = urlsplit(heard.path).path
        if path.startswith("/sandboxes/") and not path.endswith("/timeout"):
            return "delete" if heard.method == "DELETE" else "detail"
        return {"/sandboxes": "create", "/v2/sandboxes": "list"}.get(path) or path.rpartition("/")[2]

    def answer(self, heard):
        step = self.step_of(heard)
        self.heard.append((step, heard))
        fault = self.faults.get(step)
        if fault and step == "delete":
            return fault(heard, None)
        honest = self.honest(step, heard)
        return fault(heard, honest) if fault else honest

    def honest(self, step, heard):
        if step == "create":
            self.count += 1
            name, wish = f"mock{self.count}", heard.json()
            self.sandboxes[name] = {field: wish[field] for field in ("cpuCount", "memoryMB", "metadata", "network")}
            self.sandboxes[name] |= {"sandboxID": name, "diskSizeMB": 1024}
            return 201, {"sandboxID": name, "envdVersion": "0.6.4", "envdAccessToken": TOKEN}
        if step == "list":
            return 200, list(self.sandboxes.values())
        if step in ("detail", "delete", "timeout"):
            name = heard.path.split("/")[2]
            if name not in self.sandboxes:
                return 404, {"code": 404, "message": "not found"}
            if step == "delete":
                del self.sandboxes[name]
            return (200, self.sandboxes[name]) if step == "detail" else (204, b"")
        return 200, STARTED + EXITED if step == "Start" else {}
