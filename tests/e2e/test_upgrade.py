"""What each release stored opens whole.

released/VERSION holds a small state directory as that release wrote it, but for these: the database is SQL text, the
volume is compressed, package indexes have made-up hosts, and @BASE@ stands for the base template's folder. Its record
was signed with the Ed25519 key whose seed is all zeros. Never rewrite one; add a folder for each release.
"""

import base64
import contextlib
import http.client
import json
import lzma
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from harness import CACHE

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
SERVER_UID = 1879048192
ED25519_HEADER = bytes.fromhex("302e020100300506032b657004220420")
CONFIG = {
    "record": {"retention": "forever"},
    "agents": {"default": {}, "old": {}, "triage": {"origin": "reviewed", "tiers": ["gvisor", "container"]}},
}


def unpack(release, state):
    base = os.readlink(CACHE / "templates/base")
    shutil.copytree(release / "state", state, copy_function=shutil.copyfile)
    catalog = state / "data/templates.json"
    catalog.write_text(catalog.read_text().replace("@BASE@", base))
    with contextlib.closing(sqlite3.connect(state / "data/fumehood.db")) as database:
        database.executescript((release / "database.sql").read_text().replace("@BASE@", base))
    seed = base64.b64encode(ED25519_HEADER + bytes(32)).decode()
    (state / "data/record-key.pem").write_text(
        "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n".format("PRIVATE KEY", seed)
    )
    for packed in list(state.glob("volumes/*.xz")):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    for path in state.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
        if not path.is_relative_to(state / "volumes"):
            os.chown(path, SERVER_UID, SERVER_UID)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_what_a_release_stored_opens_whole(make_server, release):
    server = make_server(CONFIG, start=False)
    unpack(release, server.state)
    keys = json.loads((release / "keys.json").read_text())
    key = keys["active"]
    server.start()

    assert server.request("GET", "/v1/sandboxes", key=keys["revoked"]).status == 401
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as e2b:
        e2b.request("GET", "/secrets", headers={"X-API-Key": key})
        assert b'"name":"sample"' in e2b.getresponse().read()
    assert b"triage" in server.cli("usage", "--since", "2026-12-25", "--until", "2026-12-26").stdout
    assert server.run("echo $RELEASE", template="tools:v1", key=key)["stdout"] == "first\n"

    (paused,) = server.sandboxes(key)
    resumed = server.cli("resume", paused["sandbox_id"], env={"FUMEHOOD_API_KEY": key})
    assert resumed.returncode == 0, resumed.stderr
    files = server.run_in(paused["sandbox_id"], "cat kept.txt /mnt/notes/kept.txt; ls .bashrc", key=key)
    assert files["stdout"] == "on disk\non volume\n"
    server.kill(paused["sandbox_id"])

    stored = [json.loads(line) for line in (release / "state/record/00000001.jsonl").read_text().splitlines()]
    assert server.events()[: len(stored)] == stored
    server.stop()
    record = release / "state/record"
    verified = server.cli("audit", "verify", "--key", record / "key.pem", "--checkpoint", record / "checkpoint.json")
    assert verified.returncode == 0, verified.stdout + verified.stderr
