"""Pauses, snapshots and forks, through E2B's own clients."""

import http.client
import os
import signal

import pytest
from e2b import NotFoundException, Sandbox, SandboxException, SandboxQuery, SandboxState
from harness import wait_until
from lasting import act, await_state, describe, operations

GVISOR = {"fumehood.tier": "gvisor"}


def listed(state):
    return [each.sandbox_id for each in Sandbox.list(query=SandboxQuery(state=[state])).next_items()]


def fetch(server, sandbox, port, token):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    headers = {"Host": sandbox.get_host(port)} | ({"E2B-Traffic-Access-Token": token} if token else {})
    connection.request("GET", "/", headers=headers)
    return connection.getresponse().status


def test_pause_and_connect_keep_commands_files_and_tokens(e2b_env, on_tier):
    sandbox = Sandbox.create(metadata=on_tier | {"topic": "a"}, envs={"COLOUR": "teal"}, request_timeout=300)
    sandbox.files.write("note", "kept")
    pid = sandbox.commands.run("word=$(cat note); read -r line; echo $word $line", background=True, stdin=True).pid

    assert sandbox.pause() and not sandbox.pause() and not sandbox.is_running()
    assert (listed(SandboxState.PAUSED), listed(SandboxState.RUNNING)) == ([sandbox.sandbox_id], [])
    assert (sandbox.get_info().state, sandbox.get_info().metadata["topic"]) == (SandboxState.PAUSED, "a")
    with pytest.raises(SandboxException):
        sandbox.commands.run("true")

    sandbox.connect(timeout=600)
    assert sandbox.is_running() and listed(SandboxState.RUNNING) == [sandbox.sandbox_id]
    command = sandbox.commands.connect(pid)
    sandbox.commands.send_stdin(pid, "resumed\n")
    assert command.wait().stdout == "kept resumed\n"
    assert sandbox.commands.run("echo $COLOUR").stdout == "teal\n"

    assert sandbox.pause(strict=True) and sandbox.kill()
    with pytest.raises(NotFoundException):
        sandbox.connect()


def test_it_pauses_at_its_timeout_and_traffic_with_a_token_resumes_it(e2b_env):
    sandbox = Sandbox.create(metadata=GVISOR, lifecycle={"on_timeout": "pause", "auto_resume": True})
    assert sandbox.get_info().lifecycle == {"on_timeout": "pause", "auto_resume": True, "paused_retention": 30 * 86400}
    sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
    wait_until(lambda: fetch(e2b_env, sandbox, 8000, sandbox.traffic_access_token) == 200, "it serves")
    sandbox.set_timeout(1)
    await_state(e2b_env, sandbox.sandbox_id, "paused")

    assert fetch(e2b_env, sandbox, 8000, None) == 403 and not sandbox.is_running()
    assert operations(e2b_env, sandbox.sandbox_id, "sandbox.resume") == []
    assert fetch(e2b_env, sandbox, 8000, sandbox.traffic_access_token) == 200
    sandbox.pause()
    assert sandbox.commands.run("echo awake").stdout == "awake\n"


def test_a_command_or_a_watch_keeps_it_from_standby(e2b_env):
    busy, watched, idle = (Sandbox.create(metadata=GVISOR | {"fumehood.standby_after": "1s"}) for _ in range(3))
    command = busy.commands.run("sleep 1000", background=True, timeout=0)
    watch = watched.files.watch_dir("/tmp")
    for _ in range(2):
        assert idle.commands.run("echo woken").stdout == "woken\n"
        await_state(e2b_env, idle.sandbox_id, "standby")

    assert [describe(e2b_env, each.sandbox_id)["state"] for each in (busy, watched)] == ["running"] * 2
    assert idle.is_running() and idle.get_info().state == SandboxState.RUNNING
    command.kill()
    watch.stop()
    for each in (busy, watched):
        await_state(e2b_env, each.sandbox_id, "standby")


def test_snapshots_serve_as_templates(e2b_env, sandbox, point_at):
    sandbox.files.write("note", "first")
    plain = sandbox.create_snapshot()
    sandbox.create_snapshot(name="work")
    sandbox.files.write("note", "second")
    named = sandbox.create_snapshot(name="work")

    assert (plain.names, named.names) == ([], ["work:default"])
    assert [each.snapshot_id for each in sandbox.list_snapshots().next_items()] == [
        named.snapshot_id,
        plain.snapshot_id,
    ]
    assert Sandbox.create("work").files.read("note") == "second"
    copy = Sandbox.create(plain.snapshot_id, envs={"SIZE": "big"})
    assert copy.commands.run("cat note; echo $SIZE $E2B_SANDBOX_ID").stdout == f"firstbig {copy.sandbox_id}\n"
    assert Sandbox.delete_snapshot(plain.snapshot_id) and not Sandbox.delete_snapshot(plain.snapshot_id)

    point_at(e2b_env, "a-stranger")
    assert Sandbox.list_snapshots().next_items() == [] and not Sandbox.delete_snapshot("work")
    with pytest.raises(SandboxException, match="no template"):
        Sandbox.create("work")


def test_forks_have_the_commands_and_tokens_of_their_own(sandbox):
    pid = sandbox.commands.run("read -r line; echo $line", background=True, stdin=True).pid
    family = [sandbox, *sandbox.fork(count=2, timeout=200)]

    assert len({each.traffic_access_token for each in family}) == 3
    for each in family:
        command = each.commands.connect(pid)
        each.commands.send_stdin(pid, f"{each.sandbox_id}\n")
        assert command.wait().stdout == each.commands.run("echo $E2B_SANDBOX_ID").stdout == f"{each.sandbox_id}\n"


def test_narrowed_egress_stays_narrow_after_a_resume(e2b_env):
    sandbox = Sandbox.create(metadata=GVISOR, network={"allow_out": ["one.example.test", "two.example.test"]})
    sandbox.update_network({"allow_out": ["two.example.test"]})
    sandbox.pause()
    sandbox.connect()

    assert sandbox.get_info().network["allow_out"] == ["two.example.test"]
    (resume,) = operations(e2b_env, sandbox.sandbox_id, "sandbox.resume")
    assert resume["unmapped"]["details"]["allow"] == ["two.example.test"]


@pytest.mark.parametrize("victim", ["fumehood-gate", "fumehood-server"])
def test_narrowed_egress_stays_narrow_after_a_fall_back_to_an_earlier_pause(make_server, point_at, victim):
    server = make_server()
    key = point_at(server)
    sandbox = Sandbox.create(metadata=GVISOR, network={"allow_out": ["one.example.test", "two.example.test"]})
    sandbox.pause()
    sandbox.connect()
    sandbox.update_network({"allow_out": ["two.example.test"]})

    os.kill(server.named(victim)[0].pid, signal.SIGKILL)
    if victim == "fumehood-server":
        server.process.wait(60)
        server.start()
    wait_until(lambda: [each["paused_by"] for each in server.sandboxes()] == ["failure"], "it has fallen back")
    act(server, sandbox.sandbox_id, "resume", key=key)
    resumes = operations(server, sandbox.sandbox_id, "sandbox.resume")
    assert [len(each["unmapped"]["details"]["allow"]) for each in resumes] == [2, 1]


def test_the_js_client(e2b_env, js):
    js("""
        import { Sandbox } from 'e2b'
        const lifecycle = { onTimeout: 'pause', autoResume: true }
        const one = await Sandbox.create({ metadata: { 'fumehood.tier': 'gvisor' }, lifecycle })
        const { pid } = await one.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
        await one.files.write('note', 'kept')
        assert.deepEqual([await one.pause(), await one.pause()], [true, false])
        const paused = await Sandbox.list({ query: { state: ['paused'] } }).nextItems()
        assert.deepEqual(paused.map(each => each.sandboxId), [one.sandboxId])
        const again = await Sandbox.connect(one.sandboxId)
        await again.pause()
        assert.equal(await one.files.read('note'), 'kept')

        const { snapshotId } = await one.createSnapshot()
        for (const copy of [await Sandbox.create(snapshotId), ...await one.fork({ count: 1 })]) {
            assert.notEqual(copy.sandboxId, one.sandboxId)
            assert.deepEqual((await copy.commands.list()).map(each => each.pid), [pid])
        }
        assert.equal((await one.listSnapshots().nextItems()).length, 1)
        assert.ok(await Sandbox.deleteSnapshot(snapshotId))
    """)
