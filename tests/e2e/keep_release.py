"""Adds this build's folder to released/, for test_upgrade.py: sudo python3 tests/e2e/keep_release.py"""

import contextlib
import ctypes
import http.client
import json
import lzma
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import CACHE, FUMEHOOD, Server
from releases import CONFIG, RELEASED, SERVER_UID, plant_record_key

CLONE_NEWNET = 0x40000000
INDEXES = {
    "pip": {"index": "https://pip.example/simple", "download_hosts": ["files.example"]},
    "npm": {"index": "https://npm.example/", "download_hosts": []},
    "apt": {"index": "http://apt.example/debian", "download_hosts": ["security.example"], "suite": "trixie"},
}
WORK = "rm .bashrc .profile .bash_logout .npmrc; echo on disk > kept.txt; echo on volume > /mnt/notes/kept.txt"


def use(server, scratch):
    """Stores one of each thing, and returns the keys."""
    key = server.key("triage", user="alice")
    old = server.expect(201, "POST", "/v1/keys", {"agent": "old"})
    server.cli("key", "revoke", old["id"], check=True)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as e2b:
        e2b.request("POST", "/secrets", json.dumps({"name": "sample", "value": "not-a-secret"}), {"X-API-Key": key})
        assert e2b.getresponse().status == 201

    server.expect(201, "POST", "/v1/volumes", {"name": "notes", "size": "16M"}, key=key)
    volumes = [{"name": "notes", "path": "/mnt/notes"}]
    sandbox = server.create(tier="container", key=key, session="before", volumes=volumes, keep_for="36500d")
    assert server.run_in(sandbox, WORK, key=key)["exit_code"] == 0
    server.expect(200, "POST", f"/v1/sandboxes/{sandbox}/pause", key=key)

    (scratch / "tools").mkdir()
    (scratch / "tools/Dockerfile").write_text("FROM e2bdev/base\nENV RELEASE=first\n")
    server.cli("template", "build", "tools:v1", scratch / "tools", env={"FUMEHOOD_API_KEY": key}, check=True)
    return {"active": key, "revoked": old["key"]}


def portable(text):
    base = CACHE / "templates/base"
    indexes = json.loads((base / "template.json").read_text())["indexes"]
    real, made_up = (json.dumps(each, separators=(",", ":")) for each in (indexes, INDEXES))
    assert real in text
    return text.replace(real, made_up).replace(os.readlink(base), "@BASE@")


def keep(state, release):
    shutil.copytree(state / "data/saved", release / "state/data/saved")
    shutil.copytree(state / "record", release / "state/record")
    (release / "state/data/templates.json").write_text(portable((state / "data/templates.json").read_text()))
    (release / "state/volumes").mkdir()
    for image in state.glob("volumes/*.ext4"):
        (release / "state/volumes" / f"{image.name}.xz").write_bytes(lzma.compress(image.read_bytes()))
    with contextlib.closing(sqlite3.connect(state / "data/fumehood.db")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        lines = [*database.iterdump(), f"PRAGMA user_version = {version};\n"]
    (release / "database.sql").write_text(portable("\n".join(lines)))


def main():
    release = RELEASED / subprocess.check_output([FUMEHOOD, "--version"], text=True).split()[1]
    if release.exists():
        sys.exit(f"{release} is there already; raise the version in meson.build")
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("run this with sudo")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    with tempfile.TemporaryDirectory() as name:
        server = Server(Path(name), {"pools": []} | CONFIG)
        (server.state / "data").mkdir(0o700, parents=True)
        plant_record_key(server.state)
        for path in server.state.rglob("*"):
            os.chown(path, SERVER_UID, SERVER_UID)
        server.start()
        try:
            keys = use(server, Path(name))
        finally:
            server.stop()
        keep(server.state, release)
    (release / "keys.json").write_text(json.dumps(keys) + "\n")


if __name__ == "__main__":
    main()
