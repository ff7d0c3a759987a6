"""What a guest can see and keep (G1, G2, G6), and how the processes around it are confined."""

import os
import shutil
import socket
from pathlib import Path

import pytest
from harness import ON_QEMU, wait_until

NO_CAPABILITIES = "0000000000000000"
FIRST_UID = 0x70000000


def namespace(pid, kind):
    return os.readlink(f"/proc/{pid}/ns/{kind}")


def test_only_a_container_shares_the_hosts_kernel(server, tier):
    release = server.run("uname -r", tier=tier)["stdout"].strip()

    assert (release == os.uname().release) == (tier == "container")


def test_the_guest_sees_nothing_of_the_host(make_server, tier, tmp_path):
    planted = tmp_path / "planted"
    planted.write_text("canary")
    server = make_server(env={"HOST_ONLY": "canary"})
    script = f"env; cat {planted} /proc/[0-9]*/environ; ls -d /run/fumehood/private/*; ps -eo comm="
    output = server.run(script, tier=tier, env={"GIVEN": "granted"})["stdout"]

    assert "GIVEN=granted" in output and "\nps\n" in output
    assert not [word for word in ("canary", "pytest", "fumehood-server", "/run/fumehood") if word in output]


def test_nothing_passes_from_one_sandbox_to_the_next(server, tier):
    places = "/home/user/left /tmp/left /var/tmp/left /dev/shm/left"
    look = f"ls {places} 2>/dev/null | wc -l; pgrep -c sleep"
    first = server.run(
        f"touch {places}; sleep 100 >/dev/null 2>&1 & until pgrep sleep >/dev/null; do :; done; {look}", tier=tier
    )
    second = server.run(look, tier=tier)

    assert (first["stdout"], second["stdout"]) == ("4\n1\n", "0\n0\n")


def test_clones_of_a_snapshot_differ(server):
    script = "head -c 16 /dev/urandom | od -An -tx1; cat /etc/machine-id /proc/sys/kernel/random/boot_id"
    one, other = (server.run(script, tier="microvm")["stdout"].splitlines() for _ in range(2))

    assert len(one) == len(other) == 3
    assert not set(one) & set(other)


def test_the_network_is_a_dead_end(server, tier):
    with socket.create_server(("0.0.0.0", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        script = f"""
            for address in 127.0.0.1 10.0.2.2 203.0.113.7; do curl -sm 20 http://$address:{port}; done
            getent hosts wanted.example.test; echo > /dev/udp/203.0.113.7/9; sleep 0.2
        """
        result = server.run(script, tier=tier)

        with pytest.raises(BlockingIOError):
            listener.accept()
        socket.create_connection(("127.0.0.1", port)).close()
        wait_until(listener.accept, "the host itself has reached it")[0].close()

    assert set(result["blocked"]) == {f"10.0.2.2:{port}", f"203.0.113.7:{port}", "wanted.example.test", "203.0.113.7:9"}


def test_guest_code_cannot_talk_to_init(server, tier):
    # A well-formed request, which the server's own connections get an answer to.
    request = r"""printf '\1\0\0\0\20{"op":"prepare"}'"""
    result = server.run(f"exec 3<>/dev/tcp/10.0.2.15/49982 && echo open && {request} >&3; head -c 9 <&3", tier=tier)

    assert result["stdout"] == "open\n"


def test_the_server_has_no_privilege(server):
    (status,) = (each.status() for each in server.named("fumehood-server"))

    assert status["Uid"].split() == [str(FIRST_UID)] * 4
    assert (status["CapPrm"], status["CapBnd"], status["NoNewPrivs"]) == (NO_CAPABILITIES, NO_CAPABILITIES, "1")


@pytest.mark.parametrize("name", ["qemu-system", "fumehood-gate", "fumehood-tracer"])
def test_qemu_and_the_gate_are_jailed(make_server, name):
    server = make_server(ON_QEMU)
    server.create(tier="microvm")
    server.create(tier="microvm")
    one, other = server.named(name)
    status = one.status()

    assert FIRST_UID < int(status["Uid"].split()[0]) != int(other.status()["Uid"].split()[0])
    assert (status["CapPrm"], status["CapBnd"]) == (NO_CAPABILITIES, NO_CAPABILITIES)
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert set(os.listdir(f"/proc/{one.pid}/root")) <= {"usr", "lib", "lib64", "dev", "proc"}
    assert "/fumehood-" in one.read("cgroup") and one.read("cgroup") != other.read("cgroup")
    for kind in ("mnt", "net", "pid", "ipc"):
        assert len({namespace(pid, kind) for pid in (one.pid, other.pid, os.getpid())}) == 3


def test_qemu_cannot_write_to_the_snapshot_that_clones_share(make_server):
    server = make_server(ON_QEMU)
    server.create(tier="microvm")
    (qemu,) = server.named("qemu-system")
    memory = next(path for path in Path(f"/proc/{qemu.pid}/fd").iterdir() if "memfd:snapshot" in os.readlink(path))

    with memory.open("r+b", buffering=0) as file:
        assert len(file.read(1)) == 1
        with pytest.raises(PermissionError):
            file.write(b"x")


def test_gvisors_kernel_runs_as_nobody_under_seccomp(make_server):
    server = make_server()
    server.create()
    kernel = server.gvisor_kernel()
    status = kernel.status()

    assert (status["Uid"].split()[0], status["CapPrm"], status["Seccomp"]) == ("65534", NO_CAPABILITIES, "2")
    assert not Path(f"/proc/{kernel.pid}/root/usr").exists()


def test_a_container_is_confined(server):
    output = server.run("cat /proc/self/uid_map /proc/1/status; unshare -U true", tier="container")
    uid_map, *lines = output["stdout"].splitlines()
    status = dict(line.partition(":\t")[::2] for line in lines)

    assert int(uid_map.split()[1]) > FIRST_UID
    assert (status["CapPrm"], status["CapBnd"]) == (NO_CAPABILITIES, NO_CAPABILITIES)
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert "Function not implemented" in output["stderr"]


def test_an_engine_that_others_can_change_is_not_run(make_server, tmp_path):
    runtime = tmp_path / "runc"
    runtime.write_bytes(Path(shutil.which("runc", path="/usr/sbin:/usr/bin")).read_bytes())
    runtime.chmod(0o755)
    server = make_server({"engines": {"oci_runtime": str(runtime)}})
    assert server.run("echo ran", tier="container")["stdout"] == "ran\n"

    runtime.chmod(0o775)
    refusal = server.request("POST", "/v1/run", {"tier": "container", "origin": "reviewed", "command": ["true"]})

    assert refusal.status == 503 and "only root can change" in refusal.message
