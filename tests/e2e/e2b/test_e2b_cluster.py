"""A cluster on real Nomad, through E2B's SDK, the command line and the native API.

node1 and node2 run gVisor and isolates, and node3 only containers. The tests that break things come last.
"""

import hashlib
import http.client
import json
import os
import socket
import ssl
from pathlib import Path

import httpx
import pytest
from e2b import NotFoundException, Sandbox, Secret, Template, Volume
from fleet import PATIENCE, PEER_PORT, Fleet, call
from harness import wait_until
from upstream.authority import Authority
from websockets.sync.client import connect

GENERATED = ["gvisor", "isolate"]
ORIGIN = "Fumehood-Origin"
AS_ROOT = {ORIGIN: json.dumps({"format": 1, "address": "uid:0", "uid": 0})}
START_SITE = """cat > guest_site.py; setsid python3 guest_site.py >/dev/null 2>&1 &
until (: </dev/tcp/127.0.0.1/3000) 2>/dev/null; do sleep 0.1; done"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    config = {"capacity": {"memory": "16G", "disk": "40G"}}
    with Fleet(tmp_path_factory.mktemp("fleet"), config, tiers=(GENERATED, GENERATED, ["container"])) as started:
        yield started


@pytest.fixture
def key(fleet, request):
    """Of an agent of this test's own, whose sandboxes are killed afterwards."""
    made = fleet.nodes[0].key(request.node.name[:90])
    yield made
    for each in fleet.nodes[0].sandboxes(made):
        fleet.nodes[0].request("DELETE", f"/v1/sandboxes/{each['sandbox_id']}")


@pytest.fixture
def door(fleet):
    """The node that runs none of E2B's sandboxes, so that it passes every call on."""
    return fleet.nodes[2]


def create(node, key, **options):
    return Sandbox.create(timeout=900, request_timeout=PATIENCE, **node.e2b(key), **options)


def create_on(home, door, key, disk):
    """Placed by `home`, so that what `door` knows of it comes from its probes."""
    while not home.is_home_of(made := home.create(key=key, timeout=900, limits={"disk": disk})):
        home.kill(made)
    return Sandbox.connect(made, timeout=900, **door.e2b(key))


def nodes_seen_by(node):
    return node.expect(200, "GET", "/v1/nodes")["nodes"]


def test_sandboxes_spread_and_every_node_lists_them_all(fleet, door, key):
    made = [create(door, key).sandbox_id for _ in range(4)]
    assert {fleet.home(each).name for each in made} == {"node1", "node2"}

    stranger = door.key("stranger")
    for node in fleet.nodes:
        assert [(each["sandbox_id"], each["node"]) for each in node.sandboxes(key)] == [
            (each, fleet.home(each).name) for each in made
        ]
        assert node.sandboxes(stranger) == []
    pages = Sandbox.list(limit=3, **door.e2b(key))
    assert [each.sandbox_id for each in pages.next_items()] == made[:0:-1] and pages.has_next
    assert [each.sandbox_id for each in pages.next_items()] == made[:1] and not pages.has_next

    table = door.cli("ps").stdout.decode().splitlines()
    assert {line.split()[0]: line.split()[-1] for line in table[1:]} == {each: fleet.home(each).name for each in made}
    rows = [line.split() for line in door.cli("ps", "--nodes").stdout.decode().splitlines()[1:]]
    assert [(row[0], row[1], row[5]) for row in rows] == [
        ("node1", "ready", "gvisor,isolate"),
        ("node2", "ready", "gvisor,isolate"),
        ("node3", "ready", "container"),
    ]


def test_a_request_goes_to_a_node_with_its_tier(fleet, door):
    first = fleet.nodes[0]
    assert door.is_home_of(first.run("true", tier="container")["sandbox_id"])
    automatic = door.expect(200, "POST", "/v1/run", {"command": ["true"], "timeout": 120})
    assert automatic["boundary"] == "gvisor" and not door.is_home_of(automatic["sandbox_id"])
    assert door.expect(200, "POST", "/v1/run", {"tier": "isolate", "language": "js", "code": "6 * 7"})["result"] == 42

    for fields, status, words in (
        ({"tier": "container"}, 403, "shares the host's kernel"),
        ({"tier": "microvm"}, 503, "cluster.tiers"),
        ({"limits": {"memory": "20G"}}, 400, "no node runs gvisor"),
        ({"colour": "red"}, 400, "colour"),
    ):
        reply = first.request("POST", "/v1/run", {"command": ["true"]} | fields)
        assert (reply.status, words in reply.message) == (status, True), reply.body


def test_the_sdk_works_through_another_node(fleet, door, key):
    sandbox, data = create(door, key), os.urandom(3 << 20)
    assert sandbox.commands.run("echo out; echo err >&2").stderr == "err\n"
    sandbox.files.write("/home/user/data", data)
    assert sandbox.files.read("/home/user/data", format="bytes") == data
    assert httpx.get(sandbox.download_url("/home/user/data"), timeout=PATIENCE).content == data

    cat = sandbox.commands.run("head -n 1", background=True, stdin=True)
    sandbox.commands.send_stdin(cat.pid, "typed\n")
    assert cat.wait().stdout == "typed\n"

    sandbox.pause()
    for node in fleet.nodes:
        again = Sandbox.connect(sandbox.sandbox_id, **node.e2b(key))
        assert again.commands.run("sha256sum data").stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert Sandbox.kill(sandbox.sandbox_id, **door.e2b(door.key("stranger"))) is False
    assert sandbox.is_running() and sandbox.kill() and not sandbox.is_running()
    with pytest.raises(NotFoundException):
        sandbox.get_info()


def test_guest_ports_and_websockets_are_passed_on(door, key):
    sandbox = create(door, key)
    door.run_in(sandbox.sandbox_id, START_SITE, stdin=Path(__file__).with_name("guest_site.py").read_text())
    host, token = f"3000-{sandbox.sandbox_id}.localhost", {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}

    def fetch(path="/", method="GET", headers=token, **options):
        return httpx.request(method, door.url + path, headers={"Host": host} | headers, timeout=PATIENCE, **options)

    assert ORIGIN not in fetch().json()["headers"] and fetch().json()["headers"]["Host"] == host
    assert fetch(headers={}).status_code == 403
    data = os.urandom(3 << 20)
    for content in (data, iter([data[:5], data[5:]])):
        assert fetch(method="POST", content=content).json()["sha256"] == hashlib.sha256(data).hexdigest()
    assert fetch("/large").content == b"x" * (8 << 20)
    assert fetch("/babble").status_code == 502
    link = socket.create_connection((door.host, door.port))
    with connect(f"ws://{host}/socket", sock=link, additional_headers=token, open_timeout=PATIENCE) as websocket:
        for message in ("one", "two"):
            websocket.send(message)
            assert websocket.recv() == message


def test_the_command_line_streams_through_another_node(fleet, door, tmp_path):
    data = os.urandom(2 << 20)
    done = door.cli("run", "--timeout", "2m", "--", "bash", "-c", "cat; exit 3", input=data)
    assert (done.returncode, done.stdout) == (3, data), done.stderr

    run = door.popen("run", "--timeout", "10m", "--", "bash", "-c", "echo started; sleep 600")
    assert run.stdout.readline() == b"started\n" and len(door.sandboxes()) == 1
    run.kill()
    run.communicate()
    wait_until(lambda: door.sandboxes() == [], "the run has died with its client")


def test_mcp_finds_its_sandbox_through_any_node(fleet, door, key):
    def tool(node, name, **arguments):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return node.expect(200, "POST", "/mcp", message, key=key)["result"]["content"][0]["text"]

    sandbox = tool(door, "open_sandbox").split()[1]
    for node in fleet.nodes:
        tool(node, "run_command", sandbox=sandbox, command=f"echo {node.name} >>visits")
    assert "node1\nnode2\nnode3" in tool(door, "run_command", sandbox=sandbox, command="cat visits")
    assert tool(door, "close_sandbox", sandbox=sandbox) == "Closed."
    assert "no sandbox" in tool(door, "run_command", sandbox=sandbox, command="true")


def test_what_stays_on_a_node_is_found_from_the_others(fleet, door, key, monkeypatch):
    first, second = ({"api_key": key, "api_url": node.url} for node in fleet.nodes[:2])
    monkeypatch.setenv("E2B_VOLUME_API_URL", door.url)
    volume = Volume.create("data", **first)
    Volume.create("more", **second)
    assert [each.name for each in Volume.list(api_key=key, api_url=door.url)] == ["data", "more"]
    assert door.request("POST", "/v1/volumes", {"name": "data"}, key=key).status == 409
    volume.write_file("/note", "kept", api_url=door.url)
    sandbox = create(door, key, volume_mounts={"/data": "data", "/more": "more"})
    assert sandbox.commands.run("cat /data/note").stdout == "kept"

    original = create(door, key)
    original.files.write("/home/user/note", "saved")
    for snapshot in original.create_snapshot(), original.create_snapshot(name="named"):
        copy = create(door, key, template=snapshot.snapshot_id)
        assert copy.files.read("/home/user/note") == "saved"
    assert len(Sandbox.list_snapshots(**door.e2b(key)).next_items()) == 2
    assert Sandbox.delete_snapshot("named", **door.e2b(key))
    assert len(door.expect(200, "GET", "/v1/checkpoints", key=key)["checkpoints"]) == 1

    Secret.create("one", "a value", **first)
    Secret.create("two", "a value", **second)
    assert {each.name for each in Secret.list(api_key=key, api_url=door.url).next_items()} == {"one", "two"}

    # A build that changes files takes long, so the upload is tried apart from it.
    Template.build(Template().from_template("base").set_envs({"MADE": "here"}), "mine", **first)
    assert create(door, key, template="mine").commands.run("echo built").stdout == "built\n"

    def upload_link(node):
        return httpx.get(f"{node.url}/templates/mine/files/{'0' * 64}", headers={"X-API-Key": key}).json()

    link = upload_link(door)
    assert not link["present"] and httpx.put(link["url"], content=os.urandom(1 << 20)).status_code == 200
    assert all(upload_link(node)["present"] for node in fleet.nodes)


def test_usage_the_record_and_the_report_cover_every_node(fleet, door):
    first = fleet.nodes[0]
    follower = first.popen("audit", "show", "--json", "--follow", "--session", "tour")
    ids = [first.run("true", tier=tier, session="tour")["sandbox_id"] for tier in ("gvisor", "container", "gvisor")]

    events = door.events(session="tour")
    starts = [each for each in events if each["metadata"]["event_code"] == "sandbox.start"]
    assert [each["device"]["uid"] for each in starts] == ids
    assert starts[1]["src_endpoint"]["name"] == "uid:0@node1"
    unseen = set(ids)
    while unseen:
        unseen.discard(json.loads(follower.stdout.readline()).get("device", {}).get("uid"))
    follower.kill()
    follower.communicate()

    for node in fleet.nodes[:2]:
        call_of = {"tier": "isolate", "language": "js", "code": "1", "session": "tour"}
        assert node.is_home_of(node.expect(200, "POST", "/v1/run", call_of)["sandbox_id"])

    def usage():
        return json.loads(door.cli("usage", "--json", "--session", "tour").stdout)

    wait_until(lambda: usage()["total"]["calls"] == 2, "both are counted")
    assert [row["calls"] for row in usage()["usage"]] == [2] and usage()["unreachable"] == []

    report = first.cli("audit", "report", "--session", "tour", "--out", "-")
    assert report.returncode == 0 and b"Every node's record passed" in report.stdout, report.stderr
    assert all(each.encode() in report.stdout for each in (*ids, "Node node1", "Node node2", "Node node3"))
    chains = {json.loads(node.cli("audit", "verify", "--json").stdout)["chain"] for node in fleet.nodes}
    assert len(chains) == 3

    agent = first.key("nosy")
    for path in "/v1/record", "/v1/record/report", "/v1/nodes":
        assert first.request("GET", path, key=agent).status == 403


def test_only_a_node_can_pass_a_request_on(fleet, door, tmp_path):
    def ask_as(identity):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(fleet.authority.file)
        if identity:
            context.load_cert_chain(identity)
        connection = http.client.HTTPConnection(door.host, PEER_PORT)
        try:
            link = socket.create_connection((door.host, PEER_PORT))
            connection.sock = context.wrap_socket(link, server_hostname="node3.fumehood")
            connection.request("GET", "/v1/keys", headers=AS_ROOT)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    assert ask_as(fleet.authority.issue("node1.fumehood")) == 200
    for identity in (
        None,
        fleet.authority.issue("www.example.test"),
        fleet.authority.issue("node1.fumehood", days=-1),
        Authority(tmp_path, "Test cluster CA").issue("node1.fumehood"),
    ):
        assert ask_as(identity) is None
    assert call(door.host, PEER_PORT, "GET", "/v1/keys", headers=AS_ROOT) is None

    sandbox = door.create()
    path, agent = f"/v1/sandboxes/{sandbox}", {"Authorization": f"Bearer {door.key('nosy')}"}
    for headers, status in ((AS_ROOT, 403), (AS_ROOT | agent, 403), ({}, 401), (agent, 404)):
        assert call(door.host, door.port, "GET", path, headers=headers).status == status
    door.kill(sandbox)


def test_both_nodes_read_the_same_request(fleet, door, key):
    sandbox = door.create(key=key)
    path, owner = f"/v1/sandboxes/{sandbox}", {"Authorization": f"Bearer {key}"}
    for node in (door, fleet.home(sandbox)):
        for headers, status in (
            (owner, 200),
            (owner | {"Connection": "Authorization"}, 200),
            (owner | {"E2b-Sandbox-Id": sandbox}, 400),
            (owner | {"E2b-Sandbox-Id": sandbox, "Connection": "E2b-Sandbox-Id"}, 400),
        ):
            assert call(node.host, node.port, "GET", path, headers=headers).status == status, (node.name, headers)


def test_a_node_refuses_to_start_with_anothers_certificate(fleet, make_server):
    peer = fleet.nodes[0].folder / "peer"
    tls = {name: str(peer / f"{name}.pem") for name in ("ca", "cert", "key")}
    nomad = {"address": "http://127.0.0.1:1", "node_id": "none"}
    section = {"node": "node9", "listen": "127.0.0.1:7399", "tls": tls, "nomad": nomad}
    done = make_server({"cluster": section}, start=False).cli("serve", "--listen", "127.0.0.1:0", timeout=PATIENCE)
    assert done.returncode == 125 and b"DNS:node9.fumehood" in done.stderr, done.stderr


def listed(node, sandbox):
    return next((each for each in node.sandboxes() if each["sandbox_id"] == sandbox.sandbox_id), {})


def test_a_cut_link_loses_nothing_and_a_dead_node_loses_its_sandboxes(fleet, door, key):
    """Both at once, since each takes as long as a node takes to count as lost."""
    cut, dead = fleet.nodes[:2]
    survivor, victim = create_on(cut, door, key, 200 << 20), create_on(dead, door, key, 300 << 20)
    command = survivor.commands.run("until test -e go; do sleep 0.2; done; echo went on", background=True, timeout=0)
    server = cut.launcher_pid()
    wait_until(lambda: nodes_seen_by(door)[1]["used"]["disk"] == 300 << 20, "the victim is heard of")

    fleet.cut(cut)
    fleet.kill(dead)
    wait_until(lambda: door.states() == {"node1": "lost", "node2": "lost", "node3": "ready"}, "both are lost", PATIENCE)
    assert listed(door, victim)["state"] == "lost" and "node2 has not answered" in listed(door, victim)["reason"]
    with pytest.raises(NotFoundException):
        victim.get_info()
    assert b"is lost: its node node2" in door.cli("exec", victim.sandbox_id, "--", "true").stderr
    assert door.sandboxes(door.key("stranger")) == []
    for view in ("ps",), ("usage",), ("audit", "show", "--since", "1s"):
        done = door.cli(*view)
        assert done.returncode == 0 and b"did not answer: node1, node2" in done.stderr, done.stderr
    report = door.cli("audit", "report", "--out", "-")
    assert report.returncode == 1 and b"INCOMPLETE" in report.stdout
    # The tier is not swapped for the weaker one that is left.
    assert door.request("POST", "/v1/run", {"command": ["true"], "origin": "reviewed"}).status == 503

    def status_in_nomad():
        return fleet.api("GET", f"/v1/node/{cut.nomad_id}")["Status"]

    wait_until(lambda: status_in_nomad() == "disconnected", "Nomad has noticed", PATIENCE)
    fleet.heal(cut)
    wait_until(lambda: status_in_nomad() == "ready", "Nomad has it back", PATIENCE)
    fleet.await_whole()
    survivor.files.write("/home/user/go", "")
    assert command.wait().stdout == "went on\n"
    assert cut.launcher_pid() == server and listed(door, survivor)["state"] == "running"
    assert cut.is_home_of(create(door, key).sandbox_id)

    dead.boot()
    fleet.await_whole()
    assert listed(door, victim) == {}
    assert "lost: its node node2 stopped abruptly" in door.request("GET", f"/v1/sandboxes/{victim.sandbox_id}").message
    assert not victim.is_running() and len(door.events(sandbox=victim.sandbox_id, event="sandbox.end")) == 1
