"""A fault at each step of an operation leaks nothing, and loses nothing that was acknowledged.

The steps are found by watching one run of it. Without --every-step, a few of them are tried.
"""

import base64
import contextlib
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TIERS, wait_until
from lasting import act, sh
from stepper import FAIL, HOLD, Stepper
from watched import CUT_OFF, SMALL, open_folder, watched_server

OPERATIONS = ["create", "run", "pause", "resume", "destroy"]
VICTIMS = ["server", "gate", "launcher", "engine"]
REPEATS = {"server": 4, "launcher": 1}
DATA = "acknowledged\n"


@pytest.fixture(scope="module")
def rig(tmp_path_factory, pytestconfig):
    """Its bystander stays paused through every fault."""
    with open_folder() as folder:
        stepper = Stepper(folder)
        with watched_server(tmp_path_factory.mktemp("faults"), env=stepper.env) as server:
            server.stepper, server.tier = stepper, pytestconfig.getoption("--fault-tier")
            server.start()
            server.bystander = with_data(server)
            act(server, server.bystander, "pause")
            yield server
            act(server, server.bystander, "resume")
            assert sh(server, server.bystander, "cat file") == DATA


def with_data(server):
    sandbox = server.create(tier=server.tier, limits=SMALL, timeout=1800)
    sh(server, sandbox, "cat >file", stdin=DATA)
    return sandbox


class Trial:
    """One go at an operation, and what must hold after it."""

    def __init__(self, server, operation):
        self.server, self.operation, self.reply, self.subject = server, operation, None, None
        if operation not in ("create", "run"):
            self.subject = with_data(server)
        if operation in ("resume", "destroy"):
            act(server, self.subject, "pause")
        if operation == "destroy":
            act(server, self.subject, "resume")
        machines = int(operation in ("pause", "destroy"))
        wait_until(lambda: len(set(server.machine_cgroups())) == 2 * machines, "earlier machines are gone")

    def perform(self):
        start = TIERS[self.server.tier] | {"limits": SMALL, "timeout": 1800}
        job = {"command": ["cp", "in", "out"], "files": {"in": base64.b64encode(DATA.encode()).decode()}}
        request = {
            "create": ("POST", "/v1/sandboxes", start),
            "run": ("POST", "/v1/run", start | job | {"outputs": ["out"]}),
            "destroy": ("DELETE", f"/v1/sandboxes/{self.subject}"),
        }.get(self.operation, ("POST", f"/v1/sandboxes/{self.subject}/{self.operation}"))
        with contextlib.suppress(*CUT_OFF):
            self.reply = self.server.request(*request)

    @property
    def acknowledged(self):
        return self.reply is not None and self.reply.status < 300

    def listed(self):
        return {
            each["sandbox_id"]: each for each in self.server.sandboxes() if each["sandbox_id"] != self.server.bystander
        }

    def check_subject(self, found, was_killed):
        if self.operation == "destroy" and self.acknowledged:
            assert not found
        if self.operation == "resume" or (self.operation == "pause" and (self.acknowledged or not was_killed)):
            assert found
        if found and found["state"] == "paused":
            ran_since = self.operation == "destroy" or (self.operation == "resume" and self.acknowledged)
            assert found["paused_by"] == "failure" or not ran_since, "lost work goes unmentioned"
            act(self.server, self.subject, "resume")
        if found:
            assert sh(self.server, self.subject, "cat file") == DATA

    def check(self, was_killed=False):
        if was_killed:
            wait_until(lambda: all(each["state"] == "paused" for each in self.listed().values()), "nothing runs")
        listed = self.listed()
        if self.subject:
            self.check_subject(listed.get(self.subject), was_killed)
        elif self.acknowledged:
            self.subject = self.reply.json()["sandbox_id"]
        if self.operation == "run" and self.acknowledged and self.reply.json()["exit_code"] == 0:
            assert base64.b64decode(self.reply.json()["outputs"]["out"]).decode() == DATA
        for sandbox in listed:
            assert self.server.request("DELETE", f"/v1/sandboxes/{sandbox}").status in (204, 404)
        self.server.assert_nothing_is_left(snapshots=1)
        assert not self.listed()
        self.check_record()

    def check_record(self):
        if not self.subject:
            return
        codes = [each["metadata"]["event_code"] for each in self.server.events(sandbox=self.subject)]
        assert codes[0] == "sandbox.start" and "sandbox.end" in codes
        expected = {"create": "start", "destroy": "kill", "run": "end"}.get(self.operation, self.operation)
        assert f"sandbox.{expected}" in codes or not self.acknowledged


def steps_of(server, operation):
    trial = Trial(server, operation)
    with server.stepper.listing() as steps:
        trial.perform()
        if operation in ("run", "pause", "destroy"):
            wait_until(lambda: not server.machine_cgroups(), "its machine is gone")
    assert trial.acknowledged, trial.reply.body
    trial.check()
    return steps


def spread(steps, count):
    return [steps[(2 * index + 1) * len(steps) // (2 * count)] for index in range(count)]


def strike(server, victim):
    """Returns whether there was such a process yet, or still."""
    pids = {getattr(server, victim).pid} if victim in ("server", "launcher") else server.parts(victim)
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(pids)


def kill_at(server, operation, step, victim):
    """Returns whether the kill came at that step. A step of some timer's may not come again."""
    trial = Trial(server, operation)
    ends_machine = operation in ("run", "pause", "destroy")
    with ThreadPoolExecutor(1) as background, server.stepper.at(step, HOLD):
        performing = background.submit(trial.perform)
        wait_until(
            lambda: server.stepper.reached or (performing.done() and not (ends_machine and server.machine_cgroups())),
            "it comes to the step, or to its end",
        )
        reached, was_killed = server.stepper.reached, strike(server, victim)
    if victim in ("server", "launcher"):
        server.restart_after_crash()
    else:
        assert trial.reply and (trial.acknowledged or operation != "destroy"), "a kill always works"
    trial.check(was_killed)
    return reached and was_killed


@contextlib.contextmanager
def naming(*case):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"in the case {case}") from error


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_kill_at_any_step(rig, operation, pytestconfig):
    # The launcher repeats some calls for each jail and cgroup hierarchy, and the server while it polls a guest.
    steps = [
        (name, before)
        for name, before in steps_of(rig, operation)
        if " open " not in name and before < REPEATS[name.split()[0]]
    ]
    cases = list(zip(spread(steps, len(VICTIMS)), VICTIMS, strict=True))
    if pytestconfig.getoption("--every-step"):
        cases = [(step, victim) for step in steps for victim in VICTIMS]

    hits = 0
    for step, victim in cases:
        with naming(step, victim):
            hits += kill_at(rig, operation, step, victim)
    print(f"\n{operation}: {len(steps)} steps, {len(cases)} cases, {hits} with a victim at the step")
    assert hits > 0
    rig.assert_record_verifies()


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_no_descriptor_at_any_step(rig, operation, pytestconfig):
    steps = [step for step in steps_of(rig, operation) if step[0].startswith("server open ")]
    if not pytestconfig.getoption("--every-step"):
        steps = [step for step in steps if "opendir" in step[0]][:3] + [step for step in steps if "file" in step[0]][:1]

    refusals = 0
    for step in steps:
        with naming(step):
            trial = Trial(rig, operation)
            with rig.stepper.at(step, FAIL):
                trial.perform()
            assert trial.reply and (trial.acknowledged or operation != "destroy")
            refusals += not trial.acknowledged
            trial.check()
    print(f"\n{operation}: {len(steps)} steps, {refusals} refused")


@contextlib.contextmanager
def descriptors_left(process, count):
    def set_limit(soft):
        """As its own user, who needs no capability for that."""
        subprocess.run(["prlimit", f"--pid={process.pid}", f"--nofile={soft}:"], user=uid, group=uid, check=True)

    uid = int(process.status()["Uid"].split()[0])
    taken = {int(fd) for fd in os.listdir(f"/proc/{process.pid}/fd")}
    usual = re.search(r"Max open files +(\d+)", process.read("limits"))[1]
    set_limit([fd for fd in range(len(taken) + count + 1) if fd not in taken][count])
    try:
        yield
    finally:
        set_limit(usual)


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_descriptors_run_out(rig, operation, pytestconfig):
    """From a single one, for the request's own connection, until the operation has enough."""
    for count in range(1, 64, 1 if pytestconfig.getoption("--every-step") else 12):
        with naming(count):
            trial = Trial(rig, operation)
            with descriptors_left(rig.server, count):
                trial.perform()
            assert trial.reply and (trial.acknowledged or operation != "destroy")
            trial.check()
        if trial.acknowledged and (operation != "run" or trial.reply.json()["exit_code"] == 0):
            break
    assert trial.acknowledged and (count > 1 or operation not in ("create", "run"))


def test_a_sandbox_outlives_a_command_that_found_no_descriptor(rig):
    rig.assert_nothing_is_left(snapshots=1)
    sandbox = with_data(rig)

    def is_refused():
        with descriptors_left(rig.server, 1):
            reply = rig.request("POST", f"/v1/sandboxes/{sandbox}/run", {"command": ["true"]})
        return reply.status != 200 or reply.json()["exit_code"] != 0

    wait_until(is_refused, "a command has found none")
    assert sh(rig, sandbox, "cat file") == DATA
    rig.kill(sandbox)
