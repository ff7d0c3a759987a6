"""What the server and the keeper hold whatever the engine, shown on each tier that claims it."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from governed import call, events_of, refused
from harness import CACHE, TIERS, Server, wait_until
from lasting import act

EVERY_TIER = [*TIERS, "isolate"]
POLICY = {
    "pools": [],
    "agents": {
        "default": {},
        "narrow": {"origin": "reviewed", "limits": {"memory": "512M"}, "egress": [{"host": "api.example.test"}]},
        "keeper": {"actions": ["run", "create", "volumes"]},
        "visitor": {"actions": ["run", "create"]},
    },
    "users": {"default": {}, "intern": {"actions": ["run", "create"]}},
}
POLL = "7"  # on x86-64
# As runsc, but a restore never gets anywhere.
STALLING_RUNSC = """
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "restore") == 0)
            return sleep(600);
    return execv(RUNSC, argv);
}
"""


def job(tier, **fields):
    if tier == "isolate":
        return {"tier": tier, "language": "js", "code": "console.log('ran')", "timeout": 30} | fields
    return TIERS[tier] | {"command": ["echo", "ran"], "timeout": 120} | fields


def keepers(server):
    return server.named("fumehood-launch")[1:]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """Its record is on a small file system."""
    server = Server(tmp_path_factory.mktemp("guarantees"), POLICY)
    record = server.state / "record"
    record.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "small", record], check=True)
    yield server.start()
    server.discard()
    subprocess.run(["umount", record], check=True)


@pytest.mark.parametrize("tier", EVERY_TIER)
def test_a_request_narrows_its_rights_and_never_widens_them(internet, make_server, tier):
    own = make_server(POLICY)
    key, site = own.key("narrow"), internet.site("api.example.test")
    refused(call(own, "POST", "/v1/run", job(tier, limits={"memory": "1G"}), key=key), "agents.narrow.limits")
    refused(call(own, "POST", "/v1/run", job(tier, allow=["other.example.test"]), key=key), "other.example.test")

    reach = {"command": ["curl", "-s", "http://api.example.test/"]}
    if tier == "isolate":
        reach = {"code": "await fetch('http://api.example.test/').catch(() => 0)"}
    narrowed = own.expect(200, "POST", "/v1/run", job(tier, **reach, allow=[]), key=key)
    assert narrowed["blocked"] and not site.requests
    granted = own.expect(200, "POST", "/v1/run", job(tier, **reach), key=key)
    assert not granted["blocked"] and len(site.requests) == 1


@pytest.mark.parametrize("tier", EVERY_TIER)
def test_a_run_is_recorded_with_its_agent_user_and_session(own, tier):
    request = job(tier, user="alice", session=f"whose-{tier}")
    result = own.expect(200, "POST", "/v1/run", request, key=own.key("narrow"))

    whose = {"agent": "narrow", "user": "alice", "session": f"whose-{tier}", "sandbox": result["sandbox_id"]}
    assert len(events_of(own, "sandbox.start", **whose)) == 1
    assert not events_of(own, "sandbox.start", **whose | {"user": "bob"})
    wait_until(lambda: events_of(own, "sandbox.end", **whose), "its end is recorded")


@pytest.mark.parametrize("tier", EVERY_TIER)
def test_nothing_starts_while_the_record_cannot_be_written(own, tier):
    filler = own.state / "record/filler"
    try:
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M", "count=32"], capture_output=True)
        wait_until(lambda: own.request("POST", "/v1/keys", {"agent": "narrow"}).status >= 500, "the last page is full")
        refusal = own.request("POST", "/v1/run", job(tier, session="s" * 60))
    finally:
        filler.unlink()

    assert refusal.status >= 500 and "record" in refusal.message
    assert own.expect(200, "POST", "/v1/run", job(tier))["stdout"] == "ran\n"


@pytest.mark.parametrize("tier", TIERS)
def test_the_keeper_ends_a_resumed_sandbox_while_the_server_is_stuck(own, tier):
    sandbox = own.create(tier=tier, timeout=600)
    act(own, sandbox, "pause")
    others = {each.pid for each in keepers(own)}
    (server,) = own.named("fumehood-server")

    act(own, sandbox, "resume", {"timeout": 3})
    os.kill(server.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: {each.pid for each in keepers(own)} <= others, "its keeper has ended it")
    finally:
        os.kill(server.pid, signal.SIGCONT)


def test_the_keeper_has_a_deadline_for_a_restore_that_stalls(make_server, tmp_path):
    runsc = tmp_path / "runsc"
    define = f'-DRUNSC="{CACHE}/engines/runsc/runsc"'
    subprocess.run(["gcc", define, "-xc", "-", "-o", runsc], input=STALLING_RUNSC, text=True, check=True)
    server = make_server({"engines": {"runsc": str(runsc)}})

    # Nobody waits that long, so this reads how long the keeper means to.
    def keeper_waits_about(minutes):
        for each in keepers(server):
            with contextlib.suppress(OSError):  # a keeper's child has its name, briefly
                words = each.read("syscall").split()
                if words[0] == POLL and minutes - 10 < int(words[3], 16) / 60_000 <= minutes:
                    return True
        return False

    sandbox = server.create(timeout=7200)
    wait_until(lambda: keeper_waits_about(120), "the keeper has the time limit")
    act(server, sandbox, "pause")
    wait_until(lambda: not keepers(server), "the first keeper is gone")

    with ThreadPoolExecutor(1) as background:
        resume = background.submit(server.request, "POST", f"/v1/sandboxes/{sandbox}/resume", {"timeout": 7200})
        try:
            wait_until(lambda: keeper_waits_about(30), "the new keeper has a deadline")
            assert not resume.done()
        finally:
            for each in keepers(server):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(each.pid, signal.SIGKILL)


def test_volumes_need_the_action_of_both_agent_and_user(own):
    keeper, visitor = own.key("keeper"), own.key("visitor")
    volume = {"name": "notes", "size": "16M"}
    mounting = job("gvisor", command=["touch", "/data/a"], volumes=[{"name": "notes", "path": "/data"}])

    refused(call(own, "POST", "/v1/volumes", volume, key=visitor), "agents.visitor.actions does not allow volumes")
    refused(call(own, "POST", "/v1/volumes", volume, key=own.key("keeper", user="intern")), "users.intern.actions")
    own.expect(201, "POST", "/v1/volumes", volume, key=keeper)
    assert own.expect(200, "POST", "/v1/run", mounting, key=keeper)["exit_code"] == 0

    # The same agent and volume, once the action is taken away.
    before = own.config.read_text()
    try:
        own.config.write_text(before.replace(', "volumes"', ""))
        assert own.cli("policy", "reload").returncode == 0
        refused(call(own, "POST", "/v1/run", mounting, key=keeper), "does not allow volumes")
        refused(call(own, "DELETE", "/v1/volumes/notes", key=keeper), "does not allow volumes")
    finally:
        own.config.write_text(before)
        own.cli("policy", "reload")
    own.expect(204, "DELETE", "/v1/volumes/notes", key=keeper)


@pytest.mark.parametrize("tier", EVERY_TIER)
def test_what_runs_dies_with_the_server(own, tier):
    if tier == "isolate":
        own.expect(200, "POST", "/v1/run", job(tier))  # its worker stays
    else:
        own.create(tier=tier)
    family = own.processes()
    assert keepers(own)

    os.kill(own.named("fumehood-server")[0].pid, signal.SIGKILL)
    own.process.wait(60)
    try:
        wait_until(lambda: not any(each.is_alive() for each in family), "every process is gone")
    finally:
        own.start()
