"""Pauses, standby and the time limit."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from harness import wait_until
from lasting import act, await_state, cli, count, describe, operations, saved, sh, start_counter
from upstream.issuers import canary
from upstream.web import guarded, hello

API = "api.example.test"


def refusal(server, sandbox, action="run", body=None, key=None):
    body = {"command": ["true"]} if action == "run" else body
    reply = server.request("POST", f"/v1/sandboxes/{sandbox}/{action}", body, key=key)
    return reply.status, reply.message


def command_ends(server, sandbox):
    return [(each["status_code"], each["exit_code"]) for each in operations(server, sandbox, "command.end")]


def restart(server, **config):
    server.stop()
    server.config.write_text(json.dumps({"pools": []} | config))
    return server.start()


def test_a_paused_sandbox_holds_nothing_and_goes_on_where_it_was(make_server):
    server = make_server({"capacity": {"sandboxes": 1}})
    sandbox = cli(server, "create", "--tier", "gvisor", "--env", "COLOUR=teal").strip()
    secret = start_counter(server, sandbox)
    cli(server, "pause", sandbox)

    wait_until(lambda: len(server.processes()) == 2, "only the launcher and the server are left")
    assert cli(server, "ps").splitlines()[1].split()[::6] == [sandbox, "paused"]
    assert f"fumehood resume {sandbox}" in cli(server, "exec", sandbox, "--", "true", status=125)
    assert server.run("echo room")["stdout"] == "room\n"
    cli(server, "pause", sandbox)

    resumed = json.loads(cli(server, "resume", "--timeout", "2h", "--json", sandbox))
    assert (resumed["state"], resumed["limits"]["timeout"]) == ("running", 7200)
    assert count(server, sandbox) == (secret, 2)
    assert sh(server, sandbox, "echo $COLOUR $FUMEHOOD_SANDBOX_ID") == f"teal {sandbox}\n"

    cli(server, "pause", sandbox)
    cli(server, "kill", sandbox)
    assert saved(server) == [] and restart(server).sandboxes() == []
    story = operations(server, sandbox, "sandbox.start", "sandbox.pause", "sandbox.resume", "sandbox.end")
    assert [each["metadata"]["event_code"][8:] for each in story] == ["start", "pause", "resume", "pause", "end"]


def test_a_container_keeps_its_files_and_says_what_it_does_not(server):
    sandbox = server.create(tier="container")
    sh(server, sandbox, "echo kept >note; setsid sleep 1000 </dev/null >/dev/null 2>&1 &")

    assert "keeps files only" in cli(server, "pause", "--memory", sandbox, status=125)
    assert "keeps files only" in cli(server, "checkpoint", "create", "--memory", sandbox, status=125)
    assert "sleep" in sh(server, sandbox, "cat /proc/*/comm")
    assert "keeps files only" in act(server, sandbox, "pause")["warnings"][0]
    assert act(server, sandbox, "resume")["warnings"]
    assert sh(server, sandbox, "cat note; ! grep -s sleep /proc/*/comm") == "kept\n"
    server.kill(sandbox)


def test_an_idle_sandbox_is_frozen_and_the_next_request_wakes_it(server, tier):
    sandbox = server.create(tier=tier, standby_after=1)
    secret = start_counter(server, sandbox)
    await_state(server, sandbox, "standby")
    assert count(server, sandbox) == (secret, 2)

    # A frozen command would never end.
    assert sh(server, sandbox, "sleep 2; echo undisturbed") == "undisturbed\n"
    await_state(server, sandbox, "standby")
    server.kill(sandbox)
    changes = [
        each["metadata"]["event_code"] for each in operations(server, sandbox, "sandbox.standby", "sandbox.wake")
    ]
    assert changes[:3] == ["sandbox.standby", "sandbox.wake", "sandbox.standby"]


def test_a_process_that_sleeps_through_several_standbys_can_still_map_memory(server):
    sandbox = server.create(standby_after=1)
    sleeper = "open('ask').read(); bytearray(30 << 20); open('answer', 'w').write('awake')"
    sh(server, sandbox, f'mkfifo ask answer; setsid python3 -c "{sleeper}" </dev/null >/dev/null 2>&1 &')
    for _ in range(3):
        await_state(server, sandbox, "standby")
        act(server, sandbox, "resume")
    assert sh(server, sandbox, "echo >ask; cat answer", timeout=30) == "awake"
    server.kill(sandbox)


def test_the_time_limit_pauses_if_the_owner_chose_so_even_from_standby(server):
    paused = server.create(timeout=3, on_timeout="pause", standby_after=1, auto_resume=True)
    killed = server.create(timeout=3)
    secret = start_counter(server, paused)

    assert await_state(server, paused, "paused")["paused_by"] == "timeout"
    wait_until(lambda: server.request("GET", f"/v1/sandboxes/{killed}").status == 404, "the other has ended")
    act(server, paused, "resume", {"timeout": 300})
    assert count(server, paused) == (secret, 2)
    act(server, paused, "pause")
    server.run_in(paused, "true")
    assert len(operations(server, paused, "sandbox.resume")) >= 2
    server.kill(paused)


def test_an_agent_gets_a_day_at_most_by_default(server):
    key = server.key("patient")
    reply = server.request("POST", "/v1/sandboxes", {"tier": "gvisor", "timeout": "25h"}, key=key)
    assert reply.status == 403 and "limits.timeout" in reply.message

    sandbox = server.create(key=key, timeout="24h")
    act(server, sandbox, "pause", key=key)
    assert refusal(server, sandbox, "resume", {"timeout": "25h"}, key)[0] == 403
    server.kill(sandbox)


def test_a_pause_that_nobody_uses_expires(server):
    brief, lasting = server.create(keep_for=1), server.create()
    paused = act(server, lasting, "pause")
    act(server, brief, "pause")

    (end,) = wait_until(lambda: operations(server, brief, "sandbox.end"), "it has been collected")
    assert "not used" in end["unmapped"]["details"]["reason"]
    assert (datetime.fromisoformat(paused["ends_at"]) - datetime.fromisoformat(paused["paused_at"])).days == 30
    assert describe(server, lasting)["state"] == "paused"
    server.kill(lasting)


def test_a_stopping_server_pauses_and_any_request_resumes(make_server):
    server = make_server({"agents": {"default": {"actions": ["create", "run"], "storage": "1M"}}})
    key = server.key("unaware")
    busy, idle = server.create(key=key), server.create(key=key, standby_after=1)
    secrets = {each: start_counter(server, each, key=key) for each in (busy, idle)}
    await_state(server, idle, "standby")
    assert refusal(server, busy, "pause", key=key)[0] == 403
    server.stop()
    assert server.process.returncode == 0

    # On demand, this time.
    assert [line.split()[6] for line in cli(server, "ps").splitlines()[1:]] == ["paused"] * 2
    server.start()
    for sandbox, secret in secrets.items():
        assert count(server, sandbox, key=key) == (secret, 2)
        server.kill(sandbox)


def test_a_sandbox_that_dies_is_back_at_its_last_pause_and_says_so(make_server):
    server = make_server()
    sandbox = server.create(auto_resume=True)
    secret = start_counter(server, sandbox)
    act(server, sandbox, "pause")

    for victim in ("fumehood-gate", "fumehood-server"):
        act(server, sandbox, "resume")
        assert count(server, sandbox) == (secret, 2)
        os.kill(server.named(victim)[0].pid, signal.SIGKILL)
        if victim == "fumehood-server":
            server.process.wait()
            server.start()
        wait_until(lambda: [each["paused_by"] for each in server.sandboxes()] == ["failure"], "it has fallen back")
        status, message = refusal(server, sandbox)
        assert status == 409 and "without what it did after that" in message
    assert operations(server, sandbox, "sandbox.end") == []


def test_a_resume_is_decided_afresh_and_gets_new_credentials(make_server, internet, tmp_path):
    first, second, file = canary(), canary(), tmp_path / "token"
    file.write_text(first)
    site = internet.site(API, guarded(hello, f"Bearer {second}"))
    inject = [{"host": API, "header": "Authorization: Bearer {}"}]
    common = {
        "egress": {"extra_ca": internet.ca_file},
        "secrets": {"s": {"from": {"file": str(file)}, "env": "TOKEN", "inject": inject}},
    }
    allowing = common | {"agents": {"worker": {"secrets": ["s"]}}}
    server = make_server(allowing)
    key = server.key("worker")
    sandbox = server.create(key=key, secrets=["s"])
    placeholder = sh(server, sandbox, f"curl -s https://{API}/ >/dev/null; echo $TOKEN")
    act(server, sandbox, "pause", key=key)
    assert site.requests[0].headers["Authorization"] == f"Bearer {first}"
    assert not any(first.encode() in path.read_bytes() for path in server.state.glob("data/**/*") if path.is_file())

    restart(server, **common, agents={"worker": {}})
    # Not even for an operator: the sandbox is the agent's.
    for asker in (key, None):
        for action in ("resume", "fork"):
            status, message = refusal(server, sandbox, action, key=asker)
            assert status == 403 and "agents.worker.secrets" in message
    assert [each["action"] for each in operations(server, sandbox, "sandbox.resume")] == ["Denied"] * 2

    file.write_text(second)
    act(restart(server, **allowing), sandbox, "resume", key=key)
    assert sh(server, sandbox, f"curl -sSf https://{API}/") == f"hello from {API}\n"
    assert sh(server, sandbox, "echo $TOKEN") != placeholder
    server.kill(sandbox)


def test_revoking_a_key_ends_its_paused_sandboxes(server):
    revoked, kept = (server.expect(201, "POST", "/v1/keys", {"agent": "sleeper"}) for _ in range(2))
    doomed, spared = (server.create(key=each["key"]) for each in (revoked, kept))
    for sandbox in (doomed, spared):
        act(server, sandbox, "pause")

    assert server.request("DELETE", f"/v1/keys/{revoked['id']}").status in (200, 204)
    assert [each["sandbox_id"] for each in server.sandboxes(kept["key"])] == [spared]
    server.kill(spared)


def test_a_failed_pause_or_resume_loses_nothing(make_server):
    server = make_server({"capacity": {"sandboxes": 1}, "agents": {"default": {"storage": "100M"}}})
    sandbox = server.create(queue_timeout=0)
    secret = start_counter(server, sandbox)
    sh(server, sandbox, "head -c 120M /dev/urandom >bulk")

    assert "storage quota of 100M" in refusal(server, sandbox, "pause")[1]
    assert count(server, sandbox) == (secret, 2) and saved(server) == []
    sh(server, sandbox, "rm bulk")
    act(server, sandbox, "pause")

    (folder,) = saved(server)
    largest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    largest.rename(server.state / "aside")
    assert f"cannot resume sandbox {sandbox}" in refusal(server, sandbox, "resume")[1]
    (server.state / "aside").rename(largest)
    act(server, sandbox, "resume")
    assert count(server, sandbox) == (secret, 3)
    server.kill(sandbox)


def test_no_acknowledged_write_is_lost_to_pauses_at_the_same_time(server):
    sandbox = server.create(auto_resume=True)

    def write(name):
        results = [
            (each, server.request("POST", f"/v1/sandboxes/{sandbox}/run", {"command": ["touch", each]}))
            for each in (f"{name}{number}" for number in range(15))
        ]
        assert all(reply.status == 200 or "paused" in reply.message for _, reply in results)
        return {each for each, reply in results if reply.status == 200 and reply.json()["exit_code"] == 0}

    def toggle(action):
        for _ in range(4):
            act(server, sandbox, action)

    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write, name) for name in "abc"]
        list(pool.map(toggle, ["pause", "pause", "resume"]))
    written = set().union(*(each.result() for each in writers))
    assert written and written <= set(sh(server, sandbox, "ls").split())
    server.kill(sandbox)


@pytest.mark.parametrize("action", ["pause", "resume"])
def test_a_kill_wins_over_a_pause_or_a_resume(make_server, action):
    server = make_server()
    sandbox = server.create()
    if action == "resume":
        act(server, sandbox, "pause")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.request, "POST", f"/v1/sandboxes/{sandbox}/{action}")
        wait_until(lambda: operations(server, sandbox, f"sandbox.{action}"), "it has begun")
        server.kill(sandbox)
    wait_until(lambda: len(server.processes()) == 2, "nothing runs")
    assert saved(server) == [] and restart(server).sandboxes() == []
    assert len(operations(server, sandbox, "sandbox.end")) == 1


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"on_timeout": "sleep"}, "kill or pause"),
        ({"standby_after": 0}, "standby_after"),
        ({"checkpoint_every": "often"}, "checkpoint_every"),
        ({"auto_resume": "yes"}, "auto_resume"),
    ],
)
def test_bad_options_are_refused(server, fields, complaint):
    reply = server.request("POST", "/v1/sandboxes", fields)
    assert reply.status == 400 and complaint in reply.message


@pytest.mark.parametrize(("tier", "cause"), [("gvisor", "request"), ("gvisor", "shutdown"), ("microvm", "shutdown")])
def test_an_exec_that_a_pause_cuts_off_goes_on_after_the_resume_and_in_a_fork(make_server, tier, cause):
    server = make_server()
    sandbox = server.create(tier=tier, timeout=1800, standby_after=1)
    script = "echo up; until [ -e go ]; do sleep 0.1; done; seq 100000; sleep 3; echo $FIRST >done; exit 7"
    with server.popen("exec", "--timeout", "48h", "--env", "FIRST=kept", sandbox, "--", "sh", "-c", script) as job:
        assert job.stdout.readline() == b"up\n"
        if cause == "request":
            act(server, sandbox, "pause")
        restart(server)
        assert job.wait() == 137 and b"the command is saved with it" in job.stderr.read()
    assert describe(server, sandbox)["paused_by"] == cause
    act(server, sandbox, "resume")

    # Were it taken for idle, it would be frozen in its sleep.
    copy = act(server, sandbox, "fork", status=201)["sandboxes"][0]["sandbox_id"]
    for each in (sandbox, copy):
        sh(server, each, "touch go")
        wait_until(lambda each=each: ("exit", 7) in command_ends(server, each), "its own end is on the record")
        assert sh(server, each, "cat done") == "kept\n"
        starts = [start["unmapped"]["command"] for start in operations(server, each, "command.start")]
        assert len(starts) == len(command_ends(server, each)) and sum("continues" in start for start in starts) == 1
        server.kill(each)


def test_such_an_exec_keeps_its_time_limit_and_sees_no_end_of_its_input(server):
    sandbox = server.create()
    script = "echo $$ >pid; echo up; cat; touch ended; sleep 999"
    with server.popen("exec", "--timeout", "15s", sandbox, "--", "sh", "-c", script) as job:
        assert job.stdout.readline() == b"up\n"
        act(server, sandbox, "pause")
        assert job.wait() == 137
    act(server, sandbox, "resume")
    wait_until(lambda: ("timeout", 124) in command_ends(server, sandbox), "its time is up")
    assert sh(server, sandbox, "while kill -0 $(cat pid); do sleep 0.1; done; ls") == "pid\n"
    server.kill(sandbox)
