"""AppArmor, a second OCI runtime, and gVisor's KVM platform."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TIERS

PROFILE = "fumehood-container-1"
APPARMOR = Path("/sys/kernel/security/apparmor")
SMALL = {"memory": "96M", "disk": "64M", "pids": 20}
# Anybody may read both files, and no mount hides either.
LOOK = "cat /proc/self/attr/apparmor/current; head -c 5 /proc/version; head -c 1 /proc/modules"
# As runc, but it drops the profile from the spec.
FORGETFUL_RUNTIME = """
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    return system("sed -i s/apparmorProfile/forgotten/ config.json") || execvp("runc", argv);
}
"""


def assert_confined(server):
    result = server.run(LOOK, tier="container", limits=SMALL)

    assert result["stdout"] == f"{PROFILE} (enforce)\nLinux"
    assert "/proc/modules" in result["stderr"] and "Permission denied" in result["stderr"]


def test_apparmor_confines_a_container(host):
    checks = json.loads(host.cli("doctor", "--json").stdout)["checks"]
    assert [each["found"] for each in checks if each["name"] == "AppArmor"] == [
        "containers run under fumehood's profile"
    ]
    assert subprocess.check_output(["head", "-c1", "/proc/modules"], user=65534)
    assert_confined(host)

    (APPARMOR / ".remove").write_text(PROFILE)
    assert_confined(host)


def test_a_runtime_that_ignores_the_profile_runs_nothing(with_engines, tmp_path):
    subprocess.run(["gcc", "-xc", "-", "-o", tmp_path / "runtime"], input=FORGETFUL_RUNTIME, text=True, check=True)
    server = with_engines(oci_runtime=str(tmp_path / "runtime"))
    refusal = server.request("POST", "/v1/run", TIERS["container"] | {"command": ["true"], "limits": SMALL})

    assert refusal.status == 503 and "did not apply the AppArmor profile" in refusal.message


def test_crun_runs_a_container_as_confined_as_runcs(with_engines):
    server = with_engines(oci_runtime=shutil.which("crun"))
    assert_confined(server)

    script = """
        grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status; id -un; unshare -U true || echo refused
        getent hosts wanted.example.test; exec dd if=/dev/zero of=/dev/null count=1 iflag=fullblock bs=400M"""
    result = server.run(script, tier="container", limits=SMALL)

    assert result["stdout"].split() == ["CapBnd:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2", "user", "refused"]
    assert (result["blocked"], result["ended_by"]) == (["wanted.example.test"], "memory")


@pytest.mark.skipif(
    "xsave" in Path("/proc/cpuinfo").read_text().split(),
    reason="with an emulated XSAVE gVisor's KVM platform faults; only the short form on QEMU does without",
)
def test_gvisor_runs_on_kvm(with_engines):
    server = with_engines(gvisor_platform="kvm")
    sandbox = server.create(limits=SMALL)
    result = server.run_in(sandbox, "uname -r; getent hosts wanted.example.test")
    kernel = server.gvisor_kernel()

    assert result["stdout"].strip() not in ("", os.uname().release) and result["blocked"] == ["wanted.example.test"]
    assert any("kvm-vcpu" in os.readlink(fd) for fd in Path(f"/proc/{kernel.pid}/fd").iterdir())
    assert (kernel.status()["Uid"].split()[0], kernel.status()["Seccomp"]) == ("65534", "2")
