"""What a provider is sent, and what comes of one that misbehaves."""

import contextlib
import http.client
import io
import json
import os
import signal
import tarfile

import ocsf
import pytest
from harness import Server, wait_until
from providers import EXITED, KEY, STARTED, TOKEN, MockProvider, envelope, event, output

CANARY = "canary-of-this-host"
RUN = {"tier": "remote", "command": ["true"], "timeout": 120}


def settings(mock, **more):
    return {
        "pools": [],
        "remote": {"url": mock.url, "key": {"env": "PROVIDER_KEY"}, "templates": {"base": {"id": "theirs"}}} | more,
        "secrets": {"s": {"from": {"env": "CANARY"}, "inject": [{"host": "a.example", "basic": "u"}]}},
    }


ENV = {"PROVIDER_KEY": KEY, "CANARY": CANARY}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with MockProvider() as mock:
        server = Server(tmp_path_factory.mktemp("front"), settings(mock), ENV).start()
        yield mock, server
        server.discard()
        mock.shutdown()
    ocsf.assert_record_valid(server.state / "record")
    assert KEY not in "".join(path.read_text() for path in (server.log, *server.state.glob("record/*.jsonl")))


@pytest.fixture
def server(shared):
    return shared[1]


@pytest.fixture
def mock(shared):
    """Whatever a test does, nothing is left at the provider, or noted as left."""
    mock, server = shared
    mock.reset()
    yield mock
    wait_until(lambda: not mock.sandboxes and not list(server.state.glob("data/remote/*")), "all is destroyed")


def changed(**fields):
    return lambda heard, honest: (honest[0], honest[1] | fields)


def always(status, reply):
    return lambda heard, honest: (status, reply)


def test_only_what_was_declared_crosses(mock, server):
    who = {"agent": "agent-name", "user": "user-name", "session": "session-name"}
    result = server.expect(200, "POST", "/v1/run", RUN | who | {"env": {"GIVEN": "1"}})
    wait_until(lambda: mock.of("delete"), "it is destroyed")

    wish = mock.of("create")[0].json()
    assert list(wish.pop("metadata")) == ["cleanup"]
    assert wish == {
        "templateID": "theirs",
        "timeout": 300,
        "cpuCount": 1,
        "memoryMB": 512,
        "secure": True,
        "autoPause": False,
        "allow_internet_access": False,
        "network": {"allowPublicTraffic": False, "denyOut": ["0.0.0.0/0"]},
    }
    (start,) = mock.of("Start")
    assert start.json()["process"]["envs"] == {"GIVEN": "1"}
    assert start.headers["X-Access-Token"] == TOKEN and KEY not in repr(start)
    assert not any(word in repr(mock.heard) for word in (CANARY, result["sandbox_id"], "CERTIFICATE", *who.values()))


def test_e2bs_entrance_does_not_pass_the_sandboxs_id_on(mock, make_server):
    server = make_server(settings(mock) | {"agents": {"default": {"tiers": ["remote"]}}}, env=ENV)
    wish = {"templateID": "base", "metadata": {"fumehood.tier": "remote"}, "envVars": {"GIVEN": "1"}}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/sandboxes", json.dumps(wish), {"X-API-Key": server.key("default")})
        sandbox = json.load(connection.getresponse())["sandboxID"]
    server.run_in(sandbox, "true")
    server.kill(sandbox)
    assert mock.of("Start")[0].json()["process"]["envs"]["GIVEN"] == "1"
    assert sandbox not in repr(mock.heard)


def test_explain_knows_a_remote_templates_limits(mock, make_server):
    config = settings(mock, templates={"base": {"id": "theirs", "limits": {"cpus": 2}}})
    agents = {"agents": {"default": {"tiers": ["remote", "gvisor"], "limits": {"cpus": 4}}}}
    server = make_server(config | agents, env=ENV, start=False)

    def cpus(*options):
        return json.loads(server.cli("policy", "explain", "--json", "--tier", *options).stdout)["limits"]["cpus"]

    assert [cpus("remote"), cpus("remote", "--cpus", "3"), cpus("gvisor")] == [2, 3, 1]


def test_an_approval_holds_for_one_template_of_the_provider(mock, make_server):
    def config(template):
        return settings(mock, templates={"far": {"id": template}}) | {"agents": {"default": {"tiers": ["remote"]}}}

    server = make_server(config("theirs"), env=ENV)
    planner = server.key("default", role="planner")
    first, second = (
        server.expect(201, "POST", "/v1/proposals", RUN | {"template": "far"}, key=planner)["id"] for _ in range(2)
    )
    for proposal in first, second:
        server.expect(200, "POST", f"/v1/approvals/{proposal}/approve")
    assert server.expect(200, "POST", f"/v1/proposals/{first}/run")["exit_code"] == 0

    server.stop()
    server.config.write_text(json.dumps(config("another")))
    assert "template has changed" in server.start().request("POST", f"/v1/proposals/{second}/run").message
    assert len(mock.of("create")) == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"secrets": ["s"]}, "never leaves"),
        ({"allow": ["a.example"]}, "remote.egress"),
        ({"limits": {"pids": 64}}, "pids"),
        ({"template": "base:tag"}, "remote.templates has no"),
        ({"on_timeout": "pause"}, "cannot be paused"),
        ({"standby_after": 5}, "cannot go on standby"),
        ({"checkpoint_every": 60}, "cannot have checkpoints"),
        ({"volumes": [{"name": "v", "path": "/v"}]}, "cannot mount volumes"),
    ],
)
def test_a_refused_start_sends_nothing(mock, server, fields, words):
    reply = server.request("POST", "/v1/sandboxes", {"tier": "remote"} | fields)
    assert 400 <= reply.status < 500 and words in reply.message
    assert mock.heard == []


CLOSED = {"denyOut": ["0.0.0.0/0"], "allowPublicTraffic": False}
UNFIT = {
    "open": ("detail", changed(network={"allowPublicTraffic": False}), "that egress is denied"),
    "wider": ("detail", changed(network=CLOSED | {"allowOut": ["b.example"]}), "other egress"),
    "public": ("detail", changed(network=CLOSED | {"allowPublicTraffic": True}), "closed to the public"),
    "keeps": ("detail", changed(lifecycle={"onTimeout": "pause"}), "would keep"),
    "larger": ("detail", changed(diskSizeMB=20480), "--disk 20G"),
    "smaller": ("detail", changed(memoryMB=256), "--memory 256M"),
    "silent": ("detail", changed(cpuCount=None), "what cpus"),
    "echo": ("detail", always(401, {"code": 401, "message": f"{KEY} \x1b[2J"}), "[redacted]"),
    "redirect": ("detail", always(307, b""), "status 307"),
    "flood": ("detail", always(200, b" " * 9_000_000), "the provider: "),
    "no token": ("create", changed(envdAccessToken=None), "no access token"),
    "split token": ("create", changed(envdAccessToken="a\r\nX: b"), "no access token"),
    "old": ("create", changed(envdVersion="0.4.9"), "older than"),
    "path as id": ("create", changed(sandboxID="../templates/x"), "no usable sandbox id"),
    "garbage": ("create", always(201, b"<html>"), "not JSON"),
    "hangs up": ("create", always(None, None), "the provider: "),
    "fails late": ("create", always(500, {"code": 500, "message": "oops"}), "oops"),
}


@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_sandbox_gets_no_code_and_is_destroyed(mock, server, name):
    step, fault, words = UNFIT[name]
    mock.faults[step] = fault
    reply = server.request("POST", "/v1/run", RUN | {"limits": {"memory": "512M"}})
    assert reply.status in (400, 500, 503) and words in reply.message, reply.body
    assert "\x1b" not in reply.message and not mock.of("Start")


BROKEN = {
    "no start": EXITED,
    "cut short": STARTED + output(b"half"),
    "no end": STARTED + envelope({}, 2),
    "error": STARTED + envelope({"error": {"code": "unauthenticated", "message": "no"}}, 2),
    "huge": STARTED + b"\0\xff\xff\xff\xff",
    "not base64": STARTED + event(data={"stdout": "!"}) + EXITED,
    "status": STARTED + event(end={"exitCode": 256, "exited": True}),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_stream_is_never_a_success(mock, server, name):
    mock.faults["Start"] = always(200, BROKEN[name])
    result = server.expect(200, "POST", "/v1/run", RUN)
    assert (result["exit_code"], result["ended_by"]) == (125, "failure") and "the provider" in result["reason"]


def test_a_kill_without_a_status_is_no_success(mock, server):
    mock.faults["Start"] = always(200, STARTED + event(end={"status": "signal: killed"}))
    assert server.expect(200, "POST", "/v1/run", RUN)["exit_code"] == 137


def test_input_that_is_lost_fails_the_run(mock, server):
    def await_the_end(heard, honest):
        if heard.json()["stdin"]:
            return 200, (STARTED, lambda: wait_until(lambda: mock.of("delete"), "the run is over"))
        return honest

    mock.faults = {"Start": await_the_end, "SendInput": always(502, b"")}
    assert "cannot send the command's input" in server.expect(200, "POST", "/v1/run", RUN | {"stdin": "x"})["reason"]


@pytest.mark.parametrize(
    ("path", "kind", "arrives"),
    [
        ("./out", tarfile.REGTYPE, True),
        ("./other", tarfile.REGTYPE, False),
        ("./out/../../up", tarfile.REGTYPE, False),
        ("./out", tarfile.CHRTYPE, False),
        ("./out", tarfile.LNKTYPE, False),
    ],
)
def test_only_declared_outputs_come_back(mock, server, path, kind, arrives):
    entry = tarfile.TarInfo(path)
    entry.type, entry.linkname = kind, "/etc/passwd"
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(entry)
    mock.faults["Start"] = always(200, STARTED + output(packed.getvalue()) + EXITED)
    result = server.expect(200, "POST", "/v1/run", RUN | {"outputs": ["out"]})
    assert (result["outputs"], result["exit_code"]) == (({"out": ""}, 0) if arrives else ({}, 125))


def test_a_destroy_that_fails_is_recorded_and_tried_again(mock, server):
    mock.faults["delete"] = always(503, b"")
    sandbox = server.expect(200, "POST", "/v1/run", RUN)["sandbox_id"]

    def outcomes():
        destroys = [
            each for each in server.events(sandbox=sandbox) if each["metadata"]["event_code"] == "remote.destroy"
        ]
        return [each["unmapped"]["details"]["outcome"] for each in destroys]

    wait_until(outcomes, "the first try has failed")
    mock.faults.clear()
    wait_until(lambda: outcomes() == ["pending", "destroyed"], "a later one works")


def test_the_adapter_is_jailed_and_has_no_key(mock, server):
    sandbox = server.expect(201, "POST", "/v1/sandboxes", {"tier": "remote"})["sandbox_id"]
    (adapter,) = wait_until(lambda: len(found := server.named("fumehood-remote")) == 1 and found, "the clerk is gone")
    status = adapter.status()
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
    assert status["Uid"] != server.named("fumehood-server")[0].status()["Uid"]
    assert not os.path.exists(f"/proc/{adapter.pid}/root/etc") and adapter.read("environ") == ""
    assert os.readlink(f"/proc/{adapter.pid}/ns/net") != os.readlink("/proc/self/ns/net")

    start, end = next(line for line in adapter.read("maps").splitlines() if "[heap]" in line).split()[0].split("-")
    with open(f"/proc/{adapter.pid}/mem", "rb", buffering=0) as memory:
        heap = os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))
    assert TOKEN.encode() in heap and KEY.encode() not in heap

    os.kill(adapter.pid, signal.SIGKILL)
    wait_until(lambda: sandbox not in json.dumps(server.sandboxes()), "the sandbox ends with its adapter")


def test_a_crash_during_the_create_leaves_nothing_and_spares_others(mock, make_server):
    server = make_server(settings(mock), env=ENV)
    victim = server.named("fumehood-server")[0].pid
    mock.sandboxes["theirs"] = {"sandboxID": "theirs", "metadata": {"cleanup": "another"}}
    mock.faults["create"] = lambda heard, honest: (os.kill(victim, signal.SIGKILL), None)
    with pytest.raises(ConnectionError):
        server.request("POST", "/v1/run", RUN)
    server.process.wait(60)
    assert len(mock.sandboxes) == 2

    server.start()
    wait_until(lambda: not list(server.state.glob("data/remote/*")), "it is swept")
    assert list(mock.sandboxes) == ["theirs"]
    mock.sandboxes.clear()


@pytest.mark.parametrize(("status", "lease", "words"), [(404, "20s", "no longer has"), (503, "5s", "not be renewed")])
def test_a_sandbox_whose_lease_is_lost_ends_here_too(mock, make_server, status, lease, words):
    server = make_server(settings(mock, lease=lease), env=ENV)
    mock.faults["timeout"] = always(status, b"")
    sandbox = server.expect(201, "POST", "/v1/sandboxes", {"tier": "remote"})["sandbox_id"]
    wait_until(lambda: words in json.dumps(server.events(sandbox=sandbox)), "it has ended")
