"""Volumes through the native API and the CLI, on every tier."""

import contextlib
import http.client
import itertools
import json
import os
import signal

import pytest
from harness import TIERS, Server, tier_options, wait_until

ROOT = {"gvisor": "sudo", "microvm": "sudo", "container": ""}
numbers = itertools.count()


def new_volume(server, key=None, **fields):
    name = f"v{next(numbers)}"
    server.expect(201, "POST", "/v1/volumes", {"name": name, "size": "16M"} | fields, key=key)
    return name


def at(name, path="/data", **fields):
    return {"name": name, "path": path} | fields


def shell(server, sandbox, script, **options):
    result = server.run_in(sandbox, f"set -e\n{script}", **options)
    assert result["exit_code"] == 0, result
    return result["stdout"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    made = Server(tmp_path_factory.mktemp("volumes")).start()
    yield made
    made.stop()


@pytest.fixture(scope="module")
def boxes(own):
    """A sandbox on each tier. All have one volume at /data and, read-only, at /ro; and a tiny one."""
    shared, tiny = new_volume(own, size="256M"), new_volume(own, inodes=64)
    volumes = [at(shared), at(shared, "/ro", read_only=True), at(tiny, "/home/user/deep/tiny")]
    made = {tier: own.create(tier=tier, timeout=1800, volumes=volumes, limits={"memory": "128M"}) for tier in TIERS}
    yield made
    for each in made.values():
        own.kill(each)


def test_all_tiers_share_a_volume_at_once_as_the_same_user(own, boxes):
    for tier, box in boxes.items():
        shell(own, box, f"umask 077; mkdir -p /data/shared; echo {tier} >> /data/shared/log")
    for box in boxes.values():
        assert shell(own, box, "cat /ro/shared/log; stat -c '%U %a' /data/shared/log").split() == [
            *TIERS,
            "user",
            "600",
        ]


def test_it_behaves_as_a_file_system(own, boxes, tier):
    script = f"""
import mmap, os, sqlite3, subprocess
os.makedirs("/data/{tier}/a"); os.chdir("/data/{tier}")
data = os.urandom(3_000_001)
with open(b"a/\\xff odd", "wb") as file:
    file.write(data); file.flush(); os.fsync(file.fileno())
os.rename("a", "b"); os.link(b"b/\\xff odd", "hard"); os.symlink("hard", "soft")
assert open("soft", "rb").read() == data and os.listdir(b"b") == [b"\\xff odd"]
assert os.stat("hard").st_nlink == 2
with open("hard", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
    view[:3] = b"new"
os.truncate("hard", 3); os.chmod("hard", 0o640); os.utime("hard", (1, 2))
assert (os.stat("hard").st_mode, os.stat("hard").st_mtime, open("hard").read()) == (0o100640, 2, "new")
with open("gone", "w+") as file:
    os.unlink("gone"); file.write("still"); file.seek(0)
    assert file.read() == "still"
with sqlite3.connect("db") as db:
    db.execute("create table t as select 7")
subprocess.run("cp /bin/true . && ./true", shell=True, check=True)
print(sqlite3.connect("db").execute("select * from t").fetchall())
"""
    result = own.run_in(boxes[tier], code=script, language="python")
    assert result["stdout"] == "[(7,)]\n", result


def test_a_folder_of_many_names_is_listed_whole(own, boxes):
    shell(own, boxes["container"], "mkdir /data/many; cd /data/many; seq -f 'a-rather-long-name-%g' 3000 | xargs touch")
    assert shell(own, boxes["microvm"], "ls -f /data/many | sort -u | wc -l") == "3002\n"


@pytest.mark.parametrize("tier", ["gvisor", "container"])  # whose limit the host's cache counts against
def test_a_file_larger_than_the_memory_limit_can_be_written(own, boxes, tier):
    size = shell(own, boxes[tier], "dd if=/dev/zero of=/data/big bs=1M count=150; stat -c %s /data/big; rm /data/big")
    assert int(size) == 150 << 20


def test_the_quota_holds_against_root(own, boxes, tier):
    script = f"""cd deep/tiny
    {ROOT[tier]} dd if=/dev/zero of=big bs=1M count=32 2>&1 | grep -c 'No space left'; stat -c %s big; rm -f big
    {ROOT[tier]} touch $(seq 100) 2>&1 | grep -c 'No space left'; rm -f *; echo again > f; cat f; rm f"""
    full, size, refused, again = shell(own, boxes[tier], script).split()
    assert (full, again) == ("1", "again")
    assert 8 << 20 < int(size) <= 16 << 20
    assert 100 - 64 <= int(refused) <= 100 - 48


def test_read_only_holds_against_root(own, boxes, tier):
    shell(own, boxes[tier], f"echo kept > /data/ro-{tier}")
    remount = f"{ROOT[tier]} python3 -c 'import ctypes; print(ctypes.CDLL(None).mount(0, b\"/ro\", 0, 32, 0))'"
    script = f"""{remount}
    for each in 'touch /ro/new' 'rm -f /ro/ro-{tier}' 'chmod 777 /ro/ro-{tier}' 'truncate -s0 /ro/ro-{tier}'; do
        {ROOT[tier]} $each 2>&1 | grep -c Read-only
    done; cat /ro/ro-{tier}"""
    # In a microVM the remount succeeds, so what refuses is outside.
    assert shell(own, boxes[tier], script).split() == ["0" if tier == "microvm" else "-1", *"1111", "kept"]


def test_setuid_bits_and_devices_have_no_effect(own, boxes, tier):
    shell(own, boxes["microvm"], f"sudo install -m 4755 /usr/bin/id /data/id-{tier}")
    assert shell(own, boxes[tier], f"stat -c '%u %a' /data/id-{tier}; /data/id-{tier} -u") == "0 4755\n1000\n"
    assert own.run_in(boxes[tier], f"{ROOT[tier]} mknod /data/null c 1 3")["exit_code"] == 1


def test_the_helper_is_jailed_in_its_volume(own, boxes):
    helpers = own.named("fumehood-volume")
    assert len(helpers) >= 3
    for helper in helpers:
        status = helper.status()
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert int(status["Uid"].split()[0]) > 0x70000000
        assert os.readlink(f"/proc/{helper.pid}/ns/user") != os.readlink("/proc/self/ns/user")
        assert "usr" not in os.listdir(f"/proc/{helper.pid}/root")
    assert (own.state / "volumes").stat().st_mode & 0o077 == 0


def test_the_file_apis_helper_has_capped_memory_and_cpu(make_server):
    server = make_server()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as upload:
        upload.request("POST", "/volumes", json.dumps({"name": "data"}), {"X-API-Key": server.key("default")})
        volume = json.load(upload.getresponse())
        headers = {"Authorization": f"Bearer {volume['token']}", "Content-Length": "2"}
        upload.request("PUT", f"/volumecontent/{volume['volumeID']}/file?path=/f", b"a", headers)
        (helper,) = wait_until(lambda: server.named("fumehood-volume"), "its helper runs")
        cgroups = [top / "volumes" for top in server.cgroups()]
        assert all(str(helper.pid) in (each / "cgroup.procs").read_text().split() for each in cgroups)
        upload.send(b"b")
        assert upload.getresponse().status == 201

    def setting(*names):
        return next(path for each in cgroups for name in names for path in each.glob(name)).read_text().split()[0]

    assert int(setting("memory.max", "memory.limit_in_bytes")) == 1 << 30
    assert int(setting("cpu.max", "cpu.cfs_quota_us")) == 200_000


def test_the_cli_from_create_to_remove(own):
    created = own.cli("volume", "create", "notes", "--size", "32M")
    assert created.returncode == 0, created.stderr
    assert (
        own.cli(
            "run", *tier_options("gvisor"), "--volume", "notes:/n/", "--", "sh", "-c", "seq 200000 > /n/f"
        ).returncode
        == 0
    )
    box = own.cli("create", *tier_options("container"), "--volume", "notes:/n:ro").stdout.decode().strip()
    assert shell(own, box, "tail -n1 /n/f; touch /n/g || echo refused") == "200000\nrefused\n"

    shown = json.loads(own.cli("volume", "show", "notes", "--json").stdout)
    assert (shown["volume_id"], shown["size"], shown["sandboxes"]) == (created.stdout.decode().strip(), 32 << 20, [box])
    assert 16 << 20 < shown["free_bytes"] < 31 << 20
    assert any(line.split()[::4][:2] == [b"notes", b"32M"] for line in own.cli("volume", "list").stdout.splitlines())

    assert box.encode() in own.cli("volume", "remove", "notes").stderr
    own.kill(box)
    assert own.cli("volume", "remove", "notes").returncode == 0
    assert not list((own.state / "volumes").glob(f"*{shown['volume_id']}*"))
    operations = [event.get("api", {}).get("operation") for event in own.events() if shown["volume_id"] in str(event)]
    assert operations == ["volume.create", "volume.mount", "volume.mount", "volume.remove"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("volume create ../x", "letters, digits"),
        ("volume create x --size 512", "give a unit"),
        ("volume create x --size 0", "cannot be 0"),
        ("volume create x --size 8T", "no room"),
        ("volume create x --size 8M --inodes 99999", "16 to 4096 inodes"),
        ("volume create NAME", "exists"),
        ("volume remove absent", "has no volume"),
        ("create --volume /tmp:/data", "--in"),
        ("create --volume NAME", "NAME:PATH"),
        ("create --volume NAME:/data:rx", "NAME:PATH:ro"),
        ("create --volume NAME:data", "absolute"),
        ("create --volume NAME:/data/../proc/1", "needs /proc/1"),
        ("create --volume NAME:/a --volume NAME:/a/b", "overlap"),
        ("create --volume absent:/data", "has no volume"),
        ("run --tier isolate --volume NAME:/data --lang js -c 1", "volumes"),
    ],
)
def test_bad_input_names_its_cause(own, arguments, complaint):
    if "NAME" in arguments:
        arguments = arguments.replace("NAME", new_volume(own, size="8M"))
    done = own.cli(*arguments.split())
    assert (done.returncode, complaint in done.stderr.decode()) == (125, True), done.stderr


def test_a_volume_is_its_owners_alone(own):
    alice, bob, other = own.key("a", user="alice"), own.key("a", user="bob"), own.key("b")
    name = new_volume(own, alice)
    (volume,) = own.expect(200, "GET", "/v1/volumes", key=alice)["volumes"]
    for key, wanted in itertools.product([bob, other], [name, volume["volume_id"]]):
        assert own.expect(200, "GET", "/v1/volumes", key=key)["volumes"] == []
        own.expect(404, "GET", f"/v1/volumes/{wanted}", key=key)
        own.expect(404, "DELETE", f"/v1/volumes/{wanted}", key=key)
        own.expect(404, "POST", "/v1/sandboxes", {"volumes": [at(wanted)]}, key=key)
    own.expect(403, "GET", "/v1/volumes", key=own.key("a", role="auditor"))
    assert own.run("touch /data/f", key=alice, volumes=[at(name)])["exit_code"] == 0
    own.expect(204, "DELETE", f"/v1/volumes/{volume['volume_id']}")


def test_volumes_survive_a_crash_and_count_against_the_storage_quota(make_server):
    server = make_server({"agents": {"a": {"storage": "40M"}}})
    key = server.key("a")
    name, spare = new_volume(server, key), new_volume(server, key)
    assert (
        "storage quota of 40M" in server.request("POST", "/v1/volumes", {"name": "x", "size": "16M"}, key=key).message
    )
    shell(server, server.create(key=key, volumes=[at(name)]), "echo kept > /data/f", key=key)

    family = server.processes()
    os.kill(server.launcher_pid(), signal.SIGKILL)
    server.process.wait(60)
    wait_until(lambda: not any(each.is_alive() for each in family), "all have died")
    server.start()
    assert server.run("cat /data/f", key=key, volumes=[at(name)])["stdout"] == "kept\n"
    server.expect(204, "DELETE", f"/v1/volumes/{spare}", key=key)
    new_volume(server, key)


def test_a_volume_works_on_after_a_pause_a_restart_and_a_fork(make_server, tier):
    server = make_server()
    name = new_volume(server)
    box = server.create(tier=tier, timeout=1800, volumes=[at(name)])
    keeps_processes = tier != "container"
    if keeps_processes:
        shell(server, box, "(cd /data; while :; do echo tick; sleep 0.2; done >> log) < /dev/null &> /dev/null &")
    shell(server, box, "echo before > /data/f")
    server.expect(200, "POST", f"/v1/sandboxes/{box}/pause")
    server.stop()
    server.start()

    assert box in server.request("DELETE", f"/v1/volumes/{name}").message
    ticks = server.run("echo meanwhile >> /data/f; cat /data/log | wc -l", volumes=[at(name)])["stdout"]
    server.expect(200, "POST", f"/v1/sandboxes/{box}/resume")
    assert shell(server, box, "cat /data/f") == "before\nmeanwhile\n"
    if keeps_processes:
        shell(server, box, f"until (($(wc -l < /data/log) > {int(ticks)})); do sleep 0.1; done")

    (fork,) = server.expect(201, "POST", f"/v1/sandboxes/{box}/fork")["sandboxes"]
    shell(server, fork["sandbox_id"], "echo fork >> /data/f")
    assert shell(server, box, "tail -n1 /data/f") == "fork\n"
    for each in (box, fork["sandbox_id"]):
        server.kill(each)


def test_a_checkpoint_whose_volume_was_removed_takes_a_new_one_of_that_name(own, tier):
    name = new_volume(own, user="alice")
    box = own.create(tier=tier, timeout=1800, user="alice", volumes=[at(name)])
    shell(own, box, "echo kept > note; touch /data/old")
    start = {"from": own.expect(201, "POST", f"/v1/sandboxes/{box}/checkpoints")["checkpoint_id"]}
    own.kill(box)
    own.expect(204, "DELETE", f"/v1/volumes/{name}?user=alice")

    for owner in ({"agent": "another", "user": "alice"}, {"user": "bob"}, {}):
        own.expect(201, "POST", "/v1/volumes", {"name": name, "size": "16M"} | owner)
    assert f"fumehood volume create {name}" in own.request("POST", "/v1/sandboxes", start).message
    own.expect(201, "POST", "/v1/volumes", {"name": name, "size": "16M", "user": "alice"})
    own.run("touch /data/new", user="alice", volumes=[at(name)])
    copy = own.expect(201, "POST", "/v1/sandboxes", start)["sandbox_id"]
    assert shell(own, copy, "cat note; ls /data | grep -v lost") == "kept\nnew\n"
    own.kill(copy)


def test_gvisor_says_when_an_open_file_is_in_the_way(own):
    name = new_volume(own)
    box = own.create(volumes=[at(name)])
    holder = shell(own, box, "touch /data/f; exec 3< /data/f; sleep 999 &> /dev/null & echo $!")
    own.expect(200, "POST", f"/v1/sandboxes/{box}/pause")
    own.run("rm /data/f", volumes=[at(name)])
    assert "put one in its place" in own.request("POST", f"/v1/sandboxes/{box}/resume").message
    own.run("touch /data/f", volumes=[at(name)])
    own.expect(200, "POST", f"/v1/sandboxes/{box}/resume")

    shell(own, box, "rm /data/f")
    assert "close it first" in own.request("POST", f"/v1/sandboxes/{box}/pause").message
    shell(own, box, f"kill {int(holder)}; while [ -e /proc/{int(holder)} ]; do sleep 0.1; done")
    own.expect(200, "POST", f"/v1/sandboxes/{box}/pause")
    own.kill(box)
