"""Starting, ending and crashing (G9): nothing runs on, and nothing is left."""

import contextlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import TIERS, VM_ENGINES, wait_until


def ends(server, sandbox):
    def find():
        return [each for each in server.events(sandbox=sandbox) if each["metadata"]["event_code"] == "sandbox.end"]

    (event,) = wait_until(find, "the end is recorded")
    return event["unmapped"]["details"]


def loop_devices(server):
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            found += [path] if any(each in path.read_text() for each in server.disks) else []
    return found


def start_sleeper(server, tier="gvisor"):
    options = [f"--{name}={value}" for name, value in TIERS[tier].items()]
    cli = server.popen("run", *options, "--timeout", "5m", "--", "sh", "-c", "echo up; sleep 300")
    assert cli.stdout.readline() == b"up\n"
    return cli


def is_empty(server):
    return len(server.processes()) == 2 and not [path for top in server.cgroups() for path in top.glob("*-[0-9]*")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_dies_with_its_cli(make_server, tier, number):
    server = make_server()
    with start_sleeper(server, tier) as cli:
        (sandbox,) = server.sandboxes()
        assert not is_empty(server)
        cli.send_signal(number)

    wait_until(lambda: is_empty(server), "the sandbox is gone")
    assert ends(server, sandbox["sandbox_id"]) == {"ended_by": "killed", "reason": "the caller disconnected"}


@pytest.mark.parametrize("victim", ["outer launcher", "inner launcher", "server"])
def test_after_a_crash_nothing_runs_and_nothing_is_left(make_server, victim):
    server = make_server()
    mounts = Path("/proc/self/mountinfo").read_text()
    sandboxes = [server.create(tier=tier) for tier in TIERS]
    cli = start_sleeper(server)
    family = server.processes()
    links = [
        os.readlink(fd)
        for each in family[1:6]
        if each.name == family[0].name
        for fd in Path(f"/proc/{each.pid}/fd").iterdir()
    ]
    server.disks = {link.rpartition("/")[2] for link in links if "/#" in link}
    assert loop_devices(server)

    pids = {
        "outer launcher": server.process.pid,
        "inner launcher": family[0].pid,
        "server": server.named("fumehood-server")[0].pid,
    }
    os.kill(pids[victim], signal.SIGKILL)

    wait_until(lambda: not any(each.is_alive() for each in family), "every process is gone")
    cli.communicate()
    assert cli.returncode == 125 and server.process.wait() != 0
    wait_until(lambda: not loop_devices(server), "the disks are released")

    server.start()
    assert is_empty(server) and server.sandboxes() == []
    assert all(ends(server, sandbox)["ended_by"] == "failure" for sandbox in sandboxes)
    assert server.run("echo again")["stdout"] == "again\n"
    server.stop()
    assert server.cgroups() == []
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert os.listdir("/run/fumehood/private") == []
    assert set(os.listdir(server.state)) == {"api.sock", "data", "images", "lock", "record"}
    assert os.listdir(server.state / "images") == []


@pytest.mark.parametrize(
    ("victim", "blamed"), [(VM_ENGINES, "engine"), ("fumehood-gate", "gate"), ("fumehood-launch", "keeper")]
)
def test_a_part_that_dies_ends_its_sandbox_and_gets_the_blame(make_server, victim, blamed):
    server = make_server()
    with start_sleeper(server, "microvm") as cli:
        os.kill(server.named(victim)[-1].pid, signal.SIGKILL)
        _, errors = cli.communicate()

    assert cli.returncode == 125 and f"the sandbox's {blamed} stopped" in errors.decode()
    wait_until(lambda: is_empty(server), "the rest of it is gone")
    assert server.run("echo next")["stdout"] == "next\n"


def test_the_time_limit_holds_while_the_server_is_stuck(make_server):
    server = make_server()
    server.create(timeout=2)
    (stuck,) = server.named("fumehood-server")
    os.kill(stuck.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: is_empty(server), "the keeper has ended the sandbox")
    finally:
        os.kill(stuck.pid, signal.SIGCONT)


def test_kill_ends_a_run(server, tier):
    with ThreadPoolExecutor(1) as background:
        running = background.submit(server.run, "sleep 100", tier=tier, session=f"doomed-{tier}")
        (found,) = wait_until(
            lambda: [each for each in server.sandboxes() if each["session"] == f"doomed-{tier}"], "it is listed"
        )
        assert server.cli("kill", found["sandbox_id"]).returncode == 0

    assert (running.result()["ended_by"], running.result()["exit_code"]) == ("killed", 137)
    assert found["sandbox_id"] not in server.cli("ps").stdout.decode()


def test_stopping_the_server_ends_its_runs_on_the_record(make_server):
    server = make_server()
    with start_sleeper(server):
        sandbox = server.sandboxes()[0]["sandbox_id"]
        server.stop()

    assert server.process.returncode == 0
    assert ends(server.start(), sandbox) == {"ended_by": "killed", "reason": "the server was stopped"}


def test_one_server_per_state_directory_and_each_keeps_to_its_own(make_server):
    one, other = make_server(), make_server(start=False)
    sandbox = one.create()
    second = one.cli("serve", "--listen", "127.0.0.1:0")
    other.start().stop()

    assert second.returncode == 125 and b"already runs" in second.stderr
    assert one.run_in(sandbox, "echo alive")["stdout"] == "alive\n"


def test_root_clis_share_a_server_that_they_start(make_server):
    server = make_server(start=False)
    clis = [server.popen("run", "--tier", "gvisor", "--", "echo", str(number)) for number in range(4)]

    assert [cli.communicate() for cli in clis] == [(b"%d\n" % number, b"") for number in range(4)]
    on_demand = server.launcher_pid()
    assert server.cli("run", "--tier", "gvisor", "--", "true").returncode == 0 and server.launcher_pid() == on_demand
    assert server.start().launcher_pid() == server.process.pid


def test_a_changed_configuration_is_never_ignored(make_server):
    server = make_server(start=False)
    sandbox = server.cli("create", "--tier", "gvisor").stdout.decode().strip()
    server.config.write_text(json.dumps({"pools": [], "agents": {"default": {"limits": {"memory": "256M"}}}}))

    busy = server.cli("run", "--tier", "gvisor", "--", "true")
    assert busy.returncode == 125 and b"has changed" in busy.stderr
    assert server.cli("kill", sandbox).returncode == 0
    assert b"256" in server.cli("run", "--tier", "gvisor", "--", "free", "-m").stdout


def test_without_a_record_nothing_runs_but_a_kill_works(make_server):
    server = make_server(start=False)
    record = server.state / "record"
    record.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "small", record], check=True)
    try:
        sandbox = server.start().create()
        assert server.run_in(sandbox, "echo ran")["stdout"] == "ran\n"
        subprocess.run(["dd", "if=/dev/zero", f"of={record}/filler", "bs=4k", "count=64"], capture_output=True)

        # Too long for what is left of the record's last page.
        request = {"command": ["touch", "ran"], "env": {f"NAME_{number}": "" for number in range(500)}}
        refusal = server.request("POST", f"/v1/sandboxes/{sandbox}/run", request)
        assert refusal.status >= 500 and "record" in refusal.message
        (record / "filler").unlink()
        assert server.run_in(sandbox, "ls")["stdout"] == ""

        subprocess.run(["dd", "if=/dev/zero", f"of={record}/filler", "bs=4k", "count=64"], capture_output=True)
        wait_until(lambda: server.request("POST", "/v1/keys", {"agent": "a"}).status >= 500, "the last page is full")
        assert server.request("POST", "/v1/run", {"tier": "gvisor", "command": ["true"]}).status >= 500
        server.kill(sandbox)
        wait_until(lambda: is_empty(server), "the sandbox is gone")
    finally:
        server.stop()
        subprocess.run(["umount", record], check=True)
