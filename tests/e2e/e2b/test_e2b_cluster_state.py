"""What the nodes of a cluster share, on real Nomad and SeaweedFS. The tests share one fleet, and leave it whole."""

import itertools
import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import AuthenticationException, Sandbox, Secret, Template, Volume
from fleet import PATIENCE, Fleet
from governed import TRUE, printed, refused
from harness import wait_until
from images import Image, layer, programs
from lasting import ASK, COUNTER, sh

WEB, MAIL, CRM = "web.example.test", "mail.example.test", "crm.example.test"
EGRESS = [
    {"host": WEB, "labels": ["untrusted"]},
    {"host": CRM, "labels": ["sensitive"]},
    {"host": MAIL, "labels": ["writing"]},
    {"host": f"*.{MAIL}", "labels": ["writing"]},
]
AGENTS = {
    "strict": {"rule_of_two": "enforce", "labels": {"inputs": []}, "egress": EGRESS},
    "default": {"egress_on_request": True},
}
GVISOR = {"fumehood.tier": "gvisor"}
RACES = 3
NO_NOMAD = "needs the cluster's shared state"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), {"agents": AGENTS}, storage=True) as started:
        yield started


@pytest.fixture
def key(fleet, request):
    """An agent of this test's own. Revoking its key ends what the test leaves."""
    made = fleet.nodes[0].expect(201, "POST", "/v1/keys", {"agent": request.node.name[:100]})
    yield made["key"]
    fleet.nodes[0].request("DELETE", f"/v1/keys/{made['id']}")


def eventually(condition, what):
    return wait_until(condition, what, PATIENCE)


def facts(fleet, folder):
    """By the rest of their names."""
    prefix = f"fumehood/v1/{folder}"
    return [each["Path"].removeprefix(prefix) for each in fleet.api("GET", f"/v1/vars?prefix={prefix}")]


def fact(fleet, name):
    return json.loads(fleet.api("GET", f"/v1/var/fumehood/v1/{name}")["Items"]["value"])


def set_fact(fleet, name, value):
    fleet.api("PUT", f"/v1/var/fumehood/v1/{name}", {"Items": {"value": json.dumps(value)}})


def await_offer(fleet, sandbox_id):
    def offered():
        found = sandbox_id in facts(fleet, "sandboxes/") and fact(fleet, f"sandboxes/{sandbox_id}")
        return found and found["on_offer"] and found

    return eventually(offered, "it is in storage")


def recorded(node, sandbox_id, operation):
    """From the node's own files, so that no other node has a say. Only what was allowed."""
    lines = [
        line for path in sorted((node.state / "record").glob("*.jsonl")) for line in path.read_text().split("\n")[:-1]
    ]
    events = [json.loads(line) for line in lines if sandbox_id in line and f'"{operation}"' in line]
    return [each for each in events if each["metadata"]["event_code"] == operation and "status_code" not in each]


def nodes_that(fleet, sandbox_id, operation):
    return [node for node in fleet.nodes for _ in recorded(node, sandbox_id, operation)]


def place_on(node, create):
    """The cluster chooses the least full, so this fills the others until it chooses that node. Returns the id."""
    made = []

    def is_placed():
        if len(made) > 12:
            node.kill(made.pop(0))
        made.append(create())
        return node.is_home_of(made[-1])

    eventually(is_placed, f"{node.name} is chosen")
    for each in made[:-1]:
        node.kill(each)
    return made[-1]


def create_on(node, key, template=None, through=None):
    options = {"timeout": 1800} | (through or node).e2b(key)
    made = place_on(node, lambda: Sandbox.create(template, metadata=GVISOR, **options).sandbox_id)
    return Sandbox.connect(made, **options)


def start_counter(sandbox):
    sandbox.commands.run(f"mkfifo /tmp/ask /tmp/answer; setsid bash -c '{COUNTER}' </dev/null >/dev/null 2>&1 &")
    return count(sandbox)[0]


def count(sandbox):
    secret, number = sandbox.commands.run(ASK, request_timeout=PATIENCE).stdout.split()
    return secret, int(number)


def objects_of(fleet, receipt):
    listing = fleet.s3("GET", f"?list-type=2&prefix=fumehood%2F{receipt['id']}")[1]
    return listing.count(b"<Key>")


def flip_a_bit(fleet, receipt):
    path = f"/fumehood/{receipt['id']}/0"
    status, stored = fleet.s3("GET", path)
    assert status == 200
    assert fleet.s3("PUT", path, stored[:100] + bytes([stored[100] ^ 1]) + stored[101:])[0] == 200


def try_run(node, key, **fields):
    return node.request("POST", "/v1/run", TRUE | fields, key=key)


def test_a_key_works_on_every_node_until_it_is_revoked_on_any(fleet):
    first, second, third = fleet.nodes
    made = first.expect(201, "POST", "/v1/keys", {"agent": "roaming"})
    running, paused = create_on(second, made["key"]), create_on(first, made["key"])
    paused.pause()
    cargo = await_offer(fleet, paused.sandbox_id)["cargo"]
    assert objects_of(fleet, cargo["parts"]["pages.img"]) > 0
    assert running.commands.run("echo hello").stdout == "hello\n"

    third.expect(204, "DELETE", f"/v1/keys/{made['id']}")
    for node in fleet.nodes:
        refused(try_run(node, made["key"]), "revoked", 401)
    for node, sandbox in (second, running), (first, paused):
        (end,) = eventually(lambda n=node, s=sandbox: recorded(n, s.sandbox_id, "sandbox.end"), "it has ended")
        assert "revoked" in end["unmapped"]["details"]["reason"]
        with pytest.raises(AuthenticationException):
            Sandbox.list(**node.e2b(made["key"])).next_items()
    listed = second.expect(200, "GET", "/v1/keys")["keys"]
    assert [each["status"] for each in listed if each["id"] == made["id"]] == ["revoked"]
    eventually(lambda: paused.sandbox_id not in facts(fleet, "sandboxes/"), "Nomad has forgotten it")
    eventually(lambda: objects_of(fleet, cargo["parts"]["pages.img"]) == 0, "the storage has too")


def test_a_revoked_key_cannot_make_its_successor_on_a_node_that_has_yet_to_hear(fleet):
    for node in fleet.nodes:
        made = node.expect(201, "POST", "/v1/keys", {"agent": "boss", "role": "operator"})
        node.expect(201, "POST", "/v1/keys", {"agent": "heir"}, key=made["key"])
        fleet.others(node)[0].expect(204, "DELETE", f"/v1/keys/{made['id']}")
        refused(node.request("POST", "/v1/keys", {"agent": "heir"}, key=made["key"]), "revoked", 401)


def test_storage_that_hangs_holds_up_no_revocation_and_no_kill(fleet, key):
    first = fleet.nodes[0]
    made = first.expect(201, "POST", "/v1/keys", {"agent": "doomed"})
    stored, unsent, revoked = (
        Sandbox.create(metadata=GVISOR, timeout=1800, **first.e2b(each)) for each in (key, key, made["key"])
    )
    stored.pause()
    cargo = await_offer(fleet, stored.sandbox_id)["cargo"]
    home = fleet.home(revoked.sandbox_id)
    receipt = {"format": 1, "id": "0" * 20, "key": "A" * 43 + "=", "objects": 1, "size": 1, "sha256": ""}
    large_template = "/v1/var/fumehood/v1/watched/templates/" + "0" * 20

    with fleet.storage_hanging():
        fleet.api("PUT", large_template, {"Items": {"parcel": json.dumps(receipt)}})
        unsent.pause()
        eventually(lambda: fleet.storage_callers() >= {node.host for node in fleet.nodes}, "every node waits for it")
        assert stored.kill() and unsent.kill()
        fleet.others(home)[0].expect(204, "DELETE", f"/v1/keys/{made['id']}")
        wait_until(lambda: recorded(home, revoked.sandbox_id, "sandbox.end"), "the revocation has come")
        fleet.api("DELETE", large_template)

    eventually(lambda: objects_of(fleet, cargo["parts"]["pages.img"]) == 0, "the storage has let go of it")
    for node, killed in itertools.product(fleet.nodes, (stored, unsent)):
        assert node.request("POST", f"/v1/sandboxes/{killed.sandbox_id}/resume").status == 404
    assert nodes_that(fleet, unsent.sandbox_id, "sandbox.offer") == []


def test_racing_nodes_cannot_give_a_session_all_three_properties(fleet):
    key, approver = fleet.nodes[0].key("strict"), fleet.nodes[0].key("people", role="approver")

    def race(session):
        def run(node, host):
            return try_run(node, key, session=session, allow=[host])

        with ThreadPoolExecutor() as pool:
            replies = dict(zip((WEB, CRM, MAIL), pool.map(run, fleet.nodes, (WEB, CRM, MAIL)), strict=True))
        assert sorted(each.status for each in replies.values()) == [200, 200, 403]
        return next((host, refused(reply, "Rule of Two")) for host, reply in replies.items() if reply.status == 403)

    for issuer in fleet.nodes:
        session = issuer.expect(201, "POST", "/v1/sessions", {}, key=key)["session"]
        host, error = race(session)
    fleet.nodes[1].expect(200, "POST", f"/v1/approvals/{error['approval_id']}/approve", key=approver)
    assert try_run(fleet.nodes[0], key, session=session, allow=[host]).status == 200
    assert fleet.nodes[2].expect(200, "GET", f"/v1/approvals/{error['approval_id']}")["status"] == "used"


def test_root_approves_nothing_of_its_own_wherever_that_was_served(fleet):
    first, approver = fleet.nodes[0], fleet.nodes[0].key("people", role="approver")
    session = first.expect(201, "POST", "/v1/sessions", {"agent": "strict"})["session"]
    asked = []

    def is_asked_elsewhere():
        asked.append(f"{len(asked)}.{MAIL}")
        reply = first.request(
            "POST", "/v1/run", TRUE | {"agent": "strict", "session": session, "allow": [WEB, CRM, asked[-1]]}
        )
        approval = refused(reply, "Rule of Two")["approval_id"]
        return not recorded(first, approval, "approval.request") and approval

    path = f"/v1/approvals/{eventually(is_asked_elsewhere, 'another node has served it')}/approve"
    for node in fleet.nodes:
        refused(node.request("POST", path), "their own request")
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda node: node.request("POST", path, key=approver), fleet.nodes))
    assert sorted(each.status for each in replies) == [200, 409, 409]
    # The record leaves one answer standing.
    answers = first.events(session=session, event="approval.approve")
    lost = sum("no longer" in each.get("status_detail", "") for each in answers)
    assert sum("status_code" not in each for each in answers) - lost == 1


def test_a_proposal_too_large_for_nomad_runs_once_however_many_nodes_are_asked(fleet):
    first, second, third = fleet.nodes
    planner, executor, approver = (first.key("plans", role=role) for role in ("planner", "executor", "approver"))
    order = TRUE | {"command": ["wc", "-c"], "stdin": random.randbytes(100_000).hex()}
    proposal = first.expect(201, "POST", "/v1/proposals", order, key=planner)["id"]
    assert proposal in [each["id"] for each in third.expect(200, "GET", "/v1/approvals?status=pending")["approvals"]]
    second.expect(200, "POST", f"/v1/approvals/{proposal}/approve", key=approver)

    with ThreadPoolExecutor(6) as pool:
        replies = list(
            pool.map(lambda n: n.request("POST", f"/v1/proposals/{proposal}/run", key=executor), fleet.nodes * 2)
        )
    assert [each.json()["stdout"] for each in replies if each.status == 200] == ["200000\n"]
    assert {each.status for each in replies} <= {200, 403, 409}


def test_no_node_decides_under_another_policy_than_the_clusters(fleet):
    first, second, third = fleet.nodes
    key = first.key("newcomer")
    files = {node: node.rendered_config for node in fleet.nodes}
    before = {node: path.read_text() for node, path in files.items()}

    def give_new_policy(node):
        files[node].write_text(before[node].replace('"default":', '"newcomer": {"egress": []}, "default":'))

    def open_session(node):
        return node.request("POST", "/v1/sessions", {}, key=key)

    assert try_run(third, key, allow=[WEB]).status == 200
    give_new_policy(first)
    give_new_policy(second)
    printed(first.cli("policy", "reload"))
    eventually(lambda: open_session(third).status == 503, "the node with the old file refuses")
    refused(open_session(third), "does not have the cluster's policy, which the node node1 set", 503)
    eventually(lambda: "to follow the cluster" in second.output(), "the node with the new file follows")
    assert open_session(second).status == 201
    eventually(lambda: try_run(second, key, allow=[WEB]).status == 403, "the new policy refuses it")
    give_new_policy(third)
    eventually(lambda: open_session(third).status == 201, "the last one follows")

    for node, path in files.items():
        path.write_text(before[node])
    printed(third.cli("policy", "reload"))
    for node in first, second:
        eventually(lambda n=node: n.output().count("to follow the cluster") == 1 + (n is second), "it is back")
    fleet.await_whole()
    assert try_run(first, key, allow=[WEB]).status == 200


def test_a_template_serves_every_node_and_a_damaged_image_none(fleet, key, tmp_path, request):
    image = Image(programs("bash"), layer({"data/kept": b"a-canary-in-the-image\n", "etc/profile": b"PATH=/bin\n"}))
    options = ["--tier", "gvisor", "small", "--archive", image.write_layout(tmp_path / "layout")]
    printed(fleet.nodes[0].cli("template", "build", *options, env={"FUMEHOOD_API_KEY": key}))
    planner = fleet.nodes[0].key(request.node.name[:100], role="planner")
    assert all(Template.exists("small", **node.e2b(key)) for node in fleet.nodes)

    def with_image():
        return [node for node in fleet.nodes if any((node.state / "images").iterdir())]

    def propose(node):
        """Unlike a run, this loads the template on the node that is asked."""
        return node.request("POST", "/v1/proposals", TRUE | {"template": "small"}, key=planner)

    (builder,) = with_image()
    (name,) = facts(fleet, "images/")
    receipt = fact(fleet, f"images/{name}")["parcel"]
    assert b"a-canary" not in fleet.s3("GET", f"/fumehood/{receipt['id']}/0")[1]
    flip_a_bit(fleet, receipt)
    refused(propose(fleet.others(builder)[0]), "its copy in storage is damaged", 500)
    assert with_image() == [builder]

    Template.assign_tags("small", "again", **builder.e2b(key))  # or else it sends the image within a minute
    sandbox = create_on(fleet.others(builder)[0], key, "small")
    assert sandbox.files.read("/data/kept") == "a-canary-in-the-image\n"
    sandbox.kill()
    fleet.others(builder)[1].expect(204, "DELETE", "/v1/templates/small", key=key)
    assert not any(Template.exists("small", **node.e2b(key)) for node in fleet.nodes)
    eventually(lambda: with_image() == [builder], "only the cache of imports has the image")


def test_one_node_resumes_what_a_cut_off_node_paused_and_none_what_runs_or_is_damaged(fleet, key):
    home, rest = fleet.nodes[0], fleet.nodes[1:]
    sandboxes = []
    for _ in range(RACES + 2):
        sandbox = create_on(home, key, through=rest[0])
        sandboxes.append((sandbox, start_counter(sandbox)))
        sandbox.pause()
    for sandbox, _ in sandboxes:
        await_offer(fleet, sandbox.sandbox_id)
    (damaged, damaged_secret), (running, running_secret), *raced = sandboxes
    running.connect(timeout=1800)
    offer = await_offer(fleet, damaged.sandbox_id)
    flip_a_bit(fleet, offer["cargo"]["parts"]["pages.img"])

    fleet.cut(home)
    try:
        for node in rest:
            eventually(lambda node=node: node.states()[home.name] != "ready", "the cut is noticed")
        with ThreadPoolExecutor(5) as pool:
            at_home = pool.submit(home.request, "POST", f"/v1/sandboxes/{raced[0][0].sandbox_id}/resume")
            for sandbox, secret in raced:
                list(pool.map(lambda node, s=sandbox: Sandbox.connect(s.sandbox_id, **node.e2b(key)), rest * 2))
                assert count(sandbox) == (secret, 2)  # by the token that it had before
            # Its earlier pause is still in storage.
            reply = rest[1].request("POST", f"/v1/sandboxes/{running.sandbox_id}/resume")
            assert reply.status in (503, 404) and "node1 has not answered" in reply.message, reply.body
        with pytest.raises(Exception, match="stays with the node node1.*storage is damaged"):
            Sandbox.connect(damaged.sandbox_id, **rest[1].e2b(key))

        for member, value, words in (
            ("processor", [2**32 - 1] * 8, "this processor lacks features"),
            ("manifest", offer["cargo"]["manifest"] | {"engine_version": "runsc 0"}, 'it needs "runsc 0"'),
            ("manifest", offer["cargo"]["manifest"] | {"init": "init-0"}, "the build of fumehood"),
        ):
            set_fact(fleet, f"sandboxes/{damaged.sandbox_id}", offer | {"cargo": offer["cargo"] | {member: value}})
            refused(rest[0].request("POST", f"/v1/sandboxes/{damaged.sandbox_id}/resume"), words, 503)
        refused(at_home.result(), NO_NOMAD, 503)
    finally:
        fleet.heal(home)
        fleet.await_whole()

    for sandbox, secret in raced:
        id = sandbox.sandbox_id
        (end,) = eventually(lambda id=id: recorded(home, id, "sandbox.end"), "home has dropped its copy")
        (winner,) = nodes_that(fleet, id, "sandbox.resume")
        assert end["unmapped"]["details"]["reason"] == f"it has moved to the node {winner.name}"
        assert nodes_that(fleet, id, "sandbox.arrive") == [winner]
        assert count(Sandbox.connect(id, **home.e2b(key))) == (secret, 3)
        sandbox.kill()
        eventually(lambda id=id: id not in facts(fleet, "sandboxes/"), "Nomad has forgotten it")
    for sandbox, secret in (damaged, damaged_secret), (running, running_secret):
        assert count(Sandbox.connect(sandbox.sandbox_id, **rest[1].e2b(key))) == (secret, 2)
        assert nodes_that(fleet, sandbox.sandbox_id, "sandbox.resume") == [home]


def test_a_drain_moves_what_can_move_and_keeps_the_rest(fleet, key):
    volume = Volume.create("data", **fleet.nodes[0].e2b(key))
    tied = Sandbox.create(metadata=GVISOR, timeout=1800, volume_mounts={"/mnt/data": volume}, **fleet.nodes[0].e2b(key))
    home = fleet.home(tied.sandbox_id)
    entrance = fleet.others(home)[0]
    running, paused = (create_on(home, key, through=entrance) for _ in range(2))
    secrets = [start_counter(each) for each in (running, paused, tied)]
    paused.pause()
    container = place_on(home, lambda: home.create(tier="container", timeout=1800))
    sh(home, container, "echo kept >note")

    fleet.nomad("node", "drain", "-enable", "-yes", "-detach", home.nomad_id)
    try:
        (moved_to,) = eventually(lambda: nodes_that(fleet, running.sandbox_id, "sandbox.resume"), "it resumes unasked")
        assert moved_to is not home and recorded(moved_to, running.sandbox_id, "sandbox.arrive")
        assert count(running) == (secrets[0], 2)
        eventually(lambda: nodes_that(fleet, container, "sandbox.resume"), "so does the container")
        assert sh(entrance, container, "cat note") == "kept\n"
        eventually(lambda: not home.launcher_pid() and not home.cgroups(), "the node is empty")
        eventually(lambda: nodes_that(fleet, paused.sandbox_id, "sandbox.arrive"), "the paused one has moved too")
        assert Sandbox.get_info(paused.sandbox_id, **entrance.e2b(key)).state == "paused"
        assert count(Sandbox.connect(paused.sandbox_id, **entrance.e2b(key))) == (secrets[1], 2)
        assert b"that of the cluster's node" in home.cli("serve").stderr
    finally:
        fleet.nomad("node", "drain", "-disable", "-yes", home.nomad_id)
        fleet.await_whole()

    assert "its volumes are on this one" in home.expect(200, "GET", f"/v1/sandboxes/{tied.sandbox_id}")["warnings"][-1]
    assert count(Sandbox.connect(tied.sandbox_id, **entrance.e2b(key))) == (secrets[2], 2)
    assert count(Sandbox.connect(running.sandbox_id, **home.e2b(key))) == (secrets[0], 3)
    assert nodes_that(fleet, running.sandbox_id, "sandbox.resume") == [moved_to]
    entrance.kill(container)


def test_a_drain_that_spares_the_server_moves_sandboxes_too(fleet, key):
    sandbox = Sandbox.create(metadata=GVISOR, timeout=1800, **fleet.nodes[0].e2b(key))
    home, secret = fleet.home(sandbox.sandbox_id), start_counter(sandbox)
    server = home.launcher_pid()

    fleet.nomad("node", "drain", "-enable", "-ignore-system", "-yes", "-detach", home.nomad_id)
    try:
        (moved_to,) = eventually(lambda: nodes_that(fleet, sandbox.sandbox_id, "sandbox.resume"), "it resumes unasked")
        assert moved_to is not home and home.launcher_pid() == server
        assert count(Sandbox.connect(sandbox.sandbox_id, **home.e2b(key))) == (secret, 2)
    finally:
        fleet.nomad("node", "drain", "-disable", "-yes", home.nomad_id)
        fleet.await_whole()


def test_a_request_finds_the_sandbox_of_a_server_that_is_restarting(fleet, key):
    home, entrance = fleet.nodes[:2]
    sandbox = create_on(home, key, through=entrance)
    secret, starts = start_counter(sandbox), home.output().count("listening on")

    os.kill(home.launcher_pid(), signal.SIGTERM)  # as in a roll-out; Nomad starts another
    eventually(lambda: recorded(home, sandbox.sandbox_id, "sandbox.offer"), "it is paused")
    assert count(sandbox) == (secret, 2)
    eventually(lambda: home.output().count("listening on") > starts, "there is a new server")
    fleet.await_whole()
    assert count(Sandbox.connect(sandbox.sandbox_id, **home.e2b(key))) == (secret, 3)
    assert len(nodes_that(fleet, sandbox.sandbox_id, "sandbox.resume")) == 1


def test_a_sandbox_with_a_stored_secret_says_that_it_stays(fleet, key):
    options = fleet.nodes[0].e2b(key)
    Secret.create("mine", "a-value-for-tests", **options)
    network = {"allow_out": [WEB], "rules": {WEB: [{"transform": {"headers": {"X-Key": Secret.fill("mine")}}}]}}
    sandbox = Sandbox.create(metadata=GVISOR, network=network, **options)
    sandbox.pause()
    described = fleet.nodes[1].expect(200, "GET", f"/v1/sandboxes/{sandbox.sandbox_id}")
    assert "a secret that it uses is stored on this one" in described["warnings"][-1]
    assert sandbox.connect().commands.run("echo back").stdout == "back\n"
    assert sandbox.sandbox_id not in facts(fleet, "sandboxes/")


def test_without_nomads_servers_running_sandboxes_go_on_and_nothing_new_is_decided(fleet, key):
    first, second, _ = fleet.nodes
    running, paused = create_on(first, key, through=second), create_on(first, key)
    secrets = [start_counter(each) for each in (running, paused)]
    paused.pause()
    await_offer(fleet, paused.sandbox_id)
    strict = first.key("strict")

    fleet.stop_nomad_server()
    try:
        refused(first.request("POST", "/v1/sessions", {}, key=strict), NO_NOMAD, 503)
        for node in fleet.nodes:
            eventually(lambda n=node: b"sandboxes that are running go on" in n.request("GET", "/v1/keys").body, "stale")
        with pytest.raises(Exception, match=NO_NOMAD):
            Sandbox.create(metadata=GVISOR, **first.e2b(key))
        with pytest.raises(Exception, match=NO_NOMAD):
            paused.connect()
        refused(first.request("POST", "/v1/keys", {"agent": "late"}), NO_NOMAD, 503)
        assert count(running) == (secrets[0], 2)
        assert count(Sandbox.connect(running.sandbox_id, **second.e2b(key))) == (secrets[0], 3)
        assert running.kill()
    finally:
        fleet.start_nomad_server()
        fleet.await_whole()
    assert count(paused.connect()) == (secrets[1], 2)
