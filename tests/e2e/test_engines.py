"""What docs/engines.md promises, as far as it needs neither KVM nor AppArmor; tests/kvm has the rest."""

import json
import shutil

import pytest
from images import programs

FANOTIFY_INIT = ["perl", "-e", 'print "out"; print STDERR "err"; exit(syscall(300, 0, 0) < 0)']
HINT = "gVisor does not support fanotify_init; if that is why the command failed, use --tier microvm"
NESTED = """
mkdir rootfs && sudo tar -xf image.tar -C rootfs && ./runc spec
jq '.hostname = "nested" | .process.terminal = false | .linux.resources.pids.limit = 7
    | .process.args = ["sh", "-c", "echo $$; id -u; cat /proc/sys/kernel/hostname /sys/fs/cgroup/pids.max"]' \\
    config.json >edited && mv edited config.json
sudo ./runc run inner
"""


def test_a_call_that_gvisor_lacks_gets_a_hint_and_works_in_a_microvm(server):
    lacking = server.run(command=["sudo", *FANOTIFY_INIT])
    advised = server.run(command=["sudo", *FANOTIFY_INIT], tier="microvm")

    assert (lacking["exit_code"], lacking["ended_by"], lacking["reason"]) == (1, "exit", HINT)
    assert (lacking["stdout"], lacking["stderr"]) == ("out", "err")
    assert (advised["exit_code"], advised["reason"]) == (0, None)
    assert HINT in server.cli("run", "--tier", "gvisor", "--", *FANOTIFY_INIT).stderr.decode()


def test_only_the_command_that_made_the_call_and_failed_gets_the_hint(server):
    sandbox = server.create()
    # These try calls that gVisor lacks, and do without.
    assert server.run_in(sandbox, "cp /etc/passwd .; python3 -c 1; node -e 1; exit 1")["reason"] is None
    assert server.run_in(sandbox, command=["perl", "-e", "syscall(323, 0)"])["reason"] is None
    assert server.run_in(sandbox, command=FANOTIFY_INIT)["reason"] == HINT
    assert server.run_in(sandbox, "exit 1")["reason"] is None
    server.kill(sandbox)


def test_a_flood_of_unknown_calls_does_not_stop_a_pause(server):
    sandbox = server.create()
    assert server.run_in(sandbox, command=["perl", "-e", "syscall($_) for 1000 .. 10000"])["exit_code"] == 0

    for action in ("pause", "resume"):
        server.expect(200, "POST", f"/v1/sandboxes/{sandbox}/{action}")
    assert server.run_in(sandbox, command=FANOTIFY_INIT)["reason"] == HINT
    server.kill(sandbox)


def test_a_microvm_runs_a_nested_container(server, tmp_path):
    (tmp_path / "image.tar").write_bytes(programs())
    shutil.copy(shutil.which("runc", path="/usr/sbin:/usr/bin"), tmp_path)
    inputs = ["--in", tmp_path / "image.tar", "--in", tmp_path / "runc"]
    done = server.cli("run", "--tier", "microvm", "--timeout", "5m", *inputs, "--", "bash", "-ec", NESTED)

    assert (done.returncode, done.stdout.split()) == (0, [b"1", b"0", b"nested", b"7"]), done.stderr


@pytest.mark.parametrize("platform", ["systrap", "kvm"])
def test_gvisor_on_kvm_needs_kvm(make_server, platform):
    server = make_server({"engines": {"gvisor_platform": platform}}, start=False)
    report = json.loads(server.cli("doctor", "--json").stdout)
    checks = {each["name"]: each for each in report["checks"]}

    assert checks["gVisor platform"]["found"].startswith(platform)
    assert report["tiers"]["gvisor"]["ok"] == (platform == "systrap" or checks["KVM"]["ok"])
