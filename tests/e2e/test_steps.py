"""What happens inside a sandbox reaches the record, under the step that caused it."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import TIERS, Server, wait_until
from ocsf import assert_valid
from upstream.gated import output

SENSORS = {"gvisor": ("host", "gvisor"), "container": ("host", "host-kernel"), "microvm": ("guest", "guest-kernel")}
HOME = "/home/user"
SYS_PIDFD_GETFD = 438


@pytest.fixture(scope="module")
def levels(tmp_path_factory):
    agents = {"default": {}} | {name: {"record": name, "origin": "reviewed"} for name in ("requests", "steps", "reads")}
    own = Server(tmp_path_factory.mktemp("levels"), {"pools": [], "agents": agents}).start()
    yield own
    own.stop()


def code(event):
    return event["metadata"]["event_code"]


def gist(event):
    kind = code(event).removeprefix("step.")
    if "process" in event:
        return kind, event["process"].get("cmd_line")
    other = event.get("file_result", {}).get("path") or event["unmapped"].get("link_target")
    return kind, event["file"]["path"], *([other] if other else [])


def seen(server, sandbox):
    return server.events(sandbox=sandbox, event="step")


def steps(server, sandbox):
    return [each["process"]["uid"] for each in server.events(sandbox=sandbox, event="command.start")]


def lost(server, sandbox):
    return server.events(sandbox=sandbox, event="trace.lost")


def step_of(server, sandbox, path):
    (step,) = {each["unmapped"].get("step") for each in seen(server, sandbox) if gist(each)[:2] == ("write", path)}
    return step


def test_a_run_has_exactly_its_own_events_before_its_end(server, tier):
    script = (
        "echo >a; echo >/dev/null; mkdir d; mv a d/; cd d; ln a b; ln -s ../x c; (echo >'e, 0x1 \"f'); "
        "rm b; rm absent; echo >/absent/a; rm -r ../d/c; exit 3"
    )
    result = server.run(script, tier=tier, session=f"exact-{tier}", files={"given": "YQ=="})
    events = server.events(sandbox=result["sandbox_id"])
    codes = [code(each) for each in events]
    start, *inside, end = events[codes.index("command.start") : codes.index("command.end") + 1]

    assert [gist(each) for each in inside] == [
        ("exec", start["process"]["cmd_line"]),
        ("write", f"{HOME}/a"),
        ("exec", "mkdir d"),
        ("exec", "mv a d/"),
        ("rename", f"{HOME}/a", f"{HOME}/d/a"),
        ("exec", "ln a b"),
        ("link", f"{HOME}/d/b", f"{HOME}/d/a"),
        ("exec", "ln -s ../x c"),
        ("link", f"{HOME}/d/c", "../x"),
        ("fork", None),
        ("write", f'{HOME}/d/e, 0x1 "f'),
        ("exec", "rm b"),
        ("delete", f"{HOME}/d/b"),
        ("exec", "rm absent"),
        ("exec", "rm -r ../d/c"),
        ("delete", f"{HOME}/d/../d/c"),
    ]
    # Nothing of the pool's warm-up, or of init's putting the input in place.
    assert seen(server, result["sandbox_id"]) == inside and end["exit_code"] == 3
    for each in inside:
        assert (each["unmapped"]["observer"], each["unmapped"]["sensor"]) == SENSORS[tier]
        assert (each["unmapped"]["step"], each["actor"]["session"]["uid"]) == (end["process"]["uid"], f"exact-{tier}")
    shell, write, mkdir = inside[:3]
    assert write["actor"]["process"] == {"pid": shell["process"]["pid"], "user": {"uid": "1000"}}
    assert mkdir["process"]["parent_process"]["pid"] == shell["process"]["pid"]
    assert mkdir["process"]["file"]["path"] == "/usr/bin/mkdir"
    assert_valid(inside)


def test_a_daemon_keeps_its_step_through_a_pause_and_a_fork(server, tier):
    sandbox = server.create(tier=tier, timeout=600)
    serve = 'while read -r name <orders; do echo >"$name"; echo >/dev/tcp/192.0.2.1/81; echo >answers; done'
    server.run_in(sandbox, f"mkfifo orders answers; setsid bash -c '{serve}' &>/dev/null &")

    def order(where, name):
        server.run_in(where, f"echo {name} >orders; cat answers; echo >{name}.own; echo >/dev/tcp/192.0.2.2/81")
        daemon, own = steps(server, sandbox)[0], steps(server, where)[-1]
        assert (step_of(server, where, f"{HOME}/{name}"), step_of(server, where, f"{HOME}/{name}.own")) == (daemon, own)
        refused = server.events(sandbox=where, event="network.connect")
        assert {each["dst_endpoint"]["ip"]: each["unmapped"]["step"] for each in refused} == {
            "192.0.2.1": daemon,
            "192.0.2.2": own,
        }

    order(sandbox, "first")
    server.expect(200, "POST", f"/v1/sandboxes/{sandbox}/pause", {})
    server.expect(200, "POST", f"/v1/sandboxes/{sandbox}/resume", {})
    (copy,) = (
        each["sandbox_id"] for each in server.expect(201, "POST", f"/v1/sandboxes/{sandbox}/fork", {})["sandboxes"]
    )
    for where in (sandbox, copy):
        if tier == "container":  # which keeps only its files
            server.run_in(where, "echo >later")
            assert step_of(server, where, f"{HOME}/later") == steps(server, where)[-1]
        else:
            order(where, "later")
        assert all("step" in each["unmapped"] for each in seen(server, where)) and not lost(server, where)
        server.kill(where)


@pytest.mark.parametrize("tier", ["gvisor", "microvm"])
def test_sudo_stays_in_its_step(server, tier):
    sandbox = server.run("sudo touch /etc/mine", tier=tier)["sandbox_id"]
    (write,) = (each for each in seen(server, sandbox) if gist(each) == ("write", "/etc/mine"))
    assert (write["unmapped"]["step"], write["actor"]["process"]["user"]["uid"]) == (*steps(server, sandbox), "0")


def test_containers_see_neither_each_other_nor_the_host(server, tmp_path):
    one, other = (server.create(tier="container") for _ in range(2))
    for sandbox in (one, other):
        (tmp_path / sandbox).write_text("")
        server.run_in(sandbox, f"echo >{sandbox}")
    for sandbox in (one, other):
        server.kill(sandbox)
        assert [gist(each)[1] for each in seen(server, sandbox)] == [f"bash -c 'echo >{sandbox}'", f"{HOME}/{sandbox}"]


def test_an_agents_level_says_how_much_is_recorded(levels, tier):
    def kinds(agent):
        sandbox = levels.run("cat /etc/hostname >copy", tier=tier, agent=agent)["sandbox_id"]
        assert steps(levels, sandbox) and not lost(levels, sandbox)
        return {gist(each) for each in seen(levels, sandbox)} & {read, write}

    read, write = ("read", "/etc/hostname"), ("write", f"{HOME}/copy")
    assert [kinds(agent) for agent in ("requests", "steps", "reads")] == [set(), {write}, {read, write}]


def test_what_a_killed_run_did_is_recorded(server):
    result = server.run("echo >before; sleep 60", timeout=5)
    assert result["ended_by"] == "timeout" and step_of(server, result["sandbox_id"], f"{HOME}/before")
    assert not lost(server, result["sandbox_id"])


def test_a_name_that_is_not_utf8_is_recorded_or_counted(server, tier):
    sandbox = server.run(r"echo >$'\xff'; echo >plain", tier=tier)["sandbox_id"]
    writes = [gist(each)[1] for each in seen(server, sandbox) if code(each) == "step.write"]
    counts = [each["count"] for each in lost(server, sandbox)]
    odd = [] if tier == "gvisor" else [f"{HOME}/\ufffd"]
    assert (writes, counts) == ([*odd, f"{HOME}/plain"], [] if odd else [1])


@pytest.mark.parametrize("tier", ["gvisor", "container"])
def test_a_flood_is_cut_at_its_budget_and_the_rest_is_counted(levels, tier):
    # Names that take much room in the record use the budget up sooner.
    flood = (
        "import os\npath = '/'.join(['\\1' * 250] * 12)\nos.makedirs(path)\n"
        "for _ in range(4000): os.close(os.open(path + '/f', os.O_WRONLY | os.O_CREAT))\nos.system('id')"
    )
    sandbox = levels.run(command=["python3", "-B", "-c", flood], tier=tier)["sandbox_id"]
    kept = [gist(each) for each in seen(levels, sandbox)]
    writes, losses = [each for each in kept if each[0] == "write"], lost(levels, sandbox)

    assert 100 < len(writes) < 2000 and len(writes) + sum(each["count"] for each in losses) == 4000
    assert ("exec", "id") in kept
    assert_valid(losses)


def test_a_connection_keeps_its_step_to_its_end(gated, internet):
    internet.site("api.example.test")
    server = gated({"host": "api.example.test", "inspect": True})
    result = server.run("curl -fsS https://api.example.test/")
    sandbox = result["sandbox_id"]
    assert output(result) and wait_until(lambda: server.events(sandbox=sandbox, event="sandbox.end"), "it has ended")

    traffic = [each for each in server.events(sandbox=sandbox) if each["category_uid"] == 4]
    assert {(code(each), each["unmapped"].get("step")) for each in traffic} == {
        (name, *steps(server, sandbox))
        for name in ("dns.query", "network.connect", "http.request", "http.end", "network.end")
    }


def test_what_cannot_be_observed_does_not_run(make_server):
    agents = {"default": {}, "batch": {"record": "requests", "origin": "reviewed"}}
    # This server's host seems to lack what the sensor needs. The tests have their own mounts.
    subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/kernel/btf"], check=True)
    try:
        server = make_server({"agents": agents})
        refused = server.request("POST", "/v1/run", TIERS["container"] | {"command": ["true"]})
    finally:
        subprocess.run(["umount", "/sys/kernel/btf"], check=True)

    assert refused.status == 503 and "BTF" in refused.message and "record: requests" in refused.message
    assert server.events(event="command") == []
    assert server.run("echo ran", tier="container", agent="batch")["stdout"] == "ran\n"


def test_a_sandbox_does_not_outlive_its_tracer(levels):
    sandbox = levels.create()
    wait_until(lambda: len(levels.named("fumehood-tracer")) == 1, "earlier sandboxes are gone")
    assert levels.run_in(sandbox, "echo alive")["stdout"] == "alive\n"
    os.kill(levels.named("fumehood-tracer")[0].pid, signal.SIGKILL)

    (end,) = wait_until(lambda: levels.events(sandbox=sandbox, event="sandbox.end"), "it has ended")
    assert "the sandbox's tracer stopped" in end["unmapped"]["details"]["reason"]
    assert ["count" in each for each in lost(levels, sandbox)] == [False]


def test_a_kill_is_not_held_up_by_copies_of_the_keepers_sockets(levels):
    """A fork of the keeper has them, if the kill stops it just as it starts a save."""
    sandbox = levels.create()
    wait_until(lambda: len(levels.named("fumehood-tracer")) == 1, "earlier sandboxes are gone")
    keeper = levels.named("fumehood-tracer")[0].parent
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, pid_fd := os.pidfd_open(keeper))
        for path in Path(f"/proc/{keeper}/fd").iterdir():
            if path.is_socket():
                stack.callback(os.close, ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, pid_fd, int(path.name), 0))
        levels.kill(sandbox)
    assert lost(levels, sandbox) == []


def test_a_microvms_disk_shows_its_changes(server):
    sandbox = server.create(tier="microvm", timeout=600)
    script = r"mkdir d; printf abc >d/$'new\e[2J'; ln -s d link; sudo rm /etc/issue; sudo mv /etc/skel /etc/moved"
    assert server.run_in(sandbox, script)["exit_code"] == 0
    reply = server.expect(200, "GET", f"/v1/sandboxes/{sandbox}/changes")
    found = {each["path"]: each for each in reply["changes"]}

    assert "incomplete" not in reply and "/etc/passwd" not in found
    assert [found[f"{HOME}/d/new\x1b[2J"][name] for name in ("change", "type", "size")] == ["written", "file", 3]
    assert (found[f"{HOME}/link"]["type"], found["/etc/moved"]["renamed_from"]) == ("link", "skel")
    assert found["/etc/issue"] == {"path": "/etc/issue", "change": "deleted"}

    (event,) = server.events(sandbox=sandbox, event="disk.changes")
    assert (event["unmapped"]["observer"], event["unmapped"]["changes"]) == ("host", reply["changes"])
    assert_valid([event])

    shown = server.cli("changes", sandbox)
    assert shown.returncode == 0 and b"/etc/issue\n" in shown.stdout and b"\x1b" not in shown.stdout
    assert server.request("GET", f"/v1/sandboxes/{sandbox}/changes", key=server.key("stranger")).status == 404
    server.kill(sandbox)


def test_only_a_microvm_has_a_disk_to_read(server):
    sandbox = server.create(**TIERS["gvisor"])
    refused = server.cli("changes", sandbox)
    assert refused.returncode == 125 and b"audit show --sandbox" in refused.stderr
    server.kill(sandbox)
