"""Saving and restoring on each engine: what is kept, what is renewed, and what happens when it goes wrong."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, CACHE, VM_ENGINES, Server, wait_until
from lasting import act, await_state, count, describe, saved, sh, start_counter

MIB = 1 << 20
WITH_MEMORY = ["gvisor", "microvm"]


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    made = Server(tmp_path_factory.mktemp("saving")).start()
    yield made
    made.stop()


@pytest.fixture
def alone(own_server):
    """A server with no sandbox but this test's."""
    yield own_server
    for each in own_server.expect(200, "GET", "/v1/checkpoints")["checkpoints"]:
        own_server.request("DELETE", f"/v1/checkpoints/{each['checkpoint_id']}")
    for each in own_server.sandboxes():
        own_server.kill(each["sandbox_id"])
    wait_until(lambda: not saved(own_server) and is_idle(own_server), "all is gone")


def is_idle(server):
    return len(server.processes()) == 2 and not [path for top in server.cgroups() for path in top.glob("*-[0-9]*")]


def refusal(server, sandbox, action):
    reply = server.request("POST", f"/v1/sandboxes/{sandbox}/{action}")
    assert reply.status >= 400, reply.body
    return reply.message


def size_of(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.iterdir())


def read_manifest(folder):
    return json.loads((folder / "manifest").read_text().splitlines()[0])


def write_manifest(folder, manifest):
    line = json.dumps(manifest)
    (folder / "manifest").write_text(f"{line}\n{hashlib.sha256(line.encode()).hexdigest()}\n")


def flip_a_bit(path):
    with path.open("r+b") as file:
        first = file.read(1)
        file.seek(0)
        file.write(bytes([first[0] ^ 1]))


def crash(server, pid):
    os.kill(pid, signal.SIGKILL)
    server.process.wait(60)


@pytest.mark.parametrize("tier", WITH_MEMORY)
def test_a_restore_has_the_time_and_randomness_of_its_own(alone, tier):
    sandbox = alone.create(tier=tier)
    # This process draws as soon as it is asked, so its answer shows the kernel's state at the restore.
    sh(alone, sandbox, "mkfifo ask; setsid sh -c 'read _ <ask; od -An -N16 -x /dev/urandom >drawn' &>/dev/null &")
    act(alone, sandbox, "pause")
    time.sleep(2)  # a clock that stood still is at least this far behind

    seen = []
    for _ in range(2):
        before = time.time()
        copy = act(alone, sandbox, "fork", status=201)["sandboxes"][0]["sandbox_id"]
        script = "echo $EPOCHREALTIME; echo >ask; until [ -s drawn ]; do sleep 0.05; done; cat drawn /etc/machine-id"
        now, *identity = sh(alone, copy, script).splitlines()
        assert before <= float(now) <= time.time() + 1
        seen += identity
    assert len(set(seen)) == 4


@pytest.mark.parametrize("tier", WITH_MEMORY)
def test_size_follows_the_memory_used(alone, tier):
    sandbox = alone.create(tier=tier)
    act(alone, sandbox, "pause")
    idle = size_of(*saved(alone))
    act(alone, sandbox, "resume")
    fill = "head -c 1M /dev/urandom >seed; cat $(printf 'seed %.0s' {1..48}) >/dev/shm/bulk; cksum /dev/shm/bulk"
    written = sh(alone, sandbox, fill)
    act(alone, sandbox, "pause")

    assert idle < describe(alone, sandbox)["limits"]["memory"] / 3
    assert 40 * MIB < size_of(*saved(alone)) - idle < 96 * MIB
    act(alone, sandbox, "resume")
    assert sh(alone, sandbox, "cksum /dev/shm/bulk") == written


def test_forks_of_a_microvm_share_what_they_have_not_changed(alone):
    sandbox = alone.create(tier="microvm")
    act(alone, sandbox, "pause")
    act(alone, sandbox, "fork", {"count": 2}, status=201)

    memories = [
        Path(f"/proc/{each.pid}/fd/{0 if each.name == 'firecracker' else 5}") for each in alone.named(VM_ENGINES)
    ]
    assert len(memories) == 2 and len({path.stat().st_ino for path in memories}) == 1
    with memories[0].open("r+b", buffering=0) as memory, pytest.raises(PermissionError):
        memory.write(b"x")


def test_a_sandbox_at_its_memory_and_disk_limits_is_saved(alone):
    sandbox = alone.create(limits={"memory": "64M", "disk": "32M"})
    script = "yes | head -c 50M >/dev/shm/bulk; yes | head -c 100M >bulk; cksum bulk /dev/shm/bulk"
    written = sh(alone, sandbox, script)
    act(alone, sandbox, "pause")
    act(alone, sandbox, "resume")

    assert sh(alone, sandbox, "cksum bulk /dev/shm/bulk") == written
    refill = "rm bulk /dev/shm/bulk; yes | head -c 100M >bulk; stat -c %s bulk"
    assert 16 * MIB < int(sh(alone, sandbox, refill)) <= 32 * MIB


def test_a_container_gets_back_every_kind_of_change(alone):
    sandbox = alone.create(tier="container")
    changes = """set -e; echo a >plain; ln plain hard; ln -s /etc/shadow soft; rm .bashrc; echo b >/tmp/elsewhere
        rm -r .local; mkdir -p .local/new sealed/in; echo c >$'sealed/in/odd\\n\\xff'; chmod 555 sealed/in sealed
        touch -d 2001-01-01 plain sealed; : >secret; chmod 0 secret; echo d >>/etc/ssl/certs/ca-certificates.crt"""
    survey = """find . /tmp -mindepth 1 -printf '%p %M %u %l %Ts\\n' | sort | cat -v
        stat -c %h plain; cat plain sealed/in/* /tmp/elsewhere; tail -1 /etc/ssl/certs/ca-certificates.crt"""
    sh(alone, sandbox, changes)
    expected = sh(alone, sandbox, survey).splitlines()

    for _ in range(2):
        act(alone, sandbox, "pause")
        act(alone, sandbox, "resume")
        assert sh(alone, sandbox, survey).splitlines() == expected

    sh(alone, sandbox, "truncate -s 100G holes")
    assert "sparse files such as /home/user/holes" in refusal(alone, sandbox, "pause")
    assert sh(alone, sandbox, "cat plain") == "a\n"


def test_a_containers_hard_links_do_not_outgrow_its_disk_limit(alone):
    sandbox = alone.create(tier="container", limits={"disk": "16M"})
    deep = "/".join(["d" * 250] * 14)
    link = f"""cd {deep}; python3 -c 'import os; [os.link("file", str(n)) for n in range(6000)]'"""
    sh(alone, sandbox, f"mkdir -p {deep}; touch {deep}/file")
    act(alone, sandbox, "checkpoints", status=201)

    sh(alone, sandbox, link)
    assert "remove hard links" in refusal(alone, sandbox, "pause")
    assert sh(alone, sandbox, f"stat -c %h {deep}/file") == "6001\n"


@pytest.mark.parametrize("tier", WITH_MEMORY)
def test_a_command_loses_and_repeats_no_byte_over_checkpoints(alone, tier):
    sandbox = alone.create(tier=tier)
    sent, is_done = hashlib.sha256(), False

    def feed(pipe):
        while not is_done:
            sent.update(chunk := os.urandom(50_000))
            pipe.write(chunk)
        pipe.close()

    with alone.popen("exec", "--timeout", "5m", sandbox, "--", "cat") as cat, ThreadPoolExecutor(2) as pool:
        pool.submit(feed, cat.stdin)
        received = hashlib.sha256(cat.stdout.read(1))
        reading = pool.submit(lambda: [received.update(each) for each in iter(lambda: cat.stdout.read(65536), b"")])
        try:
            for _ in range(3):
                act(alone, sandbox, "checkpoints", status=201)
        finally:
            is_done = True
        reading.result()
        assert cat.wait() == 0, cat.stderr.read()
    assert received.digest() == sent.digest()


def test_damage_to_any_part_is_named_and_costs_nothing(alone, tier):
    sandbox = alone.create(tier=tier)
    sh(alone, sandbox, "echo kept >file")
    act(alone, sandbox, "pause")
    (folder,) = saved(alone)

    for part in folder.iterdir():
        flip_a_bit(part)
        message = refusal(alone, sandbox, "resume")
        assert "damaged" in message and part.name in message
        flip_a_bit(part)

    manifest = read_manifest(folder)
    write_manifest(folder, manifest | {"format": 99, "fumehood": "9.9"})
    assert "fumehood 9.9" in refusal(alone, sandbox, "resume")
    write_manifest(folder, manifest)
    act(alone, sandbox, "resume")
    assert sh(alone, sandbox, "cat file") == "kept\n"


def replace_part(folder, name, content, **changes):
    """As if the engine had saved that. Returns the manifest as it was."""
    manifest = read_manifest(folder)
    (folder / name).write_bytes(content)
    checksum = hashlib.sha256(bytes(8) + content.ljust(4096, b"\0") + len(content).to_bytes(8, "big")).hexdigest()
    write_manifest(folder, manifest | changes | {"parts": manifest["parts"] | {name: checksum}})
    return manifest


def test_a_checkpoint_that_runsc_refuses_is_reported_and_kept(alone):
    sandbox = alone.create()
    secret = start_counter(alone, sandbox)
    act(alone, sandbox, "pause")
    (folder,) = saved(alone)
    good = (folder / "checkpoint.img").read_bytes()

    manifest = replace_part(folder, "checkpoint.img", b"nonsense")
    assert "cannot restore a gvisor sandbox" in refusal(alone, sandbox, "resume")
    (folder / "checkpoint.img").write_bytes(good)
    write_manifest(folder, manifest | {"engine": "../images"})
    assert "not the name of a kept program" in refusal(alone, sandbox, "resume")
    write_manifest(folder, manifest)
    act(alone, sandbox, "resume")
    assert count(alone, sandbox) == (secret, 2)


def test_a_microvms_files_outlive_its_qemu(alone):
    sandbox = alone.create(tier="microvm")
    sh(alone, sandbox, "echo kept >file; echo lost >/dev/shm/file")
    act(alone, sandbox, "pause")
    (folder,) = saved(alone)
    assert read_manifest(folder)["engine_version"].startswith(("QEMU", "Firecracker"))

    # On the host that saved it, a refusal is a failure, and gives up nothing.
    replace_part(folder, "devices", b"QEVM\0\0\0\3from another release")
    assert "cannot restore" in refusal(alone, sandbox, "resume")
    write_manifest(folder, read_manifest(folder) | {"host": "with an earlier QEMU"})
    assert "files were kept, but not its processes" in " ".join(act(alone, sandbox, "resume")["warnings"])
    assert sh(alone, sandbox, "cat file; ls /dev/shm; echo again >/dev/shm/file") == "kept\n"

    act(alone, sandbox, "pause")
    act(alone, sandbox, "resume")
    assert sh(alone, sandbox, "cat file /dev/shm/file") == "kept\nagain\n"


def test_an_upgrade_strands_nothing_and_old_programs_go_when_unused(make_server, tmp_path, monkeypatch):
    for program in [*BUILD.glob("fumehood*"), CACHE / "engines/runsc/runsc"]:
        if program.is_file():
            shutil.copy(program, tmp_path)
    monkeypatch.setattr("harness.FUMEHOOD", tmp_path / "fumehood")
    server = make_server({"engines": {"runsc": str(tmp_path / "runsc")}})
    sandbox = server.create()
    secret = start_counter(server, sandbox)
    server.stop()
    assert read_manifest(*saved(server))["engine_version"].startswith("runsc version")

    # Neither of these could run the sandbox.
    for name in ("runsc", "fumehood-init"):
        (tmp_path / name).unlink()
        shutil.copy("/bin/false", tmp_path / name)
    (tmp_path / "runsc").write_text("#!/bin/sh\necho runsc version release-20990101.0\n")
    for number in (2, 3):
        act(server.start(), sandbox, "resume")
        assert count(server, sandbox) == (secret, number)
        server.stop()

    assert len(os.listdir(server.state / "kept")) == 2
    server.start().kill(sandbox)
    server.stop()
    assert os.listdir(server.start().state / "kept") == []


def test_a_full_disk_fails_the_save_and_nothing_else(make_server):
    server = make_server(start=False)
    folder = server.state / "data/saved"
    folder.mkdir(parents=True)

    def mount(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)

    mount("size=200m,mode=0777,nr_inodes=100")
    try:
        server.start()
        sandbox = server.create()
        secret = start_counter(server, sandbox)
        good = act(server, sandbox, "checkpoints", status=201)["checkpoint_id"]
        before = saved(server)

        # A lack of blocks is seen beforehand. One of inodes comes to light in runsc, and then after it.
        used = os.statvfs(folder).f_files - os.statvfs(folder).f_ffree
        lacks = ["size=20m", f"size=200m,nr_inodes={used + 2}", f"nr_inodes={used + 4}"]
        for number, lack in enumerate(lacks, 2):
            mount(f"remount,{lack}")
            assert "disk is full" in refusal(server, sandbox, "pause")
            assert count(server, sandbox) == (secret, number) and saved(server) == before

        mount("remount,nr_inodes=100")
        act(server, sandbox, "rollback", {"checkpoint": good})
        assert count(server, sandbox) == (secret, 2)
        server.kill(sandbox)
    finally:
        server.stop()
        subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize("tier", WITH_MEMORY)
def test_a_crash_in_mid_save_leaves_the_last_good_state(alone, tier):
    sandbox = alone.create(tier=tier)
    secret = start_counter(alone, sandbox)
    good = act(alone, sandbox, "checkpoints", status=201)["checkpoint_id"]
    count(alone, sandbox)

    # With its keeper stopped, the save cannot finish before the crash.
    keeper = alone.named("fumehood-launch")[-1]
    os.kill(keeper.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        pausing = pool.submit(act, alone, sandbox, "pause")
        wait_until(lambda: any(each.suffix == ".new" for each in saved(alone)), "the save has begun")
        crash(alone, alone.named("fumehood-server")[0].pid)
        assert isinstance(pausing.exception(), OSError)

    alone.start()
    assert not any(each.suffix for each in saved(alone))
    copy = alone.expect(201, "POST", "/v1/sandboxes", {"from": good})["sandbox_id"]
    assert count(alone, copy) == (secret, 2)


@pytest.mark.parametrize("victim", ["sandbox", "keeper", "server", "inner launcher", "outer launcher"])
def test_a_frozen_sandbox_dies_whatever_is_killed(alone, victim):
    sandbox = alone.create(standby_after=1)
    await_state(alone, sandbox, "standby")
    family = alone.processes()
    launchers = alone.named("fumehood-launch")
    pids = {
        "server": alone.named("fumehood-server")[0].pid,
        "inner launcher": launchers[0].pid,
        "outer launcher": alone.process.pid,
    }

    if victim == "sandbox":
        alone.kill(sandbox)
    elif victim == "keeper":
        os.kill(launchers[-1].pid, signal.SIGKILL)
    else:
        crash(alone, pids[victim])
        alone.start()
    wait_until(lambda: is_idle(alone), "its cgroups are gone")
    assert len([each for each in family if each.is_alive()]) == (0 if victim in pids else 2)
