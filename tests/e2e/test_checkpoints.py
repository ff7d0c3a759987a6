"""Checkpoints, rollbacks, forks, and templates that begin from memory."""

import json

import pytest
from harness import wait_until
from images import Image, programs
from lasting import act, checkpoints, cli, count, describe, operations, saved, sh, start_counter

IDENTITY = "echo $FUMEHOOD_SANDBOX_ID; cat /etc/machine-id; od -An -N8 -tx8 /dev/urandom"


@pytest.mark.parametrize("tier", ["gvisor", "microvm"])
def test_a_checkpoint_is_rolled_back_to_and_started_from(server, tier):
    sandbox = server.create(tier=tier, env={"COLOUR": "teal"}, timeout=3600)
    secret = start_counter(server, sandbox)
    sh(server, sandbox, "echo before >note")
    checkpoint = cli(server, "checkpoint", "create", sandbox, "good").strip()
    sh(server, sandbox, "echo after >note")
    assert count(server, sandbox) == (secret, 2)

    cli(server, "checkpoint", "rollback", sandbox, "good")
    assert count(server, sandbox) == (secret, 2) and sh(server, sandbox, "cat note") == "before\n"
    session = describe(server, sandbox)["session"]
    server.kill(sandbox)

    copy = cli(server, "create", "--from", checkpoint, "--env", "SIZE=big").strip()
    assert count(server, copy) == (secret, 2) and describe(server, copy)["session"] == session
    assert sh(server, copy, "cat note; echo $COLOUR $SIZE") == "before\nteal big\n"
    assert "good" in cli(server, "checkpoint", "list", sandbox)
    cli(server, "checkpoint", "remove", checkpoint)
    assert checkpoints(server, sandbox) == [] and count(server, copy) == (secret, 3)
    server.kill(copy)


@pytest.mark.parametrize("tier", ["gvisor", "microvm"])
def test_forks_are_live_copies_with_identities_of_their_own(server, tier):
    sandbox = server.create(tier=tier)
    secret = start_counter(server, sandbox)
    before = saved(server)
    family = [sandbox, *cli(server, "fork", "--count", "2", sandbox).split()]

    assert [count(server, each) for each in family] == [(secret, 2)] * 3
    identities = [sh(server, each, f"touch {each}; {IDENTITY}").split() for each in family]
    assert [each[0] for each in identities] == family and all(
        len(set(each)) == 3 for each in zip(*identities, strict=True)
    )
    assert [sh(server, each, "ls").split() for each in family] == [[each] for each in family]
    assert len({describe(server, each)["session"] for each in family}) == 1
    assert operations(server, family[1], "sandbox.start")[0]["unmapped"]["details"]["from"]["sandbox_id"] == sandbox
    assert set(saved(server)) <= set(before)
    for each in family:
        server.kill(each)


def test_each_fork_is_admitted_by_itself(make_server):
    server = make_server({"agents": {"default": {"concurrency": 2}}})
    key = server.key("breeder")
    sandbox = server.create(key=key)

    reply = act(server, sandbox, "fork", {"count": 2}, status=201, key=key)
    assert len(reply["sandboxes"]) == 1 and "concurrency" in reply["errors"][0]["message"]
    act(server, sandbox, "pause", key=key)
    assert act(server, sandbox, "fork", status=201, key=key)["sandboxes"][0]["state"] == "running"
    for each in server.sandboxes():
        server.kill(each["sandbox_id"])


def test_a_copy_stays_under_its_sessions_rule_of_two(make_server):
    rules = {"read.example.test": ["untrusted", "sensitive"], "post.example.test": ["writing"]}
    agent = {"rule_of_two": "enforce", "egress": [{"host": host, "labels": labels} for host, labels in rules.items()]}
    server = make_server({"agents": {"default": agent | {"labels": {"inputs": []}}}})
    key = server.key("reader")
    tainted, fresh = (server.expect(201, "POST", "/v1/sessions", {}, key=key)["session"] for _ in range(2))
    sandbox = server.create(key=key, session=tainted, allow=["read.example.test"])
    (fork,) = act(server, sandbox, "fork", status=201, key=key)["sandboxes"]
    checkpoint = act(server, fork["sandbox_id"], "checkpoints", status=201, key=key)["checkpoint_id"]

    def start(**fields):
        return server.request("POST", "/v1/sandboxes", {"tier": "gvisor", "allow": ["post.example.test"]} | fields, key)

    for reply in (start(session=fork["session"]), start(**{"from": checkpoint})):
        assert reply.status == 403 and "Rule of Two" in reply.message
    assert "has its session" in start(session=fresh, **{"from": checkpoint}).message
    clean = start(session=fresh).json()["sandbox_id"]
    assert (
        "another owner, session"
        in act(server, clean, "rollback", {"checkpoint": checkpoint}, status=409, key=key)["error"]["message"]
    )
    assert start(allow=[], **{"from": checkpoint}).status == 201
    for each in server.sandboxes():
        server.kill(each["sandbox_id"])


def test_snapshots_are_their_owners_alone(server):
    owner, others = server.key("keeper", user="ann"), [server.key("keeper", user="bob"), server.key("stranger")]
    sandbox = server.create(key=owner)
    checkpoint = act(server, sandbox, "checkpoints", {"name": "mine"}, status=201, key=owner)["checkpoint_id"]
    act(server, sandbox, "pause", key=owner)

    for key in others:
        assert checkpoints(server, key=key) == [] and server.sandboxes(key) == []
        for reference in (checkpoint, "mine"):
            server.expect(404, "POST", "/v1/sandboxes", {"from": reference}, key=key)
            server.expect(404, "DELETE", f"/v1/checkpoints/{reference}", key=key)
        for action in ("pause", "resume", "fork", "checkpoints"):
            act(server, sandbox, action, status=404, key=key)
    auditor = server.key("watcher", role="auditor")
    assert len(checkpoints(server, sandbox, auditor)) == 1
    server.expect(403, "POST", "/v1/sandboxes", {"from": checkpoint}, key=auditor)
    server.expect(403, "DELETE", f"/v1/checkpoints/{checkpoint}", key=auditor)
    assert all(path.stat().st_mode & 0o077 == 0 for path in (server.state / "data", *saved(server)))

    assert (
        "give none"
        in server.request("POST", "/v1/sandboxes", {"from": "mine", "limits": {"memory": "1G"}}, owner).message
    )
    server.kill(server.create(key=owner, **{"from": "mine"}))
    server.expect(204, "DELETE", "/v1/checkpoints/mine", key=owner)
    server.kill(sandbox)


def test_a_name_is_reused_and_a_rollback_that_fails_costs_nothing(server):
    sandbox = server.create()
    secret = start_counter(server, sandbox)
    first, second = (act(server, sandbox, "checkpoints", {"name": "n"}, status=201)["checkpoint_id"] for _ in "12")
    assert [each["checkpoint_id"] for each in checkpoints(server, sandbox)] == [second]
    assert first not in [path.name for path in saved(server)]
    assert "name must be" in cli(server, "checkpoint", "create", sandbox, "a b", status=125)

    assert count(server, sandbox) == (secret, 2)
    max((server.state / "data/saved" / second).iterdir(), key=lambda path: path.stat().st_size).write_text("spoilt")
    assert "damaged" in cli(server, "checkpoint", "rollback", sandbox, "n", status=125)
    assert count(server, sandbox) == (secret, 3)
    server.kill(sandbox)
    cli(server, "checkpoint", "remove", second)


def test_failed_rollbacks_cannot_heap_up_pauses_beyond_the_quota(make_server):
    server = make_server({"agents": {"default": {"storage": "60M"}}})
    key = server.key("hoarder")
    first, second = server.create(key=key), server.create(key=key)
    for each in (first, second):
        act(server, each, "checkpoints", {"name": "small"}, status=201, key=key)

    def roll_back(sandbox):
        sh(server, sandbox, "head -c 80M /dev/urandom >bulk")
        return server.request("POST", f"/v1/sandboxes/{sandbox}/rollback", {"checkpoint": "small"}, key=key)

    # A rollback is the way out for one that has outgrown the quota.
    assert roll_back(first).status == 200
    server.config.write_text(json.dumps({"pools": [], "agents": {"default": {"storage": "60M", "tiers": ["microvm"]}}}))
    server.expect(200, "POST", "/v1/policy/reload")
    assert roll_back(first).status == 403 and describe(server, first)["state"] == "paused"
    assert "storage quota of 60M" in roll_back(second).message
    assert describe(server, second)["state"] == "running"


def test_a_rollback_ends_a_later_exec_and_says_why(server):
    sandbox = server.create()
    checkpoint = act(server, sandbox, "checkpoints", status=201)["checkpoint_id"]
    with server.popen("exec", "--timeout", "5m", sandbox, "--", "sh", "-c", "echo up; exec sleep 999") as command:
        assert command.stdout.readline() == b"up\n"
        act(server, sandbox, "rollback", {"checkpoint": checkpoint})
        assert command.communicate()[1] == b"fumehood: the sandbox was paused, to be rolled back\n"
    assert "sleep" not in sh(server, sandbox, "cat /proc/*/comm")
    server.kill(sandbox)
    cli(server, "checkpoint", "remove", checkpoint)


def test_checkpoints_at_an_interval_spare_a_command_and_are_thinned_out(server):
    sandbox = server.create(checkpoint_every=1)
    with server.popen("exec", "--timeout", "5m", sandbox, "--", "sh", "-c", "echo up; cat") as command:
        assert command.stdout.readline() == b"up\n"
        wait_until(lambda: operations(server, sandbox, "checkpoint.remove"), "the oldest has made way")
        assert command.communicate(b"still here\n") == (b"still here\n", b"")

    assert 3 <= len(taken := checkpoints(server, sandbox)) <= 4 and all(each["at_interval"] for each in taken)
    server.kill(sandbox)
    assert checkpoints(server, sandbox) == []


def test_a_checkpoint_that_nobody_uses_expires(server):
    sandbox = server.create(keep_for=1)
    checkpoint = act(server, sandbox, "checkpoints", status=201)["checkpoint_id"]

    wait_until(lambda: checkpoint not in [path.name for path in saved(server)], "it has been collected")
    assert checkpoints(server, sandbox) == [] and sh(server, sandbox, "echo alive") == "alive\n"
    server.kill(sandbox)


def test_a_start_command_runs_once_and_a_snapshot_keeps_its_template(make_server, tmp_path):
    server = make_server()
    start = "od -An -N8 -tx8 /dev/urandom >/tmp/drawn; echo $$ >/tmp/pid; exec sleep 10000"
    layout = Image(programs()).write_layout(tmp_path / "layout")
    cli(
        server,
        "template",
        "build",
        "--tier",
        "gvisor",
        "warm",
        "--archive",
        layout,
        "--start",
        start,
        "--ready",
        "test -s /tmp/pid",
    )

    def drawn(sandbox):
        return sh(server, sandbox, None, command=["sh", "-c", "kill -0 $(cat /tmp/pid) && cat /tmp/drawn"])

    one, other, larger = (server.create(template="warm", limits=limits) for limits in ({}, {}, {"memory": "600M"}))
    assert (built := drawn(one)) == drawn(other) != drawn(larger)
    server.kill(other)
    server.kill(larger)

    act(server, one, "pause")
    cli(server, "template", "remove", "warm")
    server.stop()
    act(server.start(), one, "resume")
    assert drawn(one) == built
    server.kill(one)
    wait_until(lambda: not saved(server), "the template's memory has been collected")


def test_an_operator_can_start_from_a_revoked_keys_checkpoint(server):
    made = server.expect(201, "POST", "/v1/keys", {"agent": "suspect"})
    sandbox = server.create(key=made["key"])
    sh(server, sandbox, "echo evidence >note")
    checkpoint = cli(server, "checkpoint", "create", sandbox, "seen").strip()
    server.expect(204, "DELETE", f"/v1/keys/{made['id']}")

    assert b"revoked" in server.cli("create", "--from", checkpoint, env={"FUMEHOOD_API_KEY": made["key"]}).stderr
    copy = cli(server, "create", "--from", checkpoint).strip()
    assert sh(server, copy, "cat note") == "evidence\n"
    server.kill(copy)
    cli(server, "checkpoint", "remove", checkpoint)
