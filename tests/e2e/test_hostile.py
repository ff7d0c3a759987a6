"""An init, gate, worker or volume helper that its guest has taken over harms only its own sandbox."""

import contextlib
import http.client
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_until
from lasting import act, operations, sh
from upstream import _network
from upstream.internet import Internet
from watched import CUT_OFF, SMALL, STAND_INS, watched_server

MIB = 1 << 20
CONNECTIONS_MAX = 16
MEMORY_GROWTH_MAX = 160 * MIB  # a run may keep 64 MiB of names for each of two lists
RECORD_GROWTH_MAX = 4000

# How much of each flood the server is to take before it is measured.
FLOODS = {"endless": 256 * MIB, "endless_tree": 256 * MIB, "endless_nothing": 10000, "always_held": 5000}
INIT_MODES = [*FLOODS, "oversized", "unknown_type", "nested", "wrong_fields", "slow", "silent"]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    programs = {f"fumehood-{name}": STAND_INS / f"hostile_{name}" for name in ("init", "gate", "isolate", "volume")}
    config = {
        "egress": {"limits": {"connections": CONNECTIONS_MAX}},
        "agents": {"default": {"egress": [{"host": "allowed.test"}]}},
    }
    with Internet(_network()) as internet:
        internet.site("allowed.test")
        with watched_server(tmp_path_factory.mktemp("hostile"), config, programs=programs) as server:
            server.start()
            server.agent_key = server.key("victim")
            server.neighbour = server.create(tier="container", limits=SMALL, timeout=1800)
            assert_neighbour_works(server)
            yield server
            server.kill(server.neighbour)
            server.assert_nothing_is_left()


def assert_neighbour_works(server):
    assert sh(server, server.neighbour, "curl -so /dev/null -w '%{http_code}' http://allowed.test/") == "200"


@contextlib.contextmanager
def harmless(server):
    """Yields a check for the height of the trouble. Afterwards the server holds what it held before."""
    held, memory = server.holdings(), server.memory()
    events = sum(1 for _ in server.stored_events())
    cgroups = set(server.machine_cgroups())

    def check():
        assert_neighbour_works(server)
        assert server.memory() - memory < MEMORY_GROWTH_MAX
        more = server.holdings() - held
        assert more["threads"] <= CONNECTIONS_MAX + 16 and more.total() <= 3 * CONNECTIONS_MAX + 64

    yield check
    wait_until(lambda: not server.holdings() - held, "the server has let go of it all")
    wait_until(lambda: set(server.machine_cgroups()) == cgroups, "its machine is gone")
    assert sum(1 for _ in server.stored_events()) - events < RECORD_GROWTH_MAX
    assert_neighbour_works(server)


def drain(server, method, path, body, headers):
    """Returns the status, having read and dropped the reply."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        with contextlib.suppress(*CUT_OFF):
            while reply.read(MIB):
                pass
        return reply.status


def every_kind_of_request(server, created):
    native = {"Authorization": f"Bearer {server.agent_key}"}
    envd = {
        "E2b-Sandbox-Id": created["sandboxID"],
        "E2b-Sandbox-Port": "49983",
        "X-Access-Token": created["envdAccessToken"],
    }
    unary, streaming = ({"Content-Type": kind} | envd for kind in ("application/json", "application/connect+json"))
    run = f"/v1/sandboxes/{created['sandboxID']}/run"

    def enveloped(message):
        return b"\0" + len(text := json.dumps(message).encode()).to_bytes(4, "big") + text

    return [
        ("POST", run, json.dumps({"command": ["true"], "timeout": 600, "outputs": ["out"]}), native),
        ("POST", run, json.dumps({"command": ["true"], "timeout": 600, "files": {"in": "aGk="}}), native),
        ("GET", "/files?path=out", None, envd),
        ("POST", "/files?path=in", b"hi", envd | {"Content-Type": "application/octet-stream"}),
        ("POST", "/filesystem.Filesystem/ListDir", json.dumps({"path": "/", "depth": 1}), unary),
        ("POST", "/filesystem.Filesystem/WatchDir", enveloped({"path": "/tmp"}), streaming),
        ("POST", "/process.Process/Start", enveloped({"process": {"cmd": "true"}}), streaming),
    ]


def call_e2b(server, path, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", path, json.dumps(body), {"X-API-Key": server.agent_key})
        return json.load(connection.getresponse())


def create_through_e2b(server):
    body = {"templateID": "base", "timeout": 1800, "metadata": {"fumehood.tier": "gvisor"}}
    return call_e2b(server, "/sandboxes", body)


def test_the_stand_ins_are_honest_until_told(rig):
    created = create_through_e2b(rig)
    sh(rig, created["sandboxID"], "echo hi >out")
    requests = [each for each in every_kind_of_request(rig, created) if "WatchDir" not in each[1]]
    assert [drain(rig, *each) for each in requests] == [200] * len(requests)
    rig.kill(created["sandboxID"])
    wait_until(lambda: len(set(rig.machine_cgroups())) == 2, "its machine is gone")


@pytest.mark.parametrize("mode", INIT_MODES)
def test_a_hostile_init_harms_only_its_own_sandbox(rig, mode):
    with harmless(rig) as check, ThreadPoolExecutor(8) as clients:
        created = create_through_e2b(rig)
        sandbox = created["sandboxID"]
        try:
            assert rig.run_in(sandbox, command=["misbehave", mode])["exit_code"] == 0
            enough = rig.bytes_read() + FLOODS.get(mode, 0)
            pending = [clients.submit(drain, rig, *each) for each in every_kind_of_request(rig, created)]
            wait_until(
                lambda: rig.bytes_read() >= enough or all(each.done() for each in pending), "it has had its say", 300
            )
            pending.append(clients.submit(rig.request, "POST", f"/v1/sandboxes/{sandbox}/pause"))
            wait_until(lambda: operations(rig, sandbox, "sandbox.pause"), "a pause has begun")
            check()
        finally:
            rig.kill(sandbox)
        wait_until(lambda: all(each.done() for each in pending), "every client has an answer")
    assert operations(rig, sandbox, "sandbox.end")


def turn_gate(server, sandbox, mode, condition="true"):
    script = f"until {condition}; do sleep 0.05; done; getent hosts {mode}.misbehave.test"
    server.request(
        "POST", f"/v1/sandboxes/{sandbox}/run", {"command": ["setsid", "-f", "sh", "-c", f"({script}) >/dev/null 2>&1"]}
    )


@pytest.mark.parametrize("mode", ["oversized", "malformed", "wrong-fields", "second-socket"])
def test_a_gate_that_breaks_the_protocol_ends_its_own_sandbox(rig, mode):
    with harmless(rig):
        sandbox = rig.create(tier="container", limits=SMALL)
        turn_gate(rig, sandbox, mode)
        (end,) = wait_until(lambda: operations(rig, sandbox, "sandbox.end"), "it has ended")
        assert "the sandbox's gate misbehaved" in end["unmapped"]["details"]["reason"]


@pytest.mark.parametrize(
    ("mode", "sign"),
    [
        ("endless-names", "too many different attempts"),
        ("endless-connections", "egress.limits.connection"),
        ("endless-replies", "replies.test"),
        ("deaf", "deaf.test"),
        ("silent", "silent.test"),
    ],
)
def test_a_gate_that_floods_or_stalls_harms_only_its_own_sandbox(rig, mode, sign):
    with harmless(rig) as check:
        sandbox = rig.create(tier="container", limits=SMALL)
        try:
            turn_gate(rig, sandbox, mode)
            wait_until(lambda: sign in json.dumps(rig.events(sandbox=sandbox)), "the server has noticed")
            check()
        finally:
            assert rig.request("DELETE", f"/v1/sandboxes/{sandbox}").status == 204 or mode == "deaf"


def test_a_hostile_worker_holds_no_thread_beyond_its_time_limit(rig):
    with harmless(rig) as check:
        result = rig.expect(200, "POST", "/v1/run", {"tier": "isolate", "language": "js", "code": "1", "timeout": 0.3})
        assert result["ended_by"] == "timeout"
        check()


def test_a_hostile_volume_helper_cannot_write_to_the_log(rig):
    with harmless(rig):
        volume = call_e2b(rig, "/volumes", {"name": "data"})
        path, token = f"/volumecontent/{volume['volumeID']}/path?path=/", {"Authorization": f"Bearer {volume['token']}"}
        assert drain(rig, "GET", path, None, token) >= 500
    assert "forged" not in rig.log.read_text() and "listening" in rig.log.read_text()


def test_a_kill_finds_a_sandbox_on_its_way_back_to_its_pause(rig):
    """A gate's fault ends it, and a stopped keeper draws that moment out."""
    before = {each.pid for each in rig.processes()}
    sandbox = rig.create(tier="container", limits=SMALL)
    act(rig, sandbox, "pause")
    wait_until(lambda: len(set(rig.machine_cgroups())) == 2, "its first machine is gone")
    act(rig, sandbox, "resume")
    family = [each for each in rig.processes() if each.pid not in before]
    (keeper,) = [each for each in family if each.parent == rig.launcher.pid]
    (init,) = [each for each in family if each.name == "init"]
    turn_gate(rig, sandbox, "malformed", "test -e /tmp/now")

    with ThreadPoolExecutor(1) as background:
        os.kill(keeper.pid, signal.SIGSTOP)
        try:
            open(f"/proc/{init.pid}/root/tmp/now", "x").close()
            wait_until(lambda: rig.request("POST", f"/v1/sandboxes/{sandbox}/resume").status == 404, "it is dying")
            killing = background.submit(rig.kill, sandbox)
            wait_until(lambda: killing.done() or operations(rig, sandbox, "sandbox.kill"), "the kill has come")
        finally:
            os.kill(keeper.pid, signal.SIGCONT)
        killing.result()
    assert [each["sandbox_id"] for each in rig.sandboxes()] == [rig.neighbour]
