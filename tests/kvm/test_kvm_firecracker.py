"""What is particular to Firecracker. Where it is installed, the other tests of microVMs run on it too."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from harness import ON_QEMU
from lasting import act, count, operations, saved, sh, start_counter
from test_saving import read_manifest, replace_part, size_of

FIRECRACKER = shutil.which("firecracker", path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin")
QEMU = ON_QEMU["engines"]["qemu"]
MIB = 1 << 20
LIMITS = {"memory": "96M", "disk": "64M", "pids": 20}
FILL = "head -c 128K /dev/urandom >/dev/shm/seed; cat $(printf '/dev/shm/seed %.0s' {1..64}) >/dev/shm/bulk"
SAMPLE = "tail -c 200K /dev/shm/bulk | cksum; cat file"

pytestmark = pytest.mark.skipif(not FIRECRACKER, reason="Firecracker is not installed; see docs/firecracker.md")


def create(server, **limits):
    return server.create(tier="microvm", timeout=3000, limits=LIMITS | limits)


def engines_of(server, sandbox):
    return [each["unmapped"]["details"]["engine"] for each in operations(server, sandbox, "sandbox.engine")]


def restart(server, **engines):
    server.stop()
    server.config.write_text(json.dumps({"pools": [], "engines": engines}))
    server.start()


@pytest.fixture
def shared(host):
    yield host
    for each in host.expect(200, "GET", "/v1/checkpoints")["checkpoints"]:
        host.request("DELETE", f"/v1/checkpoints/{each['checkpoint_id']}")
    for each in host.sandboxes():
        host.kill(each["sandbox_id"])


@pytest.fixture
def own(shared):
    """The shared server, whose stored snapshot saves a cold boot, for a test that restarts it."""
    yield shared
    restart(shared)


def test_firecracker_is_jailed_and_cannot_write_what_clones_share(shared):
    sandbox, _ = create(shared), create(shared)
    one, other = shared.named("firecracker")
    status, root = one.status(), Path(f"/proc/{one.pid}/root")

    assert engines_of(shared, sandbox) == ["firecracker"]
    assert 0x70000000 < int(status["Uid"].split()[0]) != int(other.status()["Uid"].split()[0])
    assert (int(status["CapPrm"], 16), status["Groups"].strip()) == (0, "")
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert "/fumehood-" in one.read("cgroup") and one.read("cgroup") != other.read("cgroup")
    for kind in ("mnt", "net", "pid", "ipc"):
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (one.pid, other.pid, os.getpid())}) == 3
    assert set(os.listdir(root)) == {"dev", "proc", "run", "firecracker", "firecracker.pid", "image", "disk", "devices"}
    assert set(os.listdir(root / "dev")) == {"kvm", "net", "urandom"}
    assert not list(shared.state.glob("disk-*"))

    (root / "disk").open("r+b").close()
    with pytest.raises(OSError, match="Read-only"):
        (root / "image").open("r+b")
    memories = [Path(f"/proc/{each.pid}/fd/0") for each in (one, other)]
    assert memories[0].samefile(memories[1])
    with memories[0].open("r+b", buffering=0) as memory, pytest.raises(PermissionError):
        memory.write(b"x")

    flags = set(sh(shared, sandbox, "grep ^flags /proc/cpuinfo").split())
    assert "hypervisor" in flags and not flags & {"svm", "vmx"}


def test_checkpoints_and_forks_keep_memory_and_renew_identity(shared):
    sandbox = create(shared)
    secret = start_counter(shared, sandbox)
    act(shared, sandbox, "checkpoints", status=201)
    (first,) = saved(shared)
    idle = size_of(first)
    written = sh(shared, sandbox, f"{FILL}; echo kept >file; {SAMPLE}")
    act(shared, sandbox, "checkpoints", status=201)
    (second,) = set(saved(shared)) - {first}

    assert idle < (first / "memory").stat().st_size * 2 / 3
    assert 0 < size_of(second) - idle < 32 * MIB  # some of the 8 MiB lands in pages that the boot had used

    before = time.time()
    forks = [each["sandbox_id"] for each in act(shared, sandbox, "fork", {"count": 2}, status=201)["sandboxes"]]
    seen = []
    for each in (sandbox, *forks):
        script = f"{SAMPLE}; echo $EPOCHREALTIME; od -An -N16 -x /dev/urandom; cat /etc/machine-id"
        lines = sh(shared, each, script).splitlines()
        assert lines[:2] == written.splitlines() and count(shared, each) == (secret, 2)
        assert each == sandbox or float(lines[2]) >= before
        seen += lines[3:]
    assert len(set(seen)) == 6


def test_a_paused_sandbox_resumes_on_the_engine_that_saved_it(own):
    secrets = {}
    for engines in ({"qemu": QEMU}, {}):
        restart(own, **engines)
        sandbox = create(own)
        secrets[sandbox] = start_counter(own, sandbox)
        act(own, sandbox, "pause")
    on_qemu, on_firecracker = secrets
    assert sorted(read_manifest(folder)["format"] for folder in saved(own)) == [1, 2]

    act(own, on_qemu, "resume")
    assert count(own, on_qemu) == (secrets[on_qemu], 2)
    assert engines_of(own, on_qemu) == ["qemu", "qemu"]
    own.kill(on_qemu)

    # This server knows of no Firecracker but the one that was kept.
    restart(own, qemu=QEMU)
    act(own, on_firecracker, "resume")
    assert count(own, on_firecracker) == (secrets[on_firecracker], 2)
    assert engines_of(own, on_firecracker) == ["firecracker", "firecracker"]


def test_files_outlive_a_state_that_firecracker_refuses(shared):
    sandbox = create(shared)
    sh(shared, sandbox, "echo kept >file; echo lost >/dev/shm/file")
    act(shared, sandbox, "pause")
    (folder,) = saved(shared)
    assert read_manifest(folder)["engine_version"].startswith("Firecracker v")

    # On the host that saved it, a refusal is a failure, and gives up nothing.
    replace_part(folder, "devices", b"from another release")
    assert "snapshot state" in shared.request("POST", f"/v1/sandboxes/{sandbox}/resume").message
    replace_part(folder, "devices", b"from another release", host="another", engine="firecracker-0")
    assert "files were kept, but not its processes" in " ".join(act(shared, sandbox, "resume")["warnings"])
    assert sh(shared, sandbox, "cat file; ls /dev/shm; echo one >/dev/shm/one") == "kept\n"

    # Of a machine that was booted, a second save has what the first one had, too.
    act(shared, sandbox, "checkpoints", status=201)
    sh(shared, sandbox, "echo two >/dev/shm/two")
    act(shared, sandbox, "pause")
    act(shared, sandbox, "resume")
    assert sh(shared, sandbox, "cat file /dev/shm/{one,two}") == "kept\none\ntwo\n"


def test_memory_on_both_sides_of_the_hole_below_4_gib_is_saved(shared):
    sandbox = create(shared, memory="3200M", cpus=2)
    secret = start_counter(shared, sandbox)
    assert sh(shared, sandbox, "nproc; grep -c Normal /proc/buddyinfo") == "2\n1\n"
    act(shared, sandbox, "pause")
    act(shared, sandbox, "resume")

    assert count(shared, sandbox) == (secret, 2)


def test_volumes_steps_and_changes_work(shared):
    shared.expect(201, "POST", "/v1/volumes", {"name": "firecracker", "size": "16M"})
    volumes = [{"name": "firecracker", "path": "/data"}]
    writer, reader = (shared.create(tier="microvm", timeout=3000, limits=LIMITS, volumes=volumes) for _ in range(2))
    sh(shared, writer, "echo shared >/data/file; echo own >file")

    assert sh(shared, reader, "cat /data/file; ls") == "shared\n"
    assert "/home/user/file" in [each["file"]["path"] for each in operations(shared, writer, "step.write")]
    changes = shared.expect(200, "GET", f"/v1/sandboxes/{writer}/changes")["changes"]
    assert "/home/user/file" in [each["path"] for each in changes]
