"""The state directories that releases wrote.

released/VERSION holds a small one as that release wrote it, but for these: the database is SQL text, the volume is
compressed, package indexes have made-up hosts, and @BASE@ stands for the base template's folder. Its record was signed
with the Ed25519 key whose seed is all zeros. Never rewrite one; keep_release.py adds the next.
"""

import base64
import contextlib
import lzma
import os
import shutil
import sqlite3
from pathlib import Path

from harness import CACHE

RELEASED = Path(__file__).parent / "released"
SERVER_UID = 1879048192
ED25519_HEADER = bytes.fromhex("302e020100300506032b657004220420")
CONFIG = {
    "record": {"retention": "forever"},
    "agents": {"default": {}, "old": {}, "triage": {"origin": "reviewed", "tiers": ["gvisor", "container"]}},
}


def plant_record_key(state):
    seed = base64.b64encode(ED25519_HEADER + bytes(32)).decode()
    (state / "data/record-key.pem").write_text(
        "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n".format("PRIVATE KEY", seed)
    )


def unpack(release, state):
    base = os.readlink(CACHE / "templates/base")
    shutil.copytree(release / "state", state, copy_function=shutil.copyfile)
    catalog = state / "data/templates.json"
    catalog.write_text(catalog.read_text().replace("@BASE@", base))
    with contextlib.closing(sqlite3.connect(state / "data/fumehood.db")) as database:
        database.executescript((release / "database.sql").read_text().replace("@BASE@", base))
    plant_record_key(state)
    for packed in list(state.glob("volumes/*.xz")):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    for path in state.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
        if not path.is_relative_to(state / "volumes"):
            os.chown(path, SERVER_UID, SERVER_UID)
