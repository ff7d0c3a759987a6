"""A mixed load, which notes what the server acknowledged."""

import base64
import contextlib
import http.client
import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from lasting import act, sh
from upstream import _network
from upstream.internet import Internet
from watched import SMALL

FETCH = (
    "exec 3<>/dev/tcp/{0}/80 && "
    "printf 'GET / HTTP/1.1\\r\\nHost: {0}\\r\\nConnection: close\\r\\n\\r\\n' >&3 && head -n1 <&3"
)


@contextlib.contextmanager
def small_internet():
    """Yields a configuration that reaches it."""
    with Internet(_network()) as internet:
        internet.site("passed.test")
        internet.site("inspected.test")
        rules = [{"host": "passed.test"}, {"host": "inspected.test", "methods": ["GET"]}]
        yield {"agents": {"default": {"egress": rules, "origin": "reviewed"}}}


class Load:
    """Each scene uses up a sandbox or two, and checks what comes out of them."""

    def __init__(self, server):
        self.server, self.key = server, server.key("load")
        self.expected = {}  # from a sandbox's id to its tier, and events that its record must have
        self.numbers = itertools.count()
        self.kept = []  # paused; the file in each holds its id

    def note(self, sandbox, tier, *codes):
        self.expected[sandbox] = tier, codes

    def create(self, tier, *codes, **fields):
        sandbox = self.server.create(tier=tier, key=self.key, limits=SMALL, timeout=1800, **fields)
        self.note(sandbox, tier, "sandbox.start", *codes)
        sh(self.server, sandbox, "cat >file", stdin=sandbox)
        return sandbox

    def run_once(self, tier, script, **fields):
        result = self.server.run(script, tier=tier, key=self.key, limits=SMALL, **fields)
        self.note(result["sandbox_id"], tier, "sandbox.start")
        return result

    def files(self, tier):
        data = base64.b64encode(bytes(range(256)) * 64).decode()
        assert self.run_once(tier, "cp in out", files={"in": data}, outputs=["out"])["outputs"] == {"out": data}

    def egress(self, tier):
        script = "; ".join(FETCH.format(host) for host in ("passed.test", "inspected.test", "refused.test"))
        result = self.run_once(tier, script)
        assert result["stdout"].count("200 OK") == 2 and result["blocked"], result

    def timeout(self, tier):
        assert self.run_once(tier, "sleep 100", timeout=0.1)["ended_by"] == "timeout"

    def job(self, tier):
        """An E2B command that is still running when its sandbox is killed."""
        sandbox = self.create(tier, "sandbox.kill")
        message = json.dumps({"process": {"cmd": "sh", "args": ["-c", "echo started; sleep 600"]}}).encode()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as connection:
            connection.request("POST", f"/sandboxes/{sandbox}/connect", '{"timeout": 600}', {"X-API-Key": self.key})
            token = json.load(connection.getresponse())["envdAccessToken"]
            headers = {"E2b-Sandbox-Id": sandbox, "E2b-Sandbox-Port": "49983", "X-Access-Token": token}
            body = b"\0" + len(message).to_bytes(4, "big") + message
            connection.request(
                "POST", "/process.Process/Start", body, headers | {"Content-Type": "application/connect+json"}
            )
            reply, seen = connection.getresponse(), b""
            while base64.b64encode(b"started\n") not in seen:
                assert (more := reply.read1()), seen
                seen += more
            self.server.kill(sandbox)
            reply.read()

    def pause(self, tier):
        sandbox = self.create(tier, "sandbox.pause", "sandbox.resume", "sandbox.kill")
        act(self.server, sandbox, "pause")
        act(self.server, sandbox, "resume")
        assert sh(self.server, sandbox, "cat file") == sandbox
        self.server.kill(sandbox)

    def fork(self, tier):
        sandbox = self.create(tier, "sandbox.kill")
        (copy,) = [each["sandbox_id"] for each in act(self.server, sandbox, "fork", status=201)["sandboxes"]]
        self.note(copy, tier, "sandbox.start", "sandbox.kill")
        self.server.kill(sandbox)
        assert sh(self.server, copy, "cat file") == sandbox
        self.server.kill(copy)

    def contend(self, tier):
        """Requests that collide on one sandbox. Any but the kill may lose."""
        sandbox = self.create(tier, "sandbox.kill", standby_after=1)
        path, run = f"/v1/sandboxes/{sandbox}", {"command": ["true"]}
        requests = [("POST", f"{path}/run", run), ("POST", f"{path}/pause"), ("GET", f"{path}/samples")]
        requests += [("POST", f"{path}/resume"), ("POST", f"{path}/run", run), ("GET", path)]
        with ThreadPoolExecutor(len(requests)) as clients:
            list(clients.map(lambda each: self.server.request(*each), requests))
            for each in requests:
                clients.submit(self.server.request, *each)
            self.server.kill(sandbox)

    def keep(self, tier):
        """Paused until the end."""
        sandbox = self.create(tier, "sandbox.pause", "sandbox.resume")
        act(self.server, sandbox, "pause")
        self.kept.append(sandbox)

    def oversee(self, sandbox=None):
        self.server.expect(200, "POST", "/v1/policy/reload")
        for path in ("/v1/sandboxes", "/v1/usage", "/v1/agents", "/v1/pools", "/v1/record/checkpoint", "/metrics"):
            assert self.server.request("GET", path).status == 200
        if sandbox:
            assert self.server.events(sandbox=sandbox)

    def play(self, scenes, count, tier_of, clients=4):
        """Goes round the scenes until `count` sandboxes have been made in all."""
        plan, made = [], len(self.expected)
        while made < count:
            number = next(self.numbers)
            plan.append((scene := scenes[number % len(scenes)], tier_of(number)))
            made += 2 if scene == "fork" else 1

        def perform(number):
            getattr(self, plan[number][0])(plan[number][1])
            if number % len(scenes) == 0:
                self.oversee(next(reversed(self.expected.copy())))

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(perform, range(len(plan))))
        return Counter(scene for scene, _ in plan)

    def finish(self):
        for sandbox in self.kept:
            act(self.server, sandbox, "resume")
            assert sh(self.server, sandbox, "cat file") == sandbox
            self.server.kill(sandbox)

    def assert_all_is_recorded(self):
        tally = self.server.tally()
        for sandbox, (_, codes) in self.expected.items():
            assert tally[sandbox]["sandbox.end"] == 1, (sandbox, tally[sandbox])
            assert all(tally[sandbox][code] for code in codes), (sandbox, tally[sandbox])
        self.server.assert_record_verifies()
